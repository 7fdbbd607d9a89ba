"""Thousands of CartPole environments: policy, physics, fresh random starts and auto-reset in one replayed step.

python examples/cartpole.py [--device cuda] [--envs 4096] [--steps 20000]
"""

import argparse
import math
import os
import time
import zlib
from typing import Any

import rlxbuf as rb
from rlxbuf import lang as rl
from rlxbuf.lang import In, InOut, Out, f32, i32, i64, u64

MAX_STEPS = 500
BYTES_PER_ENV = 70  # over all the buffers of CartPoles
GRAVITY, POLE_MASS, TOTAL_MASS, HALF_LENGTH, FORCE, DT = 9.8, 0.1, 1.1, 0.5, 10.0, 0.02

n = rl.Dim("n")


@rl.program(over=n)
def policy(i: int, state: In[f32, 4, n], action: Out[i32, n]) -> None:
    """Pushes the cart toward the side that the pole is falling to. It ignores the cart, so episodes do end."""
    action[i] = state[2, i] + DT * state[3, i] > 0


def pushed(state: Any, action: int) -> tuple[float, float, float, float]:
    x, speed, angle, spin = state
    sine, cosine = math.sin(angle), math.cos(angle)
    push = ((FORCE if action else -FORCE) + POLE_MASS * HALF_LENGTH * spin**2 * sine) / TOTAL_MASS
    turn = (GRAVITY * sine - cosine * push) / (HALF_LENGTH * (4 / 3 - POLE_MASS / TOTAL_MASS * cosine**2))
    x, speed = x + DT * speed, speed + DT * (push - POLE_MASS * HALF_LENGTH / TOTAL_MASS * turn * cosine)
    return x, speed, angle + DT * spin, spin + DT * turn


def has_fallen(state: Any) -> bool:
    return abs(state[0]) > 2.4 or abs(state[2]) > math.radians(12)


@rl.program(over=n)
def physics(
    i: int,
    state: InOut[f32, 4, n],
    age: InOut[i32, n],
    action: In[i32, n],
    reward: Out[f32, n],
    terminated: Out[rl.bool, n],
    done: Out[rl.bool, n],
) -> None:
    state[:, i] = pushed(state[:, i], action[i])
    reward[i], terminated[i] = 1, has_fallen(state[:, i])
    age[i] += 1
    done[i] = terminated[i] or age[i] >= MAX_STEPS


@rl.program(over=n, where="used")
def draw(
    i: int, fresh: Out[f32, 4, n], episodes: InOut[i64, n], used: In[rl.bool, n], seed: In[u64, 1], first_lane: u64
) -> None:
    """Draws the start of the next episode, for the lanes that have just used theirs.

    A start depends only on the seed, the lane and the episode's number, so it is the same on any device and however the
    lanes are split into batches.
    """
    episodes[i] += 1
    rng = rl.Random(seed[0], first_lane + i, episodes[i])
    for k in range(4):
        fresh[k, i] = rng.uniform(-0.05, 0.05)


class CartPoles:
    """``n`` environments on one device. Lane k is environment ``first_lane + k`` of the run with this seed."""

    def __init__(self, n: int, device: str = "cpu", seed: int = 0, first_lane: int = 0) -> None:
        self.first_lane = first_lane
        self.state, self.fresh, self.final = (rb.zeros((4, n), rb.f32, device) for _ in range(3))
        self.age, self.action = rb.zeros(n, rb.i32, device), rb.zeros(n, rb.i32, device)
        self.reward = rb.zeros(n, rb.f32, device)
        self.terminated, self.done = rb.zeros(n, rb.bool, device), rb.zeros(n, rb.bool, device)
        self.episodes = rb.zeros(n, rb.i64, device)  # finished so far
        self.seed = rb.zeros(1, rb.u64, device)
        self.restart(seed)

    def restart(self, seed: int) -> None:
        """Puts every lane at the start of its first episode under ``seed``."""
        self.seed.fill(seed)
        self.episodes.fill(-2)  # one draw becomes the state, and one more waits in `fresh`
        self.done.fill(True)
        draw(self.fresh, self.episodes, self.done, self.seed, self.first_lane)
        self.reset(self.done)
        self.done.fill(False)

    def step(self) -> None:
        """Applies ``action``, and sets ``reward``, ``terminated`` and ``done``."""
        physics(self.state, self.age, self.action, self.reward, self.terminated, self.done)

    def reset(self, mask: rb.Buffer) -> None:
        """Starts a new episode in the lanes of a bool mask. Their last state goes to ``final``."""
        rb.reset_lanes([self.state, self.age], [self.fresh, 0], mask, axis=[1, 0], save=[self.final, None])
        draw(self.fresh, self.episodes, mask, self.seed, self.first_lane)

    def record_tick(self, fuse: bool = True) -> rb.Schedule:
        """One step under the built-in policy, with its auto-reset."""
        with rb.capture(self.state.device, fuse=fuse) as tick:
            policy(self.state, self.action)
            self.step()
            self.reset(self.done)
        return tick


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="cpu", help="cpu, cuda or cuda:N")
    parser.add_argument("--envs", type=int, default=4096)
    parser.add_argument("--steps", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.envs < 1 or options.steps < 1:
        parser.error("--envs and --steps must be at least 1")

    needed = options.envs * BYTES_PER_ENV
    too_many = f"--envs {options.envs} needs {needed:,} bytes, more memory than {options.device} has free. "
    too_many += "Fix: lower --envs.\n"
    # The system may grant host memory that it lacks, and kill the process once the pages are touched.
    if options.device == "cpu" and needed > os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"):
        parser.exit(1, too_many)
    try:
        envs = CartPoles(options.envs, options.device, options.seed)
        tick = envs.record_tick()
    except (MemoryError, rb.ShapeError):
        parser.exit(1, too_many)
    except rb.Error as error:
        parser.exit(1, f"{error}\n")

    before, start = rb.stats(), time.perf_counter()
    tick.replay(options.steps)
    rb.synchronize(options.device)
    seconds, after = time.perf_counter() - start, rb.stats()

    moved = after.bytes_to_device + after.bytes_to_host - before.bytes_to_device - before.bytes_to_host
    where = (
        f"cpu ({rb.simd_level()}, up to {rb.get_num_threads()} threads)"
        if options.device == "cpu"
        else rb.Device(options.device).name
    )
    print(f"{options.envs:,} CartPoles, {options.steps:,} steps on {where}")
    print(f"steps per second:        {options.envs * options.steps / seconds:,.0f}")
    print(f"time per batched step:   {seconds / options.steps * 1e6:.2f} us")
    print(f"episodes finished:       {sum(envs.episodes.to_host().as_i64()):,}")
    print(f"allocations in the loop: {after.allocations - before.allocations}")
    print(f"bytes transferred:       {moved}")
    print(f"CUDA graphs built:       {after.cuda_graphs_built}")
    print(f"state checksum:          {zlib.crc32(envs.state.to_host()):08x}")


if __name__ == "__main__":
    main()
