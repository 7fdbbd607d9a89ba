"""From a program's text to a Kernel."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rlxbuf.errors import ProgramError
from rlxbuf.kernel import _codegen, _diagnostics
from rlxbuf.kernel._kernel import Kernel, cpu_kernel, cuda_kernel
from rlxbuf.kernel._text import Text
from rlxbuf.runtime._device import Device
from rlxbuf.runtime._module import load_module
from rlxbuf.toolchain import _cc

if TYPE_CHECKING:
    from rlxbuf.kernel._program import Program


def _text_of(program: Program, kind: str) -> Text:
    return Text(program.cuda.source if program.cuda and kind == "cuda" else program.body or "", program.header)


def source_of(program: Program, kind: str, text: Text | None = None) -> str:
    text = text or _text_of(program, kind)
    if kind == "cpu":
        return _codegen.body_for_cpu(program, text)
    return (_codegen.checked_cuda_source if program.cuda else _codegen.body_for_cuda)(program, text)


def build(program: Program, device: Device) -> Kernel:
    """Compiles the program's code for the device, which it has, and issues the warnings."""
    by_hand, text = program.cuda and device.kind == "cuda", _text_of(program, device.kind)
    try:
        kernel, log = _for_cpu(program, text) if device.kind == "cpu" else _for_cuda(program, text, device)
    except ProgramError as error:
        raise _diagnostics.explained(program, error, ("header", "cuda" if by_hand else "body")) from None
    _diagnostics.warn(program, text, log, is_body=not by_hand)
    return kernel


def _for_cpu(program: Program, text: Text) -> tuple[Kernel, str]:
    what = f"program {program.name!r}"
    library = _cc.load(source_of(program, "cpu", text), what=what, is_long=text.is_long())
    address = library.address(_codegen.symbol(program), what)
    mend = library.address(_codegen.MEND_SYMBOL, what) if _codegen.mends_bools(program) else 0
    return cpu_kernel(program._signature, library, [address, mend], text.may_take_long()), library.log


def _for_cuda(program: Program, text: Text, device: Device) -> tuple[Kernel, str]:
    symbol, mend = (program.name, False) if program.cuda else (_codegen.symbol(program), _codegen.mends_bools(program))
    module, log = load_module(device, source_of(program, "cuda", text), f"program {program.name!r}")
    return cuda_kernel(program._signature, module, symbol, (_codegen.MEND_SYMBOL, mend, 0), program._launch), log
