import copy
import pickle

import pytest

import rlxbuf as rb

BUILT_IN_BASES = {
    rb.DTypeError: TypeError,
    rb.ShapeError: ValueError,
    rb.LayoutError: ValueError,
    rb.CastError: ValueError,
    rb.ProgramError: ValueError,
    rb.BudgetError: ValueError,
    rb.KernelError: RuntimeError,
    rb.DeviceError: RuntimeError,
    rb.CaptureError: RuntimeError,
}


def copies(error):
    return [copy.copy(error), *(pickle.loads(pickle.dumps(error, n)) for n in range(pickle.HIGHEST_PROTOCOL + 1))]


@pytest.mark.parametrize(("cls", "base"), BUILT_IN_BASES.items())
def test_each_error_is_ours_and_one_of_pythons(cls, base):
    assert issubclass(cls, rb.Error)
    assert [other for other in (TypeError, ValueError, RuntimeError) if issubclass(cls, other)] == [base]
    assert cls.__module__ == "rlxbuf"


def test_the_fix_ends_the_message():
    assert str(rb.ShapeError("too long", fix="cut it")) == "too long. Fix: cut it."
    assert str(rb.ProgramError("it failed:\nline 1\n", fix="mend it")) == "it failed:\nline 1\nFix: mend it."
    assert str(rb.Error("as given")) == "as given"


@pytest.mark.parametrize("cls", [rb.Error, *BUILT_IN_BASES])
def test_errors_pickle_with_one_fix(cls):
    for again in copies(cls("wrong", fix="right it")):
        assert (type(again), str(again)) == (cls, "wrong. Fix: right it.")


def test_a_cast_error_pickles_with_its_index_and_value(device):
    with pytest.raises(rb.CastError) as caught:
        rb.array([1, 2, 300], rb.i32, device).astype(rb.u8)
    for again in copies(caught.value):
        assert (again.index, again.value, str(again)) == (2, 300, str(caught.value))


def test_a_kernel_error_pickles_with_its_status():
    assert {again.status for again in copies(rb.KernelError("it failed", fix="mend it", status=-7))} == {-7}


@pytest.mark.parametrize(
    ("provoke", "also"),
    [
        (lambda: rb.empty(1, rb.u8, "cuda").tolist, AttributeError),
        (lambda: memoryview(rb.empty(1, rb.u8, "cuda")), BufferError),
    ],
)
def test_an_error_of_two_kinds_pickles_as_both(cuda, provoke, also):
    with pytest.raises(rb.DeviceError) as caught:
        provoke()
    for again in copies(caught.value):
        assert isinstance(again, rb.DeviceError)
        assert isinstance(again, also)
        assert str(again) == str(caught.value)


@pytest.mark.parametrize("wrong", ["v", "k"])
def test_every_call_gives_a_wrong_argument_the_same_name(wrong):
    params = [rb.Out("y", rb.f32, 1), rb.In("v", rb.f32, 1), rb.Scalar("k", rb.u8)]
    program, graph = rb.Program("step", params, body="y[0] = v[0] + k;"), rb.Graph("g")
    dtype, k = (rb.f64, 1) if wrong == "v" else (rb.f32, 256)
    calls = {
        "step.run": lambda: program.compile().run(rb.empty(1, rb.f32), rb.empty(1, dtype), k),
        "dispatch of 'step'": lambda: rb.backend().dispatch(program, [rb.empty(1, dtype), k]),
        "call of 'step'": lambda: graph.call(program, graph.input("v", 1, dtype), k),
    }
    for name, call in calls.items():
        with pytest.raises(rb.Error, match=f"^{name}: argument {'yvk'.index(wrong) + 1} '{wrong}'"):
            call()


def test_another_librarys_error_keeps_its_kind_and_its_arguments():
    class Refusal(BufferError):
        def __init__(self, code, reason):
            super().__init__(code, reason)

    class Producer:
        @property
        def __cuda_array_interface__(self):
            raise Refusal(3, "busy")

    with pytest.raises(Refusal) as refusal:
        rb.reset_lanes([Producer()], 0, rb.zeros(1, rb.bool))
    assert (refusal.value.args, refusal.value.__notes__) == ((3, "busy"), ["It concerns reset_lanes: state[0]."])
