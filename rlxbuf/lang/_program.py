"""`@rl.program`: from a function's annotations to a Program, and the form in which that is pickled."""

from __future__ import annotations

import sys
import types
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from rlxbuf.compiler import _passes, _source
from rlxbuf.compiler._front import arguments_of
from rlxbuf.compiler._ir import MAX_DIM, Parameter
from rlxbuf.compiler._rows import MAX_AXES
from rlxbuf.compiler._source import Function, Position
from rlxbuf.dtypes._dtype import BUILT_IN
from rlxbuf.dtypes._dtype import dtype as as_dtype
from rlxbuf.dtypes._records import as_int
from rlxbuf.dtypes._sizes import AnySize, Dim, Size, names_in, plain
from rlxbuf.errors import Error, ProgramError
from rlxbuf.kernel._program import MASK_TYPES, Program
from rlxbuf.kernel._python import IrProgram
from rlxbuf.runtime._core import MAX_PARAMS

FORMAT_VERSION = 1
_ANNOTATE = "annotate a buffer as in x: In[f32, n], and a scalar with its dtype, as in dt: f32"


@dataclass(frozen=True)
class _Annotation:
    role: str
    items: tuple[Any, ...]


class _Role:
    def __class_getitem__(cls, items: Any) -> _Annotation:
        return _Annotation(cls.__name__, items if isinstance(items, tuple) else (items,))


class In(_Role):
    """``In[dtype, *shape]``: a buffer that the kernel only reads."""


class Out(_Role):
    """``Out[dtype, *shape]``: a buffer that the kernel writes."""


class InOut(_Role):
    """``InOut[dtype, *shape]``: a buffer that the kernel reads and writes."""


class Distinct(_Role):
    """``Distinct[dtype, *shape]``: integers to write at. The call checks that none from 0 up is repeated."""


def program(*function: object, over: Any = None, where: str | None = None) -> Callable[[Any], Program]:
    """Makes a Program of a function for one lane.

    ``over`` is a size or a tuple of sizes, and that many leading parameters are the lane's indices. ``where`` names a
    mask of that shape: only the lanes whose entry is nonzero run.
    """
    if function or over is None:
        raise ProgramError("rl.program needs to know the lanes", fix='write @rl.program(over=n), with n = rl.Dim("n")')

    def decorate(function: Any) -> Program:
        if not isinstance(function, types.FunctionType):
            raise ProgramError(f"rl.program got a {type(function).__name__}", fix="put it right above a def")
        main = _source.read(function, {})
        at = Position(main, main.tree)
        sizes = tuple(_size(size, at) for size in (over if isinstance(over, tuple | list) else (over,)))
        return _made(main, _parameters(main, len(sizes), _scope(function, sys._getframe(1))), sizes, where)

    return decorate


def _scope(function: types.FunctionType, frame: types.FrameType | None) -> dict[str, Any]:
    """The local names that a postponed annotation may use: those of the running functions around the definition."""
    scope, code = _source.closure_of(function), function.__code__
    while frame:
        if any(inner is code for inner in frame.f_code.co_consts):
            scope, code = {**frame.f_locals, **scope}, frame.f_code
        frame = frame.f_back
    return scope


def _size(given: Any, at: Position) -> AnySize:
    if isinstance(given, Dim | Size) or (isinstance(given, str) and given.isidentifier()):
        return plain(Dim(given) if isinstance(given, str) else given)  # type: ignore[no-any-return]
    if isinstance(given, bool) or not hasattr(given, "__index__") or not 0 <= as_int(given, "a size") <= MAX_DIM:
        at.refuse(f"{given!r:.80} is not a size", "use an int from 0 to 2**48, a Dim, or an expression such as n + 1")
    return as_int(given, "a size")


def _parameters(main: Function, lanes: int, scope: dict[str, Any]) -> tuple[Parameter, ...]:
    function, arguments, at = main.live, arguments_of(main), Position(main, main.tree)
    assert function is not None
    for node in [*main.tree.args.defaults, *filter(None, main.tree.args.kw_defaults)][:1]:
        Position(main, node).refuse("a program's parameters have no defaults", "pass the value at each call")
    if not 1 <= lanes <= min(MAX_AXES, len(arguments)):
        at.refuse(
            f"over has {lanes} sizes, and the function needs a parameter for each, before all others",
            f"give 1 to {MAX_AXES} sizes, and begin as in def {main.name}(i: int, ...)",
        )
    params = []
    for position, argument in enumerate(arguments):
        at = Position(main, argument)
        try:
            annotation = function.__annotations__.get(argument.arg)
            for _ in range(2):  # a quoted annotation is quoted twice where they are postponed
                annotation = (
                    eval(annotation, function.__globals__, scope) if isinstance(annotation, str) else annotation
                )
        except (NameError, AttributeError, SyntaxError, TypeError) as error:
            at.refuse(
                f"this annotation cannot be worked out ({error})", "define its names before the function, beside it"
            )
        if position >= lanes:
            params.append(_parameter(argument.arg, annotation, at))
        elif annotation not in (None, int, BUILT_IN["i64"]):
            at.refuse(
                f"over has {lanes} {'size' if lanes == 1 else 'sizes'}, so {argument.arg} must be an index of the lane",
                "begin with one parameter for each size, annotated int",
            )
    return tuple(params)


def _parameter(name: str, annotation: Any, at: Position) -> Parameter:
    if name == "stream":
        at.refuse("'stream' cannot name a parameter: kernel.run reserves it", "choose another name")
    if annotation is int or annotation is float:
        return Parameter(name, "Scalar", BUILT_IN["i64" if annotation is int else "f64"], (), annotation.__name__)
    role, items = (
        (annotation.role, annotation.items) if isinstance(annotation, _Annotation) else ("Scalar", [annotation])
    )
    kind, *shape = items or [None]
    if kind is None:
        at.refuse(f"{name} needs an annotation", _ANNOTATE)
    try:
        dtype = as_dtype(kind)
        dtype.nbytes(0)  # refuses a sparse type
    except (TypeError, Error):
        at.refuse(f"the annotation of {name} does not begin with a dtype that a kernel can use", _ANNOTATE)
    if len(shape) > MAX_AXES:
        at.refuse(f"{name} has more than {MAX_AXES} axes", "merge some of them")
    if role == "Distinct" and (dtype.fields or str(dtype)[0] not in "iu"):
        at.refuse(f"a Distinct parameter holds integers, and {name} holds {dtype}", "declare it as i32 or i64")
    return Parameter(name, role, dtype, tuple(_size(size, at) for size in shape))


def _made(main: Function, params: tuple[Parameter, ...], over: tuple[AnySize, ...], where: str | None) -> Program:
    at = Position(main, main.tree)
    if len(params) > MAX_PARAMS:
        at.refuse(f"the program has {len(params)} parameters", f"declare at most {MAX_PARAMS}")
    dims = {name for param in params for size in param.shape for name in names_in(size)}
    for name in dims & {param.name for param in params}:
        at.refuse(f"{name!r} names both a parameter and a dimension", "give each its own name")
    mask = next((param for param in params if param.name == where and param.role in ("In", "InOut")), None)
    if where is not None and (mask is None or mask.shape != over or str(mask.dtype) not in MASK_TYPES):
        at.refuse(
            f"where={where!r:.80} names no mask with one entry for each lane",
            f"name a parameter declared as In[rl.bool, {', '.join(map(str, over))}]; InOut and numbers work too",
        )
    code = _passes.checked(main, params, over, where)
    declarations = [(param.name, param.role, param.dtype, param.shape, param.literal) for param in params]
    stored = restore, (FORMAT_VERSION, _source.to_stored(main), declarations, over, where)
    return IrProgram(main.name, code, where, stored)


def masked(program: Any) -> Program:
    """A program that has no mask, with one as a last parameter."""
    _, (_, functions, _, over, _) = program.__reduce__()
    main = _source.from_stored(functions)
    name = max((*program.dims, *(each.arg for each in arguments_of(main))), key=len) + "_mask"
    return _made(main, (*program._code.params, Parameter(name, "In", BUILT_IN["bool"], over)), over, name)


def restore(version: int, functions: list[Any], declarations: list[Any], over: Any, where: str | None) -> Program:
    """Pickles name this function. They hold the source and the outside values, which are compiled again."""
    if version > FORMAT_VERSION:
        raise ProgramError(f"the program was stored in format {version}, by a later rlxbuf", fix="upgrade rlxbuf")
    return _made(_source.from_stored(functions), tuple(Parameter(*each) for each in declarations), over, where)
