"""How the fault of a kernel or a recorded cast becomes an error.

On CUDA each device has one record, which the first launch to fail fills. Later Python kernels see it and return. The
launch also sets a flag in host memory, so a wait learns for free that all is well. Whoever finds the flag set waits for
the device, reads the record and clears it. Other threads whose work may have been cancelled get the same error.
"""

from libc.stdint cimport uint64_t, uintptr_t
from libc.string cimport memset

from rlxbuf._csrc cimport RLX_FAULT_LANE, RLX_FAULT_VALUES, RLX_TICKET_REPORTER, RLX_TICKET_SEAL, rlx_mode, rlx_type
from rlxbuf.dtypes._dtype cimport number_type
from rlxbuf.dtypes._scalars cimport refuse_cast
from rlxbuf.runtime._device cimport check, cuda_devices, enter, forked, leave, relax, restore
from rlxbuf.runtime._driver cimport RLX_CU_MEMHOSTALLOC_PORTABLE, RLX_CU_STREAM_NON_BLOCKING, cu

from _thread import RLock, _local

from rlxbuf.errors import CastError, Error

cdef extern from *:
    """
    static inline int rlx_flag_is_set(const void *flag) { return *(const volatile unsigned long long *)flag != 0; }
    """
    bint rlx_flag_is_set(const void *flag)

cdef enum:
    PART = (1 << 24) - 1  # of a word in the record, below its lane

# They are never dropped, since a fault may be found after its kernel has gone. Equal ones share a number.
cdef list reporters = [None]
cdef dict numbers = {}
cdef dict blocks = {}  # by device and whether it is the flag
cdef object lock = RLock()
cdef object this_thread = _local()  # its __dict__ has `faults_seen` at its first launch, by device and stream


cdef object fault_error(reporter, const rlx_fault *fault, step, int64_t op):
    return reporter(fault.lane, fault.site, [fault.values[k] for k in range(RLX_FAULT_VALUES)], step, op)


class CastReporter(tuple):
    def __call__(self, int64_t index, site, values, step, op):
        cdef uint64_t bits = values[0]
        cdef int source = self[0], target = self[1], mode = self[2]
        what = "a recorded cast" if step is None else f"the cast in step {step} of the replay (op {op})"
        try:
            refuse_cast(
                number_type(<rlx_type>source), number_type(<rlx_type>target), <rlx_mode>mode, <char *>&bits, 0, index,
                what,
            )
        except CastError as error:
            error.step = step
            return error


cdef object cast_reporter(const rlx_op *op):
    return CastReporter((<int>op.cast.src_type, <int>op.cast.dst_type, <int>op.cast.mode))


cdef int reporter_number(reporter) except -1:
    with lock:
        if reporter not in numbers:
            if len(reporters) >> (RLX_TICKET_SEAL - RLX_TICKET_REPORTER):
                raise Error("this process has loaded too many different kernels", fix="reuse programs, or restart it")
            reporters.append(reporter)
            numbers[reporter] = len(reporters) - 1
        return numbers[reporter]


cdef int copy_now(void *to, const void *source) except -1:
    # Of a record, on a stream that waits for no other.
    cdef void *stream = NULL
    cdef int result, waited
    check(cu().cuStreamCreate(&stream, RLX_CU_STREAM_NON_BLOCKING), "cuStreamCreate")
    with nogil:
        result = cu().cuMemcpyAsync(to, source, sizeof(rlx_fault_record), stream)
        waited = cu().cuStreamSynchronize(stream)
        if waited:
            cu().cuStreamSynchronize(stream)  # tried again, since the host's record is on the stack
        if cu().cuStreamDestroy(stream):
            cu().cuStreamDestroy(stream)
    check(result, "cuMemcpyAsync")
    return check(waited, "cuStreamSynchronize")


cdef int clear(void *record, void *flag) except -1:
    cdef rlx_fault_record empty
    memset(&empty, 0xFF, sizeof(empty))
    empty.ticket, empty.host_flag = 0, <unsigned long long *>flag
    copy_now(record, &empty)
    empty.host_flag[0] = 0
    return 0


cdef void *lasting_block(Device device, bint is_flag) except NULL:
    # Outside the pool, where it would keep a whole chunk for good.
    cdef void *block = NULL
    cdef int result
    if (device, is_flag) not in blocks:
        with nogil:
            if is_flag:
                result = cu().cuMemHostAlloc(&block, sizeof(unsigned long long), RLX_CU_MEMHOSTALLOC_PORTABLE)
            else:
                result = cu().cuMemAlloc(&block, sizeof(rlx_fault_record))
        check(result, "cuMemHostAlloc" if is_flag else "cuMemAlloc")
        blocks[device, is_flag] = <uintptr_t>block
    return <void *><uintptr_t>blocks[device, is_flag]


cdef int make_record(Device device) except -1:
    cdef void *record = lasting_block(device, False)
    device.fault_flag = lasting_block(device, True)
    clear(record, device.fault_flag)
    if not any([(<Device>other).fault_record != NULL for other in cuda_devices]):
        from atexit import register

        register(_raise_at_exit)
    device.fault_record = record
    return 0


cdef int take_fault(Device device) except -1:
    cdef rlx_fault_record record
    cdef rlx_fault fault
    cdef int k, part, result
    with nogil:
        result = cu().cuCtxSynchronize()
    check(result, "cuCtxSynchronize")
    copy_now(&record, device.fault_record)
    clear(device.fault_record, device.fault_flag)
    fault.lane, fault.site = record.site >> RLX_FAULT_LANE, record.site & PART
    for k in range(RLX_FAULT_VALUES):
        fault.values[k] = 0
        for part in range(3):
            fault.values[k] |= (record.values[k][part] & PART) << part * RLX_FAULT_LANE
    device.faults_seen += 1
    device.last_fault = (
        reporters[record.ticket << 1 >> (RLX_TICKET_REPORTER + 1)], (<char *>&fault)[:sizeof(fault)],
        record.step if record.ticket >> RLX_TICKET_SEAL else None, record.op,
    )
    return 0


cdef bint with_the_lock(Device device, bint makes_record) except -1:
    # Returns whether it was this thread that did the work.
    cdef int mode, pushed
    with lock:
        if device.fault_record != NULL if makes_record else not rlx_flag_is_set(device.fault_flag):
            return False
        pushed = enter(device)
        try:
            mode = relax()
            try:
                make_record(device) if makes_record else take_fault(device)
            finally:
                restore(mode)
        finally:
            leave(pushed)
    return True


cdef rlx_fault_record *record_of(Device device) except NULL:
    if device.fault_record == NULL:
        with_the_lock(device, True)
    return <rlx_fault_record *>device.fault_record


cdef int raise_fault(Device device, void *stream, bint is_whole_device) except -1:
    cdef dict launched = this_thread.__dict__
    cdef int64_t seen = device.faults_seen
    if rlx_flag_is_set(device.fault_flag):
        with_the_lock(device, False)
    own = [key for key in launched if key[0] is device] if launched and (device.faults_seen or is_whole_device) else []
    has_failed = seen != device.faults_seen or any([launched[key] != seen for key in own])
    for key in own if has_failed or is_whole_device else [(device, <uintptr_t>stream)]:
        launched.pop(key, None)
    if has_failed:
        reporter, fault, step, op = device.last_fault
        raise fault_error(reporter, <const rlx_fault *><const char *>fault, step, <int64_t><uint64_t>op)
    return 0


cdef int before_launch(Device device, void *stream) except -1:
    if device.faults_seen or rlx_flag_is_set(device.fault_flag):
        raise_fault(device, NULL, False)
    (<dict>this_thread.__dict__).setdefault((device, <uintptr_t>stream), device.faults_seen)
    return 0


def _raise_at_exit():
    """A program that lets another library do all its waiting would otherwise never hear of a fault."""
    cdef Device device
    for device in () if forked else cuda_devices:
        if device.fault_record != NULL and rlx_flag_is_set(device.fault_flag):
            raise_fault(device, NULL, True)


def lasting_blocks():
    """How many blocks of device memory, and how many of pinned memory, are kept until the process ends."""
    return tuple([sum([key[1] == is_flag for key in blocks]) for is_flag in (False, True)])
