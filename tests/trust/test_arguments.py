import pytest
from trust import calls

import rlxbuf as rb

MADE_BY_OTHER_CALLS = {
    "Buffer",
    "HostBuffer",
    "DeviceBuffer",
    "DType",
    "Event",
    "Kernel",
    "Node",
    "OutputLayout",
    "Stats",
}


def test_the_table_of_calls_covers_every_public_callable(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table, _ = calls.valid_calls("cpu")
    wanted = {name for name in rb.__all__ if callable(getattr(rb, name)) and not name.endswith(("Error", "Warning"))}
    wanted -= {name for name in wanted if isinstance(getattr(rb, name), rb.DType)}
    for cls in calls.public_classes():
        own = [name for name, value in vars(cls).items() if callable(value) and not hasattr(cls.__base__, name)]
        wanted |= {f"{cls.__name__}.{name}" for name in own if name[0] != "_"}
    assert wanted - MADE_BY_OTHER_CALLS - table.keys() == set()


def test_no_argument_crashes_hangs_or_changes_a_buffer_when_refused(device, run_python, tmp_path):
    source = f"import runpy, sys; sys.argv[1:] = [{device!r}]; runpy.run_module('trust.hostile', run_name='__main__')"
    try:
        refusals = int(run_python(source))
    except AssertionError as error:
        pytest.fail(f"at {(tmp_path / 'progress').read_text().strip()}\n{error}")
    assert refusals > 10_000
