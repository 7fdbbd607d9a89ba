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
from bench.timing import Contender

FIELDS = 6
SPARE_LANES = 20  # after each field, so that the fields do not all fall on the same cache sets


class Reset:
    """One arena for all contenders: the states, what they are reset to, and where they are saved."""

    def __init__(self, lanes: int, width: int, share: float) -> None:
        self.arena, self.masks = floats((3, FIELDS, lanes + SPARE_LANES, width)), masks(lanes, share)
        self.states, self.fresh = self.arena[:2, :, :lanes]
        self.before = self.arena.copy()
        self.expected = np.where(self.masks[0][:, None], self.fresh, self.states)
        self.also_expected = self.fresh, self.fresh.copy()  # another array, and what it must then hold
        self.our_states, self.our_fresh = [*map(rb.wrap, self.states)], [*map(rb.wrap, self.fresh)]
        self.our_masks = [*map(rb.wrap, self.masks)]

    def entry(self, name: str, statement: str, feed: Sequence[Any], **names: Any) -> Contender:
        return Contender(name, statement, names, self.is_right, partial(np.copyto, self.arena, self.before), feed)

    def is_right(self, _: object) -> bool:
        return np.array_equal(self.states, self.expected) and np.array_equal(*self.also_expected)

    def packed(self) -> Array:
        """The arena as numba takes it."""
        return self.arena.reshape(-1).view(np.complex128)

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
def numba_resets(numba: Any, lanes: int, width: int, form: str = "") -> dict[str, Any]:
    """Tuned: two arguments, constant sizes, unsigned indices, eight mask bytes a test and 16 bytes a move."""
    trailing_zeros = importlib.import_module("numba.cpython.unsafe.numbers").trailing_zeros
    u64, moves, stride = np.uint64, width // 4, lanes + SPARE_LANES
    saves, zeroes = form == "save", form == "scalar"

    def copy_row(arena: Array, field: int, lane: int) -> None:
        at = (field * stride + lane) * moves
        for k in range(moves):
            if saves:
                arena[u64(at + k + 2 * FIELDS * stride * moves)] = arena[u64(at + k)]
            arena[u64(at + k)] = 0j if zeroes else arena[u64(at + k + FIELDS * stride * moves)]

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
    if numba := peers.load("numba"):
        arena, words = work.packed(), [mask.view(np.int64) for mask in work.masks]
        for form, reset in numba_resets(numba, lanes, width).items():
            yield work.entry(f"numba, {form}", "reset(arena, item)", words, reset=reset, arena=arena)
    if peers.load("NumPy"):
        states, fresh = work.arena.view(f"V{4 * width}")[:2, :, :lanes, 0]  # a lane is one item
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


def in_form(form: str, peers: Peers) -> Iterator[Contender]:
    """Eager 64 x 8 resets, called in other ways than with two lists of buffers."""
    work = Reset(64, 8, 0.01)
    chosen, saved, feed = work.masks[0][:, None], work.arena[2, :, :64], work.our_masks
    names = {"reset_lanes": rb.reset_lanes, "states": work.our_states, "fresh": work.our_fresh}
    ours, theirs = "reset_lanes(states, fresh, item)", "reset(arena, item)"
    if form == "scalar":
        ours, work.expected = "reset_lanes(states, 0.0, item)", np.where(chosen, 0, work.states)
    elif form == "save":
        ours, names["saved"] = "reset_lanes(states, fresh, item, save=saved)", [*map(rb.wrap, saved)]
        work.also_expected = (saved, np.where(chosen, work.states, saved))
    elif form == "arrays":
        names["states"], names["fresh"], feed = [*work.states], [*work.fresh], work.masks
    words: Sequence[Any] = [mask.view(np.int64) for mask in work.masks]
    if form == "alternating":
        sets = [work, Reset(64, 8, 0.01)]
        feed = [(sets[k % 2].our_states, sets[k % 2].our_fresh, mask) for k, mask in enumerate(feed)]
        words = [(sets[k % 2].packed(), each) for k, each in enumerate(words)]
        ours, theirs = (
            "states, fresh, mask = item; reset_lanes(states, fresh, mask)",
            "arena, mask = item; reset(arena, mask)",
        )
    yield work.entry("rlxbuf", ours, feed, **names)
    if numba := peers.load("numba"):
        for order, reset in numba_resets(numba, 64, 8, form).items():
            yield work.entry(f"numba, {order}", theirs, words, reset=reset, arena=work.packed())


def row(lanes: int, width: int, share: float, *, eager: bool = False) -> Row:
    work = f"reset {lanes} x {width}, {share:.0%}, {'eager' if eager else 'replayed'}"
    return Row(GROUP, work, partial(against_peers, lanes, width, share, eager=eager))


GROUP = "Lane reset, six fields"
SIZES = (64, 8), (4096, 64), (65536, 4)
FORMS = {
    "scalar": "to a scalar",
    "save": "with `save=`",
    "arrays": "on NumPy arrays",
    "alternating": "two sets in turn",
}
ROWS = [
    *(row(*size, 0.01, eager=eager) for size in SIZES for eager in (False, True)),
    *(Row(GROUP, f"reset 64 x 8, 1%, eager, {text}", partial(in_form, form)) for form, text in FORMS.items()),
    *(row(*size, 1) for size in SIZES),
    *(Row(GROUP, f"reset {n} x {w}, 1%, as a `Graph`", partial(graph_against_capture, n, w)) for n, w in SIZES[:2]),
]
