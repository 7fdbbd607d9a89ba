"""The C and CUDA text around a program's code. Every name in it has passed `check_name`."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from rlxbuf.kernel._c_types import Types
from rlxbuf.kernel._params import In, Param, Scalar
from rlxbuf.toolchain import _sources

if TYPE_CHECKING:
    from rlxbuf.kernel._program import Program

# Followed by another message or the remedy, where clang would have put the line itself.
_GCC_ERROR = re.compile(r"^(body|header):(\d+):\d+: error: .*\n(?=\S+: |In file )", re.MULTILINE)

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


def _users_code(program: Program, types: Types) -> str:
    """The records, the header, and the body as the function `rlx_body`."""
    return (
        f'{types.definitions()}#line 1 "header"\n{program.header}\n\n#line 1 "generated"\n'
        f"RLX_FN void rlx_body({', '.join(['const int64_t i', *_formals(program, types)])}) {{ {{\n"
        f'#line 1 "body"\n{program.body}\n\n}} }}\n#line 1 "generated"\n'
    )


def _names(program: Program) -> list[str]:
    return [*(param.name for param in program.params), *program.dims]


def _call(program: Program, index: str) -> str:
    return f"rlx_body({', '.join([index, *_names(program)])});"


def _mask_type(program: Program) -> str:
    dtype = next(str(param.dtype) for param in program.params if param.name == program.where)
    return "u8" if dtype == "bool" else dtype


def _cpu_loop(program: Program, types: Types) -> str:
    """The function `rlx_loop`. Compilers trust `restrict` only on parameters."""
    formals = _formals(program, types)
    start = f"static void rlx_loop({', '.join(['const int64_t rlx_begin', 'const int64_t rlx_end', *formals])})"
    independent = "#if !defined(__clang__)\n#pragma GCC ivdep\n#endif"  # the body's promise about its indices
    if program.where is None:
        return f"{start} {{\n{independent}\n    for (int64_t i = rlx_begin; i < rlx_end; i++) {_call(program, 'i')}\n}}"
    # Inlined, the loop over the list would lose its pragma in gcc 12.
    return f"""__attribute__((__noinline__))
static void rlx_listed(const int64_t *RLX_RESTRICT rlx_list, const int64_t rlx_count, {", ".join(formals)}) {{
{independent}
    for (int64_t rlx_k = 0; rlx_k < rlx_count; rlx_k++) {_call(program, "rlx_list[rlx_k]")}
}}

{start} {{
    int64_t rlx_list[RLX_LIST_ROOM];
    for (int64_t rlx_next = rlx_begin; rlx_next < rlx_end;) {{
        const int rlx_count = rlx_select(rlx_list, (const void *){program.where}, &rlx_next, rlx_end);
        if (rlx_count) rlx_listed(rlx_list, rlx_count, {", ".join(_names(program))});
    }}
}}"""


def body_for_cpu(program: Program) -> str:
    """C whose entry point has the signature of a native function."""
    types = Types(program.name, program.params)
    actuals = [
        f"*(const {types.spell(param.dtype)} *)rlx_args[{k}]" if isinstance(param, Scalar) else f"rlx_args[{k}]"
        for k, param in enumerate(program.params)
    ] + [f"rlx_dims[{k}]" for k in range(len(program.dims))]
    select = "" if program.where is None else f'#include "where.h"\nRLX_DEFINE_SELECT({_mask_type(program)})\n'
    return f"""#include "prelude.h"
{select}{_users_code(program, types)}
{_cpu_loop(program, types)}

__attribute__((visibility("default")))
int {symbol(program)}(void *const *rlx_args, const int64_t *rlx_dims, int64_t rlx_begin, int64_t rlx_end) {{
    rlx_loop({", ".join(["rlx_begin", "rlx_end", *actuals])});
    return 0;
}}
"""


def body_for_cuda(program: Program) -> str:
    """A kernel that is right for any grid. The namespace keeps users' names apart from CUDA's own."""
    types = Types(program.name, program.params)
    test = "" if program.where is None else f"if (((const {_mask_type(program)} *){program.where})[i] != 0) "
    return f"""#include "prelude.h"
namespace rlx_program {{
{_users_code(program, types)}
extern "C" __global__ void __launch_bounds__(256) {symbol(program)}({", ".join(_formals(program, types))}) {{
    const int64_t rlx_step = (int64_t)gridDim.x * blockDim.x;
    for (int64_t i = (int64_t)blockIdx.x * blockDim.x + threadIdx.x; i < {program.over}; i += rlx_step)
        {test}{_call(program, "i")}
}}
}}
"""


def checked_cuda_source(program: Program) -> str:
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
        f'#include "prelude.h"\n{_sources.read("check_params.cu")}{types.definitions()}'
        f'#line 1 "header"\n{program.header}\n\n#line 1 "cuda"\n{program.cuda.source}\n\n#line 1 "declarations"\n'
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


def quote_lines(program: Program, log: str) -> str:
    """Shows the user's line under each of gcc's errors. gcc quotes only files that it can open."""
    texts = {"body": (program.body or "").split("\n"), "header": program.header.split("\n")}

    def quoted(message: re.Match[str]) -> str:
        number = int(message[2])
        return message[0] + "".join(f"{number:5} | {line}\n" for line in texts[message[1]][number - 1 : number])

    return _GCC_ERROR.sub(quoted, log)
