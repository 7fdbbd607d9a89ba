"""Joins a row that only fills a local array to the one row that reads it, so that the array is never made.

A named row of constant size, and one that a helper returns, start out as such arrays.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from rlxbuf.compiler._builder import key_of
from rlxbuf.compiler._ir import Block, Code, Memory, Statement, Var, walk, width


def joined(code: Code) -> Code:
    uses = Counter(each.detail.root for each in walk(code.body) if each.op in ("load", "store"))
    return replace(code, body=_in_block(code.body, uses))


def _in_block(block: Block, uses: Counter[Memory]) -> Block:
    kept: dict[int, Statement] = {}
    waiting: dict[Memory, int] = {}  # the place of each row that could still move down to its reader
    for place, old in enumerate(block):
        statement = replace(old, blocks=tuple(_in_block(inner, uses) for inner in old.blocks)) if old.blocks else old
        for load in _elements(statement, "load"):
            if load.detail in waiting and _can_move(kept[waiting[load.detail]], statement):
                statement = _with_source(statement, load, kept.pop(waiting.pop(load.detail)))
        if any(each.op in ("store", "update", "sum") for each in walk([statement])):
            waiting = {array: at for array, at in [*waiting.items()][-8:] if _can_move(kept[at], statement, False)}
        kept[place] = statement
        for store in _elements(statement, "store"):
            if uses[store.detail] == 2 and all(_is_plain(each) for each in statement.blocks[0] if each is not store):
                waiting[store.detail] = place
    return [*kept.values()]


def _elements(row: Statement, op: str) -> Block:
    """The row's loads or stores of a local array at the row's own index."""
    if row.op != "row" or len(row.results) != 1:
        return []
    found = (each for each in row.blocks[0] if each.op == op and each.args[0] is row.var)
    return [each for each in found if each.detail.is_local and not each.detail.whole and width(each.detail.raw) > 4]


def _is_plain(statement: Statement) -> bool:
    return bool(statement.results) and not statement.blocks and statement.op != "get"


def _can_move(source: Statement, other: Statement, joins: bool = True) -> bool:
    """Whether the source can run inside the other statement, or else after it."""
    read = {each.detail.root for each in source.blocks[0] if each.op == "load"}
    if joins and key_of(source.args[0]) != key_of(other.args[0]):
        return False
    return not any(each.op in ("store", "update", "sum") and _written(each) in read for each in walk([other]))


def _written(statement: Statement) -> Memory:
    memory: Memory = statement.detail.memory if statement.op == "sum" else statement.detail
    return memory.root


def _with_source(row: Statement, load: Statement, source: Statement) -> Statement:
    def copy(value: Var, to: Var) -> Statement:
        return Statement("between", (value,), (to,), None, (), load.at)

    (store,) = _elements(source, "store")
    moved = [copy(row.var, source.var), *(each for each in source.blocks[0] if each is not store)]
    block = [
        each for old in row.blocks[0] for each in ([*moved, copy(store.args[1], load.var)] if old is load else [old])
    ]
    return replace(row, blocks=(block,))
