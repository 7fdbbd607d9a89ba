"""A program's compiled form, in words."""

from __future__ import annotations

from collections.abc import Iterable

from rlxbuf.compiler import _library
from rlxbuf.compiler._accumulate import SHARED_SUMS_BLOCK
from rlxbuf.compiler._bounds import ONCE
from rlxbuf.compiler._ir import Code, Statement, walk

_CHECKS = {
    **{"index": "index", "cast": "conversion", "division": "divisor", "shift": "count", "size": "size"},
    "assert": "assertion",
}
_USES = {
    "owned": "each lane has its own elements",
    "accumulated": "lanes only update it, with one result in any order",
    "scattered": "indexed through a Distinct parameter, which each call checks for repeats",
}


def explain(original: Code, code: Code, device: str) -> str:
    """``code`` is ``original`` after its checks have been proved."""
    statements = list(walk(code.body))
    once = {inner for each in statements if each.op == "if" and each.detail == ONCE for inner in each.blocks[1]}
    checks = [each for each in statements if each.op == "check"]
    proved = len(original.find("check")) - len(checks)
    wide = [
        each for each in statements if each.op != "call" and any(v.type == "f64" for v in (*each.results, *each.args))
    ]
    unlike = [each for each in statements if each.op == "libm" and each.detail not in (*_library.EXACT, "ldexp")]
    sections = [
        f"{code.at.function.name} at {code.at}, over {' x '.join(map(str, code.over))}, for {device}",
        _how_lanes_run(code, device),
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


def _how_lanes_run(code: Code, device: str) -> str:
    if device == "cpu":
        return "Vectors: no line runs as vectors. Lanes run one at a time, and long calls are shared between threads."
    if code.sum_block == SHARED_SUMS_BLOCK:
        return f"Threads: one for every {SHARED_SUMS_BLOCK} lanes, because lanes add to many floats."
    return "Threads: one for each lane."


def _check(statement: Statement) -> str:
    return f"{statement.at}: {_CHECKS[statement.detail.kind]} in {statement.at.text()}"


def _line(statement: Statement) -> str:
    return f"{statement.at}: {statement.at.source_line().strip()}"


def _section(title: str, lines: Iterable[str]) -> str:
    listed = "".join(f"\n  {line}" for line in dict.fromkeys(lines))
    return f"{title}:{listed or ' none'}"
