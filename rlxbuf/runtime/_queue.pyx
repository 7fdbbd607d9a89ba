"""Queues one op on a CUDA stream, in order with all earlier work on its buffers."""

from libc.stdint cimport int64_t, uintptr_t

from rlxbuf._csrc cimport RLX_LANE_VALUE_BYTES, RLX_OP_CAST, RLX_OP_COPY, RLX_OP_FILL, RLX_OP_KERNEL, rlx_op
from rlxbuf.runtime._cleanup cimport is_capturing, tie_to_capture
from rlxbuf.runtime._device cimport Device, check, enter, leave
from rlxbuf.runtime._driver cimport RLX_CU_STREAM_LEGACY, cu
from rlxbuf.runtime._faults cimport before_launch, cast_reporter, record_of, reporter_number
from rlxbuf.runtime._memory cimport (
    Allocation,
    acquire,
    acquire_in_capture,
    allocate_device,
    finish_transfer,
    mark_transfer,
)
from rlxbuf.runtime._module cimport Module, find_function
from rlxbuf.runtime._core cimport counters, core, pool_limit
from rlxbuf.runtime._stream cimport Stream, as_stream, wait_for_stream

from rlxbuf.errors import CaptureError, DTypeError
from rlxbuf.runtime._module import load_module


cdef void *built_in_kernel(Device device, str name, int source=-1, int target=0, int mode=0) except NULL:
    # The kernel of a file in csrc/portable/cuda. That of casts is compiled for two types and a mode.
    key = name if source < 0 else (source * 32 + target) * 4 + mode
    known = device.built_in.get(key)
    if known is None:
        from rlxbuf.toolchain._sources import read

        text = read(f"{name}.cu")
        if source >= 0:
            text = f"#define RLX_FROM {source}\n#define RLX_TO {target}\n#define RLX_MODE {mode}\n{text}"
        module, _ = load_module(device, text, f"the {name} kernel")
        address = <uintptr_t>find_function(<Module>module, f"rlx_{name}_kernel", f"the {name} kernel")
        known = device.built_in.setdefault(key, (address, module))
    return <void *><uintptr_t>known[0]


cdef int check_value_sizes(rlx_op *op) except -1:
    cdef int64_t largest = 0
    cdef int k
    if op.kind == RLX_OP_FILL:
        largest = op.fill.record_bytes
    else:
        for k in range(op.reset.count):
            largest = max(largest, op.reset.states[k].value.record_bytes)
    if largest > RLX_LANE_VALUE_BYTES:
        raise DTypeError(
            f"on CUDA a record given as a scalar may take {<int>RLX_LANE_VALUE_BYTES} bytes, and this takes {largest}",
            fix="put the value in a buffer, and copy or reset from that",
        )
    return 0


cdef Allocation prepare(rlx_op *op, Device device, Stream stream, Destination destination):
    cdef Allocation scratch = None
    if op.kind == RLX_OP_KERNEL:
        if not op.call.scratch_bytes:
            return None
    elif op.kind == RLX_OP_CAST:
        op.function = built_in_kernel(device, "cast", op.cast.src_type, op.cast.dst_type, op.cast.mode)
        if destination == OUR_GRAPH and core.cuda_scratch_bytes(op):
            op.record, op.reporter = record_of(device), reporter_number(cast_reporter(op))
    elif core.cuda_uses_lane_kernel(op):
        check_value_sizes(op)
        op.function = built_in_kernel(device, "lanes")
    elif op.kind == RLX_OP_FILL and destination == OUR_GRAPH:
        op.function = built_in_kernel(device, "lanes")
    cdef int64_t nbytes = core.cuda_scratch_bytes(op)
    if not nbytes:
        return None
    if destination == A_STREAM:  # removed while in use, since another thread may cast while this one waits
        scratch, device.spare_scratch = device.spare_scratch, None
    if scratch is None or scratch.nbytes < nbytes:
        scratch = allocate_device(device, nbytes, stream)
    op.scratch = scratch.data
    return scratch


cdef bint in_foreign_capture(Stream stream) except -1:
    return stream.handle != RLX_CU_STREAM_LEGACY and is_capturing(stream.handle)


cdef int issue(rlx_op *op, Stream stream, bint may_block) except -1:
    cdef int result
    if may_block:
        with nogil:
            result = core.cuda_queue(op, stream.handle)
    else:
        result = core.cuda_queue(op, stream.handle)
    return check(result, "a CUDA copy" if op.kind == RLX_OP_COPY else "a CUDA launch")


cdef int queue_in_capture(rlx_op *op, Stream stream, code) except -1:
    cdef list allocations = [<object>op.operands[k].allocation for k in range(op.operand_count)]
    if None in allocations or (op.kind == RLX_OP_CAST and core.cuda_scratch_bytes(op)):
        raise CaptureError(
            "another library is capturing this stream, and the call would have to wait for its result",
            fix='use pinned host memory for transfers, and mode="saturate" or "unchecked" for casts',
        )
    if op.kind == RLX_OP_COPY and op.copy.src_context != NULL:
        raise CaptureError("a copy between two devices cannot be recorded", fix="copy outside the capture")
    scratch = prepare(op, stream._device, stream, THEIR_GRAPH)
    if scratch is not None:
        allocations.append(scratch)
    for allocation in allocations:
        acquire_in_capture(allocation, stream)
    tie_to_capture(stream.handle, [*allocations, code])
    return issue(op, stream, False)


cdef int finish_pageable_copy(Stream stream) except -1:
    # The driver promises nothing about when it touches pageable memory, which an exception may be about to free.
    try:
        return wait_for_stream(stream)
    except BaseException:
        with nogil:
            cu().cuStreamSynchronize(stream.handle)
        raise


cdef int64_t read_verdict(rlx_op *op, Stream stream) except -1:
    cdef int64_t first_bad = -1
    cdef int result
    with nogil:
        result = cu().cuMemcpyAsync(&first_bad, op.scratch, sizeof(first_bad), stream.handle)
    check(result, "cuMemcpyAsync")
    finish_pageable_copy(stream)
    return first_bad + 1


cdef int queue_transfer(rlx_op *op, Stream stream, bint waits) except -1:
    cdef bint downloads = is_on_host(op.operands[0].allocation)
    cdef Allocation host = <Allocation>op.operands[0 if downloads else 1].allocation
    issue(op, stream, host is None)
    if downloads:
        counters.bytes_to_host += op.operands[0].nbytes
    else:
        counters.bytes_to_device += op.operands[0].nbytes
    if host is None:
        return finish_pageable_copy(stream)
    return finish_transfer(host) if waits else mark_transfer(host)


cdef int64_t queue_op(rlx_op *op, Device device, object stream, code) except -1:
    cdef Stream queue = as_stream(stream, device)
    cdef Allocation scratch
    cdef int64_t outcome = 0
    cdef bint is_transfer = False
    cdef int k, pushed = enter(device)
    try:
        if in_foreign_capture(queue):
            return queue_in_capture(op, queue, code)
        scratch = prepare(op, device, queue, A_STREAM)
        for k in range(op.operand_count):
            if <object>op.operands[k].allocation is not None:
                acquire(<Allocation>op.operands[k].allocation, queue)
            is_transfer |= is_on_host(op.operands[k].allocation)
        if is_transfer:
            return queue_transfer(op, queue, stream is None)
        if scratch is not None:
            acquire(scratch, queue)
        if op.record != NULL:
            before_launch(device, queue.handle)
        issue(op, queue, False)
        if scratch is None:
            return 0
        if op.kind == RLX_OP_CAST:
            outcome = read_verdict(op, queue)
            scratch.last = None  # it is idle, and must not tie the next cast to this stream
        if scratch.nbytes <= pool_limit:
            device.spare_scratch = scratch
        return outcome
    finally:
        leave(pushed)
