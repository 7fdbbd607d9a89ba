"""A CartPole step with auto-reset under random actions, which end an episode about every 22 steps."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import rlxbuf as rb
from bench.data import Array, aligned
from bench.peers import Peers
from bench.results import Row
from bench.rows import cartpole_numba
from bench.timing import Contender
from examples.cartpole import MAX_STEPS, CartPoles

ACTION_SETS = 64
Fields = dict[str, Array]


def midway(n: int) -> Fields:
    """Environments of which some are about to fall and one is about to run out of time."""
    random = np.random.default_rng(2)
    _, fields = cartpole_numba.packed_fields(n)
    fields["state"][...] = random.uniform(-1, 1, (4, n)) * [[2.4], [2], [0.2], [3]]
    fields["fresh"][...] = random.uniform(-0.05, 0.05, (4, n))
    fields["age"][...], fields["episodes"][...] = random.integers(0, 40, (2, n))
    fields["age"][0] = MAX_STEPS - 1
    return fields


def reference_step(before: Fields, action: Array) -> Fields:
    """Every field after one step, in double precision."""
    state = before["state"].astype(np.float64)
    _, speed, angle, spin = state
    push = (np.where(action, 10, -10) + 0.05 * spin**2 * np.sin(angle)) / 1.1
    turn = (9.8 * np.sin(angle) - np.cos(angle) * push) / (0.5 * (4 / 3 - 0.1 / 1.1 * np.cos(angle) ** 2))
    moved = state + 0.02 * np.array([speed, push - 0.05 / 1.1 * turn * np.cos(angle), spin, turn])
    terminated = (abs(moved[0]) > 2.4) | (abs(moved[2]) > np.radians(12))
    done = terminated | (before["age"] + 1 >= MAX_STEPS)
    episodes = before["episodes"] + done
    drawn = (np.array(cartpole_numba.threefry(np.arange(action.size), episodes)) >> 8) * (0.1 / 2**24) - 0.05
    return {
        "state": np.where(done, before["fresh"], moved),
        "fresh": np.where(done, drawn, before["fresh"]),
        "final": np.where(done, moved, before["final"]),
        "reward": np.ones(action.size),
        "age": np.where(done, 0, before["age"] + 1),
        "episodes": episodes,
        "terminated": terminated,
        "done": done,
    }


def contenders(n: int, peers: Peers) -> Iterator[Contender]:
    actions = aligned((ACTION_SETS, n), np.int32)
    actions[...] = np.random.default_rng(3).integers(0, 2, actions.shape)
    before = midway(n)
    after = reference_step(before, actions[0])
    close = partial(np.allclose, rtol=0, atol=1e-5)

    def entry(name: str, statement: str, fields: Fields, feed: list[Any], **names: Any) -> Contender:
        def load() -> None:
            for key, field in fields.items():
                field[...] = before[key]

        return Contender(name, statement, names, lambda _: all(close(fields[k], after[k]) for k in after), load, feed)

    envs, ticks = CartPoles(n), []
    for action in actions:  # a schedule for each, so that no contender pays for copying actions in
        envs.action = rb.wrap(action)
        with rb.capture() as tick:
            envs.step()
            envs.reset(envs.done)
        ticks.append(tick)
    yield entry("rlxbuf", "item.replay()", {key: getattr(envs, key).numpy() for key in after}, ticks)

    if numba := peers.load("numba"):
        pack, fields = cartpole_numba.packed_fields(n)
        step = cartpole_numba.compile_step(numba, n, MAX_STEPS)
        yield entry("numba", "step(pack, item)", fields, list(actions), step=step, pack=pack)

    if gymnasium := peers.load("Gymnasium"):
        vector = gymnasium.make_vec("CartPole-v1", n, vectorization_mode="vector_entry_point").unwrapped
        vector.reset(seed=0)
        vector.state[...] = before["state"]
        moved = np.where(after["done"], after["final"], after["state"])  # it resets a lane on the following step

        def is_right(step: tuple[Array, ...]) -> bool:
            return close(step[0].T, moved) and np.array_equal(step[2], after["terminated"])

        yield Contender("Gymnasium", "envs.step(item)", {"envs": vector}, is_right, feed=list(actions))


ROWS = [Row("Whole programs", f"CartPole step and reset, {n} environments", partial(contenders, n)) for n in (64, 4096)]
