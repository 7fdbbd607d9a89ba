"""``python -m rlxbuf``: what this installation can do, and why anything is unavailable."""

import importlib.metadata
import platform

import rlxbuf
from rlxbuf.runtime._core import simd_levels
from rlxbuf.toolchain import _cache, _cc, _nvrtc


def _package(name: str, without: str) -> str:
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        return f"not installed, so {without}"


def _cuda() -> str:
    try:
        rlxbuf.Device("cuda")
        cards = ", ".join(f"{device} ({device.name})" for device in rlxbuf.devices()[1:])
        return "{}; NVRTC {}.{}".format(cards, *_nvrtc.version())
    except rlxbuf.DeviceError as error:
        return f"unavailable: {error}"


def main() -> None:
    report = {
        "rlxbuf": f"{rlxbuf.__version__} in {rlxbuf.__path__[0]}",
        "Python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        "SIMD": f"{rlxbuf.simd_level()} (this CPU runs {', '.join(simd_levels())})",
        "threads": rlxbuf.get_num_threads(),
        "compiler": _cc.describe(),
        "cache": _cache.describe(),
        "NumPy": _package("numpy", "numpy() and strided copies fail"),
        "ml_dtypes": _package("ml_dtypes", "numpy() refuses bf16 and fp8"),
        "CUDA": _cuda(),
    }
    for label, value in report.items():
        print(f"{label:<10} {value}")


if __name__ == "__main__":
    main()
