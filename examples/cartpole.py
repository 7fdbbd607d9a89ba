"""Thousands of CartPole environments: policy, physics, fresh random starts and auto-reset in one replayed step.

python examples/cartpole.py [--device cuda] [--envs 4096] [--steps 20000]
"""

import argparse
import os
import time
import zlib

import rlxbuf as rb

MAX_STEPS = 500
BYTES_PER_ENV = 70  # over all the buffers of CartPoles

# The state is f32[4, n]: a row each for position, velocity, angle and angular velocity, so that the loops vectorise.
STEP = rb.Program(
    "cartpole_step",
    [
        rb.InOut("state", rb.f32, (4, "n")),
        rb.InOut("age", rb.i32, "n"),
        rb.In("action", rb.i32, "n"),
        rb.Out("reward", rb.f32, "n"),
        rb.Out("terminated", rb.bool, "n"),
        rb.Out("done", rb.bool, "n"),
    ],
    over="n",
    body=f"""
        const f32 gravity = 9.8f, pole_mass = 0.1f, per_mass = 1 / 1.1f, half_length = 0.5f, dt = 0.02f;
        f32 x = state[i], speed = state[n + i], angle = state[2 * n + i], spin = state[3 * n + i];
        f32 sine = rlx_sin(angle), cosine = rlx_cos(angle);
        f32 push = ((action[i] ? 10.0f : -10.0f) + pole_mass * half_length * spin * spin * sine) * per_mass;
        f32 inertia = half_length * (4.0f / 3 - pole_mass * per_mass * cosine * cosine);
        f32 turn = (gravity * sine - cosine * push) / inertia;
        state[i] = x += dt * speed;
        state[n + i] = speed + dt * (push - pole_mass * half_length * per_mass * turn * cosine);
        state[2 * n + i] = angle += dt * spin;
        state[3 * n + i] = spin + dt * turn;
        int fell = (abs(x) > 2.4f) | (abs(angle) > 0.20943951f);
        reward[i] = 1;
        terminated[i] = fell;
        done[i] = fell | (++age[i] >= {MAX_STEPS});
    """,
)

# Draws the start of the next episode for the lanes that have just used theirs. A start depends only on the seed,
# the lane and the episode's number, so it is the same on any device and however the lanes are split into batches.
DRAW = rb.Program(
    "cartpole_draw",
    [
        rb.InOut("fresh", rb.f32, (4, "n")),
        rb.InOut("episodes", rb.i64, "n"),
        rb.In("used", rb.bool, "n"),
        rb.In("seed", rb.u64, 1),
        rb.Scalar("first_lane", rb.u64),
    ],
    where="used",
    body="""
        rlx_f32x4 random = rlx_uniform4(seed[0], first_lane + i, ++episodes[i]);
        for (int k = 0; k < 4; k++) fresh[k * n + i] = 0.1f * random.v[k] - 0.05f;
    """,
)

# Pushes the cart toward the side that the pole is falling to. It ignores the cart, so episodes do end.
POLICY = rb.Program(
    "cartpole_policy",
    [rb.In("state", rb.f32, (4, "n")), rb.Out("action", rb.i32, "n")],
    body="action[i] = state[2 * n + i] + 0.02f * state[3 * n + i] > 0;",
)


class CartPoles:
    """``n`` environments on one device. Lane k is environment ``first_lane + k`` of the run with this seed."""

    def __init__(self, n: int, device: str = "cpu", seed: int = 0, first_lane: int = 0) -> None:
        self.first_lane = first_lane
        self._step, self._draw = STEP.compile(device), DRAW.compile(device)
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
        self._draw.run(self.fresh, self.episodes, self.done, self.seed, self.first_lane)
        self.reset(self.done)
        self.done.fill(False)

    def step(self) -> None:
        """Applies ``action``, and sets ``reward``, ``terminated`` and ``done``."""
        self._step.run(self.state, self.age, self.action, self.reward, self.terminated, self.done)

    def reset(self, mask: rb.Buffer) -> None:
        """Starts a new episode in the lanes of a bool mask. Their last state goes to ``final``."""
        rb.reset_lanes([self.state, self.age], [self.fresh, 0], mask, axis=[1, 0], save=[self.final, None])
        self._draw.run(self.fresh, self.episodes, mask, self.seed, self.first_lane)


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
        policy = POLICY.compile(options.device)
    except (MemoryError, rb.ShapeError):
        parser.exit(1, too_many)
    except rb.Error as error:
        parser.exit(1, f"{error}\n")
    with rb.capture(options.device) as tick:
        policy.run(envs.state, envs.action)
        envs.step()
        envs.reset(envs.done)

    before, start = rb.stats(), time.perf_counter()
    for _ in range(options.steps):
        tick.replay()
    rb.synchronize(options.device)
    seconds, after = time.perf_counter() - start, rb.stats()

    moved = after.bytes_to_device + after.bytes_to_host - before.bytes_to_device - before.bytes_to_host
    where = f"cpu ({rb.simd_level()})" if options.device == "cpu" else rb.Device(options.device).name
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
