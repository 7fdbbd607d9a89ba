"""The `run` command, and the choice of driver in child processes."""

import os
import subprocess
import sys
from pathlib import Path

import cudasim
from cudasim.harness import in_another_process, simulator_only

pytestmark = simulator_only

PRINT_DEVICE = "cu.cuInit(0); print(cu.cuDeviceGetName(64, 0)[1].split()[0].decode())"


def test_children_inherit_the_simulator():
    assert in_another_process(PRINT_DEVICE).stdout == "Simulated\n"


def test_activate_leaves_the_driver_uninitialised():
    source = "import cudasim; print(cudasim.activate() == cudasim.activate(), cudasim.calls('cuInit'))"
    child = in_another_process(source, cwd=Path(cudasim.__file__).parents[1])
    assert child.stdout == "True 0\n"


def test_run_selects_the_simulator_and_passes_on_the_exit_status():
    environment = os.environ | {"PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])}
    simulator = os.path.dirname(environment.pop("CUDASIM_LIBRARY"))
    folders = environment["LD_LIBRARY_PATH"].split(os.pathsep)
    environment["LD_LIBRARY_PATH"] = os.pathsep.join(folder for folder in folders if folder != simulator)
    source = f"from cuda.bindings import driver as cu; {PRINT_DEVICE}; raise SystemExit(5)"
    command = [Path(cudasim.__file__).with_name("run"), "python", "-c", source]
    child = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120, check=False)
    assert (child.stdout, child.returncode) == ("Simulated\n", 5)


def test_a_child_that_uses_a_made_up_handle_fails_as_it_would_on_a_real_driver():
    start = "cu.cuInit(0); cu.cuCtxSetCurrent(cu.cuDevicePrimaryCtxRetain(0)[1])"
    child = in_another_process(f"{start}; cu.cuStreamQuery(2**31)")
    assert (child.returncode, "cuStreamQuery" in child.stderr) == (70, True)


def test_a_call_that_may_wait_is_reported_if_it_holds_the_gil():
    start = "cu.cuInit(0); cu.cuCtxSetCurrent(cu.cuDevicePrimaryCtxRetain(0)[1]); import ctypes"
    calls = [f"{start}; ctypes.{kind}('libcuda.so.1').cuCtxSynchronize()" for kind in ("CDLL", "PyDLL")]
    without, holding = map(in_another_process, calls)
    assert (without.returncode, holding.returncode, "called with the GIL" in holding.stderr) == (0, 70, True)
