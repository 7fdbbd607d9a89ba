"""Calls everything with wrong arguments. It runs in a child process, where a crash or a hang fails the test."""

import contextlib
import copy
import faulthandler
import os
import resource
import sys
import warnings

import numpy as np
from trust import calls

import rlxbuf as rb


class Shrinking:
    """A number that empties the list it stands in when it is read."""

    def __init__(self, home):
        self.home = home

    def __index__(self):
        self.home.clear()
        return 0

    @property
    def __cuda_array_interface__(self):
        self.home.clear()
        raise AttributeError


class Exploding:
    def __getattr__(self, name):
        raise ZeroDivisionError(name)


def wrong_values(device):
    loop, released, deep = [], memoryview(b"abcd"), []
    loop.append(loop)
    released.release()
    for _ in range(200):
        deep = [deep]
    return [
        *(None, True, -1, 0, 2**31, 2**63 - 1, 2**63, -(2**63) - 1, 10**5000, 1.5, float("nan"), 1j),
        *("", "x" * 10_000, "\0", "\udc80", "cuda:99", b"", b"abc", bytearray(3), released, ..., object(), object),
        *((), (None,), (2**62, 4), (2**40,), (0, 2**62), (1,) * 65, (-1, -1), [], [None], loop, deep, {}, {None: None}),
        *(range(2**62), slice(None, None, 0), iter([1]), print, Exploding()),
        *(np.zeros(4, "f4")[::-1], np.zeros(4, ">f4"), np.zeros(4, object), np.zeros(()), np.float16(1), np.dtype("O")),
        *(
            rb.zeros((), rb.f32, device),
            rb.zeros((0, 4), rb.i4, device),
            rb.wrap(bytes(16)).view(rb.f32),
            rb.Stream("cpu"),
        ),
        *(rb.sparse_bsr(rb.f32, 1, 1), rb.i4, calls.POINT, calls.SCALE),
        *calls.half_built(),
    ]


def variants(good, wrong):
    """Each wrong value in place of the argument, and in place of its first item."""
    yield from wrong
    if isinstance(good, list | tuple) and good:
        yield from (type(good)([value, *good[1:]]) for value in wrong)
        changing = list(good)
        changing[0] = Shrinking(changing)
        yield changing


def attempt(label, function, args, keywords):
    os.pwrite(PROGRESS, f"{label:<200}".encode(), 0)
    faulthandler.dump_traceback_later(120, exit=True)
    try:
        function(*args, **keywords)
    except SystemError:
        raise
    except Exception:
        return False
    return True


def is_long_count(value):
    return isinstance(value, int) and 1000 < value < 2**63


def spoil_arguments(device):
    table, buffers = calls.valid_calls(device)
    wrong, refusals = wrong_values(device), 0
    for name, (function, args, keywords) in table.items():
        function(*args, **keywords)
        before = calls.snapshot(buffers[:5])
        for key, good in [*enumerate(args), *keywords.items()]:
            for position, value in enumerate(variants(good, wrong)):
                if name in ("Schedule.replay", "Schedule.profile") and key == 0 and is_long_count(value):
                    continue  # a long replay is what was asked for
                if (name, key) == ("Buffer.__dlpack__", "stream") and isinstance(value, int) and 4096 <= value < 2**64:
                    continue  # a raw handle is trusted, and a driver would crash on this one
                spoiled = [value if k == key else arg for k, arg in enumerate(args)]
                named = {k: value if k == key else arg for k, arg in keywords.items()}
                accepted = attempt(f"{name}, argument {key}, value {position}", function, spoiled, named)
                after = calls.snapshot(buffers[:5])
                assert accepted or after == before, f"{name} changed a buffer though it refused argument {key}"
                before, refusals = after, refusals + (not accepted)
        function(*args, **keywords)  # nothing is left broken
    return refusals


def use_half_built_objects(device):
    table, _ = calls.valid_calls(device)
    for instance in calls.half_built():
        for name in dir(instance):
            with contextlib.suppress(Exception):
                member = getattr(instance, name)
                owners = [f"{cls.__name__}.{name}" for cls in type(instance).__mro__]
                _, args, keywords = next((table[key] for key in owners if key in table), (None, [], {}))
                if callable(member):
                    attempt(owners[0], member, args, keywords)
        for function in (repr, str, hash, copy.copy, copy.deepcopy, lambda x: x == x, lambda x: x[0]):
            attempt(type(instance).__name__, function, [instance], {})
    for name, (function, args, keywords) in table.items():
        if isinstance(function, type):
            instance = function(*args, **keywords)
            attempt(f"{name}.__init__", instance.__init__, args, keywords)
            repr(instance)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    faulthandler.enable()
    PROGRESS = os.open("progress", os.O_WRONLY | os.O_CREAT)
    if sys.argv[1] == "cpu" and "ASAN_OPTIONS" not in os.environ:  # CUDA and ASan reserve terabytes of addresses
        resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
    print(spoil_arguments(sys.argv[1]))
    use_half_built_objects(sys.argv[1])
