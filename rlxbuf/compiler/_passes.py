"""The passes, in order."""

from __future__ import annotations

import functools

from rlxbuf.compiler import _bounds, _front, _library, _ownership, _prune, _types
from rlxbuf.compiler._builtins import library_function
from rlxbuf.compiler._ir import Code, Parameter, rewritten, walk
from rlxbuf.compiler._lower import lower
from rlxbuf.compiler._simplify import simplified
from rlxbuf.compiler._source import Function, Position
from rlxbuf.dtypes._sizes import AnySize


def checked(function: Function, params: tuple[Parameter, ...], over: tuple[AnySize, ...], mask: str | None) -> Code:
    """The program as the interpreter runs it. Whatever can be refused is refused here."""
    try:
        code = _front.read_program(function, params, over, mask)
        return settled(code, [argument.arg for argument in _front.arguments_of(function)[: len(over)]])
    except RecursionError:
        fix = "name its parts, or decorate it from less deep a call"
        raise Position(function, function.tree).error(
            "the program is nested too deeply for Python's stack", fix
        ) from None


def settled(code: Code, lane_names: list[str]) -> Code:
    """What follows the front end, for IR that was built in any way."""
    _prune.unread_joins(code)
    _types.infer(code)
    _ownership.settle(code, lane_names)
    lower(code)
    return code


def proved(code: Code) -> Code:
    """The program as a compiler gets it."""
    return simplified(_prune.for_compiling(_bounds.prove(code)))


@functools.cache
def routine(name: str) -> Code:
    code = _front.read_routine(library_function(name), _library.types_of(name)[0])
    _prune.unread_joins(code)
    _types.infer(code)
    lower(code)
    assert tuple(var.type for var in code.outputs) == _library.types_of(name)[1], name
    code.body = rewritten(code.body, lambda statement: [] if statement.op == "check" else [statement])
    return _prune.for_compiling(code)


@functools.cache
def compiled_routine(name: str) -> Code:
    return simplified(routine(name))


def routines_of(code: Code) -> dict[str, Code]:
    """Each routine that the code calls, after those that it calls itself."""
    found: dict[str, Code] = {}
    for statement in walk(code.setup + code.body):
        if statement.op == "call" and statement.detail not in found:
            found |= routines_of(called := compiled_routine(statement.detail)) | {statement.detail: called}
    return found
