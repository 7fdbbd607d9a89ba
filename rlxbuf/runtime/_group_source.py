"""Puts together the CUDA source of a group. It depends on the kinds of its ops alone, and not on their number."""

from __future__ import annotations

from typing import Any

from rlxbuf.toolchain._sources import read


def group_source(kinds: tuple[Any, ...]) -> str:
    """Each kind is a cast's types and mode, or the member of a Python kernel. They are numbered from 1."""
    parts = [read("lang.h"), read("updates.h"), read("group.h")]
    for number, kind in enumerate(kinds, 1):
        if isinstance(kind, tuple):
            text = "#define RLX_FROM {}\n#define RLX_TO {}\n#define RLX_MODE {}\n".format(*kind) + read("cast_task.cu")
        else:
            text = f'#line 1 "generated"\n{kind.for_cuda().text}'
        parts.append(f"namespace kind_{number} {{\n{text}\n}}")
    for head, call, otherwise in (
        ("bool rlx_run_task(const rlx_turn &turn, i64 first, i64 end, const rlx_launch &launch)",
         "lanes(turn, first, end, launch)", "false"),
        ("void rlx_add_totals(const rlx_turn &turn)", "totals(turn)", ""),
    ):  # fmt: skip
        cases = "".join(f"    case {k}: return kind_{k}::{call};\n" for k in range(1, len(kinds) + 1))
        parts.append(
            f"RLX_INLINE {head} {{\n    switch (turn.task->kind) {{\n{cases}    }}\n    return {otherwise};\n}}"
        )
    return "\n".join(parts)
