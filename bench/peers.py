"""Imports peers on demand, holds each to one thread, and remembers which are missing."""

import importlib
import os
import sys
from collections.abc import Collection
from pathlib import Path
from typing import Any

CACHE = Path(__file__).parent.parent / "build" / "bench-cache"

MODULES = {
    "NumPy": "numpy",
    "ml_dtypes": "ml_dtypes",
    "PyTorch": "torch",
    "NumKong": "numkong",
    "numba": "numba",
    "cffi": "cffi",
    "tvm-ffi": "tvm_ffi",
    "pyarrow": "pyarrow",
    "Warp": "warp",
    "JAX": "jax",
    "Gymnasium": "gymnasium",
    "EnvPool": "envpool",
    "torchao": "torchao",
    "gguf": "gguf",
    "ctypes": "ctypes",
    "memoryview": "builtins",
}
CORES = sorted(os.sched_getaffinity(0)) if sys.platform == "linux" else []


def use_one_thread() -> None:
    """Call before NumPy is imported. Pinning also binds the libraries that take no such setting."""
    for library in ("OMP", "OPENBLAS", "MKL", "NUMBA", "RLXBUF"):
        os.environ[f"{library}_NUM_THREADS"] = "1"
    os.environ["JAX_PLATFORMS"] = "cpu"
    os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false"
    pin(1)


def pin(cores: int) -> None:
    if CORES:
        os.sched_setaffinity(0, CORES[-cores:])


class Peers:
    """The peers of one run: all of them, or those in `wanted`."""

    def __init__(self, wanted: Collection[str] = MODULES) -> None:
        self.wanted = wanted
        self.loaded: dict[str, Any] = {}
        self.missing: dict[str, str] = {}  # name -> why

    def load(self, name: str) -> Any:
        """The peer's module, or None if it is not wanted or cannot be imported."""
        return self.need(name) if name in self.wanted else None

    def need(self, name: str) -> Any:
        """The same for a module that a row cannot do without, wanted or not."""
        if name not in self.loaded and name not in self.missing:
            try:
                module = importlib.import_module(MODULES[name])
            except (ImportError, OSError) as error:
                self.missing[name] = str(error)
            else:
                _configure(name, module)
                self.loaded[name] = module
        return self.loaded.get(name)

    def versions(self) -> dict[str, str]:
        return {
            name: str(module.__version__)
            for name, module in self.loaded.items()
            if hasattr(module, "__version__") and module.__name__ not in sys.stdlib_module_names
        }


def _configure(name: str, module: Any) -> None:
    if name == "torchao":
        _configure("PyTorch", importlib.import_module("torch"))
    elif name == "PyTorch":
        module.set_num_threads(1)
        module.set_grad_enabled(False)
    elif name == "JAX":
        module.config.update("jax_cpu_enable_async_dispatch", False)  # handing work to a thread only adds latency
    elif name == "Warp":
        module.config.log_level = module.LOG_WARNING
        module.config.kernel_cache_dir = str(CACHE / "warp")
        module.init()
