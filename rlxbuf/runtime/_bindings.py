"""Finds the CUDA driver's functions through cuda-python, which is imported here and only on first use."""

from __future__ import annotations

import importlib

from rlxbuf.errors import DeviceError
from rlxbuf.toolchain import _nvrtc

_LEGACY_STREAM = 1  # CU_GET_PROC_ADDRESS_LEGACY_STREAM
_NEW_DRIVER = "install an NVIDIA driver for CUDA 12 or later"


def addresses(names: list[str], version: int) -> list[int]:
    """Returns each function's address as of ``version``, or says what is missing. It does not start the driver."""
    _nvrtc.version()
    driver = importlib.import_module("cuda.bindings.driver")
    try:
        status, supported = driver.cuDriverGetVersion()
    except (RuntimeError, OSError) as error:  # without a driver the bindings raise instead of returning a code
        reason = str(error).strip().partition("\n")[0]
        raise DeviceError(f"the NVIDIA driver cannot be loaded ({reason})", fix=_NEW_DRIVER) from None
    if status != 0:
        raise DeviceError(f"the NVIDIA driver did not give its version ({status.name})", fix="check nvidia-smi")
    if supported // 1000 < _nvrtc.version()[0]:
        raise DeviceError(
            f"the NVIDIA driver supports CUDA {supported // 1000}, but NVRTC is from CUDA {_nvrtc.version()[0]}",
            fix='upgrade the driver, or install rlxbuf with pip install ".[cuda12]" in a fresh environment',
        )
    found = []
    for name in names:
        status, address, _ = driver.cuGetProcAddress(name.encode(), version, _LEGACY_STREAM)
        if status != 0 or not address:  # a missing symbol gives success and a null pointer
            raise DeviceError(f"the NVIDIA driver lacks {name}", fix=_NEW_DRIVER)
        found.append(int(address))
    return found
