"""Ctrl-C stops any long call, and other threads run beside it, whatever earlier calls took.

Each test counts the work that was done, and times nothing.
"""

import _thread
import os
import signal
import threading
import time
from contextlib import contextmanager

import numpy as np
import pytest

import rlxbuf as rb

# Each index sleeps for as many microseconds as `delay` says, and then counts itself.
PARAMS = [rb.InOut("count", rb.i64, "n"), rb.In("delay", rb.i32, 1), rb.In("mask", rb.bool, "n")]
CODE = {"header": "int usleep(unsigned);", "body": "if (delay[0]) usleep(delay[0]); count[i]++;"}


class Slow:
    def __init__(self, n, where=None):
        self.kernel = rb.Program("slow", PARAMS, where=where, **CODE).compile()
        self.count, self.delay, self.mask = rb.zeros(n, rb.i64), rb.zeros(1, rb.i32), rb.full(n, True, rb.bool)

    def run(self):
        self.kernel.run(self.count, self.delay, self.mask)

    def slow_down(self, microseconds):
        self.count.fill(0)
        self.delay.fill(microseconds)

    def done(self):
        return int(self.count.numpy().sum())


@pytest.fixture(autouse=True)
def default_handler():
    if threading.current_thread() is not threading.main_thread():
        pytest.skip("signals go to the main thread")
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, usual)


@contextmanager
def ctrl_c(when, presses=1):
    """Presses it from another thread, which needs the GIL for that, once ``when()`` holds."""

    def press():
        while not when() and not is_over.is_set():
            time.sleep(0.001)
        for _ in range(presses):
            if not is_over.is_set():
                _thread.interrupt_main()
                is_over.wait(0.2)

    is_over, thread = threading.Event(), threading.Thread(target=press)
    try:
        with pytest.raises(KeyboardInterrupt) as caught:
            thread.start()
            yield caught
    finally:
        is_over.set()
        thread.join()


@pytest.mark.parametrize("where", [None, "mask"])
@pytest.mark.parametrize("cheap_calls", [0, 200])
@pytest.mark.parametrize(("n", "count"), [(20_000, 1), (20_000, 3), (1500, 1)])
def test_a_kernel_stops_between_indices(threads, where, cheap_calls, n, count):
    threads(count)
    slow = Slow(n, where)
    for _ in range(cheap_calls):
        slow.run()
    slow.slow_down(2000)
    with ctrl_c(slow.done):
        slow.run()
    assert 0 < slow.done() < 1000
    slow.slow_down(0)
    slow.run()
    assert slow.count.tolist() == [1] * n


def test_a_dispatch_stops_and_its_outputs_stay_usable():
    backend, outputs, slow = rb.backend(), rb.Outputs(), Slow(20_000)
    program, inputs = rb.Program("slow", PARAMS, **CODE), [slow.count, slow.delay, slow.mask]
    backend.dispatch_into(program, inputs, outputs)
    outputs[0].fill(0)
    slow.slow_down(2000)
    with ctrl_c(outputs[0].numpy().any):
        backend.dispatch_into(program, inputs, outputs)
    assert outputs[0].numpy().sum() < 5000
    slow.slow_down(0)
    backend.dispatch_into(program, inputs, outputs)
    assert outputs[0].tolist() == [1] * 20_000


@pytest.mark.parametrize("times", [300, 10**9])
def test_a_replay_that_turns_slow_stops_after_a_whole_step(times):
    first, second = Slow(1), Slow(1)
    with rb.capture() as step:
        first.run()
        second.run()
    step.replay(1_000_000)
    step.replay()
    first.slow_down(15_000), second.slow_down(0)
    with ctrl_c(first.done):
        step.replay(times)
    assert 0 < first.done() == second.done() < 50


@pytest.mark.parametrize("replayed", [False, True])
def test_after_one_slow_call_other_threads_run_beside_the_next(replayed):
    slow = Slow(1)
    with rb.capture() as step:
        slow.run()
    run = step.replay if replayed else slow.run
    for _ in range(1000):
        run()
    slow.slow_down(30_000)
    run()
    slow.slow_down(500_000)
    seen = []
    watcher = threading.Timer(0.05, lambda: seen.append(slow.done()))
    watcher.start()
    run()
    watcher.join()
    assert seen == [0]


def test_one_ctrl_c_lets_a_long_step_end_and_a_second_cuts_it_short(threads):
    threads(1)
    slow = Slow(300)
    with rb.capture() as step:
        slow.run()
    slow.slow_down(1000)
    with ctrl_c(slow.done):
        step.replay(1000)
    assert slow.count.tolist() == [1] * 300
    slow.slow_down(50_000)
    with ctrl_c(slow.done, presses=2) as caught:
        step.replay()
    assert slow.done() < 300
    assert caught.value.__notes__ == ["The replay stopped in op 0 of step 0, which is partly done."]


def test_a_handler_that_returns_lets_the_call_finish_and_may_use_rlxbuf(threads):
    threads(3)
    slow, other, seen = Slow(900), Slow(100_000), []
    slow.slow_down(1000)
    signal.signal(signal.SIGINT, lambda *_: other.run() or seen.append(slow.done()))
    threading.Timer(0.02, _thread.interrupt_main).start()
    slow.run()
    assert (slow.count.tolist(), other.done()) == ([1] * 900, 100_000)
    assert seen[0] < 900


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_that_a_handler_forks_is_told_that_the_call_is_incomplete(run_python):
    printed = run_python("""
        import os, signal, rlxbuf as rb
        from trust.test_interrupts import Slow
        rb.set_num_threads(3)
        slow, parent = Slow(900), os.getpid()
        slow.slow_down(2000)
        signal.signal(signal.SIGALRM, lambda *_: os.fork())
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        try:
            slow.run()
        except rb.Error as error:
            print(os.getpid() != parent, error)
        else:
            os.wait()
            print(slow.done())
    """)
    assert printed.splitlines() == [
        "True a signal handler forked during this call, which the child cannot finish. Fix: fork between calls.",
        "900",
    ]


LARGE = 1 << 31
BUILT_IN = {
    "fill": lambda x, source: x.fill(1),
    "copy": lambda x, source: x.copy_from(source),
    "overlapping copy": lambda x, source: x[1:].copy_from(x[:-1]),
    "cast": lambda x, source: x.cast_from(source.view(rb.i8), "saturate"),
    "reset": lambda x, source: rb.reset_lanes(x.reshape((1 << 20, -1)), 1, rb.full(1 << 20, True, rb.bool)),
    "reset of wide lanes": lambda x, source: rb.reset_lanes(x.reshape((2, -1)), 1, rb.full(2, True, rb.bool)),
}


def resident_bytes():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")


@pytest.mark.skipif("LD_PRELOAD" in os.environ, reason="the sanitizer's allocator touches the pages")
@pytest.mark.parametrize("name", BUILT_IN)
def test_a_huge_built_in_op_stops(threads, name):
    threads(1)
    x, source = (rb.wrap(np.zeros(LARGE, "u1")) for _ in range(2))
    before = resident_bytes()
    with ctrl_c(lambda: resident_bytes() > before + (16 << 20)):
        BUILT_IN[name](x, source)
    assert resident_bytes() < before + 0.9 * LARGE


@pytest.mark.parametrize("work", ["rb.array(range(10**8), rb.i32)", "rb.zeros(10**8, rb.f32).tolist()"])
def test_a_long_loop_over_python_numbers_lets_a_thread_stop_it(work):
    before = resident_bytes()
    peak = [before]
    with ctrl_c(lambda: peak.append(resident_bytes()) or peak[-1] > before + (4 << 20)):
        eval(work)
    assert peak[-1] < before + (200 << 20 if "range" in work else 2 << 30)


def test_a_compilation_stops_and_leaves_no_process(tmp_path, monkeypatch):
    (tmp_path / "cc").write_text(
        f"#!/bin/sh\necho $$ > '{tmp_path}/new' && mv '{tmp_path}/new' '{tmp_path}/pid'; sleep 100"
    )
    (tmp_path / "cc").chmod(0o755)
    monkeypatch.setenv("CC", str(tmp_path / "cc"))
    main = threading.main_thread().ident
    monkeypatch.setattr(_thread, "interrupt_main", lambda: signal.pthread_kill(main, signal.SIGINT))
    with ctrl_c((tmp_path / "pid").exists):
        Slow(1)
    with pytest.raises(ProcessLookupError):
        os.kill(int((tmp_path / "pid").read_text()), 0)
