"""Gymnasium's `step` on CartPoles under random actions, with new NumPy arrays as its results."""

import importlib
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from bench.peers import Peers
from bench.results import Row
from bench.timing import Contender


def contenders(n: int, peer: str, peers: Peers) -> Iterator[Contender]:
    if not (peers.need("Gymnasium") and (module := peers.load(peer))):
        return
    with mock.patch.object(sys, "path", [str(Path(__file__).parents[2] / "examples"), *sys.path]):
        ours = importlib.import_module("gymnasium_env").make_env(n)
    if peer == "EnvPool":
        theirs = module.make_gymnasium("CartPole-v1", num_envs=n, num_threads=1)
    else:
        theirs = module.make_vec("CartPole-v1", n, vectorization_mode="vector_entry_point").unwrapped
    actions = list(np.random.default_rng(3).integers(0, 2, (64, n), np.int32))

    def is_right(step: tuple[Any, ...]) -> bool:
        """A first push changes a cart's speed by 0.195."""
        return np.allclose(step[0][:, 1], np.where(actions[0], 0.195, -0.195), atol=0.06) and step[1].sum() == n

    for name, envs in ("rlxbuf", ours), (peer, theirs):
        yield Contender(name, "envs.step(item)", {"envs": envs}, is_right, envs.reset, actions)


ROWS = [
    Row("Environments", f"`step` of {n} CartPoles, against {peer}", partial(contenders, n, peer))
    for peer in ("Gymnasium", "EnvPool")
    for n in (1, 64, 4096, 65536)
    if (n, peer) != (65536, "EnvPool")
]
