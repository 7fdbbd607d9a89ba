"""Compiled code, loaded for as long as something refers to it."""

from __future__ import annotations

import ctypes
import os
import weakref

from rlxbuf.errors import ProgramError
from rlxbuf.toolchain._process import scratch_folder

_dlclose = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(
    ("dlclose", ctypes.pythonapi)
)  # under the GIL, as forks are


class Library:
    """A private copy of verified bytes, so that nothing done to the cache later can reach running code."""

    def __init__(self, code: bytes, log: str, what: str) -> None:
        self.log = log  # the compiler's warnings
        try:
            try:
                self._loaded, descriptor = _open_from_file(code), None
            except OSError:
                if not hasattr(os, "memfd_create"):
                    raise
                self._loaded, descriptor = _open_from_memory(code)
        except OSError as error:
            raise ProgramError(
                f"{what} was compiled but cannot be loaded ({error})",
                fix="check that CC builds for this machine and that TMPDIR is a folder that allows execution",
            ) from None
        # Not at exit, when a daemon thread may still be running the code.
        weakref.finalize(self, _close, self._loaded._handle, descriptor).atexit = False

    def address(self, symbol: str, what: str) -> int:
        try:
            function = self._loaded[symbol]
        except AttributeError:
            raise ProgramError(f"{what} does not define {symbol!r}", fix="define it, and not as static") from None
        return ctypes.cast(function, ctypes.c_void_p).value or 0


def _open_from_file(code: bytes) -> ctypes.CDLL:
    with scratch_folder() as folder:
        path = os.path.join(folder, f"kernel-{os.urandom(8).hex()}.so")  # the loader knows a library by its path
        with open(path, "wb") as file:
            file.write(code)
        return ctypes.CDLL(path)


def _open_from_memory(code: bytes) -> tuple[ctypes.CDLL, int]:
    """Serves a temporary folder that is full or mounted noexec."""
    descriptor = os.memfd_create("rlxbuf-kernel")
    try:
        with open(descriptor, "wb", closefd=False) as file:
            file.write(code)
        return ctypes.CDLL(f"/proc/self/fd/{descriptor}"), descriptor
    except OSError:
        os.close(descriptor)
        raise


def _close(handle: int, descriptor: int | None) -> None:
    _dlclose(handle)
    if descriptor is not None:
        try:  # while the loader keeps the code, it would answer a second use of the descriptor's number with it
            ctypes.CDLL(f"/proc/self/fd/{descriptor}", os.RTLD_NOLOAD)
        except OSError:
            os.close(descriptor)
