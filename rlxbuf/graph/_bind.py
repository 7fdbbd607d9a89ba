"""Checks the buffers given to `compile`, and learns the device and the named sizes from them."""

from __future__ import annotations

from collections.abc import Mapping

from rlxbuf.buffer._buffer import Buffer, find_overlap, wrap
from rlxbuf.buffer._create import empty
from rlxbuf.buffer._remedies import Use
from rlxbuf.dtypes._dtype import DType
from rlxbuf.dtypes._sizes import names_in
from rlxbuf.errors import DeviceError, DTypeError, Error, LayoutError, ProgramError, ShapeError, _about
from rlxbuf.graph import _shapes
from rlxbuf.graph._ir import BOOL, listed
from rlxbuf.graph._node import Node
from rlxbuf.runtime._device import Device

TYPE_CHECKING = False
if TYPE_CHECKING:
    from rlxbuf.graph._shapes import Dim, Shape


class Binding:
    """The checked buffers of one compilation. ``outputs`` never overlap one another."""

    def __init__(
        self, what: str, declared: dict[str, Node], results: list[Node], inputs: object, outputs: object
    ) -> None:
        self._what = what
        self._sizes: dict[str, Dim] = {}
        self._shapes: dict[str, tuple[Shape, Shape]] = {}  # of each buffer: as declared, and as it is
        self._first: str | None = None  # the argument that chose the device
        self.device = Device("cpu")
        if not results:
            raise ProgramError(f"{what} has no outputs", fix="call set_outputs before compile")
        named = self._check_names(declared, inputs)
        given = [None] * len(results) if outputs is None else listed(outputs, f"{what}: outputs")
        if len(given) != len(results):
            raise ProgramError(
                f"{what} has {len(results)} outputs, but {len(given)} buffers were given",
                fix="list a buffer or None for each node of set_outputs",
            )
        self.inputs = {name: self._admit(named[name], node, "input", name) for name, node in declared.items()}
        kept = {k: self._admit(out, results[k], "output", k) for k, out in enumerate(given) if out is not None}
        _shapes.settle(self._shapes, self._sizes)
        for declared_shape, _ in self._shapes.values():
            self.resolve(declared_shape, BOOL)
        if pair := find_overlap(list(kept.values())):
            first, second = (list(kept)[k] for k in pair)
            raise LayoutError(
                f"{what}: output {second} overlaps output {first}", fix="give each output memory of its own"
            )
        self.outputs = [
            kept[k] if k in kept else empty(self.resolve(node.shape, node.dtype), node.dtype, self.device)
            for k, node in enumerate(results)
        ]

    def resolve(self, shape: Shape, dtype: DType) -> tuple[int, ...]:
        """``shape`` with a size in place of each name."""
        sizes = []
        for size in _shapes.substitute(shape, self._sizes):
            if not isinstance(size, int):
                raise ProgramError(
                    f"{self._what}: no buffer has the dimension {next(names_in(size))!r}",
                    fix="use it in an input's shape, or fix its size",
                )
            sizes.append(size)
        _shapes.check_size(tuple(sizes), dtype, self._what)
        return tuple(sizes)

    def _check_names(self, declared: dict[str, Node], inputs: object) -> dict[str, object]:
        if not isinstance(inputs, Mapping):
            raise TypeError(
                f"{self._what}: inputs must be a dict, got {type(inputs).__name__}. Fix: map input names to buffers."
            )
        named = dict(inputs)
        problems = [f"there is no input {name!r}" for name in named if name not in declared]
        problems += [f"input {name!r} is missing" for name in declared if name not in named]
        if problems:
            raise ProgramError(f"{self._what}: {'; '.join(problems[:8])}", fix="pass one buffer for each input's name")
        return named

    def _admit(self, given: object, node: Node, side: str, key: str | int) -> Buffer:
        name = f"{side} {key!r}"
        label = f"{self._what}: {name}"

        def use() -> Use:
            return Use(f"{side}s[{key!r}]", given, node.dtype, self.device, written=side == "output", recorded=True)

        try:
            buffer = given if isinstance(given, Buffer) else wrap(given)
        except (Error, TypeError, BufferError) as error:
            raise use().refusal(_about(label, error)) from error.__cause__
        if self._first is None:
            self._first, self.device = name, buffer.device
        if buffer.device != self.device:
            raise DeviceError(
                f"{label} is on {buffer.device}, but {self._first} is on {self.device}",
                fix=use().remedy(buffer.dtype),
            )
        known = ", ".join(
            f"{size}={self._sizes[size]}" for size in node.shape if isinstance(size, str) and size in self._sizes
        )
        wanted = _shapes.describe(node.dtype, node.shape) + (f" with {known}" if known else "")
        mismatch = f"{label} must be {wanted}, got {_shapes.describe(buffer.dtype, buffer.shape)}"
        if buffer.dtype != node.dtype:
            raise DTypeError(mismatch, fix=f"{use().remedy(buffer.dtype)}; or declare that dtype")
        if not _shapes.match(node.shape, buffer.shape, self._sizes):
            raise ShapeError(mismatch, fix="pass that shape; a name takes its size from the first buffer that has it")
        self._shapes[label] = node.shape, buffer.shape
        if side == "output" and buffer.readonly:
            raise LayoutError(f"{label} is read-only", fix=use().remedy())
        return buffer
