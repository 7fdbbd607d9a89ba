# Running a checked call on the CPU or on CUDA, and reading its results back.

from libc.stdint cimport INT64_MAX, int64_t, uintptr_t

from rlxbuf._csrc cimport (
    RLX_MAX_PARAMS,
    RLX_READS,
    RLX_UPDATES,
    RLX_WRITES,
    rlx_access,
    rlx_clash_with,
    rlx_op,
    rlx_operand,
)
from rlxbuf.buffer._buffer cimport (
    Buffer,
    copy_bytes,
    copy_on_host,
    fill_zero,
    new_buffer,
    new_pinned,
    new_view,
    set_operand,
    zero_on_host,
)
from rlxbuf.dtypes._dtype cimport DType
from rlxbuf.kernel._kernel cimport make_call
from rlxbuf.kernel._signature cimport IN, INOUT, OUT, SCALAR, Declared
from rlxbuf.runtime._device cimport CPU, enter, leave
from rlxbuf.runtime._memo cimport Key, has_missed_before, remember
from rlxbuf.runtime._memory cimport wait_for_host
from rlxbuf.runtime._queue cimport in_foreign_capture
from rlxbuf.runtime._schedule cimport submit
from rlxbuf.runtime._stream cimport Stream, wait_for_stream

from rlxbuf.errors import CaptureError

cdef enum:
    SCRATCH_ALIGNMENT = 64
    DOUBLING_BYTES = 1 << 24


cdef inline int64_t next_offset(int64_t offset, int64_t nbytes) except -1:
    # Where the next part of the scratch starts. The padding holds the rest of a window's last word.
    if nbytes > INT64_MAX - SCRATCH_ALIGNMENT - offset:
        raise MemoryError("the buffers of this dispatch take over 2**63 bytes. Fix: use smaller dimensions.")
    return offset + ((max(nbytes, 1) + SCRATCH_ALIGNMENT - 1) & -<int64_t>SCRATCH_ALIGNMENT)


cdef inline int64_t grown(Buffer old, int64_t nbytes) noexcept:
    # Small scratch doubles, so that sizes that creep up do not allocate on every call.
    return nbytes if old is None else max(nbytes, 2 * min(old._nbytes, <int64_t>DOUBLING_BYTES))


cdef int reserve_scratch(Call call, int64_t nbytes, Stream stream) except -1:
    if call.scratch is None or call.scratch._nbytes < nbytes:
        nbytes, call.scratch = grown(call.scratch, nbytes), None
        call.scratch = new_buffer(&nbytes, 1, U8, call._device, stream)
    return 0


cdef int reserve_staging(Call call, int64_t nbytes) except -1:
    if call.staging is None or call.staging._nbytes < nbytes:
        nbytes, call.staging = grown(call.staging, nbytes), None
        call.staging = new_pinned(&nbytes, 1, U8)
    return wait_for_host(call.staging.allocation)  # a call that failed may have left a transfer behind


cdef inline void clear_spare_nibble(const Result *result, Buffer slot) noexcept:
    if result.half_byte:
        slot.data[slot._nbytes - 1] &= 0x0F


cdef bint needs_copy(const Declared *declared, const rlx_operand *source, const rlx_operand *slots, int count) noexcept:
    # Whether an input is misaligned, or lies in a slot other than as an InOut that is already in its place.
    if declared.role == IN and <uintptr_t>source.data & ((<DType>declared.dtype).align - 1):
        return True
    cdef const rlx_operand *slot = rlx_clash_with(source, slots, count)
    return slot != NULL and (slot.argument != source.argument or slot.data != source.data)


cdef int move_to_scratch(Call call, rlx_operand *operands, int count, int64_t nbytes) except -1:
    cdef rlx_operand *operand
    cdef Argument *argument
    cdef char *place
    cdef int k
    reserve_scratch(call, nbytes, None)
    for k in range(count):
        operand = &operands[k]
        argument = &call.arguments[operand.argument]
        if argument.offset < 0:
            continue
        place = call.scratch.data + argument.offset
        if operand.access != RLX_WRITES:
            copy_on_host(place, argument.data, argument.nbytes)
            argument.data = place
        if operand.access == RLX_READS or call.signature.declared[operand.argument].has_range:
            operand.data, operand.nbytes = place, argument.nbytes
    return 0


cdef inline int start_outputs(Call call, const rlx_op *op) except -1:
    # Zeroes each Out, and gives each InOut its values. They are the op's first operands.
    cdef const rlx_operand *operand
    cdef int index
    for index in range(call.result_count):
        operand = &op.operands[index]
        if operand.access == RLX_WRITES:
            zero_on_host(operand.data, operand.nbytes)
        elif operand.data != call.arguments[operand.argument].data:
            copy_on_host(operand.data, call.arguments[operand.argument].data, operand.nbytes)
    return 0


cdef int run_on_host(Call call, list slots, const Key *key) except -1:
    # `key` is NULL unless the call may be remembered.
    cdef rlx_operand operands[RLX_MAX_PARAMS]
    cdef rlx_operand source
    cdef const Declared *declared
    cdef Argument *argument
    cdef Buffer slot
    cdef rlx_op op
    cdef int64_t scratch_bytes = 0
    cdef int k, index, count = call.result_count
    cdef bint uses_scratch, is_plain = True  # with nothing to wait for before the op, or to mend after it
    for index in range(count):
        k = call.results[index].binding
        set_operand(&operands[index], <Buffer>slots[index], <rlx_access>call.signature.declared[k].role, 0, k)
        is_plain &= not call.results[index].half_byte
    for k in range(call.signature.count):
        declared, argument = &call.signature.declared[k], &call.arguments[k]
        uses_scratch = declared.has_range
        if declared.role == IN or declared.role == INOUT:
            wait_for_host((<Buffer>call.given[k]).allocation)
            is_plain &= (<Buffer>call.given[k]).allocation is None
            set_operand(&source, <Buffer>call.given[k], RLX_READS, 0, k)
            argument.data = source.data
            uses_scratch |= needs_copy(declared, &source, operands, call.result_count)
            if declared.role == IN:
                operands[count] = source
                count += 1
        argument.offset = -1
        if uses_scratch:
            argument.offset, scratch_bytes = scratch_bytes, next_offset(scratch_bytes, argument.nbytes)
    if scratch_bytes:
        move_to_scratch(call, operands, count, scratch_bytes)
    for k in range(count):
        call.args[operands[k].argument] = operands[k].data
    make_call(&op, call.kernel, operands, count, call.args, call.dims, <char *>call.values, &call.run)
    if key != NULL and is_plain and not scratch_bytes and has_missed_before(key):
        remember(key, &op)
    start_outputs(call, &op)
    submit(&op, CPU, None, call.kernel)
    for index in range(call.result_count):
        declared = &call.signature.declared[call.results[index].binding]
        if declared.has_range:
            slot = slots[index]
            copy_on_host(slot.data, operands[index].data + declared.start, slot._nbytes)
        clear_spare_nibble(&call.results[index], <Buffer>slots[index])
    return 0


cdef int upload(Call call, Stream stream) except -1:
    # Places the inputs, and after them the zeroed Outs, in device scratch.
    cdef Argument *argument
    cdef Buffer source
    cdef const char *data
    cdef int64_t inputs_end = 0, end, windows_end = 0, zeroed
    cdef int k
    for k in range(call.signature.count):
        if call.signature.declared[k].role == IN or call.signature.declared[k].role == INOUT:
            call.arguments[k].offset, inputs_end = inputs_end, next_offset(inputs_end, call.arguments[k].nbytes)
    end = inputs_end
    for k in range(call.signature.count):
        if call.signature.declared[k].role == OUT:
            call.arguments[k].offset, end = end, next_offset(end, call.arguments[k].nbytes)
    for k in range(call.result_count):
        windows_end = next_offset(windows_end, call.results[k].layout.copy_size)
    reserve_scratch(call, end, stream)
    reserve_staging(call, max(inputs_end, windows_end))  # the stream orders the downloads after the uploads
    for k in range(call.signature.count):
        argument = &call.arguments[k]
        if call.signature.declared[k].role == SCALAR:
            continue
        call.args[k] = call.scratch.data + argument.offset
        if call.given[k] == NULL or not argument.nbytes:
            continue
        source = <Buffer>call.given[k]
        data = source.data
        if source.allocation is None:  # pageable, so the driver would have to be waited for
            copy_on_host(call.staging.data + argument.offset, data, argument.nbytes)
            source, data = call.staging, call.staging.data + argument.offset
        copy_bytes(call.scratch, <char *>call.args[k], source, data, argument.nbytes, stream)
    zeroed = end - inputs_end
    if zeroed:
        fill_zero(new_view(call.scratch, call.scratch.data + inputs_end, &zeroed, 1, U8), stream)
    return 0


cdef int download(Call call, list slots, Stream stream) except -1:
    cdef const Result *result
    cdef const char *window
    cdef Buffer slot
    cdef int64_t offset = 0
    cdef int index
    for index in range(call.result_count):
        result = &call.results[index]
        if result.layout.copy_size:
            window = <char *>call.args[result.binding] + result.layout.copy_offset
            copy_bytes(call.staging, call.staging.data + offset, call.scratch, window, result.layout.copy_size, stream)
        offset = next_offset(offset, result.layout.copy_size)
    wait_for_stream(stream)
    # Only this call uses them, so nothing is queued on them now, and the caller may destroy the stream.
    call.staging.allocation.last = call.scratch.allocation.last = None
    offset = 0
    for index in range(call.result_count):
        result, slot = &call.results[index], slots[index]
        copy_on_host(slot.data, call.staging.data + offset + result.layout.trim_start, slot._nbytes)
        clear_spare_nibble(result, slot)
        offset = next_offset(offset, result.layout.copy_size)
    return 0


cdef int run_on_cuda(Call call, list slots, Stream stream) except -1:
    cdef rlx_operand operand
    cdef rlx_op op
    cdef int pushed = enter(call._device)
    try:
        if in_foreign_capture(stream):
            raise CaptureError(
                "another library is capturing this stream, and a dispatch waits for its results",
                fix="use kernel.run on device buffers there",
            )
        upload(call, stream)
        set_operand(&operand, call.scratch, RLX_UPDATES, 0, 0)
        make_call(&op, call.kernel, &operand, 1, call.args, call.dims, <char *>call.values, &call.run)
        submit(&op, call._device, stream, call.kernel)
        return download(call, slots, stream)
    finally:
        leave(pushed)
