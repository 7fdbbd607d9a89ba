"""Runs the passes of lowering, and records their stages as ops."""

from __future__ import annotations

from rlxbuf.buffer._buffer import Buffer
from rlxbuf.dtypes._dtype import BUILT_IN, DType
from rlxbuf.dtypes._records import struct
from rlxbuf.graph._bind import Binding
from rlxbuf.graph._fuse import fuse, word_of
from rlxbuf.graph._ir import is_real
from rlxbuf.graph._memory import as_bytes, is_same, place
from rlxbuf.graph._node import Node
from rlxbuf.graph._stages import Stage, plan_stages
from rlxbuf.graph._values import Translator, Value
from rlxbuf.lanes._reset import reset_lanes
from rlxbuf.runtime._device import Device
from rlxbuf.runtime._schedule import Schedule, with_fast_replay


@with_fast_replay
class GraphSchedule(Schedule):
    """The Schedule that ``Graph.compile`` gives."""

    __slots__ = ("_outputs",)
    _outputs: tuple[Buffer, ...]

    @property
    def outputs(self) -> list[Buffer]:
        """The buffers that each replay writes, in ``set_outputs`` order."""
        return list(self._outputs)


def lower(nodes: list[Node], outputs: list[Node], binding: Binding) -> GraphSchedule:
    schedule = GraphSchedule(binding.device)
    with schedule:
        translator, targets, fills = Translator(binding), [], []
        for value, buffer in zip(translator.translate(nodes, outputs), binding.outputs, strict=True):
            if value.kind == "input":
                if is_same(value.detail, buffer):
                    continue
                value = Value("copy", value.dtype, value.count, (value,))  # another output may overwrite the input
            if value.kind == "constant":  # as is every empty value
                fills.append((value, as_bytes(buffer)))
            else:
                targets.append((translator.stored(value), as_bytes(buffer)))
        stages = plan_stages([value for value, _ in targets])
        memory = place(stages, targets, binding.device)
        for stage in stages:
            _record(stage, memory, binding.device)
        for value, target in targets + fills:
            _assign(target, value, memory)
    schedule._outputs = tuple(binding.outputs)
    return schedule


def _record(stage: Stage, memory: dict[Value, Buffer], device: Device) -> None:
    for value, start in stage.writes.items():
        if start is not None:
            _assign(memory[value], start, memory)
    first = stage.members[0]
    if stage.mask is not None:
        _record_resets(stage.members, stage.mask, memory)
    elif stage.kind == "copy":
        _assign(memory[first], first.operands[0], memory)
    elif stage.kind == "fused":
        program, arguments = fuse(stage, memory)
        program.compile(device).run(*arguments)
    else:
        call, buffers = first.detail
        results = {value.detail: value for value in stage.writes}
        views = {
            param.name: memory[results.get(k, first.operands[k])].view(param.dtype, shape)
            for k, (param, shape) in enumerate(buffers)
        }
        call.program.compile(device).run(**views, **call.scalars)


def _record_resets(resets: list[Value], mask: Value, memory: dict[Value, Buffer]) -> None:
    states: list[Buffer] = []
    sources: list[Buffer | int | tuple[tuple[int, ...]]] = []
    for reset in resets:
        carrier, fresh, shape = _carrier(reset.dtype), reset.operands[1], (mask.count, reset.count // mask.count)
        states.append(memory[reset].view(carrier, shape))
        if fresh.kind == "constant":
            sources.append(_scalar(fresh))
        else:
            sources.append(memory[fresh].view(carrier, shape if fresh.count == reset.count else shape[1:]))
    reset_lanes(states, sources, memory[mask].view(mask.dtype, mask.count))


def _assign(target: Buffer, value: Value, memory: dict[Value, Buffer]) -> None:
    if not value.count:
        return
    if value.kind != "constant":
        if not is_same(target, memory[value]):
            target.copy_from(memory[value])
    elif any(value.detail):
        target.view(_carrier(value.dtype), value.count).fill(_scalar(value))
    else:
        target.fill(0)


def _carrier(dtype: DType) -> DType:
    """A type of the same size that is made of unsigned integers, so that a constant's bytes pass through unchanged."""
    if is_real(dtype):
        return BUILT_IN[f"u{dtype.bits}"]
    word = word_of(dtype)
    return struct("Words", words=(word, dtype.bits // word.bits))


def _scalar(constant: Value) -> int | tuple[tuple[int, ...]]:
    """The constant as a scalar of its carrier."""
    data, size = constant.detail, word_of(constant.dtype).itemsize
    words = tuple(int.from_bytes(data[at : at + size], "little") for at in range(0, len(data), size))
    return words[0] if is_real(constant.dtype) else (words,)
