"""Keeps a fork from leaving the child with a half-imported or locked module that rlxbuf needs.

rlxbuf imports most of its code on first use. A thread that is importing holds that module's lock, and in a child
nothing would ever release it.
"""

import sys
from _frozen_importlib import _module_locks  # type: ignore[attr-defined]
from _thread import get_ident
from posix import register_at_fork
from time import monotonic, sleep

_NEEDED = sys.stdlib_module_names | {"rlxbuf", "numpy", "ml_dtypes", "cuda"}
_PATIENCE_SECONDS = 10


def _imports_of_other_threads() -> list[str]:
    locks = {name: held() for name, held in _module_locks.copy().items() if name.partition(".")[0] in _NEEDED}
    return [name for name, lock in locks.items() if lock and lock.owner not in (None, get_ident())]


def _wait_for_imports() -> None:
    deadline = monotonic() + _PATIENCE_SECONDS
    while _imports_of_other_threads() and monotonic() < deadline:
        sleep(0.001)


def _abandon_imports() -> None:
    """Those that began after the wait start again. So do the locks of threads that were only about to begin."""
    for name in _imports_of_other_threads():
        if getattr(getattr(sys.modules.get(name), "__spec__", None), "_initializing", False):
            del sys.modules[name]
    for name, held in _module_locks.copy().items():
        if name.partition(".")[0] in _NEEDED and getattr(held(), "owner", None) != get_ident():
            _module_locks.pop(name, None)


def _unlock_tempfile() -> None:
    """Its first use holds a lock while it tries folders, and CPython does not reset that one."""
    if lock := getattr(sys.modules.get("tempfile"), "_once_lock", None):
        lock._at_fork_reinit()


register_at_fork(before=_wait_for_imports, after_in_child=_abandon_imports)
register_at_fork(after_in_child=_unlock_tempfile)
