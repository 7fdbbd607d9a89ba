"""A Program whose code is IR: that of a Python function, or of a Graph's fused stage."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from typing import Any

from rlxbuf.compiler import _cpu, _cuda, _explain, _passes, _python
from rlxbuf.compiler._ir import MAX_DIM, Code, Parameter
from rlxbuf.dtypes._sizes import product
from rlxbuf.errors import ProgramWarning
from rlxbuf.kernel._interpreter import Call
from rlxbuf.kernel._kernel import Kernel, check_and_interpret, cpu_kernel, cuda_kernel, finish, finish_for_cuda
from rlxbuf.kernel._member import member_of
from rlxbuf.kernel._params import In, InOut, Out, Param, Scalar, declared
from rlxbuf.kernel._program import Program
from rlxbuf.kernel._signature import Signature
from rlxbuf.runtime._core import DefaultRounding
from rlxbuf.runtime._device import Device
from rlxbuf.runtime._module import load_module
from rlxbuf.toolchain import _cc

_ROLES = {"In": In, "Distinct": In, "Out": Out, "InOut": InOut, "Scalar": Scalar}


class IrProgram(Program):
    __slots__ = ("_code", "_made", "_stored")
    _code: Code
    _made: dict[str, Any]  # each later form of the code, once it is needed
    _stored: tuple[Any, ...]  # what __reduce__ returns

    def __init__(self, name: str, code: Code, where: str | None = None, stored: tuple[Any, ...] = ()) -> None:
        params = tuple(map(_declaration, code.params))
        dims = tuple(code.dims)
        extras = code.scratch_bytes, code.copy_bytes
        self._set(
            name=name, params=params, dims=dims, over=code.over[0] if len(code.over) == 1 else code.over,
            where=where, body=None, header="", native=None, cuda=None, _address=0, _kernels={}, _launch=None,
            _over_was_inferred=False, _code=code, _made={}, _stored=stored,
            _signature=Signature(name, params, dims, product(code.over), extras, MAX_DIM),
        )  # fmt: skip

    def _form(self, kind: str) -> Any:
        if kind not in self._made:
            if kind in ("proved", "python"):
                self._made[kind] = (_passes.proved if kind == "proved" else _python.script)(self._code)
            elif kind == "cpu":
                self._made[kind] = _cpu.source(self._form("proved"), _cc.has_vectors())
            else:
                self._made[kind] = _cuda.source(self._form("proved"))
        return self._made[kind]

    def _kernel_for(self, device: Device) -> Kernel:
        for statement in [*self._code.find("print"), *self._code.find("pause")][:1]:
            name, at = "print" if statement.op == "print" else "breakpoint", statement.at
            message = f"{name}() does nothing in compiled code. Fix: call {self.name}.interpret(...), or take it out."
            warnings.warn_explicit(message, ProgramWarning, at.function.filename, at.line)
        source, what = self._form(device.kind), f"program {self.name!r}"
        reporter = source.reporter if source.reporter.sites else None
        member = member_of(self._code, self._form("proved"), device.kind)
        if device.kind == "cuda":
            module, _ = load_module(device, source.text, what)
            phases = _cuda.PHASES_SYMBOL, source.phases_before, source.phases_after
            kernel = cuda_kernel(self._signature, module, source.symbol, phases, None)
            finish(kernel, reporter, self._code.sum_block, member)
            with_threads, with_warps = source.block_lanes
            may_take_long = _cpu.may_take_long(self._form("proved")) or source.long_row is not None
            return finish_for_cuda(kernel, with_threads, with_warps, source.long_row, may_take_long)
        library = _cc.load(source.text, what=what, is_generated=True)
        addresses = [library.address(name, what) if name else 0 for name in (source.symbol, *source.hooks)]
        kernel = cpu_kernel(self._signature, library, addresses, source.may_take_long)
        return finish(kernel, reporter, source.lane_multiple, member)

    def _source(self, kind: str) -> str:
        return str(self._form(kind).text)

    def _explain(self, kind: str) -> str:
        return _explain.explain(self._code, self._form("proved"), self._form(kind))

    def interpret(self, /, *args: Any, **kwargs: Any) -> None:
        self._interpret(args, kwargs)

    def _interpret(self, args: tuple[Any, ...], kwargs: dict[str, Any], order: Iterator[int] | None = None) -> None:
        def run(data: list[memoryview], dims: dict[str, int]) -> None:
            with DefaultRounding():
                Call(self._code, self._form("python"), data, dims).run(order)

        check_and_interpret(self._signature, args, kwargs, run)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._stored


def _declaration(param: Parameter) -> Param:
    return declared(_ROLES[param.role], param.name, param.dtype, param.shape)
