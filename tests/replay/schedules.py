"""Random schedules over views of one allocation, each held against the same ops with fuse=False.

python tests/replay/schedules.py [--count 20000] [--cuda-every 100]
"""

import argparse
import collections
import contextlib
import math
import random
import sys
from functools import partial
from pathlib import Path

import numpy as np

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).parent.parent)
    import cudasim

    print(f"CUDA: {cudasim.activate()}")

from replay import programs

import rlxbuf as rb

REGIONS = "lanes", "lanes", "lanes", "columns", "columns", "rows", "rows", "bytes", "bytes", "small", "small", "floats"


class Maker:
    """Each region of the arena has a use, which most of its views keep to. So groups are long, and end in many ways."""

    def __init__(self, seed, device):
        self.random = r = random.Random(seed)
        self.device, self.n = device, r.choice([1, 2, 7, 64, 66, 192, 256, 300, 512, 768, 1000])
        self.k, self.strays = r.choice([1, 2, 3, 3, 4, 40]), r.choice([0, 0, 0.02, 0.1, 0.3])
        self.region_bytes = 64 * (self.n * max(self.k, 3) // 16 + 2)
        self.start = np.random.default_rng(seed).integers(0, 256, len(REGIONS) * self.region_bytes + 256, np.uint8)
        self.start[REGIONS.index("floats") * self.region_bytes :] = 0
        self.arena = rb.array(self.start, device=device)
        makers = [getattr(self, name) for name in dir(self) if name.startswith("op_")]
        chosen = r.sample(makers, r.randint(2, 8))
        self.calls = [r.choice(chosen)() for _ in range(r.randint(1, 12))]

    def view(self, use, dtype, *shape):
        r, nbytes = self.random, dtype.nbytes(math.prod(shape))
        is_stray = r.random() < self.strays
        at = r.choice([k for k, each in enumerate(REGIONS) if each == use or is_stray]) * self.region_bytes
        if is_stray and r.random() < 0.6:
            at += r.choice([4, 8, 64, 4 * self.n, 4 * (self.n // 2), 4 * self.k])
        at = min(at, (self.arena.nbytes - nbytes) // 8 * 8)
        return self.arena[at : at + nbytes].view(dtype, shape)

    def lanes(self, dtype=rb.i32):
        if self.random.random() < 0.25:
            return self.view("columns", dtype, self.k, self.n)[self.random.randrange(self.k)]
        return self.view("lanes", dtype, self.n)

    def whole(self, count, dtype=rb.i32):
        use = self.random.choice(["lanes", "columns", "rows"])
        shape = {"lanes": (self.n,), "columns": (self.k, self.n), "rows": (self.n, self.k)}[use]
        return [self.view(use, dtype, *shape) for _ in range(count)], int(use == "columns")

    def mask(self):
        dtype = self.random.choice([rb.bool, rb.bool, rb.bool, rb.u4, rb.f32])
        return self.view("lanes" if dtype is rb.f32 else "bytes", dtype, self.n)

    def op_mix(self):
        a, b = (each.reshape(-1) for each in self.whole(2)[0]) if self.random.random() < 0.4 else (self.lanes(),) * 2
        return partial(programs.mix, self.lanes() if a is b else a, b, self.random.randrange(100))

    def op_columns(self):
        return partial(programs.columns, self.view("columns", rb.i32, self.k, self.n), self.lanes())

    def op_flat_columns(self):
        return partial(programs.flat_columns, self.lanes(), self.view("columns", rb.i32, 3 * self.n))

    def op_rows(self):
        return partial(programs.rows, self.view("rows", rb.i32, self.n, self.k), self.lanes())

    def op_grid(self):
        return partial(programs.grid, self.lanes(), self.view("rows", rb.i32, self.n, self.k))

    def op_planes(self):
        return partial(programs.planes, self.lanes(), self.view("columns", rb.i32, self.k, self.n))

    def op_gather(self):
        table = self.random.choice([self.lanes(), self.view("small", rb.i32, 5)])
        return partial(programs.gather, table, self.lanes())

    def op_undivided(self):
        program = self.random.choice([programs.mirror, programs.neighbours.compile(self.device).run])
        return partial(program, self.lanes(), self.lanes())

    def op_flag(self):
        return partial(programs.flag, self.lanes(), self.view("bytes", rb.bool, self.n))

    def op_update(self):
        program = self.random.choice([programs.count, programs.count, programs.top])
        return partial(program, self.whole(1)[0][0].reshape(-1), self.view("small", rb.i32, 5))

    def op_total(self):
        return partial(programs.total, self.whole(1)[0][0].reshape(-1), self.view("floats", rb.f32, 2))

    def op_insist(self):
        return partial(programs.insist, self.whole(1)[0][0].reshape(-1), self.random.randrange(2, 40 * self.n))

    def op_reset(self):
        r, states, sources, axes, saves = self.random, [], [], [], []
        for _ in range(r.choice([1, 1, 2])):
            (state, other), axis = self.whole(2)
            row = self.view("small", rb.i32, *state.shape[:axis], *state.shape[axis + 1 :])
            source = r.choice([r.randrange(1000), other, row])
            states.append(state), axes.append(axis), sources.append(source)
            saves.append(other if source is not other and r.random() < 0.5 else None)
        mask = self.mask()
        if mask.dtype is not rb.u4 and r.random() < 0.2:
            states.append(mask), axes.append(0), sources.append(0), saves.append(None)
        return partial(rb.reset_lanes, states, sources, mask, axis=axes, save=saves)

    def op_fill(self):
        r = self.random
        if r.random() < 0.7:
            return partial(self.whole(1)[0][0].fill, r.choice([0, r.randrange(1 << 30)]))
        triple = rb.struct("Triple", values=(rb.i32, 3))
        choices = [
            ("rows", triple, ((1, 2, 3),)),
            ("rows", triple, ((0, 0, 0),)),
            ("bytes", rb.u4, 5),
            ("bytes", rb.u8, 1),
        ]
        use, dtype, value = r.choice(choices)
        return partial(self.view(use, dtype, self.n).fill, value)

    def op_copy(self):
        target, source = self.whole(2)[0] if self.random.random() < 0.7 else (self.lanes(), self.lanes())
        return partial(target.copy_from, source)

    def op_cast(self):
        r = self.random
        if r.random() < 0.3:
            target, source = self.whole(2)[0]
            return partial(target.view(rb.f32).cast_from, source, mode="unchecked")
        narrow = self.view("bytes", r.choice([rb.u8, rb.u8, rb.u4]), self.n)
        if r.random() < 0.5:
            return partial(self.lanes().cast_from, narrow)
        return partial(narrow.cast_from, self.lanes(), mode=r.choice(["unchecked"] * 7 + ["checked"]))

    def record(self, fuse):
        with rb.capture(self.device, fuse=fuse) as schedule:
            for call in self.calls:
                with contextlib.suppress(rb.LayoutError):  # its arguments overlap
                    call()
        return schedule

    def outcome(self, schedule, replays):
        self.arena.copy_from(self.start)
        try:
            for times in replays:
                schedule.replay(times)
            return bytes(self.arena.to_host())
        except (rb.LaneError, rb.CastError) as error:
            return str(error)


def check(seed, device):
    """Returns what was seen."""
    maker = Maker(seed, device)
    r, fused, before = maker.random, maker.record(True), rb.get_num_threads()
    replays = r.choice([[1], [2], [1, 5], [19]])
    expected = maker.outcome(maker.record(False), replays)
    try:
        for threads in (1, 2, 5) if device == "cpu" else (1,):
            rb.set_num_threads(threads)
            fused._force_tiles(r.choice([2, 3, 7, 64]))
            found = maker.outcome(fused, replays)
            has_faulted = isinstance(expected, str) or isinstance(found, str)
            assert found == expected, f"seed {seed} on {threads} threads:\n{fused.explain()}" + (
                f"\n{found!s:.300}\n{expected!s:.300}" * has_faulted
            )
    finally:
        rb.set_num_threads(before)
    text = fused.explain()
    return collections.Counter({
        "schedules": 1, "faulted": isinstance(expected, str), "groups of several ops": text.count("are a group"),
        "whole steps": "whole step" in text, "clashes": text.count("not lane for lane"),
        "generated launches": text.count("generated launch"),
    })  # fmt: skip


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=20_000)
    parser.add_argument("--cuda-every", type=int, default=100, help="run only one schedule in so many on CUDA")
    options = parser.parse_args()
    seeds = range(options.first, options.first + options.count)
    for device, chosen in ("cpu", seeds), ("cuda", seeds[:: options.cuda_every]):
        totals = sum((check(seed, device) for seed in chosen), collections.Counter())
        print(f"on {device}: {', '.join(f'{count} {what}' for what, count in totals.items())}", flush=True)


if __name__ == "__main__":
    main()
