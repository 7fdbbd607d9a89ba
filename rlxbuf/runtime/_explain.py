"""A schedule's plan, in words."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from typing import Any, NamedTuple

from rlxbuf.runtime._schedule import Schedule

LAST, UNDIVIDED, TOO_WIDE, CLASH, OTHER_LANES, TOO_LARGE = range(6)  # rlx_reason
_RESET_ROLES = ("mask", "state", "save", "reset_to")


class Group(NamedTuple):
    first: int
    size: int
    lanes: int
    reason: int
    culprit: tuple[int, int]  # an op, and one of its operands or -1
    rival: tuple[int, int]


def explain(schedule: Schedule, names: list[str], codes: list[Any], groups: list[Group], launches: list[int]) -> str:
    """``launches`` has the first op of each generated CUDA launch."""
    words = _Words(schedule, names, codes)
    lines = [f"{len(names):,} op{'s' * (len(names) != 1)} on {schedule.device}."]
    if names and not groups:
        lines.append("They run one by one, because of fuse=False.")
    for group in groups:
        end = group.first + group.size
        if not group.lanes and group.reason in (UNDIVIDED, TOO_WIDE, TOO_LARGE, CLASH):
            lines.append(f"Op {group.first}, {names[group.first]}, runs alone: {words.why_alone(group)}.")
            continue
        counts = Counter(names[group.first : end])
        listed = ", ".join(name if count == 1 else f"{name} {count:,} times" for name, count in counts.items())
        ops = f"Op {group.first} is" if group.size == 1 else f"Ops {group.first} to {end - 1} are"
        lines.append(f"{ops} a group of {group.lanes:,} lane{'s' * (group.lanes != 1)}: {listed}.")
        count = bisect_left(launches, end) - bisect_left(launches, group.first)
        if count:
            lines.append(f"  It is {'one generated launch' if count == 1 else f'{count} generated launches'}.")
        elif schedule.device.kind == "cuda" and group.size > 1:
            lines.append("  It has no Python kernel to run, so each op keeps its own launch.")
        if end < len(names):
            lines.append(f"  It ends because {words.why_ended(group, end)}.")
        elif not group.first and (count == 1 or schedule.device.kind == "cpu"):
            lines.append("  It is the whole step, so lanes go through many steps without waiting for one another.")
    return "\n".join(lines)


class _Words:
    def __init__(self, schedule: Schedule, names: list[str], codes: list[Any]) -> None:
        self._schedule, self._names, self._codes = schedule, names, codes

    def _use(self, position: int, operand: int) -> str:
        argument, is_written = self._schedule._argument(position, operand)
        if self._codes[position] is not None:
            name = self._codes[position]._member.names[argument]
        elif self._names[position] == "reset_lanes":
            name = _RESET_ROLES[argument % 4] + f"[{argument // 4 - 1}]" * (argument >= 4)
        else:
            name = "its destination" if is_written else "its source"
        return f"{'writes' if is_written else 'reads'} {name}"

    def why_alone(self, group: Group) -> str:
        position, operand = group.culprit
        code = self._codes[position]
        if group.reason != UNDIVIDED:
            return {
                TOO_WIDE: "its lanes are few and wide, so threads share each of them",
                TOO_LARGE: "it is too large for a group",
                CLASH: "its source and its destination overlap",
            }[group.reason]
        if code is None:
            is_transfer = self._names[position] == "copy"
            return "it is a transfer" if is_transfer else "its last packed value shares a byte"
        if code._member is None:
            return str(code._undivided)
        if operand < 0:
            return "it sums floats, and its lanes own columns whose number is not a multiple of 256"
        return f"it {self._use(position, operand)}, of which a lane's index does not pick the lane's own part"

    def why_ended(self, group: Group, position: int) -> str:
        op = f"op {position}, {self._names[position]},"
        if group.reason == CLASH:
            rival = f"op {group.rival[0]}, {self._names[group.rival[0]]}, {self._use(*group.rival)}"
            return f"{op} {self._use(position, group.culprit[1])} and {rival}: the same memory, but not lane for lane"
        return {
            LAST: f"{op} runs alone",
            OTHER_LANES: f"{op} has other lanes",
            TOO_LARGE: f"{op} adds more memory that all lanes share than the cache would hold",
        }[group.reason]
