"""Compile CUDA C++ to a cubin with NVRTC, which needs neither a GPU nor a driver."""

from __future__ import annotations

import importlib
import os
from typing import Any

from rlxbuf.errors import DeviceError, ProgramError
from rlxbuf.toolchain import _cache, _sources

_OPTIONS = (
    "--std=c++17",
    "--fmad=false",
    "--ftz=false",
    "--prec-div=true",
    "--prec-sqrt=true",
    "-lineinfo",
    # So that a header's plain functions and constant tables mean what they do in C.
    "--device-as-default-execution-space",
    # A missing return, and a return without its value: errors on the CPU too.
    "--diag-error=940,117",
    "--diag-suppress=177",  # an unused name, as most of the prelude is
)
_INSTALL = 'in the rlxbuf checkout run pip install ".[cuda]", or pip install ".[cuda12]" for a CUDA 12 driver'


def version() -> tuple[int, int]:
    """Return NVRTC's major and minor version, or raise `DeviceError` saying what is missing."""
    nvrtc = _bindings()
    try:
        major, minor = _call(nvrtc.nvrtcVersion)
    except (RuntimeError, OSError) as error:  # the bindings look for the library at their first call
        reason = str(error).strip().partition("\n")[0]
        raise DeviceError(f"the NVRTC library cannot be loaded ({reason})", fix=_INSTALL) from error
    return major, minor


def compile_cubin(source: str, *, arch: int, what: str) -> tuple[bytes, str]:
    """Return the cubin for compute capability ``arch`` (90 for 9.0) and the warnings. ``what`` names it in errors."""
    release = version()
    options = [*_OPTIONS, f"--gpu-architecture=sm_{arch}"]
    if release >= (12, 9):
        options.append("--no-cache")  # NVRTC's own cache would initialise the driver
    if _sources.reads_files(source):  # NVRTC cannot say which, so no key would be safe
        return _compile(source, arch, [*options, "-I.", *(f"-I{own}" for own in _sources.HEADER_FOLDERS)], what)
    return _cache.fetch(_cache.key(source, f"nvrtc {release}", *options), lambda: _compile(source, arch, options, what))


def _bindings() -> Any:
    try:
        return importlib.import_module("cuda.bindings.nvrtc")
    except ImportError as error:
        raise DeviceError(f"the CUDA bindings for Python cannot be imported ({error})", fix=_INSTALL) from error


def _call(function: Any, *arguments: object) -> list[Any]:
    results = list(function(*arguments))
    status = results.pop(0)
    if status != 0:
        raise DeviceError(f"{function.__name__} failed with {status.name}", fix=_INSTALL)
    return results


def _require_supported(arch: int, what: str) -> None:
    (supported,) = _call(_bindings().nvrtcGetSupportedArchs)
    if arch in supported:
        return
    major, minor = version()
    if arch < min(supported):
        fix = 'use an older NVRTC: in a fresh environment, run pip install ".[cuda12]" in the rlxbuf checkout'
    else:
        fix = 'use a newer NVRTC: run pip install ".[cuda]" in the rlxbuf checkout, and upgrade nvidia-cuda-nvrtc'
    raise DeviceError(
        f"NVRTC {major}.{minor} cannot compile {what} for sm_{arch}: it supports {', '.join(map(str, supported))}",
        fix=fix,
    )


def _compile(source: str, arch: int, options: list[str], what: str) -> tuple[bytes, str]:
    _require_supported(arch, what)
    nvrtc = _bindings()
    # NVRTC takes a C string, and would silently drop all that follows a NUL. C compilers read one as a space.
    text = source.replace("\0", " ").encode(errors="replace")
    (program,) = _call(nvrtc.nvrtcCreateProgram, text, b"kernel.cu", 0, [], [])
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [os.fsencode(option) for option in options])
        log = _output(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog, program).decode(errors="replace")[:-1]
        if status != 0:
            raise ProgramError(
                f"{what} does not compile for CUDA ({status.name}):\n{log}",
                fix="correct what the compiler reports above",
            )
        return _output(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN, program), log
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _output(get_size: Any, get_data: Any, program: object) -> bytes:
    (size,) = _call(get_size, program)
    data = bytearray(size)
    _call(get_data, program, data)
    return bytes(data)
