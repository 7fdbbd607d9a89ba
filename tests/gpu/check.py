"""Everything that only hardware can settle, unattended and offline: `make gpu-check`.

Each stage has a time limit and logs in build/gpu-check/, and a failed one does not stop the rest. Stages may be run in
several calls: results count together while the machine and the code stay the same. Under tests/cudasim/run this is a
rehearsal, which never passes.
"""

import argparse
import contextlib
import hashlib
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import rlxbuf as rb

ROOT = Path(__file__).resolve().parents[2]
LOGS = ROOT / "build" / "gpu-check"
GRACE_SECONDS = 5
PEERS = ["torch", "cupy", "jax", "numba"]
SOURCE_SUFFIXES = {".py", ".pyx", ".pxd", ".pxi", ".c", ".h", ".cu"}


class Stage(NamedTuple):
    name: str
    seconds: float
    commands: list[list[str]]  # run side by side
    may_skip: bool = False


def stages(simulated: bool, logs: Path) -> list[Stage]:
    def pytest(report: str, *arguments: str) -> list[str]:
        # The log names each test as it starts, and shows where a slow one stands, in case the process must be killed.
        options = ["-v", "--tb=short", "-o", "faulthandler_timeout=40", "--continue-on-collection-errors"]
        options += ["-p", "no:cacheprovider", "-p", "gpu.device_only", *([] if simulated else ["--real-driver"])]
        return [sys.executable, "-m", "pytest", *options, f"--junitxml={logs / report}.xml", *arguments]

    def shards(name: str, *arguments: str) -> list[list[str]]:
        # Most of the time goes to NVRTC, on one core. And a kernel's fault spoils only its own process.
        count = min(len(os.sched_getaffinity(0)), 12)
        return [pytest(f"{name}-{k}", "--shard", str(k), str(count), *arguments) for k in range(count)]

    suite = ["tests", "--ignore=tests/gpu"]
    toolkit = os.pathsep.join([os.environ.get("PATH", os.defpath), "/usr/local/cuda/bin"])
    sanitizer = shutil.which("compute-sanitizer", path=toolkit) or "compute-sanitizer"
    # Tests provoke driver errors on purpose, and the simulator's own tests plant faults. Collecting the tests can
    # take longer than the sanitizer waits for a first CUDA call by default.
    memcheck = [sanitizer, "--target-processes=application-only", "--launch-timeout=120"]
    memcheck += ["--report-api-errors=no", "--error-exitcode=1"]
    sanitized = shards("sanitizer", *suite, "--ignore=tests/cudasim", "--in-process")
    peers = [pytest(f"exchange-{k}", f"tests/gpu/test_{peer}.py") for k, peer in enumerate(PEERS)]
    return [
        Stage("suite", 130, shards("suite", *suite), may_skip=True),
        Stage("exchange", 70, peers),
        Stage("bits", 60, shards("bits", "tests/gpu/test_equal_bits.py")),
        Stage("speed", 80, [[sys.executable, "bench/gpu.py", *(["--smoke"] if simulated else [])]]),
        Stage("sanitizer", 130, [[*memcheck, *command] for command in sanitized], may_skip=True),
    ]


def start(command: list[str], log: Path) -> subprocess.Popen[bytes]:
    path = os.pathsep.join(filter(None, [str(ROOT / "tests"), os.environ.get("PYTHONPATH")]))
    with log.open("w") as output:
        return subprocess.Popen(
            command,
            cwd=ROOT,
            env={**os.environ, "PYTHONPATH": path, "PYTHONSAFEPATH": "1", "PYTHONUNBUFFERED": "1"},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job inherits it ignored
        )


def all_end_within(processes: list[subprocess.Popen[bytes]], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    try:
        for process in processes:
            process.wait(max(deadline - time.monotonic(), 0))
    except subprocess.TimeoutExpired:
        return False
    return True


def send(processes: list[subprocess.Popen[bytes]], number: int) -> None:
    for process in processes:
        with contextlib.suppress(ProcessLookupError):  # to its children too, which would hold the GPU
            os.killpg(process.pid, number)


def execute(stage: Stage, logs: Path) -> str | None:
    """Runs the stage's commands, shows the end of the log that tells most, and says what went wrong, if anything."""
    files = [logs / f"{stage.name}-{k}.log" for k in range(len(stage.commands))]
    processes: list[subprocess.Popen[bytes]] = []
    try:
        for command, log in zip(stage.commands, files, strict=True):
            processes.append(start(command, log))
        in_time = all_end_within(processes, stage.seconds)
        if not in_time:
            send(processes, signal.SIGINT)  # pytest then reports the failures so far
            all_end_within(processes, GRACE_SECONDS)
    except OSError as error:
        return f"cannot start {stage.commands[0][0]}: {error.strerror}"
    finally:
        send(processes, signal.SIGKILL)
        statuses = [process.wait() for process in processes]
    telling = next((k for k, status in enumerate(statuses) if status), 0)
    for k, log in enumerate(files):
        lines = log.read_text(errors="replace").splitlines()
        for line in lines[-40:] if k == telling else [line for line in lines if line.startswith(("FAILED", "ERROR"))]:
            print(line)
    if not in_time:
        return f"stopped after {stage.seconds} s"
    return f"exit status {statuses[telling]}" if statuses[telling] else None


def run(stage: Stage, logs: Path) -> tuple[bool, str]:
    for stale in logs.glob(f"{stage.name}-*"):
        stale.unlink()
    began = time.monotonic()
    problem, notes = execute(stage, logs), []
    counts: Counter[str] = Counter()
    for report in logs.glob(f"{stage.name}-*.xml"):
        with contextlib.suppress(ElementTree.ParseError):  # its writer was killed, which is a problem already
            found = ElementTree.parse(report).getroot()[0].attrib
            counts.update({kind: int(found[kind]) for kind in ("tests", "skipped", "failures", "errors")})
    if counts:
        skipped, failed = counts["skipped"], counts["failures"] + counts["errors"]
        passed = counts["tests"] - skipped - failed
        notes.append(f"{passed} passed, {failed} failed, {skipped} skipped")
        if not problem and (not passed or (skipped and not stage.may_skip)):
            problem = "skipped tests prove nothing"
    return not problem, "; ".join(filter(None, [problem, *notes, f"{time.monotonic() - began:.0f} s"]))


def describe_driver() -> str:
    from cuda.bindings import driver

    version = driver.cuDriverGetVersion()[1]
    release = "unknown"
    if shutil.which("nvidia-smi"):
        query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
        release = subprocess.run(query, capture_output=True, text=True, check=False).stdout.partition("\n")[0]
    return f"driver {release} (CUDA {version // 1000}.{version % 1000 // 10})"


def code_digest() -> str:
    digest = hashlib.sha256()
    for folder in ("csrc", "rlxbuf", "tests", "bench", "examples"):
        for file in sorted((ROOT / folder).rglob("*")):
            if file.suffix in SOURCE_SUFFIXES:
                digest.update(file.read_bytes())
    return digest.hexdigest()[:12]


def summarise(results: dict[str, tuple[bool, str]], names: list[str], subject: str, simulated: bool) -> str:
    lines = []
    for name in names:
        ok, note = results.get(name, (None, ""))
        lines.append(f"{name:<10} {'not run' if ok is None else 'ok' if ok else 'FAILED':<7} {note}".rstrip())
    if simulated:
        verdict = "NOT A PASS: this was the simulator, not hardware,"
    elif not all(ok for ok, _ in results.values()):
        verdict = "FAILED"
    else:
        verdict = "PASSED" if len(results) == len(names) else "PASSED IN PART"
    return "\n".join([*lines, f"gpu-check: {verdict} on {subject}"])


def check(
    every: list[Stage], only: list[str], logs: Path, *, subject: str, simulated: bool, archive: Path | None = None
) -> int:
    """Runs the stages named in `only`, and adds their results to the earlier ones for the same `subject`."""
    logs.mkdir(parents=True, exist_ok=True)
    record, names = logs / "results.json", [stage.name for stage in every]
    results = json.loads(record.read_text()).get(subject, {}) if record.exists() else {}

    def save() -> None:
        record.write_text(json.dumps({subject: results}))
        (logs / "summary.txt").write_text(summarise(results, names, subject, simulated) + "\n")
        if archive:
            shutil.make_archive(str(archive / "gpu-check"), "gztar", logs)

    for stage in every:
        if stage.name in only:
            print(f"== {stage.name}", flush=True)
            results[stage.name] = False, "did not end"
            save()
            results[stage.name] = run(stage, logs)
            save()
    print(f"== summary (logs in {logs})\n{summarise(results, names, subject, simulated)}")
    return 0 if all(ok for ok, _ in results.values()) and not simulated else 1


def main() -> int:
    names = [stage.name for stage in stages(False, LOGS)]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="extend", nargs="+", choices=names, help="run these stages")
    parser.add_argument("--patience", type=float, default=1, help="multiplies the time limits")
    parser.add_argument("--logs", type=Path, default=LOGS)
    parser.add_argument("--archive", type=Path, help="a folder for gpu-check.tar.gz, which holds all the logs")
    options = parser.parse_args()
    try:
        card = rb.Device("cuda").name
    except rb.DeviceError as error:
        print(f"gpu-check: FAILED, with no GPU to check: {error}")
        return 1
    logs, simulated = options.logs.resolve(), card.startswith("Simulated")
    if options.archive and options.archive.resolve().is_relative_to(logs):
        parser.error("the archive would hold itself. Fix: choose a folder outside the logs")
    every = [stage._replace(seconds=stage.seconds * options.patience) for stage in stages(simulated, logs)]
    subject = f"{card}, {describe_driver()}, code {code_digest()}"
    return check(every, options.only or names, logs, subject=subject, simulated=simulated, archive=options.archive)


if __name__ == "__main__":
    sys.exit(main())
