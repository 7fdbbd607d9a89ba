import errno
import os
import resource
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from rlxbuf.toolchain import _cache

KEY = _cache.key("source")


def store(key=KEY, code=b"first"):
    return _cache.fetch(key, lambda: (code, "a warning"))[0]


def is_cached(key=KEY):
    return store(key, b"rebuilt") != b"rebuilt"


def test_second_fetch_builds_nothing(cache):
    assert store() == b"first"
    assert _cache.fetch(KEY, pytest.fail) == (b"first", "a warning")


def test_what_was_built_from_changing_files_is_not_stored(cache):
    assert _cache.fetch(KEY, lambda: (b"first", ""), lambda: False) == (b"first", "")
    assert not is_cached()


def test_key_depends_on_where_parts_end():
    assert len({_cache.key("ab", "c"), _cache.key("a", "bc"), _cache.key("abc"), _cache.key("abc", "\ud800")}) == 4


def test_folder_and_entries_are_private_under_any_umask(cache):
    umask = os.umask(0)
    try:
        store()
    finally:
        os.umask(umask)
    assert [stat.S_IMODE(path.stat().st_mode) for path in (cache, *cache.iterdir())] == [0o700, 0o600]


def test_failed_build_raises_its_own_error_and_stores_nothing(cache):
    with pytest.raises(FileNotFoundError):
        _cache.fetch(KEY, (cache / "absent").read_bytes)
    assert not cache.exists()


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[:3], lambda data: data[:-1], lambda data: b"X" + data[1:], lambda d: d + b"X"],
    ids=["empty", "stub", "truncated", "changed", "extended"],
)
def test_damaged_entry_is_rebuilt_and_replaced(cache, damage):
    store()
    (entry,) = cache.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert store(code=b"second") == b"second"
    assert store(code=b"third") == b"second"


def test_entry_under_another_key_is_not_served(cache):
    store()
    other = _cache.key("other")
    (cache / f"{KEY}.rlxbuf").rename(cache / f"{other}.rlxbuf")
    assert not is_cached(other)


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir, lambda path: os.symlink("absent", path)])
def test_something_else_under_an_entrys_name_is_a_miss(cache, make):
    cache.mkdir(0o700)
    make(cache / f"{KEY}.rlxbuf")
    assert store() == b"first"
    assert os.listdir(cache) == [f"{KEY}.rlxbuf"]


@pytest.mark.parametrize("mode", [0o770, 0o707, 0o1777])
def test_folder_that_others_can_write_is_neither_read_nor_written(cache, mode):
    store()
    before = {path: path.read_bytes() for path in cache.iterdir()}
    cache.chmod(mode)
    assert not is_cached()
    assert {path: path.read_bytes() for path in cache.iterdir()} == before
    assert "not used: other users can write to it" in _cache.describe()


def test_entry_that_others_can_write_is_not_served(cache):
    store()
    (cache / f"{KEY}.rlxbuf").chmod(0o666)
    assert not is_cached()


def test_folder_of_another_user_is_not_used(cache, monkeypatch):
    store()
    monkeypatch.setattr(os, "geteuid", lambda: cache.stat().st_uid + 1)
    assert not is_cached()
    assert "not used: another user owns it" in _cache.describe()


def test_folder_that_cannot_be_made_only_costs_a_build(cache, monkeypatch):
    cache.write_text("a file")
    assert store() == b"first"
    assert "not used: Not a directory" in _cache.describe()
    monkeypatch.setenv("RLXBUF_CACHE_DIR", str(cache / "below"))
    assert store() == b"first"


def test_read_only_folder_serves_hits_and_builds_misses(cache, monkeypatch):
    store()
    real_open = os.open

    def refuse(*args, **kwargs):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(os, "utime", refuse)
    monkeypatch.setattr(
        os, "open", lambda path, flags, *a, **k: (refuse if flags & os.O_CREAT else real_open)(path, flags, *a, **k)
    )
    assert is_cached()
    assert store(_cache.key("other"), b"other") == b"other"
    assert len(os.listdir(cache)) == 1


def test_write_that_runs_out_of_room_leaves_nothing_behind(cache):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        code = store(code=bytes(100_000))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert code == bytes(100_000)
    assert os.listdir(cache) == []


@pytest.mark.parametrize(("limit", "value"), [("MAX_BYTES", 3500), ("MAX_ENTRIES", 3)])
def test_least_recently_used_entry_is_evicted_and_foreign_files_stay(cache, monkeypatch, limit, value):
    monkeypatch.setattr(_cache, limit, value)
    keys = [_cache.key(str(number)) for number in range(4)]
    for age, key in enumerate(keys[:3]):
        store(key, bytes(1000))
        os.utime(cache / f"{key}.rlxbuf", (age + 1, age + 1))
    (cache / "notes.rlxbuf").write_bytes(bytes(10_000))
    os.utime(cache / "notes.rlxbuf", (0, 0))
    assert is_cached(keys[0])
    store(keys[3], bytes(1000))
    assert {path.stem for path in cache.iterdir()} == {"notes", keys[0], keys[2], keys[3]}


def test_threads_see_whole_entries_while_others_write_and_evict(cache, monkeypatch):
    monkeypatch.setattr(_cache, "MAX_ENTRIES", 3)

    def is_whole(number):
        code = bytes([number % 7]) * 50_000
        return store(_cache.key(str(number % 7)), code) == code

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(is_whole, range(400)))


def test_folder_follows_the_environment(monkeypatch):
    monkeypatch.setenv("HOME", "/home/someone")
    monkeypatch.setenv("XDG_CACHE_HOME", "/var/cache")
    monkeypatch.setenv("RLXBUF_CACHE_DIR", "~/mine")
    assert _cache.directory() == "/home/someone/mine"
    monkeypatch.setenv("RLXBUF_CACHE_DIR", "")
    assert _cache.directory() == "/var/cache/rlxbuf"
    monkeypatch.setenv("XDG_CACHE_HOME", "relative")
    assert _cache.directory() == "/home/someone/.cache/rlxbuf"


def test_user_without_a_home_goes_without_a_cache(monkeypatch):
    monkeypatch.delenv("RLXBUF_CACHE_DIR", raising=False)
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setattr(os.path, "expanduser", lambda path: path)
    assert store() == b"first"
    assert "no home folder" in _cache.describe()


def test_describe_counts_entries_and_creates_nothing(cache):
    assert _cache.describe() == f"{cache} (not created yet)"
    assert not cache.exists()
    store(code=bytes(1 << 20))
    assert _cache.describe() == f"{cache} (entries: 1, 1.0 of 256 MiB)"
