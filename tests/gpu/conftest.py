import gc
import os

import cudasim
import pytest
from runtime.support import blocks_fall_to

import rlxbuf as rb

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or JAX takes three quarters of the card


def peer(name, has_gpu=lambda library: library.cuda.is_available()):
    if cudasim.is_simulated():
        pytest.skip(f"{name} has no GPU here: it cannot run on the simulated driver")
    library = pytest.importorskip(name)
    if not has_gpu(library):
        pytest.skip(f"{name} has no GPU here")
    before = rb.stats().live_blocks
    yield library
    gc.collect()
    blocks_fall_to(before)


@pytest.fixture
def torch(cuda):
    yield from peer("torch")


@pytest.fixture
def cupy(cuda):
    yield from peer("cupy")


@pytest.fixture
def jax(cuda):
    yield from peer("jax", lambda jax: jax.default_backend() == "gpu")


@pytest.fixture
def numba_cuda(cuda):
    yield from peer("numba.cuda", lambda library: library.is_available())
