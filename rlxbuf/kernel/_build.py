"""From a program's text to a Kernel."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rlxbuf.errors import ProgramError
from rlxbuf.kernel import _codegen, _diagnostics
from rlxbuf.kernel._kernel import Kernel, body_kernel, cuda_kernel
from rlxbuf.kernel._text import Text
from rlxbuf.runtime._device import Device
from rlxbuf.runtime._module import load_module
from rlxbuf.toolchain import _cc

if TYPE_CHECKING:
    from rlxbuf.kernel._program import Program


def build(program: Program, device: Device) -> Kernel:
    """Compiles the program's code for the device, which it has, and issues the warnings."""
    by_hand = program.cuda if device.kind == "cuda" else None
    text = Text(by_hand.source if by_hand else program.body or "", program.header)
    try:
        kernel, log = _for_cpu(program, text) if device.kind == "cpu" else _for_cuda(program, text, device)
    except ProgramError as error:
        raise _diagnostics.explained(program, error, ("header", "cuda" if by_hand else "body")) from None
    _diagnostics.warn(program, text, log, is_body=not by_hand)
    return kernel


def _for_cpu(program: Program, text: Text) -> tuple[Kernel, str]:
    what = f"program {program.name!r}"
    library = _cc.load(_codegen.body_for_cpu(program, text), what=what, is_long=text.is_long())
    address = library.address(_codegen.symbol(program), what)
    mend = library.address(_codegen.MEND_SYMBOL, what) if _codegen.mends_bools(program) else 0
    return body_kernel(program._signature, library, address, mend, text.may_take_long()), library.log


def _for_cuda(program: Program, text: Text, device: Device) -> tuple[Kernel, str]:
    if program.cuda is not None:
        source, symbol, mend = _codegen.checked_cuda_source(program, text), program.name, None
    else:
        source, symbol = _codegen.body_for_cuda(program, text), _codegen.symbol(program)
        mend = _codegen.MEND_SYMBOL if _codegen.mends_bools(program) else None
    module, log = load_module(device, source, f"program {program.name!r}")
    return cuda_kernel(program._signature, module, symbol, mend, program._launch), log
