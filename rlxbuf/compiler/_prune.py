"""Drops the statements whose results nothing needs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace

from rlxbuf.compiler._ir import JUMPS, SHOWN, Block, Code, Statement, Var, walk
from rlxbuf.compiler._rows import View
from rlxbuf.compiler._values import Text, leaves

_WRITES = ("store", "fill")


def unread_joins(code: Code) -> None:
    """Before types: a variable that is not read after two paths meet needs no type that suits both."""
    code.body = _pruned(code, lambda statement: statement.op not in ("get", "load"))[1]


def for_compiling(code: Code) -> Code:
    """A copy without what only the interpreter uses, and without any value that has no effect."""
    setup, body = _pruned(code, lambda statement: not statement.results and statement.op not in SHOWN)
    return replace(code, setup=setup, body=body)


def _defined(statement: Statement) -> list[object]:
    """What others may need the statement for. One that defines nothing is there for its effect."""
    if statement.op in _WRITES:
        return [statement.detail.root] if statement.detail.is_local else []
    if statement.op in ("set", "fold", "refuse"):
        detail = statement.detail
        return [detail if statement.op == "set" else detail.cell if statement.op == "fold" else detail[0]]
    return []


def _needs(statement: Statement) -> Iterator[object]:
    yield from statement.args
    if statement.op in ("get", "load"):
        yield statement.detail if statement.op == "get" else statement.detail.root
    elif statement.op == "row" and statement.detail:
        yield statement.detail.cell
    elif statement.op in ("name", "print"):
        value = statement.detail[1]
        shown = leaves(value.values if isinstance(value, Text) else value)
        yield from (each.memory.root for each in shown if isinstance(each, View))


def _asked_for(code: Code) -> list[Var]:
    return [*code.outputs, *code.sizes.values(), *(size for memory in code.memories for size in memory.shape)]


def _pruned(code: Code, is_wanted: Callable[[Statement], bool]) -> tuple[Block, Block]:
    makers: dict[object, list[Statement]] = defaultdict(list)
    pending: list[Statement] = []
    for statement in walk(code.setup + code.body):
        for thing in (*statement.results, *_defined(statement)):
            makers[thing].append(statement)
        if not _defined(statement) and statement.op != "row" and (is_wanted(statement) or statement.blocks):
            pending.append(statement)
    rows = {inner: row for row in walk(code.body) if row.op == "row" for inner in walk(row.blocks[0])}
    pending += [maker for var in _asked_for(code) for maker in makers.pop(var, ())]
    kept = set()
    while pending:
        if (statement := pending.pop()) not in kept:
            kept.add(statement)
            pending += [rows[statement]] if statement in rows else []
            pending += [maker for thing in _needs(statement) for maker in makers.pop(thing, ())]

    def copied(block: Block, implied: str = "") -> Block:
        """``implied`` is the jump that happens anyway at the end of the block."""
        result = []
        for statement in block:
            if statement in kept and statement.blocks:
                ending = "return" if statement.op == "inline" else "continue" if statement.op != "if" else ""
                blocks = tuple(copied(inner, ending) for inner in statement.blocks)
                if statement.op == "loop" or any(blocks):
                    result.append(replace(statement, blocks=blocks))
            elif statement in kept and not (statement.op == implied and implied in JUMPS):
                result.append(statement)
        return result

    return copied(code.setup), copied(code.body)
