"""The C and CUDA text around a program's code. Every name in it has passed `check_name`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rlxbuf.kernel._bools import mending
from rlxbuf.kernel._c_types import Types, size_in_c
from rlxbuf.kernel._params import In, Param, Scalar
from rlxbuf.kernel._text import Text
from rlxbuf.toolchain import _sources

if TYPE_CHECKING:
    from rlxbuf.kernel._program import Program

MEND_SYMBOL = "rlx_mend_bools"
_LONG_INDICES = 64  # of a body that may take long: how many run before the runtime reads the clock

_HEADER_START = """\
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifndef RLX_STATIC_ASSERT
#define RLX_OFFSETOF offsetof
#ifdef __cplusplus
#define RLX_STATIC_ASSERT static_assert
#define RLX_ALIGNOF alignof
#else
#define RLX_STATIC_ASSERT _Static_assert
#define RLX_ALIGNOF _Alignof
#endif
#endif

"""


def symbol(program: Program) -> str:
    """The name of a body's entry point, as profilers show it."""
    return f"rlx_kernel_{program.name}"


def _declared_type(param: Param, types: Types) -> str:
    if isinstance(param, Scalar):
        return types.spell(param.dtype)
    return f"{'const ' if isinstance(param, In) else ''}{types.spell(param.dtype)} *"


def _body_type(param: Param, types: Types) -> str:
    # Any nonzero byte is true, which C's bool does not allow; and gcc does not vectorise loads of bool.
    return "const uint8_t *" if isinstance(param, In) and str(param.dtype) == "bool" else _declared_type(param, types)


def _formals(program: Program, types: Types) -> list[str]:
    params = [
        f"{_body_type(param, types)} {'' if isinstance(param, Scalar) else 'RLX_RESTRICT '}{param.name}"
        for param in program.params
    ]
    return params + [f"const int64_t {name}" for name in program.dims]


def _header(program: Program, text: Text) -> str:
    inlining = "" if text.can_inline() else "#undef RLX_FN\n#define RLX_FN RLX_CALLED_FN\n"
    # A declaration that the header leaves open runs into this one, which the compiler takes for the header's last line.
    last_line = len(program.header.rstrip().splitlines()) or 1
    end = f'#line {last_line} "header"\ntypedef void rlx_end_of_header;\n'
    return f'{inlining}#line 1 "header"\n{program.header}\n\n{end}#line 1 "generated"\n'


def _users_code(program: Program, types: Types, text: Text) -> str:
    """The records, the header, and the body as the function `rlx_body`."""
    return (
        f'#line 1 "generated"\n{types.definitions()}{_header(program, text)}'
        f"RLX_INLINE void rlx_body({', '.join(['const int64_t i', *_formals(program, types)])}) {{ {{\n"
        f'#line 1 "body"\n{program.body}\n\n}} }}\n#line 1 "generated"\n'
    )


def _names(program: Program) -> list[str]:
    return [*(param.name for param in program.params), *program.dims]


def _call(program: Program, index: str) -> str:
    return f"rlx_body({', '.join([index, *_names(program)])});"


def _mask_type(program: Program) -> str:
    dtype = next(str(param.dtype) for param in program.params if param.name == program.where)
    return "u8" if dtype == "bool" else dtype


def _cpu_loop(program: Program, types: Types, may_take_long: bool) -> str:
    """The function `rlx_loop`, which returns how many indices it has left.

    Compilers trust `restrict` only on parameters, and gcc forgets it when it inlines the function.
    """
    formals = ", ".join(["", *_formals(program, types)])
    start = f"__attribute__((__noinline__))\nstatic int rlx_loop(int64_t rlx_next, const int64_t rlx_end{formals})"
    if program.where is None:
        is_cut = f"rlx_end - rlx_next > {_LONG_INDICES}" if may_take_long else "0"
        return f"""{start} {{
    const int64_t rlx_stop = {is_cut} ? rlx_next + {_LONG_INDICES} : rlx_end;
    for (int64_t i = rlx_next; i < rlx_stop; i++) {_call(program, "i")}
    return (int)(rlx_end - rlx_stop);
}}"""
    full = _LONG_INDICES if may_take_long else "RLX_LIST_FULL"
    return f"""__attribute__((__noinline__))
static void rlx_listed(const int64_t *RLX_RESTRICT rlx_list, const int64_t rlx_count{formals}) {{
    {"" if may_take_long else "RLX_DISTINCT_INDICES"}
    for (int64_t rlx_k = 0; rlx_k < rlx_count; rlx_k++) {_call(program, "rlx_list[rlx_k]")}
}}

{start} {{
    int64_t rlx_list[RLX_LIST_ROOM];
    do {{
        const int rlx_count = rlx_select(rlx_list, (const void *){program.where}, &rlx_next, rlx_end, {full});
        if (rlx_count) rlx_listed(rlx_list, rlx_count, {", ".join(_names(program))});
    }} while ({"0" if may_take_long else "rlx_next < rlx_end"});
    return rlx_next < rlx_end ? (int)(rlx_end - rlx_next) : 0;
}}"""


def _entry_point(name: str, statement: str) -> str:
    """An `rlx_kernel_fn`."""
    formals = "void *const *rlx_args, const int64_t *rlx_dims, int64_t rlx_begin, int64_t rlx_end, void *rlx_run"
    return f'__attribute__((__visibility__("default")))\nint {name}({formals}) {{\n    {statement}\n}}\n'


def mends_bools(program: Program) -> bool:
    """Whether the source of the body also defines `MEND_SYMBOL`."""
    return bool(mending(program.params, "", ""))


def body_for_cpu(program: Program, text: Text) -> str:
    """C whose entry point is an `rlx_kernel_fn`."""
    types = Types(program.name, program.params)
    actuals = [
        f"*(const {types.spell(param.dtype)} *)rlx_args[{k}]" if isinstance(param, Scalar) else f"rlx_args[{k}]"
        for k, param in enumerate(program.params)
    ] + [f"rlx_dims[{k}]" for k in range(len(program.dims))]
    source = _sources.read("prelude.h")
    if program.where is not None:
        source += f"{_sources.read('where.h')}RLX_DEFINE_SELECT({_mask_type(program)})\n"
    source += f"{_users_code(program, types, text)}{_cpu_loop(program, types, text.may_take_long())}\n"
    source += _entry_point(symbol(program), f"return rlx_loop({', '.join(['rlx_begin', 'rlx_end', *actuals])});")
    if mend := mending(program.params, "0", "1"):
        source += f"static void rlx_mend({', '.join(_formals(program, types))}) {{{mend}}}\n"
        source += _entry_point(MEND_SYMBOL, f"rlx_mend({', '.join(actuals)}); return 0;")
    return source


def body_for_cuda(program: Program, text: Text) -> str:
    """A thread for each index, in blocks of 256. The namespace keeps users' names apart from CUDA's own."""
    types = Types(program.name, program.params)
    test = "" if program.where is None else f"if (((const {_mask_type(program)} *){program.where})[i] != 0) "
    first, step = "(int64_t)blockIdx.x * blockDim.x + threadIdx.x", "(int64_t)gridDim.x * blockDim.x"
    index = "(int64_t)(((uint64_t)blockIdx.y * gridDim.x + blockIdx.x) * 256 + threadIdx.x)"
    kernels = {
        symbol(
            program
        ): f"const int64_t i = {index}; if (i < {size_in_c(program.over or 0)}) {test}{_call(program, 'i')}",
        MEND_SYMBOL: mending(program.params, first, step),
    }
    formals = ", ".join(_formals(program, types))
    definitions = "".join(
        f'extern "C" __global__ void __launch_bounds__(256) {name}({formals}) {{ {code} }}\n'
        for name, code in kernels.items()
        if code
    )
    prelude = _sources.read("prelude.h")
    return f"{prelude}namespace rlx_program {{\n{_users_code(program, types, text)}{definitions}}}\n"


def checked_cuda_source(program: Program, text: Text) -> str:
    """The hand-written kernel, followed by assertions that its parameters are the declared ones."""
    assert program.cuda is not None
    types = Types(program.name, program.params)
    expected = [(f"'{param.name}'", _declared_type(param, types)) for param in program.params]
    expected += [(f"dimension '{name}'", "int64_t") for name in program.dims]
    listed = ", ".join(f"{kind} {label}" for label, kind in expected)
    checks = "".join(
        f"static_assert(rlx_kernel_type::count != {len(expected)} || "
        f"rlx_check::accepts<rlx_kernel_type::parameter<{k}>, {kind}>, "
        f'"parameter {k + 1} of {program.name}, {label}, must be {kind}");\n'
        for k, (label, kind) in enumerate(expected)
    )
    return (
        f"{_sources.read('prelude.h')}{_sources.read('check_params.cu')}{types.definitions()}"
        f'{_header(program, text)}#line 1 "cuda"\n{program.cuda.source}\n\n#line 1 "declarations"\n'
        f"using rlx_kernel_type = decltype(rlx_check::describe(&{program.name}));\n"
        f"static_assert(rlx_kernel_type::count == {len(expected)}, "
        f'"{program.name} must take {len(expected)} parameters: {listed}");\n{checks}'
    )


def native_header(program: Program) -> str:
    """A stand-alone C and C++ header that describes the arguments of the program's native function."""
    types = Types(program.name, program.params)
    lines = [f"/* int {program.name}(void *const *args, const int64_t *dims, int64_t begin, int64_t end)\n"]
    for k, param in enumerate(program.params):
        const = "const " if isinstance(param, In | Scalar) else ""
        shape = f", of shape [{', '.join(map(str, param.shape))}]" if param.shape else ""
        lines.append(f" *   args[{k}]  {const}{types.spell(param.dtype)} *{param.name}{shape}\n")
    lines += [f" *   dims[{k}]  {name}\n" for k, name in enumerate(program.dims)]
    guard = f"RLX_PROGRAM_{program.name}_H"
    return (
        f"{''.join(lines)} */\n#ifndef {guard}\n#define {guard}\n\n"
        f"{_HEADER_START}{types.opaque_definitions()}{types.definitions()}\n#endif\n"
    )
