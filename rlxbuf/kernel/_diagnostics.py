"""The compilers' errors and warnings, and our own, in terms of the lines that the user wrote."""

from __future__ import annotations

import os
import re
import sys
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING

from rlxbuf.errors import ProgramError, ProgramWarning
from rlxbuf.kernel._params import Scalar
from rlxbuf.kernel._text import Text, unbalanced

if TYPE_CHECKING:
    from rlxbuf.kernel._program import Program

MAX_WARNINGS = 20
MAX_SUSPECTS = 200  # of gcc's check; each costs a search of the text

# As gcc and clang write it, or NVRTC.
_MESSAGE = re.compile(
    r"^(?P<file>[^:(\n]+)(?::(?P<line>\d+)(?::\d+)?|\((?P<cuda_line>\d+)\)): "
    r"(?P<kind>warning|(?:fatal )?error|note)(?: #\d+-D)?: (?P<text>.*)$",
    re.MULTILINE,
)
# Around gcc's and clang's errors: warnings with their notes, the names of our functions, and what an error does to the
# variables of the prelude's macros.
_CLUTTER = re.compile(
    r"^(\S+:\d+: (warning: |error: 'rlx_\d' undeclared).*\n(\S+: note: .*\n)*"
    r"|\S+: (In function 'rlx_.*|At top level:)\n)",
    re.MULTILINE,
)
# Matters of style, which correct kernels are full of.
_NOISE = re.compile(
    r"\[-W(unused-(parameter|variable|const-variable|function|label|local-typedefs?)|unneeded-internal-declaration"
    r"|sign-compare|missing-(braces|field-initializers)|implicit-fallthrough|unknown-pragmas|comments?|char-subscripts"
    r"|int-in-bool-context|bitwise-(instead-of-logical|\w+-parentheses)|(logical|shift)-op-parentheses|pointer-sign"
    r"|ignored-qualifiers|old-style-declaration|duplicate-decl-specifier|dangling-else|undefined-inline|pass-failed)=?\]"
    r"|conflicting types for built-in function|suggest parentheses around ('&&' within|'[-+]' in|arithmetic)"
    r"|pointless comparison of unsigned"
)


def _texts(program: Program) -> dict[str, str]:
    return {"header": program.header, "body": program.body or "", "cuda": program.cuda.source if program.cuda else ""}


def _quoter(program: Program) -> dict[tuple[str, int], str]:
    return {
        (part, number): f"\n{number:5} | {line}"
        for part, text in _texts(program).items()
        for number, line in enumerate(re.split("\r\n|\r|\n", text), 1)
    }


def explained(program: Program, error: ProgramError, parts: tuple[str, ...]) -> ProgramError:
    """A failed compilation's error, for a source that holds these ``parts`` of the program."""
    quotes, message = _quoter(program), str(error)
    for part in parts if "does not compile" in message else ():
        if found := unbalanced(_texts(program)[part]):  # the compiler would blame our own code, which follows
            line, problem = found
            return ProgramError(
                f"program {program.name!r} does not compile:\n{part}:{line}: {problem}{quotes.get((part, line), '')}",
                fix="close what is open, or delete what is left over",
            )

    def shown(found: re.Match[str]) -> str:
        if found["cuda_line"] or not found["kind"].endswith("error"):  # NVRTC quotes the line itself
            return found[0]
        return found[0] + quotes.get((found["file"], int(found["line"])), "")

    return ProgramError(_MESSAGE.sub(shown, _CLUTTER.sub("", message)))


def _messages(log: str) -> Iterator[tuple[str, int, str]]:
    """The file, line and text of each useful warning about the user's code."""
    pending = None
    for found in _MESSAGE.finditer(log):
        if found["kind"] != "note":
            pending = None if _NOISE.search(found["text"]) else found["text"]
        # A warning inside the prelude goes to the line of the user's that one of its notes names, if any does.
        if pending and not (found["file"] == "generated" or found["file"].startswith("rlxbuf/")):
            yield found["file"], int(found["line"] or found["cuda_line"]), pending
            pending = None


def _compilers_warnings(program: Program, text: Text, log: str) -> list[str]:
    build_log, _, check_log = log.partition("\f")
    found = list(_messages(build_log))
    for part, line, message in list(_messages(check_log))[:MAX_SUSPECTS]:
        unset = re.match(r"'(\w+)' may be used uninitialized", message)
        if unset and all(unset[0] not in known for _, _, known in found) and text.is_set_to_one_constant(unset[1]):
            found.append((part, line, message))
    quotes = _quoter(program) if found else {}
    return [f"{part}:{line}: {message}{quotes.get((part, line), '')}" for part, line, message in dict.fromkeys(found)]


def _uncovered(program: Program, text: Text) -> Iterator[str]:
    """The dimensions that the body takes `i` to run over, although `over` was inferred as something else."""
    seen, hidden = set(), text.declared()
    for param in program.params:
        dim = param.shape[0] if param.shape and param.name not in hidden else None
        if not isinstance(dim, str) or program.over in param.shape[: 1 if program.over == 1 else None]:
            continue
        uses = text.subscripts(param.name)
        follows_i = any("i" in use for use in uses) if program.over == 1 else uses and all(use == ["i"] for use in uses)
        if follows_i and not text.mentions(dim) and dim not in seen:
            seen.add(dim)
            yield (
                f"the body indexes {param.name!r} by i, but never covers its dimension {dim!r}: i stays under "
                f"{program.over!r}, the size of the written buffers. Fix: loop over {dim} in the body; or pass "
                f"over={dim!r} if no two indices then write the same value, or over={program.over!r} if this is meant."
            )


def _forgotten_subscripts(program: Program, text: Text) -> list[str]:
    buffers = {param.name for param in program.params if not isinstance(param, Scalar)} - text.declared()
    found = dict.fromkeys(text.tested_as_truths(buffers))
    quotes = _quoter(program) if found else {}
    return [
        f"body:{line}: {name!r} is a buffer, so this tests its address. Fix: test a value, such as {name}[i]."
        + quotes.get(("body", line), "")
        for line, name in found
    ]


def warn(program: Program, text: Text, log: str, *, is_body: bool) -> None:
    """Issues the useful warnings of ``log``, and ours."""
    messages = list(_uncovered(program, text)) if is_body and program._over_was_inferred else []
    messages += _forgotten_subscripts(program, text) if is_body else []
    messages += _compilers_warnings(program, text, log)
    package, level, frame = os.path.dirname(os.path.dirname(__file__)) + os.sep, 1, sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(package):
        level, frame = level + 1, frame.f_back
    for message in messages[:MAX_WARNINGS]:
        warnings.warn(f"program {program.name!r}: {message}", ProgramWarning, stacklevel=level)
