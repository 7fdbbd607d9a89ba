"""The C sources that ship with the package because kernels are compiled from them at run time."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Mapping

from rlxbuf.errors import ProgramError

FOLDER = os.path.join(os.path.dirname(__file__), "_portable")
HEADER_FOLDERS = [os.path.join(FOLDER, name) for name in ("prelude", "numeric")]  # bodies include these by name
_REINSTALL = "reinstall rlxbuf, or rebuild it if this is a checkout"
_OWN_INCLUDE = re.compile(r'^#include "(?:.*/)?(.*)".*$', re.MULTILINE)
_READS_A_FILE = re.compile(
    r"(#|%:|\*/)\s*(include|import|embed)(?! <std(int|bool)\.h>)|__has_(include|embed)|\.(incbin|include)"
)


@functools.cache
def _files() -> Mapping[str, str]:
    files = {}
    try:
        for part in os.scandir(FOLDER):
            for entry in os.scandir(part):
                with open(entry, encoding="utf-8") as file:
                    files[entry.name] = file.read()
    except OSError as error:
        raise ProgramError(f"cannot read the kernel sources that ship with rlxbuf ({error})", fix=_REINSTALL) from None
    return files


@functools.cache
def read(name: str) -> str:
    """The shipped file ``name`` with the text of those that it includes, so that no file of a user's can stand in."""
    return _expand(name, set())


def _expand(name: str, seen: set[str]) -> str:
    if name in seen:
        return ""
    if name not in _files():
        raise ProgramError(f"the kernel source {name!r} is missing from {FOLDER}", fix=_REINSTALL)
    text = _files()[name]
    if re.search(r"^#ifndef \w+_H$", text, re.MULTILINE):  # one with no guard may be included on each side of an #if
        seen.add(name)

    def included(line: re.Match[str]) -> str:
        following = text.count("\n", 0, line.end()) + 2
        return f'{_expand(line[1], seen)}#line {following} "rlxbuf/{name}"'

    return f'#line 1 "rlxbuf/{name}"\n{_OWN_INCLUDE.sub(included, text)}'


def reads_files(source: str) -> bool:
    """Whether compiling ``source`` may read more than the compiler's own headers of fixed-size types."""
    return bool(_READS_A_FILE.search(re.sub(r"\\\s*?\n", "", source)))
