"""The exceptions rlxbuf raises. Each message names the cause and ends in ``Fix: <remedy>``."""

from __future__ import annotations


class Error(Exception):
    """Base class of every rlxbuf error."""

    __module__ = "rlxbuf"

    def __init__(self, message: str, *, fix: str | None = None) -> None:
        super().__init__(message if fix is None else _advise(message, fix))


def _advise(message: str, fix: str) -> str:
    if "\n" in message:  # a compiler's log keeps its last line to itself
        return f"{message.rstrip()}\nFix: {fix}."
    return f"{message}. Fix: {fix}."


def _about(subject: str, error: Exception) -> Exception:
    """``error`` as its caller should report it: a new one, whose message begins with what it is about."""
    if not isinstance(error, Error) and type(error) not in (TypeError, BufferError):  # another library's own kind
        error.add_note(f"It concerns {subject}.")
        return error
    named = type(error)(f"{subject}: {error}")
    vars(named).update(vars(error))
    return named


class DTypeError(Error, TypeError):
    """The element type is wrong or unsupported."""

    __module__ = "rlxbuf"


class ShapeError(Error, ValueError):
    """A shape is wrong, negative or too large, or some bytes are no whole number of values."""

    __module__ = "rlxbuf"


class LayoutError(Error, ValueError):
    """Memory is misaligned, strided, read-only or overlapping, or a byte range is out of bounds."""

    __module__ = "rlxbuf"


class CastError(Error, ValueError):
    """A value does not fit its target type. ``index`` is its flat position (None for a scalar), ``value`` itself."""

    __module__ = "rlxbuf"
    step: int | None = None  # of a replay, from 0

    def __init__(self, message: str, *, fix: str | None = None, index: int | None = None, value: object = None) -> None:
        super().__init__(message, fix=fix)
        self.index = index
        self.value = value


class ProgramError(Error, ValueError):
    """A declaration or graph is invalid, code does not compile, or a call has the wrong arguments."""

    __module__ = "rlxbuf"


class BudgetError(Error, ValueError):
    """A dispatch would read back more than ``max_output_bytes``."""

    __module__ = "rlxbuf"


class KernelError(Error, RuntimeError):
    """A kernel failed. A native one returned the nonzero ``status``."""

    __module__ = "rlxbuf"

    def __init__(self, message: str, *, fix: str | None = None, status: int = 0) -> None:
        super().__init__(message, fix=fix)
        self.status = status


class LaneError(KernelError):
    """A Python kernel failed at line ``lineno`` of ``filename``.

    ``lane`` is the lowest lane that failed: a tuple if lanes have several indices. ``step`` counts a replay's steps
    from 0, and is None outside one.
    """

    __module__ = "rlxbuf"

    def __init__(
        self,
        message: str,
        *,
        fix: str | None = None,
        lane: int | tuple[int, ...] = 0,
        lineno: int = 0,
        filename: str = "",
        step: int | None = None,
    ) -> None:
        super().__init__(message, fix=fix)
        self.lane, self.lineno, self.filename, self.step = lane, lineno, filename, step


class DeviceError(Error, RuntimeError):
    """Data is on the wrong device, the device does not exist, or the driver failed."""

    __module__ = "rlxbuf"


class CaptureError(Error, RuntimeError):
    """A call cannot be recorded, or a schedule cannot be replayed."""

    __module__ = "rlxbuf"


class ProgramWarning(UserWarning):
    """A program compiles, but its code looks mistaken."""

    __module__ = "rlxbuf"


# Refusals of two kinds at once, so that either `except` clause catches them.


class _CaptureDeviceError(CaptureError, DeviceError):
    """A call's data is not where the open capture can use it."""


class _DeviceAttributeError(DeviceError, AttributeError):
    """A host accessor was looked up on a device buffer."""


class _DeviceExportError(DeviceError, BufferError):
    """Device memory was asked for through a host protocol."""
