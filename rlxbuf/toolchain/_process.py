"""Runs the compiler, and gives it a folder to work in.

`subprocess` would talk through pipes, which a process that another thread forks meanwhile would hold open.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import signal
import tempfile
from collections.abc import Iterator, Sequence
from typing import IO, NamedTuple


class Result(NamedTuple):
    status: int  # 0 as well where the program's own handling of SIGCHLD has taken it
    output: str
    log: str


@contextlib.contextmanager
def scratch_folder() -> Iterator[str]:
    """Unlike a TemporaryDirectory, it is not removed when a forked child exits."""
    folder = tempfile.mkdtemp(prefix="rlxbuf-")
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


# The first use of `tempfile` takes a lock that a fork would leave held. A fork waits for this import.
with contextlib.suppress(OSError), scratch_folder():
    pass


def run(commands: Sequence[Sequence[str]], folder: str) -> list[Result]:
    """Runs the commands side by side in the working folder, with ``folder`` for their temporary files."""
    environment = {**os.environ, "TMPDIR": folder, "LC_ALL": "C"}
    with contextlib.ExitStack() as stack:
        files = [[stack.enter_context(tempfile.TemporaryFile(dir=folder)) for _ in range(2)] for _ in commands]
        running, statuses = [], []
        try:
            for command, (output, log) in zip(commands, files, strict=True):
                running.append(_start(command, environment, output, log))
            while running:
                statuses.append(_wait(running[0]))
                del running[0]
        finally:
            for process in running:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process, signal.SIGKILL)
                _wait(process)
        return [Result(status, *map(_text, pair)) for status, pair in zip(statuses, files, strict=True)]


def _start(command: Sequence[str], environment: dict[str, str], output: IO[bytes], log: IO[bytes]) -> int:
    actions = [
        (os.POSIX_SPAWN_DUP2, output.fileno(), 1),
        (os.POSIX_SPAWN_DUP2, log.fileno(), 2),
        (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
    ]
    defaults = (signal.SIGCHLD, signal.SIGPIPE)
    return os.posix_spawn(command[0], list(command), environment, file_actions=actions, setpgroup=0, setsigdef=defaults)


def _wait(process: int) -> int:
    try:
        return os.waitstatus_to_exitcode(os.waitpid(process, 0)[1])
    except ChildProcessError:
        return 0


def _text(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read().decode(errors="replace")
