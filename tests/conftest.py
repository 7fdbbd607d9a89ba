import gc
import importlib.util
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import cudasim
import pytest

ROOT = Path(__file__).parent.parent
HAS_BINDINGS = importlib.util.find_spec("cuda") is not None
DRIVER = cudasim.activate() if HAS_BINDINGS and sys.platform == "linux" else "none"
os.environ.setdefault("RLXBUF_CACHE_DIR", str(ROOT / "build" / "kernel-cache"))

# Loaded by path: a folder of tests has the same name, and the checkout on sys.path would shadow an installed rlxbuf.
spec = importlib.util.spec_from_file_location("bench", ROOT / "bench" / "__init__.py")
sys.modules["bench"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules["bench"])

import rlxbuf as rb  # noqa: E402 - after the driver and the cache are chosen
from rlxbuf.runtime import _faults  # noqa: E402


def pytest_report_header():
    return f"rlxbuf: {rb.__path__[0]}, SIMD {rb.simd_level()}; CUDA: {DRIVER}"


def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line(f"CUDA tests ran on: {DRIVER}")


@pytest.fixture
def cuda():
    """The device "cuda". On the simulator the test fails if it leaves a race or a misuse of the driver behind."""
    if sys.platform != "linux":
        pytest.skip("CUDA needs Linux")
    rb.Device("cuda")  # on Linux a missing driver is a failure, never a skip
    yield "cuda"
    if cudasim.is_simulated():
        assert cudasim.take_violations() == []


@pytest.fixture
def simulator(cuda):
    """The cudasim package, for tests that count, fail or stall driver calls."""
    if not cudasim.is_simulated():
        pytest.skip("needs the simulated driver")
    return cudasim


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    """Runs a behaviour test on both devices."""
    return request.getfixturevalue("cuda") if request.param == "cuda" else "cpu"


@pytest.fixture
def threads():
    """rb.set_num_threads, undone after the test."""
    before = rb.get_num_threads()
    yield rb.set_num_threads
    rb.set_num_threads(before)


@pytest.fixture
def run_python(tmp_path):
    """Runs source in a fresh interpreter, with extra environment variables, and returns what it printed."""

    def run(source, **environment):
        folders = [str(Path(rb.__path__[0]).parent), str(ROOT / "tests"), os.environ.get("PYTHONPATH")]
        path = os.pathsep.join(filter(None, folders))
        done = subprocess.run(
            [sys.executable, "-c", textwrap.dedent(source)],
            env={**os.environ, "PYTHONPATH": path, **environment},
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    return run


@pytest.fixture(autouse=True)
def nothing_is_left_alive(request):
    """Fails a test that leaves a block or, on the simulator, a driver handle behind. Some are kept on purpose."""

    def alive():
        handles = cudasim.live_handles() if cudasim.is_simulated() else {}
        for kind, count in zip(("allocations", "host allocations"), _faults.lasting_blocks(), strict=True):
            handles[kind] = handles.get(kind, count) - count
        return {**handles, "modules": 0, "blocks": rb.stats().live_blocks}

    def leaked():
        return {kind: count - before[kind] for kind, count in alive().items() if count > before[kind]}

    before = alive()
    yield
    for clean_up in (rb.release_pool, request.node.funcargs.clear, gc.collect, rb.release_pool):
        if not leaked():
            return
        clean_up()
    assert leaked() == {}, "the test left these alive"


@pytest.fixture
def pool():
    """An empty pool. The sanitizer build has none."""
    rb.release_pool()
    rb.empty(100, rb.u8)
    if not rb.stats().pooled_bytes:
        pytest.skip("this build has no pool")
    rb.release_pool()
