"""A program's compiled form, in words."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from rlxbuf.compiler import _library
from rlxbuf.compiler._accumulate import SHARED_SUMS_BLOCK
from rlxbuf.compiler._bounds import ONCE
from rlxbuf.compiler._cpu import CpuSource
from rlxbuf.compiler._cuda import CudaSource
from rlxbuf.compiler._ir import Code, Statement, walk
from rlxbuf.compiler._lanes import Lanes

_CHECKS = {
    **{"index": "index", "cast": "conversion", "division": "divisor", "shift": "count", "size": "size"},
    "assert": "assertion",
}
_USES = {
    "owned": "each lane has its own elements",
    "accumulated": "lanes only update it, with one result in any order",
    "scattered": "indexed through a Distinct parameter, which each call checks for repeats",
}


def explain(original: Code, code: Code, source: CpuSource | CudaSource) -> str:
    """``code`` is ``original`` after its checks have been proved."""
    device = "cpu" if isinstance(source, CpuSource) else "cuda"
    statements = list(walk(code.body))
    once = {inner for each in statements if each.op == "if" and each.detail == ONCE for inner in each.blocks[1]}
    checks = [each for each in statements if each.op == "check"]
    proved = len({each.at for each in original.find("check")} - {each.at for each in checks})
    wide = [
        each for each in statements if each.op != "call" and any(v.type == "f64" for v in (*each.results, *each.args))
    ]
    unlike = [each for each in statements if each.op == "libm" and each.detail not in (*_library.EXACT, "ldexp")]
    sections = [
        f"{code.at.function.name} at {code.at}, over {' x '.join(map(str, code.over))}, for {device}",
        *(_on_cpu(source.writer) if isinstance(source, CpuSource) else _on_cuda(code, source)),
        _section("Written buffers", (f"{memory.name}: {use}; {_USES[use]}" for memory, use in code.uses.items())),
        _section("Checked at run time", (_check(each) for each in checks if each not in once)),
        _section(
            "Checked once for the call, and by lane only if that fails",
            (_check(each) for each in checks if each in once),
        ),
        f"Proved safe, with no check left: {proved}",
        _section("Lines that use f64", map(_line, wide)),
    ]
    if unlike:
        listed = (f"{each.at}: {each.detail} in {each.at.text()}" for each in unlike)
        sections.append(_section("f64 functions, whose last bits may differ between the CPU and CUDA", listed))
    return "\n".join(sections)


def _on_cpu(writer: Lanes) -> Iterator[str]:
    plan, planner = writer.plan, writer.planner
    if not writer.has_vectors:
        yield "Vectors: none, because RLXBUF_SIMD is scalar."
        return
    if plan:
        yield "Vectors: across lanes, for every line but those that run one lane at a time."
        alone = (each for each in walk(plan.block) if plan.alone.get(each))
        yield _section("One lane at a time", (f"{each.at}: {plan.alone[each]}" for each in alone))
        for each in writer.tiles.breaks if writer.tiles else ():
            if each.op == "if":
                yield f"The branch at {each.at} runs for its lanes alone, gathered into vectors, unless many take it."
            else:
                yield f"The loop at {each.at} stays outside, with the lanes inside it."
    else:
        yield f"Vectors: not across lanes, because {planner.reasons[None]}."
    yield _section("Vectors along a row or a loop", map(_line, writer.swept))
    plain = (each for each in writer.not_swept if each in planner.reasons)
    yield _section("Rows and loops without vectors", (f"{each.at}: {planner.reasons[each]}" for each in plain))


def _on_cuda(code: Code, source: CudaSource) -> Iterator[str]:
    if code.sum_block == SHARED_SUMS_BLOCK:
        yield f"Threads: one for every {SHARED_SUMS_BLOCK} lanes, because lanes add to many floats."
    else:
        yield "Threads: one for each lane."
    if source.long_row:
        size, least = source.long_row
        when = "" if isinstance(size, int) else f" if {size} is {least} or more"
        yield _section(
            f"A warp takes the place of each thread{when}, and shares these rows", map(_line, source.shared_rows)
        )


def _check(statement: Statement) -> str:
    return f"{statement.at}: {_CHECKS[statement.detail.kind]} in {statement.at.text()}"


def _line(statement: Statement) -> str:
    return f"{statement.at}: {statement.at.source_line().strip()}"


def _section(title: str, lines: Iterable[str]) -> str:
    listed = "".join(f"\n  {line}" for line in dict.fromkeys(lines))
    return f"{title}:{listed or ' none'}"
