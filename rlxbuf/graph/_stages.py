"""The second pass of lowering: values are grouped into stages, and the stages are put in order."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from heapq import heappop, heappush

from rlxbuf.graph._values import Value
from rlxbuf.kernel._params import In
from rlxbuf.runtime._core import MAX_STATES

# Bounds a generated kernel's text, and keeps its 2 * MAX_FUSED + 1 operands within a Program's limits.
MAX_FUSED = 24


@dataclass(eq=False, repr=False, slots=True)
class Stage:
    """One op, after the copies and fills that give its results their starting values."""

    kind: str  # "fused", "copy", "call" or "reset"
    members: list[Value]  # what it computes, each after its operands
    reads: list[Value] = field(default_factory=list)  # from memory, once for each use
    writes: dict[Value, Value | None] = field(default_factory=dict)  # each result, and what it starts as
    mask: Value | None = None


def plan_stages(outputs: list[Value]) -> list[Stage]:
    """The stages that put ``outputs`` in memory, in an order that merges the resets under each mask."""
    return _in_order(_group(_live(outputs), set(outputs)))


def _live(outputs: list[Value]) -> list[Value]:
    live, pending = set(outputs), list(outputs)
    while pending:
        for operand in pending.pop().operands:
            if operand not in live:
                live.add(operand)
                pending.append(operand)
    return sorted(live, key=lambda value: value.age)


def _group(values: list[Value], outputs: set[Value]) -> list[Stage]:
    """Walks back from the outputs. A value joins the kernel that alone reads it, so none is computed twice."""
    stages: list[Stage] = []
    reader: dict[Value, Stage | None] = dict.fromkeys(outputs)  # None where the value must be in memory
    results: dict[tuple[Value, int], Value] = {}
    for value in reversed(values):
        stage = None
        if value.kind in ("compare", "where"):
            stage = reader[value]
            if stage is None or len(stage.members) == MAX_FUSED:
                stages.append(stage := Stage("fused", [], writes={value: None}))
            stage.members.append(value)
        elif value.kind == "copy":
            stages.append(
                Stage("fused" if value.operands[0].kind == "expand" else "copy", [value], writes={value: None})
            )
        elif value.kind == "reset":
            old, fresh, mask = value.operands
            stages.append(Stage("reset", [value], _in_memory([old, fresh]), {value: old}, mask))
        elif value.kind == "result":
            results[value.operands[0], value.detail] = value
        elif value.kind == "call":
            writes: dict[Value, Value | None] = {
                results.get((value, k)) or Value("result", start.dtype, start.count, (value,), k): start
                for k, ((param, _), start) in enumerate(zip(value.detail[1], value.operands, strict=True))
                if not isinstance(param, In)
            }
            stages.append(Stage("call", [value], _in_memory(list(value.operands)), writes))
        for operand in value.operands:
            reader[operand] = stage if reader.get(operand, stage) is stage else None
    for stage in stages:
        if stage.kind in ("fused", "copy"):
            stage.members.reverse()
            stage.reads = _in_memory([x for member in stage.members for x in member.operands if x not in stage.members])
    return stages[::-1]


def _in_memory(values: list[Value]) -> list[Value]:
    return [value.operands[0] if value.kind == "expand" else value for value in values if value.kind != "constant"]


def _in_order(stages: list[Stage]) -> list[Stage]:
    """Holds resets back while anything else can run, and then prefers a mask that has all of its resets ready."""
    maker = {value: k for k, stage in enumerate(stages) for value in stage.writes}
    followers: list[list[int]] = [[] for _ in stages]
    waiting = []
    for k, stage in enumerate(stages):
        earlier = {maker[value] for value in [*stage.reads, stage.mask] if value in maker}
        waiting.append(len(earlier))
        for j in earlier:
            followers[j].append(k)
    unready = Counter(stage.mask for stage in stages)
    runnable: list[int] = []
    held: dict[Value, list[int]] = {}
    complete: list[Value] = []

    def release(k: int) -> None:
        mask = stages[k].mask
        if mask is None:
            heappush(runnable, k)
            return
        held.setdefault(mask, []).append(k)
        unready[mask] -= 1
        if not unready[mask]:
            complete.append(mask)

    for k in range(len(stages)):
        if not waiting[k]:
            release(k)
    ordered = []
    while runnable or held:
        if runnable:
            batch = [heappop(runnable)]
            ordered.append(stages[batch[0]])
        else:
            batch = sorted(held.pop(complete.pop()) if complete else held.popitem()[1])
            for at in range(0, len(batch), MAX_STATES):
                ordered.append(_merged([stages[k] for k in batch[at : at + MAX_STATES]]))
        for done in batch:
            for k in followers[done]:
                waiting[k] -= 1
                if not waiting[k]:
                    release(k)
    return ordered


def _merged(resets: list[Stage]) -> Stage:
    merged = Stage("reset", [], mask=resets[0].mask)
    for reset in resets:
        merged.members += reset.members
        merged.reads += reset.reads
        merged.writes |= reset.writes
    return merged
