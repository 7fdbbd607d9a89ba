"""Which of Python's syntax a kernel may use. Anything else is refused by name, even where it would never run."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from rlxbuf.compiler._source import Function, Position

OPERATORS: dict[type, str] = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div", ast.FloorDiv: "floordiv", ast.Mod: "mod"},
    **{ast.Pow: "pow", ast.LShift: "shl", ast.RShift: "shr", ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor"},
    **{ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert"},
    **{ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge", ast.Eq: "eq", ast.NotEq: "ne"},
}

_ALLOWED = (
    *(ast.Assign, ast.AugAssign, ast.AnnAssign, ast.If, ast.While, ast.For, ast.Break, ast.Continue, ast.Return),
    *(ast.Assert, ast.Expr, ast.Pass, ast.Constant, ast.Name, ast.Attribute, ast.Subscript, ast.Slice, ast.Tuple),
    *(ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.IfExp, ast.Call, ast.JoinedStr, ast.FormattedValue),
)
_A_LOOP = "fill a local array, made with rl.zeros, in a for loop; or use arithmetic on rows"
_OUTSIDE = "move it out of the kernel"
_REFUSED = {
    "List": ("a list", "use a tuple, or a local array made with rl.zeros(shape, dtype)"),
    "Dict": ("a dict", "use a tuple indexed by an integer, or if and elif"),
    "Set": ("a set", "use a tuple"),
    "ListComp": ("a list comprehension", _A_LOOP),
    "SetComp": ("a set comprehension", _A_LOOP),
    "DictComp": ("a dict comprehension", _A_LOOP),
    "GeneratorExp": ("a generator expression", _A_LOOP),
    "Lambda": ("a lambda", "define a function with def, outside the kernel"),
    "FunctionDef": ("a nested def", "define the function outside the kernel, and pass it what it needs"),
    "AsyncFunctionDef": ("a nested async def", _OUTSIDE),
    "ClassDef": ("a class", "use a tuple, or a record made with rb.struct"),
    "Try": ("try", "test the condition with if: a fault cannot be caught inside a kernel"),
    "TryStar": ("try", "test the condition with if: a fault cannot be caught inside a kernel"),
    "Raise": ("raise", 'write assert condition, "message"'),
    "With": ("with", _OUTSIDE),
    "Import": ("import", "import at the top of the file"),
    "ImportFrom": ("import", "import at the top of the file"),
    "Global": ("global", "keep what changes in an InOut parameter"),
    "Nonlocal": ("nonlocal", "keep what changes in an InOut parameter, or return it"),
    "Delete": ("del", "leave it out"),
    "Match": ("match", "use if and elif"),
    "NamedExpr": ("the walrus operator :=", "assign on a line of its own"),
    "Starred": ("unpacking with *", "name each value"),
    "Yield": ("yield", "return a value, or store it in a parameter"),
    "YieldFrom": ("yield from", "return a value, or store it in a parameter"),
}


def check(function: Function, caller: Position | None) -> None:
    def refuse(node: ast.AST, what: str, fix: str) -> None:
        Position(function, node, caller).refuse(f"a kernel cannot use {what}", fix)

    for star, argument in ("*", function.tree.args.vararg), ("**", function.tree.args.kwarg):
        if argument:
            refuse(argument, f"{star}{argument.arg}", "name each parameter")
    for node in nodes(function.tree.body):
        if isinstance(node, ast.stmt | ast.expr) and not isinstance(node, _ALLOWED):
            refuse(node, *_REFUSED.get(type(node).__name__, (type(node).__name__, _OUTSIDE)))
        elif isinstance(node, ast.For | ast.While) and node.orelse:
            refuse(node.orelse[0], "else after a loop", "set a flag before the break, and test it after the loop")
        elif isinstance(node, ast.BinOp | ast.AugAssign) and isinstance(node.op, ast.MatMult):
            refuse(node, "the operator @", "write a dot product as rl.sum(a * b)")
        elif isinstance(node, ast.keyword) and node.arg is None:
            refuse(node, "unpacking with **", "name each argument")
        elif isinstance(node, ast.Constant) and not isinstance(node.value, int | float | str | None):
            what = "..." if node.value is ... else f"a {type(node.value).__name__} literal"
            refuse(node, what, "write : for each whole axis" if node.value is ... else "use real numbers")


def nodes(body: list[ast.stmt]) -> Iterator[ast.AST]:
    """Every node that Python would run, in the order of the text. Annotations are not."""
    pending: list[ast.AST] = [*reversed(body)]
    while pending:
        node = pending.pop()
        yield node
        skipped = node.annotation if isinstance(node, ast.AnnAssign) else None
        pending += reversed([child for child in ast.iter_child_nodes(node) if child is not skipped])


def assigned_names(statement: ast.stmt) -> dict[str, bool]:
    """The variables that it sets, and for each whether only by ``+=`` and its kin, which change a row in place."""
    names: dict[str, bool] = {}
    augmented = set()
    for node in nodes([statement]):
        if isinstance(node, ast.AugAssign):
            augmented.add(node.target)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names[node.id] = names.get(node.id, True) and node in augmented
    return names


def returns_early(function: Function) -> bool:
    body = function.tree.body
    return any(isinstance(node, ast.Return) and node is not body[-1] for node in nodes(body))


def dotted(node: ast.expr) -> str | None:
    """``a.b.c`` for a chain of attributes on a name."""
    attributes = []
    while isinstance(node, ast.Attribute):
        attributes.append(node.attr)
        node = node.value
    return ".".join([node.id, *reversed(attributes)]) if isinstance(node, ast.Name) else None
