"""Resetting the selected lanes of six f32 fields to those of six others, under a new mask each call."""

import importlib
from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

import rlxbuf as rb
from bench.data import Array, floats, masks
from bench.peers import Peers
from bench.results import Row
from bench.rows import floors
from bench.timing import Contender

FIELDS = 6
SPARE_LANES = 20  # after each field, so that the fields do not all fall on the same cache sets


class Reset:
    """One arena for all contenders: the states, then what they are reset to."""

    def __init__(self, lanes: int, width: int, share: float) -> None:
        self.arena, self.masks = floats((2, FIELDS, lanes + SPARE_LANES, width)), masks(lanes, share)
        self.states, self.fresh = self.arena[:, :, :lanes]
        self.before = self.states.copy()
        self.expected = np.where(self.masks[0][:, None], self.fresh, self.states)
        self.our_states, self.our_fresh = [*map(rb.wrap, self.states)], [*map(rb.wrap, self.fresh)]
        self.our_masks = [*map(rb.wrap, self.masks)]

    def entry(self, name: str, statement: str, feed: Sequence[Any], **names: Any) -> Contender:
        restore = partial(np.copyto, self.states, self.before)
        return Contender(name, statement, names, lambda _: np.array_equal(self.states, self.expected), restore, feed)

    def eager(self) -> Contender:
        names = {"reset_lanes": rb.reset_lanes, "states": self.our_states, "fresh": self.our_fresh}
        return self.entry("rlxbuf", "reset_lanes(states, fresh, item)", self.our_masks, **names)

    def replayed(self, name: str = "rlxbuf") -> Contender:
        """A schedule freezes its mask's address, so there is one for each mask: copying masks in would be timed."""
        schedules = []
        for mask in self.our_masks:
            with rb.capture() as schedule:
                rb.reset_lanes(self.our_states, self.our_fresh, mask)
            schedules.append(schedule)
        return self.entry(name, "item.replay()", schedules)

    def compiled(self) -> Contender:
        graph, shape = rb.Graph("reset"), self.states.shape[1:]
        inputs = {f"state{k}": state for k, state in enumerate(self.our_states)}
        inputs |= {f"fresh{k}": fresh for k, fresh in enumerate(self.our_fresh)}
        nodes = [graph.input(name, shape, rb.f32) for name in inputs]
        mask = graph.input("mask", shape[0], rb.bool)
        graph.set_outputs(graph.reset_lanes_many(nodes[:FIELDS], nodes[FIELDS:], mask))
        schedules = [graph.compile(inputs | {"mask": each}, self.our_states) for each in self.our_masks]
        return self.entry("rlxbuf", "item.replay()", schedules)


@cache
def numba_resets(numba: Any, lanes: int, width: int) -> dict[str, Any]:
    """Tuned: two arguments, constant sizes, unsigned indices, eight mask bytes a test and 16 bytes a move."""
    trailing_zeros = importlib.import_module("numba.cpython.unsafe.numbers").trailing_zeros
    u64, moves, stride = np.uint64, width // 4, lanes + SPARE_LANES

    def copy_row(arena: Array, field: int, lane: int) -> None:
        at = (field * stride + lane) * moves
        for k in range(moves):
            arena[u64(at + k)] = arena[u64(at + k + FIELDS * stride * moves)]

    copy = numba.njit(inline="always")(copy_row)

    def by_lane(arena: Array, words: Array) -> None:
        for k in range(lanes // 8):
            word = words[k]
            while word:
                for field in range(FIELDS):
                    copy(arena, field, 8 * k + (trailing_zeros(word) >> 3))
                word &= word - 1

    def by_field(arena: Array, words: Array) -> None:
        for field in range(FIELDS):
            for k in range(lanes // 8):
                word = words[k]
                while word:
                    copy(arena, field, 8 * k + (trailing_zeros(word) >> 3))
                    word &= word - 1

    jit = numba.njit("void(c16[::1], i8[::1])", _nrt=False)
    return {"by lane": jit(by_lane), "by field": jit(by_field)}


def against_peers(lanes: int, width: int, share: float, peers: Peers, *, eager: bool) -> Iterator[Contender]:
    work = Reset(lanes, width, share)
    yield work.eager() if eager else work.replayed()
    if share < 1:
        yield floors.idle_call() if lanes <= 64 else floors.cache_lines(work.arena, work.masks)
    if numba := peers.load("numba"):
        arena, words = work.arena.reshape(-1).view(np.complex128), [mask.view(np.int64) for mask in work.masks]
        for form, reset in numba_resets(numba, lanes, width).items():
            yield work.entry(f"numba, {form}", "reset(arena, item)", words, reset=reset, arena=arena)
    if peers.load("NumPy"):
        states, fresh = work.arena.view(f"V{4 * width}")[:, :, :lanes, 0]  # a lane is one item
        statement = "lanes = item.nonzero()[0]\nfor state, fresh in fields: state[lanes] = fresh.take(lanes)"
        yield work.entry("NumPy, index list", statement, work.masks, fields=[*zip(states, fresh, strict=True)])
        names = {"copyto": np.copyto, "states": states, "fresh": fresh}
        yield work.entry("NumPy, masked copy", "copyto(states, fresh, 'no', item)", work.masks, **names)
    if torch := peers.load("PyTorch"):
        names = {"states": torch.from_numpy(work.states), "fresh": torch.from_numpy(work.fresh)}
        statement = "lanes = item.nonzero().view(-1)\nstates.index_copy_(1, lanes, fresh.index_select(1, lanes))"
        yield work.entry("PyTorch", statement, [*map(torch.from_numpy, work.masks)], **names)


def graph_against_capture(lanes: int, width: int, _: Peers) -> Iterator[Contender]:
    work = Reset(lanes, width, 0.01)
    yield work.compiled()
    yield work.replayed("captured call")


def row(lanes: int, width: int, share: float, target: float, *, eager: bool = False) -> Row:
    work = f"reset {lanes} x {width}, {share:.0%}, {'eager' if eager else 'replayed'}"
    return Row(GROUP, work, target, partial(against_peers, lanes, width, share, eager=eager))


GROUP = "Lane reset, six fields"
ROWS = [
    row(64, 8, 0.01, 6),
    row(64, 8, 0.01, 2, eager=True),
    row(4096, 64, 0.01, 1.7),
    row(4096, 64, 0.01, 1.7, eager=True),
    row(65536, 4, 0.01, 3),
    row(65536, 4, 0.01, 3, eager=True),
    row(64, 8, 1, 1),
    row(4096, 64, 1, 1),
    row(65536, 4, 1, 1),
    Row(GROUP, "reset 64 x 8, 1%, as a `Graph`", 1 / 1.1, partial(graph_against_capture, 64, 8)),
    Row(GROUP, "reset 4096 x 64, 1%, as a `Graph`", 1 / 1.1, partial(graph_against_capture, 4096, 64)),
]
