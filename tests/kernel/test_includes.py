"""A header finds files as the compiler would in the working folder, and an edited file is never served stale."""

import os
import subprocess

import pytest

import rlxbuf as rb
from rlxbuf.toolchain import _cc


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RLXBUF_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path


def program(header):
    return rb.Program("p", [rb.Out("y", rb.i32, 1)], header=header, body="y[i] = VALUE;")


def value(kernel):
    y = rb.zeros(1, rb.i32, kernel.device)
    kernel.run(y)
    return y.to_host().item()


@pytest.mark.parametrize("name", ["mine.h", "sub/mine.h", "base.h", "prelude.h", "math.h", "kernel.c"])
def test_a_file_is_found_by_its_relative_path_and_read_again_after_an_edit(device, folder, name):
    (folder / "sub").mkdir()
    (folder / name).write_text('#include "inner.h"\n')
    inner, kernels = (folder / name).with_name("inner.h"), []
    for number in 1, 2, 1:
        inner.write_text(f"#define VALUE {number}\n")
        os.utime(inner, (0, 0))
        kernels.append(program(f'#include "{name}"').compile(device))
    assert list(map(value, kernels)) == [1, 2, 1]


def test_a_file_that_appears_and_another_working_folder_are_noticed(device, folder, monkeypatch):
    header = '#if __has_include("mine.h")\n#include "mine.h"\n#else\n#define VALUE 0\n#endif'
    values = [value(program(header).compile(device))]
    (folder / "mine.h").write_text("#define VALUE 1\n")
    values.append(value(program(header).compile(device)))
    (folder / "other").mkdir()
    monkeypatch.chdir(folder / "other")
    assert [*values, value(program(header).compile(device))] == [0, 1, 0]


def test_the_prelude_can_still_be_included_by_name(device):
    assert value(program('#include "prelude.h"\n#define VALUE min(3, 4)').compile(device)) == 3


def test_an_unchanged_file_is_not_compiled_again(folder, monkeypatch):
    (folder / "mine.h").write_text("#define VALUE 5\n")
    program('#include "mine.h"').compile()
    monkeypatch.setattr(_cc._Build, "_compile", None)
    assert value(program('#include "mine.h"').compile()) == 5


def test_a_file_that_is_edited_during_the_compilation_poisons_nothing(folder, monkeypatch):
    compile_now, mine = _cc._Build._compile, folder / "mine.h"
    mine.write_text("#define VALUE 1\n")
    with monkeypatch.context() as patch:
        patch.setattr(_cc._Build, "_compile", lambda self: mine.write_text("#define VALUE 2\n") and compile_now(self))
        edited = program('#include "mine.h"').compile()
    mine.write_text("#define VALUE 1\n")
    assert (value(edited), value(program('#include "mine.h"').compile())) == (2, 1)


@pytest.mark.parametrize("setting", ["cc -include mine.c", "cc -Wl,mine.o"])
def test_files_that_cc_names_are_never_stale(folder, monkeypatch, setting):
    monkeypatch.setenv("CC", setting)
    for number in 1, 2:
        (folder / "mine.c").write_text(f"int mine(void) {{ return {number}; }}\n")
        subprocess.run(["cc", "-fPIC", "-c", "mine.c"], check=True)
        assert value(program("int mine(void);\n#define VALUE mine()").compile()) == number
