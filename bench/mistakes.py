"""What rlxbuf, numba, Warp and Taichi do with the same ordinary mistakes: python bench/mistakes.py

It needs numba, warp-lang and taichi. Each kernel runs on the CPU, in a process of its own, as it may crash.
"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

# Each is one body over x = f32[64, 4], k = i32[64] (7, 8, ...) and y = f32[64]. Lane 0 makes the mistake.
MISTAKES = {
    "an index past the end of a row": "y[i] = x[i, (k[i] & 1) + 3]",
    "a write far past the end": "y[i + k[i] * 100000000] = 1.0",
    "a computed index of -1": "y[i] = x[i, (k[i] & 1) - 2]",
    "an integer division by zero": "k[i] = 5 // (k[i] - 7)",
    "a float too large for the integer that stores it": "k[i] = int(x[i, 0] * 1e12)",
    "reading a neighbour that another lane writes": "y[i] = y[(i + 1) & 63] + 1.0",
    "every lane storing to one place": "y[0] = x[i, 0]",
}
START = """
import numpy as np
x, y = np.arange(1, 257, dtype="f4").reshape(64, 4), np.zeros(64, "f4")
k = np.arange(7, 71, dtype="i4")
"""
RLXBUF = """
from rlxbuf import lang as rl
n = rl.Dim("n")
@rl.program(over=n)
def kernel(i: int, x: rl.In[rl.f32, n, 4], k: rl.InOut[rl.i32, n], y: rl.InOut[rl.f32, n]):
    {body}
kernel(x, k, y)
"""
NUMBA = """
import numba
@numba.njit(parallel=not {checks}, boundscheck={checks})
def kernel(x, k, y):
    for i in numba.prange(64):
        {body}
kernel(x, k, y)
"""
WARP = """
import warp as wp
wp.config.mode, wp.config.kernel_cache_dir = "debug" if {checks} else "release", "warp"
@wp.kernel
def kernel(x: wp.array2d(dtype=float), k: wp.array(dtype=int), y: wp.array(dtype=float)):
    i = wp.tid()
    {body}
wp.launch(kernel, 64, [wp.array(each, device="cpu", copy=False) for each in (x, k, y)], device="cpu")
"""
TAICHI = """
import taichi as ti
ti.init(arch=ti.cpu, debug={checks}, offline_cache=False)
@ti.kernel
def kernel(x: ti.types.ndarray(), k: ti.types.ndarray(), y: ti.types.ndarray()):
    for i in range(64):
        {body}
kernel(x, k, y)
ti.sync()
"""
COLUMNS = {
    "rlxbuf": (RLXBUF, True),
    "numba, parallel": (NUMBA, False),
    "numba, `boundscheck`": (NUMBA, True),
    "Warp": (WARP, False),
    "Warp, debug": (WARP, True),
    "Taichi": (TAICHI, False),
    "Taichi, debug": (TAICHI, True),
}


def outcome(template: str, checks: bool, body: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        source = START + template.format(body=body, checks=checks) + f"print({body[0]}[0])"
        Path(folder, "case.py").write_text(source)
        done = subprocess.run(
            [sys.executable, "case.py"], cwd=folder, env={**os.environ, "HOME": folder}, capture_output=True, text=True
        )
    if done.returncode < 0 or "Received signal" in done.stderr:
        return "abort" if "Assertion failed" in done.stderr else "crash"
    if done.returncode == 0:
        return f"gives {float(done.stdout.split()[-1]):.10g}"
    if "ModuleNotFoundError" in done.stderr:
        sys.exit(done.stderr.splitlines()[-1] + "\nFix: pip install numba warp-lang taichi")
    line = source[: source.index(body)].count("\n") + 1
    return "error with the line" if re.search(rf'case.py(:|", line ){line}\b', done.stderr) else "error"


if __name__ == "__main__":
    for name, (template, checks) in COLUMNS.items():
        if (found := outcome(template, checks, "y[i] = x[i, 2]")) != "gives 3":
            sys.exit(f"{name} does not run a correct kernel: {found}")
    print("| Mistake |", " | ".join(COLUMNS), "|\n|" + "---|" * (1 + len(COLUMNS)))
    for mistake, body in MISTAKES.items():
        print(f"| {mistake} |", " | ".join(outcome(*column, body) for column in COLUMNS.values()), "|", flush=True)
