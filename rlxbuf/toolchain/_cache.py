"""The disk cache of compiled code.

An entry is one file: the warnings, a NUL and the code, then a digest of its key and those. It is written under a
temporary name and renamed, so readers need no lock, and threads and processes at worst compile the same thing twice.
The cache is only ever a shortcut: whatever goes wrong with it counts as a miss.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import stat
from collections.abc import Callable, Iterator

MAX_BYTES = 256 << 20
MAX_ENTRIES = 2048  # each store lists the folder, so the count needs a bound of its own

_DIGEST_BYTES = 32
# Temporary files match too, so that those of a killed writer age out like any entry.
_OURS = re.compile(r"[0-9a-f]{64}\.rlxbuf(\.[0-9a-f]{16})?")


def key(*parts: str) -> str:
    """Return a file-name-safe digest of ``parts`` in which their boundaries count."""
    digest = hashlib.sha256()
    for part in parts:
        data = part.encode("utf-8", "surrogatepass")
        digest.update(len(data).to_bytes(8, "little"))
        digest.update(data)
    return digest.hexdigest()


def fetch(
    entry_key: str, build: Callable[[], tuple[bytes, str]], is_current: Callable[[], bool] = lambda: True
) -> tuple[bytes, str]:
    """Return the code and the warnings stored under ``entry_key``, or else build and store them.

    ``is_current`` says after a build whether the key still holds: a file may have been edited meanwhile.
    """
    name = f"{entry_key}.rlxbuf"
    with contextlib.suppress(OSError), _open_folder() as folder:
        entry = _read(folder, name)
        if entry is not None:
            log, _, code = entry.partition(b"\0")
            return code, log.decode()
    code, warnings = build()
    if is_current():
        with contextlib.suppress(OSError), _open_folder(create=True) as folder:
            _write(folder, name, warnings.replace("\0", " ").encode() + b"\0" + code)
            _evict(folder)
    return code, warnings


def directory() -> str:
    """Return where the cache is kept, whether or not that folder exists or can be trusted."""
    chosen = os.environ.get("RLXBUF_CACHE_DIR")
    if chosen:
        return os.path.abspath(os.path.expanduser(chosen))
    for base in (os.environ.get("XDG_CACHE_HOME", ""), os.path.expanduser("~/.cache")):
        if os.path.isabs(base):
            return os.path.join(base, "rlxbuf")
    raise FileNotFoundError("this user has no home folder")


def describe() -> str:
    """Return one line on the cache for the installation report. Never raises, and creates nothing."""
    path = "no folder"
    try:
        path = directory()
        if not os.path.lexists(path):
            return f"{path} (not created yet)"
        with _open_folder() as folder:
            sizes = [size for _, size, _ in _entries(folder)]
    except OSError as error:
        return f"{path} (not used: {error.strerror or error}; set RLXBUF_CACHE_DIR to a private folder)"
    access = "" if os.access(path, os.W_OK) else ", read-only"
    return f"{path} (entries: {len(sizes)}, {sum(sizes) / 2**20:.1f} of {MAX_BYTES >> 20} MiB{access})"


@contextlib.contextmanager
def _open_folder(*, create: bool = False) -> Iterator[int]:
    """Yield a descriptor: working through it, nobody can swap the folder after it has been checked."""
    path = directory()
    if create:
        os.makedirs(path, mode=0o700, exist_ok=True)
    folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        _require_private(os.fstat(folder))
        yield folder
    finally:
        os.close(folder)


def _require_private(status: os.stat_result) -> None:
    """Entries are run as code, and anyone can forge a digest: only ownership says who wrote them."""
    if status.st_uid != os.geteuid():
        raise PermissionError("another user owns it")
    if status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        raise PermissionError("other users can write to it")


def _digest(name: str, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + code).digest()


def _read(folder: int, name: str) -> bytes | None:
    # O_NONBLOCK, or a pipe left under this name would hang the caller.
    descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    try:
        status = os.fstat(descriptor)
        _require_private(status)
        if not stat.S_ISREG(status.st_mode) or status.st_size > MAX_BYTES:
            return None
        with open(descriptor, "rb", closefd=False) as file:
            data = file.read()
        code = data[:-_DIGEST_BYTES]
        if data[-_DIGEST_BYTES:] != _digest(name, code):
            return None
        with contextlib.suppress(OSError):  # a read-only cache still serves hits
            os.utime(descriptor)
        return code
    finally:
        os.close(descriptor)


def _write(folder: int, name: str, code: bytes) -> None:
    # No fsync: an entry torn by a power cut fails its digest and is rebuilt.
    temporary = f"{name}.{os.urandom(8).hex()}"
    descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
    try:
        with open(descriptor, "wb") as file:
            file.write(code + _digest(name, code))
        os.replace(temporary, name, src_dir_fd=folder, dst_dir_fd=folder)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(temporary, dir_fd=folder)


def _entries(folder: int) -> list[tuple[int, int, str]]:
    """Return the last use, size and name of each file that is ours."""
    entries = []
    for name in filter(_OURS.fullmatch, os.listdir(folder)):
        with contextlib.suppress(FileNotFoundError):  # another process evicted it meanwhile
            status = os.stat(name, dir_fd=folder, follow_symlinks=False)
            if stat.S_ISREG(status.st_mode):
                entries.append((status.st_mtime_ns, status.st_size, name))
    return entries


def _evict(folder: int) -> None:
    total = 0
    for count, (_, size, name) in enumerate(sorted(_entries(folder), reverse=True), 1):
        total += size
        if total > MAX_BYTES or count > MAX_ENTRIES:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(name, dir_fd=folder)
