"""Program: declarations and code, checked once and compiled for a device."""

from __future__ import annotations

from rlxbuf.buffer._create import zeros
from rlxbuf.errors import DeviceError, ProgramError
from rlxbuf.kernel._kernel import Kernel, native_kernel, program_call
from rlxbuf.kernel._params import CudaSource, Frozen, In, InOut, Out, Param, Scalar, check_dim, check_name, dims_of
from rlxbuf.kernel._signature import OutputLayout, Signature
from rlxbuf.runtime._core import MAX_PARAMS
from rlxbuf.runtime._device import Device, device_for_work

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

    from rlxbuf.kernel._params import Dim

MASK_TYPES = ("bool", "i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64", "f32", "f64")


class Program(Frozen):
    """A kernel's declarations and its code. ``rlxbuf.lang.program`` makes one from Python, and this from C.

    ``body`` is C for one index ``i`` from 0 to ``over``, and runs on the CPU and on CUDA; ``header`` holds what it
    may call. ``native`` is a ready CPU function and ``cuda`` a CudaSource; each takes the body's place on its device.
    ``over`` may be left out when every written buffer has rank 1 and the same dimension.

    ``where`` names a mask among the parameters. The body then runs only for the indices whose entry is nonzero, at
    the cost of one scan of the mask plus those indices. ``over`` is the mask's length.

    A Program never changes. It can be pickled unless it has a ``native`` function.
    """

    __module__ = "rlxbuf"
    __slots__ = (
        "__weakref__", "_address", "_kernels", "_launch", "_over_was_inferred", "_signature", "body", "cuda", "dims",
        "header", "name", "native", "over", "params", "where",
    )  # fmt: skip
    name: str
    params: tuple[Param, ...]
    dims: tuple[str, ...]
    over: Dim | None
    where: str | None
    body: str | None
    header: str
    native: object
    cuda: CudaSource | None
    _address: int
    _launch: CudaSource | None  # `cuda`, with a grid function that takes every dimension in order
    _over_was_inferred: bool
    _signature: Signature
    _kernels: dict[Device, Kernel]

    def __init__(
        self,
        name: str,
        params: Sequence[Param],
        *,
        body: str | None = None,
        header: str = "",
        over: Dim | None = None,
        where: str | None = None,
        native: object = None,
        cuda: CudaSource | None = None,
    ) -> None:
        name = check_name(name, "a program")
        declared = _check_params(name, params)
        if not (isinstance(body, str | None) and isinstance(header, str) and isinstance(cuda, CudaSource | None)):
            raise TypeError(f"program {name!r} has code of the wrong kind. Fix: pass str, and cuda=rb.CudaSource(...).")
        dims = dims_of([size for param in declared for size in param.shape])
        for each in (*(param.name for param in declared), *dims):  # they may come from a Python kernel
            check_name(each, "a parameter or a dimension in C")
        _check_distinct(name, [param.name for param in declared] + list(dims))
        if where is not None:
            has_only_body = body is not None and native is None and cuda is None
            where, over = _check_where(name, declared, dims, where, over, has_only_body)
        needs_range = body is not None or native is not None or (cuda is not None and cuda.grid is None)
        extent = _find_over(name, declared, dims, over, needs_range)
        address = 0
        if native is not None:
            from rlxbuf.kernel._native import address_of

            address = address_of(native, name)
        launch = cuda
        if cuda is not None and callable(cuda.grid):
            from rlxbuf.kernel._grid import in_order

            grid = in_order(cuda.grid, dims, name)
            launch = CudaSource(cuda.source, block=cuda.block, grid=grid, shared_bytes=cuda.shared_bytes)
        if (body is not None or cuda is not None) and any(param.dtype.fields for param in declared):
            from rlxbuf.kernel._c_types import Types

            Types(name, declared)  # refuses records that C cannot name
        self._set(
            name=name, params=declared, dims=dims, over=extent, body=body, header=header, native=native, cuda=cuda,
            where=where, _address=address, _kernels={}, _launch=launch, _over_was_inferred=over is None,
            _signature=Signature(name, declared, dims, extent),
        )  # fmt: skip

    def compile(self, device: str | Device = "cpu") -> Kernel:
        """The Kernel for ``device``. Compiled code is cached on disk, and the Kernel in this Program.

        What looks like a mistake in the code is reported as a ProgramWarning.
        """
        target = device_for_work(device)
        if target not in self._kernels:
            self._kernels.setdefault(target, self._kernel_for(target))
        return self._kernels[target]

    def _kernel_for(self, device: Device) -> Kernel:
        if device.kind == "cpu" and self.native is not None:
            return native_kernel(self._signature, self._address, self.native)
        from rlxbuf.kernel._build import build

        self._need_code(device.kind)
        return build(self, device)

    def _need_code(self, kind: str) -> None:
        if kind == "cpu" and self.body is None and self.native is None:
            raise ProgramError(f"program {self.name!r} has no code for the CPU", fix="give it body= or native=")
        if kind == "cuda" and self.body is None and self.cuda is None:
            raise ProgramError(f"program {self.name!r} has no code for CUDA", fix="give it body= or cuda=")

    __call__ = program_call

    def zeros(self, /, device: str | Device = "cpu", **dims: int) -> dict[str, Any]:
        """A zeroed Buffer for each parameter that is no scalar, by name, given the size of each dimension."""
        shapes = zip(self.params, self._signature.shapes(dims, f"{self.name}.zeros"), strict=True)
        return {param.name: zeros(shape, param.dtype, device) for param, shape in shapes if type(param) is not Scalar}

    def interpret(self, /, *args: Any, **kwargs: Any) -> None:
        """Runs a Python kernel as Python, on host data, with the same results and errors as compiled code."""
        raise ProgramError(f"program {self.name!r} is not written in Python", fix="call it, or use rl.program")

    def source(self, device: str | Device = "cpu") -> str:
        """The text that the compiler for this kind of device is given. It needs no GPU."""
        return self._source(_kind_of(device))

    def _source(self, kind: str) -> str:
        from rlxbuf.kernel._build import source_of

        self._need_code(kind)
        if kind == "cpu" and self.native is not None:
            raise ProgramError(f"program {self.name!r} is a native function", fix="see its c_header() instead")
        return source_of(self, kind)

    def explain(self, device: str | Device = "cpu") -> str:
        """How the program runs on this kind of device, for a person to read. It needs no GPU."""
        return self._explain(_kind_of(device))

    def _explain(self, kind: str) -> str:
        self._need_code(kind)
        return f"{self._signature} is not written in Python. Its arguments are checked, and its indices are not."

    def output_layouts(self, /, **dims: int) -> list[OutputLayout]:
        """How each written parameter is read back, given the sizes of the named dimensions."""
        return self._signature.output_layouts(dims)

    def c_header(self) -> str:
        """A C header for the author of a ``native`` function: the record types, with assertions of their layout."""
        from rlxbuf.kernel._codegen import native_header

        return native_header(self)

    def __getstate__(self) -> dict[str, Any]:
        if self.native is not None:
            raise TypeError(
                f"program {self.name!r} cannot be pickled: its native function's address is this process's alone. "
                "Fix: make the Program in each process, or give it a body instead."
            )
        return {name: getattr(self, name) for name in ("name", "params", "body", "header", "over", "where", "cuda")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Program.__init__(self, **state)

    def __repr__(self) -> str:
        return f"<Program {self._signature}>"


def _kind_of(device: str | Device) -> str:
    kind = str(device).partition(":")[0] if isinstance(device, str | Device) else ""
    if kind not in ("cpu", "cuda"):
        raise DeviceError(f"{device!r:.40} is no device", fix='pass "cpu" or "cuda"')
    return kind


def _check_params(name: str, params: Sequence[Param]) -> tuple[Param, ...]:
    if not isinstance(params, list | tuple):
        raise TypeError(f"params must be a list, got {type(params).__name__}. Fix: list the declarations.")
    declared = tuple(params)
    if len(declared) > MAX_PARAMS:
        raise ProgramError(f"program {name!r} has {len(declared)} parameters", fix=f"declare at most {MAX_PARAMS}")
    for binding, param in enumerate(declared):
        if type(param) not in (In, Out, InOut, Scalar) or not hasattr(param, "byte_range"):
            raise ProgramError(
                f"parameter {binding + 1} of program {name!r} is a {type(param).__name__}, not a declaration",
                fix="use rb.In, rb.Out, rb.InOut or rb.Scalar",
            )
    return declared


def _check_distinct(program: str, names: list[str]) -> None:
    seen = set()
    for name in names:
        if name in seen:
            raise ProgramError(
                f"program {program!r} uses the name {name!r} twice", fix="give each parameter and dimension its own"
            )
        seen.add(name)


def _check_where(
    name: str, params: tuple[Param, ...], dims: tuple[str, ...], where: str, over: Dim | None, has_only_body: bool
) -> tuple[str, Dim]:
    """The mask's name and length."""
    if not isinstance(where, str):
        raise TypeError(f"where must be a str, got {type(where).__name__}. Fix: pass the name of the mask parameter.")
    what = f"program {name!r} has where={where[:80]!r}"
    if not has_only_body:
        raise ProgramError(
            f"{what}, which applies to a body alone", fix="give only body=, or drop where= and test the mask yourself"
        )
    mask = next((param for param in params if param.name == where), None)
    if mask is None or not isinstance(mask, In | InOut):
        raise ProgramError(f"{what}, which is no In or InOut parameter", fix="declare the mask with rb.In, and name it")
    if str(mask.dtype) not in MASK_TYPES or mask.dtype.fields:
        raise ProgramError(f"{what}, a mask of {mask.dtype}", fix=f"declare it as one of {', '.join(MASK_TYPES)}")
    if len(mask.shape) != 1:
        raise ProgramError(f"{what}, a mask of rank {len(mask.shape)}", fix="declare it with one dimension")
    extent = _find_over(name, params, dims, over, needed=False)
    if extent is not None and extent != mask.shape[0]:
        raise ProgramError(
            f"{what}, a mask of length {mask.shape[0]!r}, but runs over {extent!r}",
            fix="give the mask one entry for each index, or pass its length as over=",
        )
    return mask.name, mask.shape[0]


def _find_over(
    name: str, params: tuple[Param, ...], dims: tuple[str, ...], over: Dim | None, needed: bool
) -> Dim | None:
    if over is not None:
        over = check_dim(over, "over")
        for unknown in set(dims_of([over])) - set(dims):
            raise ProgramError(
                f"program {name!r} runs over {unknown!r}, which is in no parameter's shape",
                fix=f"use an int, or one of {list(dims)}",
            )
        return over
    buffers = [param for param in params if not isinstance(param, Scalar)]
    shapes = {param.shape for param in [param for param in buffers if not isinstance(param, In)] or buffers}
    if not shapes:
        return 1
    if len(shapes) == 1 and len(shape := shapes.pop()) == 1:
        return shape[0]
    if needed:
        raise ProgramError(
            f"the written buffers of program {name!r} do not share one rank-1 shape, so the range of i is unclear",
            fix="pass over=, a dimension's name or an int",
        )
    return None
