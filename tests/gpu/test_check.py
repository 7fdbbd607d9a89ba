import os
import subprocess
import sys
import tarfile

import pytest
from gpu import check


def python(name, *sources, seconds=60):
    return check.Stage(name, seconds, [[sys.executable, "-S", "-c", source] for source in sources])


def collect(command):
    path = os.pathsep.join(filter(None, [str(check.ROOT / "tests"), os.environ.get("PYTHONPATH")]))
    environment = {**os.environ, "PYTHONPATH": path, "PYTHONSAFEPATH": "1"}
    command = [*command, "--collect-only", "-qq"]
    return subprocess.run(command, cwd=check.ROOT, env=environment, capture_output=True, text=True, check=False)


def test_the_check_goes_on_after_a_failed_stage_and_names_the_machine(tmp_path):
    xml = '<a><b tests="3" skipped="1" failures="0" errors="0"/></a>'
    stages = [
        python("fails", "pass", "raise SystemExit(3)"),
        python("hangs", "import time; time.sleep(600)", seconds=0.1),
        check.Stage("absent", 60, [[str(tmp_path / "tool")]]),
        python("skips", *(f"open({str(tmp_path / f'skips-{k}.xml')!r}, 'w').write({xml!r})" for k in range(2))),
        python("works", "pass"),
    ]
    assert check.check(stages, [stage.name for stage in stages], tmp_path, subject="a card", simulated=False) == 1
    lines = (tmp_path / "summary.txt").read_text().splitlines()
    assert [line.split()[1] for line in lines[:5]] == ["FAILED"] * 4 + ["ok"]
    for line, reason in zip(
        lines, ["status 3", "stopped after", "cannot start", "4 passed, 0 failed, 2 skipped"], strict=False
    ):
        assert reason in line
    assert lines[5] == "gpu-check: FAILED on a card"


def test_stages_run_in_two_calls_count_together_only_for_the_same_machine_and_code(tmp_path):
    stages = [python("first", "pass"), python("second", "pass")]

    def verdict(name, subject):
        assert check.check(stages, [name], tmp_path, subject=subject, simulated=False) == 0
        return (tmp_path / "summary.txt").read_text().splitlines()[-1]

    assert verdict("first", "a card") == "gpu-check: PASSED IN PART on a card"
    assert verdict("second", "another") == "gpu-check: PASSED IN PART on another"
    assert verdict("first", "another") == "gpu-check: PASSED on another"


def test_a_check_cut_short_leaves_an_archive_with_the_summary_so_far(tmp_path, monkeypatch):
    def run(stage, logs, really=check.run):
        return sys.exit() if stage.name == "second" else really(stage, logs)

    monkeypatch.setattr(check, "run", run)
    stages, out = [python(name, "print('seen')") for name in ("first", "second", "third")], tmp_path / "o u t"
    with pytest.raises(SystemExit):
        check.check(stages, ["first", "second"], tmp_path / "logs", subject="a card", simulated=False, archive=out)
    with tarfile.open(out / "gpu-check.tar.gz") as archive:
        assert archive.extractfile("./first-0.log").read() == b"seen\n"
        first, *rest = archive.extractfile("./summary.txt").read().decode().splitlines()
    assert first.split()[:2] == ["first", "ok"]
    assert rest == ["second     FAILED  did not end", "third      not run", "gpu-check: FAILED on a card"]


def test_a_stage_out_of_time_is_interrupted_so_that_it_can_report(tmp_path, monkeypatch):
    log, wait = tmp_path / "slow-0.log", check.all_end_within

    def once_it_has_started(processes, seconds):
        while "started" not in log.read_text() and not wait(processes, 0.01):
            pass
        return wait(processes, seconds)

    monkeypatch.setattr(check, "all_end_within", once_it_has_started)
    stage = python("slow", "import time; print('started'); time.sleep(600)", seconds=0.1)
    assert check.execute(stage, tmp_path) == "stopped after 0.1 s"
    assert "KeyboardInterrupt" in log.read_text()


def test_the_shards_hold_each_test_once(cuda, tmp_path, monkeypatch):
    def tests(cores):
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(cores))
        (bits,) = (stage for stage in check.stages(True, tmp_path) if stage.name == "bits")
        return sorted(line for each in bits.commands for line in collect(each).stdout.splitlines() if "::" in line)

    assert tests(2) == tests(1) != []


def test_a_check_of_hardware_never_falls_back_on_the_simulator(simulator, tmp_path):
    done = collect(check.stages(False, tmp_path)[0].commands[0])
    assert done.returncode != 0
    assert "the real driver did not start" in done.stderr


def test_the_time_limits_leave_room_for_a_build_in_ten_minutes():
    assert sum(stage.seconds + check.GRACE_SECONDS for stage in check.stages(False, check.LOGS)) <= 500


def test_a_rehearsal_runs_the_benchmark_without_times_and_is_never_a_pass(simulator, tmp_path):
    command = [sys.executable, "-m", "gpu.check", "--only=speed", "--patience=5", f"--logs={tmp_path}"]
    done = subprocess.run(command, cwd=check.ROOT / "tests", capture_output=True, text=True, check=False)
    assert done.returncode == 1
    stage, _, verdict = done.stdout.splitlines()[-3:]
    assert stage.split()[:2] == ["speed", "ok"], done.stdout
    assert verdict.startswith("gpu-check: NOT A PASS: this was the simulator")
    assert all(line.endswith(": right") for line in (tmp_path / "speed-0.log").read_text().splitlines())
