"""Capture and replay, and all of `submit` but its inlined case."""

cimport cython
from cpython.contextvars cimport get_value
from cpython.exc cimport PyErr_Occurred
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.object cimport PyObject
from libc.stdint cimport int64_t

from rlxbuf._csrc cimport (
    RLX_BETWEEN_STEPS,
    RLX_IN_TILES,
    RLX_OP_CAST,
    RLX_OP_COPY,
    RLX_OP_KERNEL,
    RLX_OP_NO_MEMORY,
    RLX_OP_STOPPED,
    rlx_cuda_replay,
    rlx_fault,
    rlx_group,
    rlx_load_bits,
    rlx_op,
    rlx_part,
    rlx_replayed,
    rlx_schedule,
)
from rlxbuf._pytypes cimport adopt_methods, read_small_int
from rlxbuf.runtime._cleanup cimport GRAPH, release
from rlxbuf.runtime._core cimport core, out_of_memory, process_number
from rlxbuf.runtime._device cimport CPU, Device, as_device
from rlxbuf.runtime._faults cimport cast_reporter, fault_error
from rlxbuf.runtime._memory cimport PINNED, Allocation, wait_for_host
from rlxbuf.runtime._queue cimport OUR_GRAPH, is_on_host, prepare, queue_op
from rlxbuf.runtime._stream cimport as_stream, legacy_stream

import sys
from _contextvars import ContextVar
from _thread import get_ident

from rlxbuf.dtypes._records import as_int
from rlxbuf.errors import CaptureError, Error, KernelError, _CaptureDeviceError

cdef enum:
    MAX_OPS = 1 << 20

cdef enum State:
    NEW, RECORDING, READY, BROKEN

cdef tuple OP_NAMES = ("fill", "copy", "cast", "reset_lanes", "kernel")  # in the order of rlx_op_kind
cdef tuple ACCESS_NAMES = (None, "reads", "writes", "updates")  # by rlx_access
cdef object current_capture = ContextVar("rlxbuf capture")  # an OpenCapture
open_captures = 0


# Tasks and threads that start inside a capture may inherit its context, so it records its thread and task.
@cython.internal
@cython.final
@cython.no_gc_clear
cdef class OpenCapture:
    cdef Schedule schedule  # None once it has ended
    cdef object thread
    cdef object task  # None outside asyncio, where the whole of an event loop inside the block is recorded

    def __dealloc__(self):
        close(self)


cdef void close(OpenCapture opened) noexcept:
    if opened.schedule is not None:
        opened.schedule.opened = NULL
    opened.schedule = opened.task = None


@cython.no_gc_clear  # the destructor needs `_device`, and a cycle can be broken at the lists and dicts
cdef class Schedule:
    """Schedule(device="cpu", *, fuse=True)\n--\n\nWork recorded once, in a ``with rb.capture()`` block."""

    cdef rlx_schedule _ops
    cdef Device _device
    cdef State state
    cdef unsigned running_in  # the `process_number` while it runs, else 0
    cdef PyObject *opened  # its OpenCapture, which the context alone keeps alive
    cdef list codes  # each op's Kernel, or None
    cdef dict kept  # by id: every buffer, and the bytes of its kernels' `parts`
    cdef dict allocations  # every Allocation, as keys
    cdef list pinned
    cdef int64_t bytes_to_device, bytes_to_host  # in one step
    cdef bint fuses
    cdef void *graph
    cdef rlx_cuda_replay on_cuda
    cdef list group_parts  # on CUDA: what keeps the launches of its groups valid
    cdef bint reads_faults  # on CUDA: some op uses the device's fault record
    cdef Allocation steps  # on CUDA, if some op can fail: where the graph counts the steps of a replay
    cdef object __weakref__

    def __cinit__(self, device="cpu", *, bint fuse=True):
        self._device, self.fuses, self.on_cuda.schedule = as_device(device), fuse, &self._ops
        self.codes, self.kept, self.allocations, self.pinned = [], {}, {}, []

    def __dealloc__(self):
        global open_captures
        open_captures -= self.state == RECORDING  # its thread has ended
        core.schedule_truncate(&self._ops, 0)
        if self.graph != NULL:
            release(self._device, GRAPH, self.graph, 0, NULL, None)

    def __enter__(self):
        global open_captures
        if self.state != NEW:
            raise CaptureError("a schedule is recorded only once", fix="start another with rb.capture()")
        if capturing():
            raise CaptureError(
                "captures cannot nest", fix="record the inner one first, and call its replay() inside the outer one"
            )
        cdef OpenCapture opened = OpenCapture.__new__(OpenCapture)
        opened.thread, opened.task = get_ident(), current_task()
        current_capture.set(opened)
        opened.schedule, self.opened = self, <PyObject *>opened
        self.state = RECORDING
        open_captures += 1
        return self

    def __exit__(self, kind, error, traceback):
        global open_captures
        if self.state != RECORDING:
            return
        self.state = BROKEN
        open_captures -= 1
        if self.opened != NULL:
            close(<OpenCapture>self.opened)
        if kind is None:
            if self.fuses:
                plan(self)
            self.state = READY

    @property
    def device(self):
        """The device that the schedule runs on."""
        return self._device

    @property
    def ops(self):
        """The name of each op, in order: "fill", "copy", "cast", "reset_lanes" or "kernel"."""
        return [OP_NAMES[<int>self._ops.ops[k].kind] for k in range(self._ops.count)]

    def _operands(self, Py_ssize_t position):
        """The lanes of one op, and each operand's access, address, bytes and bits for a lane."""
        cdef const rlx_op *op = self._ops.ops[<Py_ssize_t>range(self._ops.count)[position]]
        return op.lanes, [
            (ACCESS_NAMES[<int>each.access], <size_t>each.data, each.nbytes, each.lane_bits)
            for each in op.operands[:op.operand_count]
        ]

    def __repr__(self):
        return f"<Schedule of {self._ops.count} ops on {self._device}>"

    def replay(self, times=1, *, stream=None):
        """Runs the recorded ops ``times`` times without returning to Python."""
        cdef int64_t count = steps_to_run(self, times)
        if capturing():
            record_replay(recording_schedule(), self, count, stream)
            return
        self.running_in = process_number
        try:
            if self._device is CPU:
                replay_on_cpu(self, count, stream)
            else:
                replay_on_cuda(self, count, stream)
        finally:
            self.running_in = 0

    def profile(self, times=1, *, stream=None):
        """Replays ``times`` steps, and returns each op's name and the seconds that it took in an average step.

        On the CPU the ops run as in ``replay``. On CUDA they run one by one, and the call waits for them.
        """
        cdef int64_t count = steps_to_run(self, times)
        refuse_in_capture("profile")
        if not count:
            raise ValueError("there is no step to time. Fix: pass times of at least 1.")
        self.running_in = process_number
        try:
            if self._device is CPU:
                totals = profile_on_cpu(self, count, stream)
            else:
                totals = profile_on_cuda(self, count, stream)
        finally:
            self.running_in = 0
        return [(name_of(self, k), total / count) for k, total in enumerate(totals)]

    def explain(self):
        """Says which ops run together as groups, and what ended each group."""
        from rlxbuf.runtime._explain import Group, explain

        if self.state != READY:
            refuse_replay(self)
        cdef rlx_group group
        groups = [
            Group(
                group.first, group.count, group.lanes, group.ending.reason,
                (group.first + group.count * (group.lanes != 0), group.ending.operand),
                (group.ending.rival, group.ending.rival_operand),
            )
            for group in self._ops.plan.groups[:self._ops.plan.count]
        ]
        launches = [self.on_cuda.fused[k].first for k in range(self.on_cuda.fused_count)]
        return explain(self, [name_of(self, k) for k in range(self._ops.count)], self.codes, groups, launches)

    def _argument(self, Py_ssize_t position, int operand):
        """Which of its call's arguments an operand is, and whether it is written."""
        cdef const rlx_op *op = self._ops.ops[<Py_ssize_t>range(self._ops.count)[position]]
        operand = range(op.operand_count)[operand]
        return op.operands[operand].argument, ACCESS_NAMES[<int>op.operands[operand].access] != "reads"

    def _force_tiles(self, unsigned short count):
        """For tests: each group on the CPU then runs in this many tiles, however small it is."""
        steps_to_run(self, 0)
        self._ops.forced_tiles = count


def with_fast_replay(cls):
    """Decorates a direct subclass of Schedule, so that its replay costs no more to call than a Schedule's."""
    if getattr(cls, "__base__", None) is Schedule and isinstance(cls, type):
        adopt_methods(cls)
    return cls


def capture(device="cpu", *, fuse=True):
    """A Schedule for a ``with`` block, in which this thread's or task's ops are checked and recorded, not run.

    With ``fuse=False`` a replay runs the ops one by one, each over all its lanes.
    """
    return Schedule(device, fuse=fuse)


def is_capturing():
    """Whether this thread or task is inside a capture."""
    return capturing()


cdef str name_of(Schedule schedule, int64_t position):
    code = schedule.codes[position]
    return OP_NAMES[<int>schedule._ops.ops[position].kind] if code is None else code.name


cdef int plan(Schedule schedule) except -1:
    if core.plan_groups(&schedule._ops.plan, schedule._ops.ops, schedule._ops.count, schedule._device is not CPU):
        raise MemoryError("cannot plan the replay. Fix: free some memory, or capture with fuse=False.")
    return 0 if schedule._device is CPU else fuse_groups(schedule)


cdef object current_task():
    if "asyncio.tasks" not in sys.modules:
        return None
    from asyncio import _get_running_loop, current_task as task_of

    loop = _get_running_loop()
    return None if loop is None else task_of(loop)


cdef Schedule recording_schedule():
    # The schedule that the caller's open capture is recording, or None.
    cdef OpenCapture opened = get_value(current_capture)
    if opened is None or opened.schedule is None or opened.thread != get_ident():
        return None
    return opened.schedule if opened.task is None or opened.task is current_task() else None


cdef bint this_task_captures() except -1:
    return recording_schedule() is not None


cdef int refuse_now(str what) except -1:
    raise CaptureError(
        f"{what} reads or writes values at once, so it cannot be recorded",
        fix="call it outside the capture; inside, use empty, fill, copy_from, cast_from, kernel.run and reset_lanes",
    )


cdef int refuse_replay(Schedule schedule) except -1:
    if schedule.state == READY:
        raise CaptureError("the schedule is already running", fix="give each thread a schedule of its own")
    if schedule.state == BROKEN:
        raise CaptureError("the schedule is incomplete, because its block raised", fix="capture it again")
    raise CaptureError("the schedule's capture has not ended", fix="replay or explain it after its `with` block")


cdef int op_failed(const rlx_op *op, object code, int64_t status, step=None, int64_t position=0) except -1:
    cdef rlx_fault fault
    if status == RLX_OP_STOPPED:
        if PyErr_Occurred() != NULL:  # a signal handler raised
            return -1
        raise Error("a signal handler forked during this call, which the child cannot finish", fix="fork between calls")
    if status == RLX_OP_NO_MEMORY:
        return out_of_memory(op.call.scratch_bytes, "host")
    if op.kind == RLX_OP_CAST:
        fault.lane, fault.values[0] = status - 1, rlx_load_bits(op.operands[1].data, op.cast.src_type, status - 1)
        raise fault_error(cast_reporter(op), &fault, step, position)
    if op.call.code.is_generated:
        raise fault_error(code._reporter, &op.call.run.fault, step, position)
    raise KernelError(
        f"kernel {code.name!r} returned status {status}, and its outputs may be partly written",
        fix="see what that status means in the native function",
        status=status,
    )


cdef int check_recordable(Schedule schedule, Device device, stream, ops) except -1:
    if device is not schedule._device:
        raise _CaptureDeviceError(
            f"work on {device} cannot be recorded in a capture on {schedule._device}",
            fix=f'move the buffers to {schedule._device}, or use rb.capture("{device}")',
        )
    if stream is not None:
        raise CaptureError("a recorded call takes no stream", fix="pass stream= to replay instead")
    if schedule._ops.count + ops > MAX_OPS:
        raise CaptureError(f"a schedule holds at most {<int>MAX_OPS} ops", fix="record one step, and replay(times)")
    return 0


cdef int track(Schedule schedule, Allocation allocation) except -1:
    if allocation is not None and allocation not in schedule.allocations:
        if allocation.origin == PINNED:
            schedule.pinned.append(allocation)
        schedule.allocations[allocation] = None
    return 0


cdef int append(Schedule schedule, const rlx_op *op, code) except -1:
    schedule.codes.append(code)
    if core.schedule_append(&schedule._ops, op) != 0:
        schedule.codes.pop()
        raise MemoryError("cannot record another op. Fix: free some memory.")
    return 0


cdef const rlx_part *parts_of(Schedule schedule, const rlx_op *op, code) except? NULL:
    if code._member is None:
        return NULL
    cdef bytes parts = code._member.parts(tuple([op.call.dims[k] for k in range(op.call.code.dim_count)]))
    schedule.kept[id(parts)] = parts
    return <const rlx_part *><const char *>parts


cdef int record(Schedule schedule, rlx_op *op, Device device, stream, code) except -1:
    cdef int k
    check_recordable(schedule, device, stream, 1)
    if device is not CPU:
        for k in range(op.operand_count):
            if <object>op.operands[k].allocation is None:
                raise _CaptureDeviceError(
                    "a CUDA capture cannot use host memory that is not pinned",
                    fix="allocate it with rb.empty(shape, dtype, pinned=True)",
                )
        if op.kind == RLX_OP_COPY and op.copy.src_context != NULL:
            raise _CaptureDeviceError("a copy between two devices cannot be recorded", fix="copy before the replay")
        track(schedule, prepare(op, device, legacy_stream(device), OUR_GRAPH))
    for k in range(op.operand_count):
        schedule.kept[<size_t>op.operands[k].owner] = <object>op.operands[k].owner
        track(schedule, <Allocation>op.operands[k].allocation)
    if op.kind == RLX_OP_KERNEL:
        op.call.parts = parts_of(schedule, op, code)
    append(schedule, op, code)
    if device is not CPU and op.kind == RLX_OP_COPY:
        if is_on_host(op.operands[0].allocation) or is_on_host(op.operands[1].allocation):
            schedule._ops.ops[schedule._ops.count - 1].operands[0].lane_bits = 0  # so it joins no group
        schedule.bytes_to_host += op.operands[0].nbytes if is_on_host(op.operands[0].allocation) else 0
        schedule.bytes_to_device += op.operands[0].nbytes if is_on_host(op.operands[1].allocation) else 0
    return 0


cdef int record_replay(Schedule outer, Schedule inner, int64_t times, stream) except -1:
    cdef int64_t k, before = outer._ops.count
    check_recordable(outer, inner._device, stream, <object>times * inner._ops.count)
    outer.kept.update(inner.kept)
    for allocation in inner.allocations:
        track(outer, allocation)
    try:
        for k in range(times * inner._ops.count):
            append(outer, inner._ops.ops[k % inner._ops.count], inner.codes[k % inner._ops.count])
    except MemoryError:
        core.schedule_truncate(&outer._ops, before)
        del outer.codes[before:]
        raise
    outer.bytes_to_device += times * inner.bytes_to_device
    outer.bytes_to_host += times * inner.bytes_to_host
    return 0


cdef int64_t submit_anywhere(rlx_op *op, Device device, stream, code) except -1:
    if capturing():
        return record(recording_schedule(), op, device, stream, code)
    if device is not CPU:
        return queue_op(op, device, stream, code)
    if stream is not None:
        as_stream(stream, CPU)
    return run_on_cpu(op, code)


cdef inline int replay_on_cpu(Schedule schedule, int64_t times, stream) except -1:
    cdef rlx_replayed done
    if stream is not None:
        as_stream(stream, CPU)
    if len(schedule.pinned):
        for allocation in schedule.pinned:
            wait_for_host(<Allocation>allocation)
    done = core.schedule_replay(&schedule._ops, times)
    return replay_failed(schedule, &done) if done.status else 0


cdef int replay_failed(Schedule schedule, const rlx_replayed *done) except -1:
    if done.status != RLX_OP_STOPPED:
        return op_failed(schedule._ops.ops[done.op], schedule.codes[done.op], done.status, done.steps, done.op)
    try:
        return op_failed(NULL, None, done.status)
    except BaseException as error:
        if done.op == RLX_IN_TILES:
            error.add_note(f"The replay stopped in step {done.steps} or later, with its lanes at different places.")
        elif done.op != RLX_BETWEEN_STEPS:
            error.add_note(f"The replay stopped in op {done.op} of step {done.steps}, which is partly done.")
        raise


cdef inline int64_t steps_to_run(Schedule schedule, times) except -1:
    cdef int overflow = 0
    cdef int64_t count
    if not read_small_int(<PyObject *>times, &count):
        count = PyLong_AsLongLongAndOverflow(as_int(times, "times"), &overflow)
    if count < 0:
        raise ValueError("times is negative or too large. Fix: pass a number from 0 to 2**63 - 1.")
    if schedule.state != READY or schedule.running_in == process_number:
        refuse_replay(schedule)
    return count


cdef list profile_on_cpu(Schedule schedule, int64_t times, stream):
    totals = bytearray(8 * schedule._ops.count)
    schedule._ops.op_ns = <int64_t *><char *>totals
    try:
        replay_on_cpu(schedule, times, stream)
    finally:
        schedule._ops.op_ns = NULL
    return [ns / 1e9 for ns in memoryview(totals).cast("q")]


include "cuda_replay.pxi"
include "cuda_groups.pxi"
