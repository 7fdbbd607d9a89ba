# Outputs: result buffers that are reused from call to call.

cimport cython
from cpython.object cimport PyTypeObject
from libc.stdint cimport int64_t

from rlxbuf.buffer._buffer cimport Buffer, has_shape, new_host, new_view, shape_bytes
from rlxbuf.dtypes._dtype cimport DType, same_dtype

from _collections_abc import Sequence  # loaded at start-up, unlike collections.abc

from rlxbuf.errors import CaptureError


cdef extern from "Python.h":
    const unsigned long Py_TPFLAGS_SEQUENCE


@cython.final
cdef class Outputs:
    """Outputs()\n--\n\nA sequence of HostBuffer that the ``_into`` calls of a Backend fill, and fill again.

    A slot keeps its address while results fit, and is the same object while its dtype and shape repeat. One that must
    grow takes new memory, and older views stay valid. A slot may be an input of the call that overwrites it.
    """

    cdef list slots  # replaced, never changed; those past `shown` keep their memory for a later call
    cdef Py_ssize_t shown
    cdef unsigned running_in  # the `process_number` while a dispatch fills it, else 0
    cdef object __weakref__

    def __cinit__(self):
        self.slots = []

    def __init__(self):
        """Takes no arguments; without this method they would be ignored."""

    def __len__(self):
        return self.shown

    def __getitem__(self, index):
        try:
            return self.slots[:self.shown][index]
        except IndexError:
            raise IndexError(f"there is no such output among {self.shown}. Fix: stay within len(outputs).") from None

    def __iter__(self):
        return iter(self.slots[:self.shown])

    def index(self, value, start=0, stop=None, /):
        """The position of the slot ``value``."""
        return self.slots[:self.shown].index(value, start, self.shown if stop is None else stop)

    def count(self, value, /):
        """1 if ``value`` is one of the slots, else 0."""
        return self.slots[:self.shown].count(value)

    def __repr__(self):
        return f"<Outputs {self.slots[:self.shown]}>"


Sequence.register(Outputs)
(<PyTypeObject *>Outputs).tp_flags |= Py_TPFLAGS_SEQUENCE  # for `match`; Cython 3.1 has no decorator that sets it


cdef inline Outputs as_outputs(outputs):
    if type(outputs) is not Outputs:
        raise TypeError(
            f"outputs must be an Outputs, got {type(outputs).__name__}. Fix: make one with rb.Outputs() and reuse it."
        )
    return <Outputs>outputs


cdef int refuse_second_user() except -1:
    raise CaptureError("another dispatch is filling this Outputs", fix="give each thread its own rb.Outputs()")


cdef inline bint slot_repeats(list slots, Py_ssize_t index, const int64_t *shape, int rank, DType dtype) noexcept:
    return (
        index < len(slots)
        and same_dtype((<Buffer>slots[index])._dtype, dtype)
        and has_shape(<Buffer>slots[index], shape, rank)
    )


cdef int fit_slot(list slots, Py_ssize_t index, const int64_t *shape, int rank, DType dtype) except -1:
    # Gives the slot this shape, in the memory that it has if that is enough. `slots` is not yet anyone's.
    cdef Buffer block
    if index == len(slots):
        slots.append(new_host(shape, rank, dtype, False))
    elif not slot_repeats(slots, index, shape, rank, dtype):
        block = slots[index]
        if not block.owns:
            block = block.base
        if shape_bytes(shape, rank, dtype) <= block._nbytes:
            slots[index] = new_view(block, block.data, shape, rank, dtype)
        else:
            slots[index] = new_host(shape, rank, dtype, False)
    return 0


cdef inline list deliver(Outputs outputs, list slots, Py_ssize_t count):
    # An Outputs changes last, after everything that can refuse a call.
    if outputs is None:
        return slots
    outputs.slots, outputs.shown = slots, count
    return None
