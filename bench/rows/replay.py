"""Grouped replay beside the same ops one by one, and two threads beside one."""

import zlib
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

import rlxbuf as rb
from bench.peers import Peers
from bench.results import Row
from bench.timing import Contender
from examples.cartpole import CartPoles, policy

MILLION = 1_000_000

# Records a schedule with fuse=True or False, starts its buffers afresh, and names those that hold its results.
Work = tuple[Callable[[bool], rb.Schedule], Callable[[], object], list[rb.Buffer]]


def cart_poles(n: int) -> Work:
    envs = CartPoles(n)
    return envs.record_tick, partial(envs.restart, 0), [envs.state, envs.episodes]


def rollout(n: int, steps: int = 128) -> Work:
    envs, obs = CartPoles(n), rb.zeros((steps, 4, n), rb.f32)
    actions, rewards, dones = (rb.zeros((steps, n), dtype) for dtype in (rb.i32, rb.f32, rb.bool))

    def record(fuse: bool) -> rb.Schedule:
        with rb.capture(fuse=fuse) as schedule:
            for t in range(steps):
                envs.action, envs.reward, envs.done = actions[t], rewards[t], dones[t]
                obs[t].copy_from(envs.state)
                policy(envs.state, envs.action)
                envs.step()
                envs.reset(envs.done)
        return schedule

    return record, partial(envs.restart, 0), [obs, actions, rewards]


def built_in_ops(n: int) -> Work:
    random = np.random.default_rng(0)
    source, mask = rb.array(random.standard_normal((n, 4), np.float32)), rb.array(random.random(n) < 0.01)
    state, half = rb.zeros((n, 4), rb.f32), rb.zeros((n, 4), rb.f16)

    def record(fuse: bool) -> rb.Schedule:
        with rb.capture(fuse=fuse) as schedule:
            state.copy_from(source)
            rb.reset_lanes(state, 0.0, mask)
            half.cast_from(state, mode="saturate")
        return schedule

    return record, partial(half.fill, 0), [half.view(rb.u16)]


def contenders(work: Callable[[], Work], times: int, threads: int, peer: str, _: Peers) -> Iterator[Contender]:
    record, restart, results = work()

    def checksums() -> list[int]:
        return [zlib.crc32(buffer.numpy()) for buffer in results]

    def entry(name: str, fuse: bool, count: int) -> Contender:
        statement = f"tick.replay({times})" if count == 1 else f"threads({count}); tick.replay({times}); threads(1)"
        names = {"tick": record(fuse), "threads": rb.set_num_threads}
        return Contender(name, statement, names, lambda _: checksums() == expected, restart)

    restart()
    record(False).replay(times)
    expected = checksums()
    yield entry("rlxbuf", True, threads)
    yield entry(peer, True, 1) if peer == "one thread" else entry(peer, False, threads)


def row(name: str, work: Callable[[], Work], times: int, threads: int, peer: str = "`fuse=False`") -> Row:
    call = f"`replay({times if times > 1 else ''})`, {'one thread' if threads == 1 else 'two threads'}"
    return Row("Replay", f"{name}, {call}", partial(contenders, work, times, threads, peer), threads)


ROWS = [
    *(row("a million CartPoles", partial(cart_poles, MILLION), 256, threads) for threads in (1, 2)),
    row("4,096 CartPoles", partial(cart_poles, 4096), 1000, 2, "one thread"),
    row("65,536 CartPoles", partial(cart_poles, 65536), 1, 2, "one thread"),
    row("65,536 CartPoles", partial(cart_poles, 65536), 1, 1),
    row("64 CartPoles", partial(cart_poles, 64), 1, 1),
    *(row("a rollout of 128 steps of 4,096 CartPoles", partial(rollout, 4096), 1, threads) for threads in (1, 2)),
    row("a copy, a reset and a cast of a million lanes", partial(built_in_ops, MILLION), 1, 1),
]
