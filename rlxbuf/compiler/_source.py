"""A user's function as plain data: its text, and what its outside names meant when it was decorated."""

from __future__ import annotations

import ast
import builtins
import enum
import functools
import inspect
import os
import sys
import types
import warnings
from dataclasses import dataclass
from typing import Any, NoReturn

from rlxbuf.dtypes._dtype import BUILT_IN, DType, dtype
from rlxbuf.dtypes._sizes import Dim, Size
from rlxbuf.errors import DTypeError, ProgramError

MAX_TABLE_VALUES = 1 << 16
MAX_TUPLE_DEPTH = 8
_MISSING = object()


@dataclass(frozen=True)
class Builtin:
    """A function that the compiler knows, as in ``abs``, ``math.sin`` or ``rl.clip``."""

    name: str


@dataclass(frozen=True)
class Typed:
    """A NumPy number, which unlike a literal has a type of its own."""

    dtype: DType
    value: float


@dataclass(frozen=True, slots=True)
class Position:
    """A place in a function, and the call through which it was reached."""

    function: Function
    node: ast.AST
    caller: Position | None = None

    @property
    def line(self) -> int:
        return int(getattr(self.node, "lineno", 0))

    def __str__(self) -> str:
        return f"{os.path.basename(self.function.filename)}:{self.line}"

    def source_line(self) -> str:
        return self.function.lines[self.line - self.function.first_line].rstrip()

    def text(self) -> str:
        """The code at this place, shortened to fit in a sentence."""
        start, end = self._columns()
        text = self.source_line()[start:end]
        return text if len(text) <= 60 else f"{text[:57]}..."

    def _columns(self) -> tuple[int, int]:
        node: Any = self.node
        encoded = self.source_line().encode()
        end = node.end_col_offset if node.end_lineno == node.lineno else len(encoded)
        return len(encoded[: node.col_offset].decode()), len(encoded[:end].decode())

    def quoted(self) -> str:
        """The line with carets under this place, and the calls that led to it."""
        line, (start, end) = self.source_line(), self._columns()
        first = max(len(line) - len(line.lstrip()), start - 80)
        lines = [f"    {line[first : first + 160]}", f"    {' ' * (start - first)}{'^' * min(max(end - start, 1), 80)}"]
        return "\n".join([*lines, *(f"  called from {at}: {at.text()}" for at in self.callers()[:8])])

    def callers(self) -> list[Position]:
        return [self.caller, *self.caller.callers()] if self.caller else []

    def error(self, message: str, fix: str) -> ProgramError:
        return ProgramError(f"{self}: {message}\n{self.quoted()}", fix=fix)

    def refuse(self, message: str, fix: str) -> NoReturn:
        raise self.error(message, fix)


class Function:
    """``outside`` has each dotted name that the compiler has asked for, and under "=x" the default of ``x``."""

    def __init__(self, filename: str, first_line: int, lines: list[str], tree: ast.FunctionDef | None = None) -> None:
        self.filename, self.first_line, self.lines = filename, first_line, lines
        self.tree = tree or _parse_alone(lines, first_line)
        self.name = self.tree.name
        self.outside: dict[str, object] = {}
        self.is_library = False
        self.live: types.FunctionType | None = None
        self.family: dict[object, Function] = {}  # every function of the same program, by the live one
        inner = (node for statement in self.tree.body for node in ast.walk(statement))
        self.locals = {node.id for node in inner if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load)}
        self.locals.update(node.arg for node in ast.walk(self.tree.args) if isinstance(node, ast.arg))

    def look_up(self, path: str, at: Position) -> object:
        if path not in self.outside:
            self.outside[path] = self._captured(self._read(path, at), path.lstrip("="), at, [MAX_TABLE_VALUES])
        return self.outside[path]

    def annotated_dtype(self, path: str) -> DType | None:
        """The dtype that a variable's annotation names. Python keeps no closure cell for such a name."""
        key = f":{path}"
        if key not in self.outside and self.live is not None:
            found = self._root(path.partition(".")[0])
            for name in path.split(".")[1:]:
                found = getattr(found, name, _MISSING)
            found = BUILT_IN.get(path.rpartition(".")[2]) if found is _MISSING else found
            self.outside[key] = found if isinstance(found, DType) else None
        found = self.outside.get(key)
        return found if isinstance(found, DType) else None

    def _root(self, name: str) -> object:
        assert self.live is not None
        if name in self.live.__code__.co_freevars:
            return closure_of(self.live).get(name, _MISSING)
        return self.live.__globals__.get(name, getattr(builtins, name, _MISSING))

    def _read(self, path: str, at: Position) -> object:
        if self.live is None:
            at.refuse(f"the stored program has no value for {path!r}", "decorate the function again")
        if path[0] == "=":
            return inspect.signature(self.live, follow_wrapped=False).parameters[path[1:]].default
        name, *attributes = path.split(".")
        found = self._root(name)
        if found is _MISSING:
            at.refuse(f"the name {name!r} is not defined", "check its spelling, or define it above the program")
        for attribute in attributes:
            if isinstance(found, list | dict | set) or (hasattr(found, "__dlpack__") and attribute != "shape"):
                _refuse_value(found, name, at)
            found = getattr(found, attribute, _MISSING)
            if found is _MISSING:
                at.refuse(f"{name} has no attribute {attribute!r}", "check its spelling")
            name = f"{name}.{attribute}"
        return found

    def _captured(self, value: Any, path: str, at: Position, room: list[int], depth: int = 0) -> object:
        room[0] -= not isinstance(value, tuple) or not value
        if room[0] < 0 or depth > MAX_TUPLE_DEPTH:
            at.refuse(
                f"the tuple {path} has more than {MAX_TABLE_VALUES} values or {MAX_TUPLE_DEPTH} levels",
                "pass it as an In parameter",
            )
        if isinstance(value, enum.Enum):
            return self._captured(value.value, path, at, room, depth + 1)
        if isinstance(value, tuple):
            return tuple(self._captured(item, path, at, room, depth + 1) for item in value)
        if (known := _from_numpy(value)) is not None:
            return known
        if value is None or isinstance(value, bool | DType | Dim | Size):
            return value
        for kind in int, float, str:
            if isinstance(value, kind):
                return kind(value)
        if (name := _builtin_name(value)) is not None:
            return Builtin(name)
        if isinstance(value, types.FunctionType) and (value.__module__ or "").partition(".")[0] != "numpy":
            try:
                return read(value, self.family)
            except ProgramError as error:
                message, _, fix = str(error).rpartition(". Fix: ")
                raise at.error(message, fix[:-1]) from None
        _refuse_value(value, path, at)


def closure_of(function: types.FunctionType) -> dict[str, object]:
    """The variables of enclosing functions that it uses, if they are set yet."""
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {name: cell.cell_contents for name, cell in cells if cell != types.CellType()}


def _from_numpy(value: Any) -> Typed | DType | None:
    kind = value if isinstance(value, type) else type(value)
    if "numpy" not in sys.modules or not issubclass(kind, sys.modules["numpy"].generic):
        return None
    try:
        element = dtype(kind)
    except DTypeError:
        return None
    if kind is value:
        return element
    return Typed(element, value.item()) if isinstance(value.item(), int | float) else None


def _builtin_name(value: Any) -> str | None:
    name = getattr(value, "__name__", None)
    if not isinstance(name, str):
        return None
    for module, prefix in ("builtins", ""), ("math", "math."), ("rlxbuf.compiler._intrinsics", "rl."):
        if getattr(sys.modules.get(module), name, None) is value:
            return prefix + name
    return "rl.Random" if (name, getattr(value, "__module__", None)) == ("Random", "rlxbuf.lang") else None


def _refuse_value(value: object, path: str, at: Position) -> NoReturn:
    kind, owner = type(value).__name__, getattr(value, "__self__", value)
    modules = {str(getattr(each, "__module__", "")).partition(".")[0] for each in (value, owner, type(owner))}
    if isinstance(value, list | bytes | bytearray | memoryview) or hasattr(value, "__dlpack__"):
        what = "a list" if isinstance(value, list) else "an array"
        at.refuse(f"{path} is {what} outside the kernel", "pass it as an In parameter, or make it a tuple of numbers")
    if "random" in modules or ".random." in path or type(owner).__name__ in ("Random", "Generator", "RandomState"):
        fix = "make a stream inside the kernel: rng = rl.Random(seed, i, counter), then rng.uniform()"
    elif modules & {"numpy", "torch"}:
        fix = "use math's functions, abs, min and max, which also take rows, or rl.sum, rl.clip, rl.where and rl.zeros"
    elif isinstance(value, type):
        fix = "use its attributes by name; an enum's member is its value"
    elif callable(value):
        fix = "call a plain function made with def"
    else:
        fix = "use numbers, enums, dtypes, functions and tuples of numbers; an attribute that holds one works too"
    at.refuse(f"{path} is {'an' if kind[0] in 'aeiouAEIOU' else 'a'} {kind}, which a kernel cannot use", fix)


def read(function: types.FunctionType, family: dict[object, Function]) -> Function:
    """``function`` with its source, which must be the code that Python has loaded."""
    if function in family:
        return family[function]
    code = function.__code__
    if code.co_name == "<lambda>" or code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
        kind = "a lambda" if code.co_name == "<lambda>" else "an async function"
        place = f"{os.path.basename(code.co_filename)}:{code.co_firstlineno}"
        raise ProgramError(f"a kernel cannot use {kind}, as at {place}", fix="write a plain function with def")
    try:
        text = "".join(inspect.findsource(function)[0])
    except OSError:
        text = ""
    is_library = function.__module__ == "rlxbuf.compiler._library"
    file = _file(text, code.co_filename)
    top, tree = file.functions.get((code.co_name, code.co_firstlineno), (None, None))
    if top is None or tree is None or not (is_library or file.has(code, top)):
        if not text or code.co_filename.startswith("<"):  # Python may keep another text under a name like <string>
            raise ProgramError(
                f"the source of {code.co_name} cannot be found in {code.co_filename}",
                fix="define it in a file or a notebook, and not through exec, standard input or an old prompt",
            )
        raise ProgramError(
            f"the source of {code.co_name} in {code.co_filename} has changed since it was loaded",
            fix="restart Python, or reload the module",
        )
    found = family[function] = Function(
        code.co_filename, tree.lineno, file.lines[tree.lineno - 1 : tree.end_lineno], tree
    )
    found.live, found.family, found.is_library = function, family, is_library
    return found


class _File:
    def __init__(self, text: str, filename: str) -> None:
        self.lines, self._filename = text.split("\n"), filename
        self._compiled: dict[ast.stmt | None, set[types.CodeType]] = {}
        try:
            with warnings.catch_warnings(action="ignore"):
                self._body = ast.parse(text).body
        except (SyntaxError, ValueError):
            self._body = []
        self.functions = {
            (node.name, min([node.lineno, *(each.lineno for each in node.decorator_list)])): (top, node)
            for top in self._body
            for node in ast.walk(top)
            if isinstance(node, ast.FunctionDef)
        }

    def has(self, code: types.CodeType, top: ast.stmt) -> bool:
        """Whether the text compiles to ``code``: as a module, or one statement at a time as in a notebook."""
        if any(name.startswith("@py") for name in code.co_names):  # pytest has rewritten its asserts
            return True
        return any(code.replace(co_flags=0) in self._codes(part) for part in (None, top))

    def _codes(self, top: ast.stmt | None) -> set[types.CodeType]:
        if top not in self._compiled:
            codes, module = [], ast.Module([top] if top else self._body, [])
            try:
                with warnings.catch_warnings(action="ignore"):
                    codes.append(compile(module, self._filename, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, True))
            except SyntaxError:
                pass
            for code in codes:
                codes += [inner for inner in code.co_consts if isinstance(inner, types.CodeType)]
            self._compiled[top] = {code.replace(co_flags=0) for code in codes}
        return self._compiled[top]


_file = functools.lru_cache(maxsize=8)(_File)


def _parse_alone(lines: list[str], first_line: int) -> ast.FunctionDef:
    is_indented = lines[0][0].isspace()
    tree: Any = ast.parse("\n".join(["if 1:" if is_indented else "", *lines])).body[0]
    function: ast.FunctionDef = ast.increment_lineno(tree.body[0] if is_indented else tree, first_line - 2)
    return function


def to_stored(main: Function) -> list[Any]:
    """``main`` and its helpers, in a form that names no class of the compiler's."""
    functions = {main: 0}
    order = [main]

    def stored(value: object) -> object:
        if isinstance(value, Function):
            if value not in functions:
                functions[value] = len(order)
                order.append(value)
            return ["function", functions[value]]
        if isinstance(value, Builtin):
            return ["builtin", value.name]
        if isinstance(value, Typed):
            return ["typed", value.dtype, value.value]
        return tuple(map(stored, value)) if isinstance(value, tuple) else value

    return [(f.filename, f.first_line, f.lines, {k: stored(v) for k, v in f.outside.items()}) for f in order]


def from_stored(stored: list[Any]) -> Function:
    functions = [Function(*entry[:3]) for entry in stored]

    def restored(value: Any) -> object:
        if isinstance(value, list):
            kind, *parts = value
            return functions[parts[0]] if kind == "function" else {"builtin": Builtin, "typed": Typed}[kind](*parts)
        return tuple(map(restored, value)) if isinstance(value, tuple) else value

    for function, entry in zip(functions, stored, strict=True):
        function.outside = {name: restored(value) for name, value in entry[3].items()}
    return functions[0]
