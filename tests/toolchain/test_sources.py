from pathlib import Path

import pytest

from rlxbuf.errors import ProgramError
from rlxbuf.toolchain import _sources

PORTABLE = Path(__file__).parents[2] / "csrc" / "portable"


def test_shipped_files_are_those_of_the_checkout():
    assert dict(_sources._files()) == {path.name: path.read_text() for path in PORTABLE.glob("*/*")}


def test_read_gives_a_file_with_all_that_it_includes_once():
    text = _sources.read("prelude.h")
    assert [text.count(f"#define RLX_{name}_H") for name in ("PRELUDE", "BASE", "PRELUDE_RANDOM")] == [1, 1, 1]
    assert not _sources.reads_files(text)


@pytest.mark.parametrize(
    "line",
    ['#include "a.h"', "# /* */ include <a.h>", "#inc\\\nlude A", "%:include A", "#embed A", "#if __has_include(A)"],
)
def test_every_spelling_that_reads_a_file_is_noticed(line):
    assert _sources.reads_files(f"int a;\n{line}\n")


def test_missing_file_is_named():
    with pytest.raises(ProgramError, match=r"'absent\.cu' is missing.*Fix: reinstall"):
        _sources.read("absent.cu")


def test_missing_folder_advises_reinstalling(monkeypatch, tmp_path):
    monkeypatch.setattr(_sources, "FOLDER", str(tmp_path / "absent"))
    with pytest.raises(ProgramError, match=r"cannot read the kernel sources.*absent.*Fix: reinstall"):
        _sources._files.__wrapped__()
