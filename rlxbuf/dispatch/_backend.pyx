# cython: boundscheck=False, wraparound=False
"""Backend and its calls. Its parts are included, so that the C compiler can inline a whole dispatch."""

from cpython.object cimport PyObject
from libc.stdint cimport uint64_t, uintptr_t

from rlxbuf._csrc cimport RLX_F32, RLX_U32, rlx_op
from rlxbuf._pytypes cimport FastCall, add_shortcut
from rlxbuf.buffer._buffer cimport Buffer, encode_key
from rlxbuf.dtypes._dtype cimport DType, as_dtype, number_type
from rlxbuf.kernel._kernel cimport call_again
from rlxbuf.kernel._signature cimport IN, INOUT
from rlxbuf.runtime._device cimport CPU, Device, named_device
from rlxbuf.runtime._core cimport process_number
from rlxbuf.runtime._memo cimport DISPATCH, KEY_ITEMS, Entry, Key, Memo, expect, expected, recall, take
from rlxbuf.runtime._schedule cimport refuse_in_capture
from rlxbuf.runtime._stream cimport Stream, as_stream

include "config.pxi"
include "outputs.pxi"
include "bind.pxi"
include "plan.pxi"
include "run.pxi"
include "subclass.pxi"

cdef DType U32 = number_type(RLX_U32), F32 = number_type(RLX_F32)


cdef class Backend:
    """Runs programs on one device, from host data to host data. Threads may share it.

    A dispatch takes the In, InOut and Scalar parameters in order, zeroes each Out, runs the program, and reads back
    each Out and InOut in order. A subclass that overrides ``dispatch_bytes`` alone gets every typed call.
    """

    cdef Device _device
    cdef Call idle  # a stack, as deep as the most calls that have run at once
    cdef object __weakref__

    def __cinit__(self):
        self._device = CPU

    def __init__(self, device="cpu"):
        self._device = named_device(device)

    @property
    def device(self):
        """Where programs run."""
        return self._device

    def dispatch(self, program, inputs, config=None, *, stream=None):
        """A new HostBuffer for each output, as declared; flat where it has a ``byte_range``."""
        return dispatch(self, program, inputs, AS_DECLARED, None, None, config, stream)

    def dispatch_bytes(self, program, inputs, config=None, *, stream=None):
        """Takes any bytes at any alignment, whose lengths give the dimensions, and returns flat u8 buffers.

        An override receives read-only memoryviews of bytes, scalars as they were given and every size in
        ``config.dims``. It returns a bytes-like object for each output, holding only the ``byte_range`` if there is
        one. It is passed ``stream`` only when the caller gave one.
        """
        return dispatch(self, program, inputs, BYTES, None, None, config, stream)

    def dispatch_pod(self, program, inputs, dtype, config=None, *, stream=None):
        """For a program whose buffers all hold ``dtype``. Inputs are as declared or flat, and outputs are flat."""
        return dispatch(self, program, inputs, POD, as_dtype(dtype), None, config, stream)

    def dispatch_u32(self, program, inputs, config=None, *, stream=None):
        """``dispatch_pod`` for u32."""
        return dispatch(self, program, inputs, POD, U32, None, config, stream)

    def dispatch_f32(self, program, inputs, config=None, *, stream=None):
        """``dispatch_pod`` for f32."""
        return dispatch(self, program, inputs, POD, F32, None, config, stream)

    def dispatch_into(self, program, inputs, outputs, config=None, *, stream=None):
        """``dispatch``, into the slots of an Outputs."""
        dispatch(self, program, inputs, AS_DECLARED, None, as_outputs(outputs), config, stream)

    def dispatch_pod_into(self, program, inputs, dtype, outputs, config=None, *, stream=None):
        """``dispatch_pod``, into the slots of an Outputs."""
        dispatch(self, program, inputs, POD, as_dtype(dtype), as_outputs(outputs), config, stream)

    def dispatch_u32_into(self, program, inputs, outputs, config=None, *, stream=None):
        """``dispatch_u32``, into the slots of an Outputs."""
        dispatch(self, program, inputs, POD, U32, as_outputs(outputs), config, stream)

    def dispatch_f32_into(self, program, inputs, outputs, config=None, *, stream=None):
        """``dispatch_f32``, into the slots of an Outputs."""
        dispatch(self, program, inputs, POD, F32, as_outputs(outputs), config, stream)

    def __repr__(self):
        return f"<{type(self).__name__} on {self._device}>"


cdef inline object into_shortcut(
    FastCall general, DType pod, PyObject *owner, PyObject **args, Py_ssize_t positional, PyObject *names
):
    if positional != 3 or names != NULL:
        return general(owner, args, positional, names)
    cdef Form form = AS_DECLARED if pod is None else POD
    dispatch(<Backend>owner, <object>args[0], <object>args[1], form, pod, as_outputs(<object>args[2]), None, None)


cdef object declared_shortcut(PyObject *owner, PyObject **args, Py_ssize_t positional, PyObject *names):
    return into_shortcut(any_declared, None, owner, args, positional, names)


cdef object u32_shortcut(PyObject *owner, PyObject **args, Py_ssize_t positional, PyObject *names):
    return into_shortcut(any_u32, U32, owner, args, positional, names)


cdef object f32_shortcut(PyObject *owner, PyObject **args, Py_ssize_t positional, PyObject *names):
    return into_shortcut(any_f32, F32, owner, args, positional, names)


cdef FastCall any_declared = add_shortcut(Backend.dispatch_into, declared_shortcut)
cdef FastCall any_u32 = add_shortcut(Backend.dispatch_u32_into, u32_shortcut)
cdef FastCall any_f32 = add_shortcut(Backend.dispatch_f32_into, f32_shortcut)


def backend(device="cpu"):
    """A new Backend for ``device``. Keep it: it holds the scratch memory that later dispatches reuse."""
    return Backend(device)


cdef object override_of(Backend owner):
    method = owner.dispatch_bytes
    return None if method == Backend.dispatch_bytes.__get__(owner) else method


cdef inline Call take_call(Backend owner):
    cdef Call call = owner.idle
    if call is not None:
        owner.idle, call.next_idle = call.next_idle, None
    if call is None or call._device is not owner._device:  # a second __init__ can change the device
        call = Call.__new__(Call)
        call._device = owner._device
    return call


cdef inline void keep_call(Backend owner, Call call) noexcept:
    call.next_idle, owner.idle = owner.idle, call


cdef inline rlx_op *recall_call(Key *key, Call call, DType pod, Outputs outputs, DispatchConfig config) noexcept:
    # The remembered op of a call into `outputs`, or NULL.
    cdef uint64_t *word = key.words + 3
    cdef uint64_t *start
    cdef int k
    if call.kernel is None or not call.kernel.serial or call.input_count + call.result_count > KEY_ITEMS:
        return NULL
    if call._device is not CPU or outputs is None or len(outputs.slots) < call.result_count or config.sizes is not None:
        return NULL
    cdef Entry *entry = expected(key, call.kernel.serial << 2 | DISPATCH)
    key.words[1], key.words[2] = config.budget, 0 if pod is None else <uintptr_t><PyObject *>pod.key
    for k in range(call.signature.count):
        if call.signature.declared[k].role & IN:
            start, word = word, encode_key(word, call.given[k])
            if word == NULL:
                return recall(key, NULL)
            if call.signature.declared[k].role == INOUT:  # an array's address is the second of its words
                call.arguments[k].data = (<Buffer>call.given[k]).data if word == start + 1 else <char *>start[1]
    for k in range(call.result_count):
        word[k] = (<Buffer>outputs.slots[k]).serial
    word += call.result_count
    return take(key.memo, entry) if entry != NULL and expect(entry.words, key.words, word) else recall(key, word)


cdef inline int dispatch_again(Call call, Memo *memo, rlx_op *op) except -1:
    memo.is_busy = True
    try:
        start_outputs(call, op)
    finally:
        memo.is_busy = False
    return call_again(call.kernel, memo, op, <char *>call.values, None)


cdef list run_planned(Call call, DType pod, Outputs outputs, DispatchConfig config, stream, const Key *key):
    cdef Stream queue = None if stream is None and call._device is CPU else as_stream(stream, call._device)
    bind_inputs(call, pod, config)
    plan_results(call, config)
    if call.kernel is None:
        call.kernel = Program.compile(call.program, call._device)
    cdef list slots = result_slots(call, outputs)
    if call._device is CPU:
        run_on_host(call, slots, key if key.memo != NULL and slots is outputs.slots else NULL)
    else:
        run_on_cuda(call, slots, queue)
    return deliver(outputs, slots, call.result_count)


cdef list dispatch(Backend owner, program, inputs, Form form, DType pod, Outputs outputs, config, stream):
    # Returns the new buffers, or None if they went into `outputs`.
    cdef Key key
    cdef rlx_op *op
    refuse_in_capture("a dispatch")
    cdef DispatchConfig options = as_config(config)
    if type(inputs) is not list:
        inputs = listed_inputs(inputs)
    method = None if type(owner) is Backend or form == BYTES else override_of(owner)
    cdef Call call = take_call(owner)
    if outputs is not None:
        if outputs.running_in == process_number:
            keep_call(owner, call)
            refuse_second_user()
        outputs.running_in = process_number
    try:
        if program is not call.program or program is None:
            switch_program(call, program)
        call.form = form
        if method is not None:
            return run_in_subclass(call, method, type(owner).__name__, inputs, pod, outputs, options, stream)
        hold_inputs(call, inputs)
        key.memo = NULL
        op = recall_call(&key, call, pod, outputs, options) if stream is None else NULL
        if op == NULL:
            return run_planned(call, pod, outputs, options, stream, &key)
        dispatch_again(call, key.memo, op)
        outputs.shown = call.result_count
        return None
    finally:
        drop_inputs(call)
        if outputs is not None:
            outputs.running_in = 0
        keep_call(owner, call)
