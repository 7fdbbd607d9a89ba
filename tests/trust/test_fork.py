"""A forked child can use everything, whatever the parent's other threads were doing."""

import pytest

START = """
import os, signal, sys, threading, time, warnings
warnings.simplefilter("ignore", DeprecationWarning)
import rlxbuf as rb

def in_child(work):
    if (child := os.fork()) == 0:
        signal.alarm(60)
        print(work(), flush=True)
        sys.exit()
    assert os.waitpid(child, 0)[1] == 0

def fill(value, device="cpu"):
    y = rb.zeros(1, rb.i32, device)
    rb.Program("p", [rb.Out("y", rb.i32, 1)], body=f"y[i] = {value};").compile(device).run(y)
    return int(y.to_host().numpy()[0])
"""


@pytest.mark.parametrize("module", ["rlxbuf.toolchain._cc", "tempfile", "numpy._core"])
def test_a_fork_during_another_threads_import(run_python, tmp_path, module):
    source = f"""{START}
class Slowly:
    def find_spec(self, name, *_):
        if name == {module!r} and threading.current_thread() is not threading.main_thread():
            reached.set()
            time.sleep(0.3)

reached, results = threading.Event(), []
sys.modules.pop("tempfile", None)
sys.meta_path.insert(0, Slowly())
thread = threading.Thread(target=lambda: results.append(fill(1)))
thread.start()
assert reached.wait(60)
in_child(lambda: fill(2))
thread.join()
print(*results)
"""
    assert run_python(source, RLXBUF_CACHE_DIR=str(tmp_path / "cache")).split() == ["2", "1"]


def test_a_fork_while_another_thread_looks_for_the_temporary_folder(run_python, tmp_path):
    source = f"""{START}
import tempfile
def slowly(find=tempfile._get_default_tempdir):
    if threading.current_thread() is not threading.main_thread():
        reached.set()
        forked.wait(60)
    return find()

reached, forked = threading.Event(), threading.Event()
tempfile.tempdir, tempfile._get_default_tempdir = None, slowly
threading.Thread(target=fill, args=[1]).start()
assert reached.wait(60)
in_child(lambda: fill(2))
forked.set()
"""
    assert run_python(source, RLXBUF_CACHE_DIR=str(tmp_path / "cache")) == "2"


def test_an_import_that_begins_just_before_the_fork_starts_again_in_the_child(run_python):
    source = f"""
import os
os.register_at_fork(before=lambda: (thread.start(), reached.wait(60)))  # it runs after rlxbuf's handler
{START}
def pause(frame, event, _):
    if frame.f_code.co_filename.endswith("_codegen.py") and not reached.is_set():
        reached.set()
        forked.wait(60)

reached, forked = threading.Event(), threading.Event()
thread = threading.Thread(target=lambda: sys.settrace(pause) or fill(1))
in_child(lambda: fill(2))
forked.set()
"""
    assert run_python(source) == "2"


def test_forks_at_any_moment_of_a_compilation_disturb_neither_side(run_python, tmp_path):
    source = f"""{START}
results, children = [], []
thread = threading.Thread(target=lambda: results.extend(fill(k) for k in range(3)))
gate, opener = os.pipe()
thread.start()
while thread.is_alive() and len(children) < 40:
    if (child := os.fork()) == 0:
        os.close(opener)
        if len(children) % 2:
            os.read(gate, 1)  # it outlives the parent's compilations, and holds whatever files they had open
        sys.exit(len(children) % 8 == 0 and fill(7) != 7)
    children.append(child)
    time.sleep(0.01)
thread.join()
os.close(opener)
print(results, {{os.waitpid(child, 0)[1] for child in children}})
"""
    assert run_python(source, RLXBUF_CACHE_DIR=str(tmp_path / "cache")) == "[0, 1, 2] {0}"


def test_a_schedule_and_outputs_that_another_thread_was_running_work_in_the_child(run_python):
    source = f"""{START}
body = "if (delay[0]) usleep(1000000); y[i] += 1;"
params = [rb.In("delay", rb.i32, 1), rb.InOut("y", rb.i32, 1)]
program = rb.Program("wait", params, header="int usleep(unsigned);", body=body)
delay, y, backend, outputs = rb.full(1, 1, rb.i32), rb.zeros(1, rb.i32), rb.backend(), rb.Outputs()
with rb.capture() as step:
    program.compile().run(delay, y)

def record():
    with rb.capture():
        time.sleep(1)

for work in step.replay, lambda: backend.dispatch_into(program, [delay, y], outputs), record:
    threading.Thread(target=work).start()
time.sleep(0.3)

def use_both():
    delay.fill(0), y.fill(0)
    step.replay()
    backend.dispatch_into(program, [delay, y], outputs)
    return y[0], outputs[0][0]

in_child(use_both)
"""
    assert run_python(source) == "(1, 2)"


@pytest.mark.parametrize(
    "question",
    ['rb.Device("cuda")', 'rb.Device("cuda").name', "rb.cuda_available()", "rb.devices()", 'rb.backend("cuda")'],
)
def test_asking_about_cuda_leaves_it_usable_in_a_child(cuda, run_python, question):
    source = f'{START}\nassert {question}\nin_child(lambda: fill(3, "cuda"))\nprint(fill(4, "cuda"))'
    assert run_python(source).split() == ["3", "4"]


def test_a_child_may_choose_its_own_devices(simulator, run_python):
    source = f"""{START}
second = rb.devices()[2]

def choose():
    os.environ["CUDA_VISIBLE_DEVICES"] = "0"
    try:
        rb.zeros(1, rb.u8, second)
    except rb.DeviceError as error:
        return rb.devices(), str(error)

in_child(choose)
"""
    assert run_python(source).startswith("([Device('cpu'), Device('cuda:0')], 'there is no device cuda:1")


def test_cuda_is_unavailable_in_a_child_of_a_process_where_another_library_started_it(cuda, run_python):
    source = f"{START}\nfrom cuda.bindings import driver\ndriver.cuInit(0)\nin_child(rb.cuda_available)"
    assert run_python(source) == "False"
