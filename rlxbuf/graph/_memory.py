"""The third pass of lowering: where each value lives. Memory is handled as flat bytes."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import Counter

from rlxbuf.buffer._buffer import Buffer
from rlxbuf.buffer._create import empty
from rlxbuf.dtypes._dtype import BUILT_IN
from rlxbuf.graph._stages import Stage
from rlxbuf.graph._values import Value
from rlxbuf.runtime._device import Device

U8 = BUILT_IN["u8"]


def as_bytes(buffer: Buffer) -> Buffer:
    return buffer.view(U8, buffer.nbytes)


def is_same(a: Buffer, b: Buffer) -> bool:
    return a.ptr == b.ptr and a.nbytes == b.nbytes


def place(stages: list[Stage], targets: list[tuple[Value, Buffer]], device: Device) -> dict[Value, Buffer]:
    """The bytes of every value that a stage reads or writes.

    A value goes straight to its target unless an input that lies there is still to be read. It then goes to scratch,
    and the caller copies it after the last stage.
    """
    born = {value: time for time, stage in enumerate(stages) for value in stage.writes}
    last = dict(born)
    for time, stage in enumerate(stages):
        last.update((value, time) for value in [*stage.reads, stage.mask] if value is not None)
    last.update((value, len(stages)) for value, _ in targets)
    memory = {value: as_bytes(value.detail) for value in last if value.kind == "input"}

    # A result may take over the memory of its starting value if nothing else needs that. A reset reads its mask first.
    inherits_from: dict[Value, Value] = {}
    for time, stage in enumerate(stages):
        uses = Counter(stage.reads)
        inherits_from.update(
            (v, start) for v, start in stage.writes.items() if start and uses[start] == 1 and last[start] == time
        )

    overlapping = _inputs_within(list(memory), [target for _, target in targets])
    for (value, target), inputs in zip(targets, overlapping, strict=True):
        latest = sorted(inputs, key=last.__getitem__)[-2:]  # at most one of them is updated in place
        link: Value | None = value
        while link is not None and link not in memory:
            start = inherits_from.get(link)
            if not all(last[x] < born[link] or (x is start and is_same(memory[x], target)) for x in latest):
                break
            memory[link], link = target, start

    dying: list[list[Value]] = [[] for _ in range(len(stages) + 1)]
    free: dict[int, list[Buffer]] = {}
    scratch: set[Value] = set()
    for time, stage in enumerate(stages):
        for value in stage.writes:
            if value in memory:
                continue
            if (start := inherits_from.get(value)) in scratch:
                scratch.remove(start)
                memory[value] = memory[start]
            else:
                spare = free.get(value.nbytes)
                memory[value] = spare.pop() if spare else empty(value.nbytes, U8, device)
            scratch.add(value)
            dying[last[value]].append(value)
        for value in dying[time]:
            if value in scratch:
                free.setdefault(value.nbytes, []).append(memory[value])
    return memory


def _inputs_within(inputs: list[Value], targets: list[Buffer]) -> list[list[Value]]:
    """For each of the disjoint ``targets``, the inputs that share bytes with it."""
    order = sorted(range(len(targets)), key=lambda k: targets[k].ptr)
    starts, ends = [targets[k].ptr for k in order], [targets[k].ptr + targets[k].nbytes for k in order]
    found: list[list[Value]] = [[] for _ in targets]
    for value in inputs:
        address = value.detail.ptr
        for k in order[bisect_right(ends, address) : bisect_left(starts, address + value.nbytes)]:
            found[k].append(value)
    return found
