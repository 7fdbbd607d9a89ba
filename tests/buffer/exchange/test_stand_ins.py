"""torch's lazy flags and Arrow's nulls, on hand-made objects. tests/interop has the real ones."""

import numpy as np
import pytest
from buffer.foreign import Flags, Producer, table_producer

import rlxbuf as rb

VALUES = np.array([1 + 2j, 3j], np.complex64)


@pytest.fixture(params=[Producer, table_producer()], ids=["capsule", "table"])
def tensor(request):
    def make(**flags):
        return type("Tensor", (Flags, request.param), flags)(VALUES.ctypes.data, (2,), (5, 64, 1))

    return make


def test_a_tensor_without_flags_is_shared(tensor):
    target = rb.empty(2, rb.c64)
    target.copy_from(tensor())
    assert (rb.wrap(tensor()).ptr, target.tolist()) == (VALUES.ctypes.data, VALUES.tolist())


@pytest.mark.parametrize(
    ("flags", "error", "message"),
    [
        ({"requires_grad": True}, BufferError, "requires grad. Fix: pass tensor.detach"),
        ({"negated": True}, rb.LayoutError, "pending negation. Fix: copy it with rb.array"),
        ({"conjugated": True}, rb.LayoutError, "pending conjugation. Fix: copy it with rb.array"),
        ({"__torch_dispatch__": classmethod(lambda cls: None)}, BufferError, "overrides __torch_dispatch__.*Fix: "),
    ],
)
def test_a_tensor_whose_memory_is_not_its_value_is_not_shared(tensor, flags, error, message):
    for call in rb.wrap, rb.empty(2, rb.c64).copy_from:
        refused = tensor(**flags)
        with pytest.raises(error, match=message):
            call(refused)
        assert refused.deleted == refused.exported


def test_a_tensor_that_requires_grad_is_copied(tensor):
    assert rb.array(tensor(requires_grad=True)).tolist() == VALUES.tolist()


def test_an_array_with_nulls_is_refused():
    class Column:
        null_count = 1

        def __array__(self, dtype=None, copy=None):
            return np.array([1, np.nan])

    with pytest.raises(rb.DTypeError, match="would lose the array's nulls. Fix: fill or drop them"):
        rb.array(Column())


def test_an_object_that_declines_numpy_too_gets_the_first_refusal():
    class Remote:
        def __array__(self, dtype=None, copy=None):
            raise RuntimeError("the values are elsewhere")

    with pytest.raises(TypeError, match="nested lists or an array, got Remote. Fix: "):
        rb.array(Remote())
