# Replay on CUDA: as a graph, as launches of many steps, or into another library's capture.

from rlxbuf._csrc cimport rlx_cuda_fused
from rlxbuf.runtime._cleanup cimport tie_to_capture
from rlxbuf.runtime._core cimport counters, take_turn
from rlxbuf.runtime._device cimport check, enter, leave, relax, restore
from rlxbuf.runtime._driver cimport cu
from rlxbuf.runtime._faults cimport before_launch
from rlxbuf.runtime._memory cimport acquire, acquire_in_capture, allocate_device, mark_transfer
from rlxbuf.runtime._queue cimport built_in_kernel, in_foreign_capture
from rlxbuf.runtime._stream cimport Stream


cdef int replay_in_capture(Schedule schedule, int64_t times, Stream stream) except -1:
    # A graph cannot be launched into a capture, so the ops go one by one.
    cdef int64_t k
    if <object>times * schedule._ops.count > MAX_OPS:
        raise CaptureError(f"at most {<int>MAX_OPS} ops go into another library's capture", fix="replay fewer times")
    for allocation in schedule.allocations:
        acquire_in_capture(<Allocation>allocation, stream)
    tie_to_capture(stream.handle, [*schedule.allocations, *schedule.codes])
    for k in range(times * schedule._ops.count):
        check(core.cuda_queue(schedule._ops.ops[k % schedule._ops.count], stream.handle), "a CUDA launch")
    return 0


cdef int set_steps(Schedule schedule, bint counts, Stream stream) except -1:
    # See seal.cu. A count starts from zeros.
    acquire(schedule.steps, stream)
    return check(cu().cuMemsetD8Async(schedule.steps.data, counts, 1 if counts else 8, stream.handle), "a CUDA memset")


cdef int build_graph(Schedule schedule, Stream stream) except -1:
    cdef rlx_op *op
    for op in schedule._ops.ops[:schedule._ops.count]:
        schedule.reads_faults |= op.record != NULL
        if op.reporter and schedule.on_cuda.seal == NULL:
            schedule.steps = allocate_device(schedule._device, 8, stream)
            track(schedule, schedule.steps)
            set_steps(schedule, False, stream)
            schedule.on_cuda.record, schedule.on_cuda.steps = op.record, schedule.steps.data
            schedule.on_cuda.seal = built_in_kernel(schedule._device, "seal")
    cdef int mode = relax()
    cdef int result = core.cuda_build_graph(&schedule.on_cuda, schedule._device.context, &schedule.graph)
    counters.cuda_graphs_built += result == 0
    restore(mode)
    return check(result, "building a CUDA graph")


cdef int before_steps(Schedule schedule, Stream stream) except -1:
    # Each time, since another thread may take a buffer to its own stream between two launches.
    for allocation in schedule.allocations:
        acquire(<Allocation>allocation, stream)
    return before_launch(schedule._device, stream.handle) if schedule.reads_faults else 0


cdef int launch_steps(Schedule schedule, int64_t times, Stream stream) except -1:
    cdef const rlx_cuda_fused *first = schedule.on_cuda.fused
    cdef int most = first.most_steps if first != NULL and first.params.count == schedule._ops.count else 1
    cdef int64_t steps, turn_began = 0
    while True:
        steps = min(times, most)
        before_steps(schedule, stream)
        if steps > 1:
            check(core.cuda_queue_steps(&schedule.on_cuda, steps, stream.handle), "a CUDA launch")
        else:
            check(cu().cuGraphLaunch(schedule.graph, stream.handle), "cuGraphLaunch")
        counters.bytes_to_device += schedule.bytes_to_device
        counters.bytes_to_host += schedule.bytes_to_host
        times -= steps
        if not times:
            return 0
        take_turn(&turn_began)


cdef int replay_on_cuda(Schedule schedule, int64_t times, stream) except -1:
    cdef Stream queue = as_stream(stream, schedule._device)
    cdef int pushed = enter(schedule._device)
    try:
        if not times or not schedule._ops.count:
            return 0
        if in_foreign_capture(queue):
            return replay_in_capture(schedule, times, queue)
        if schedule.graph == NULL:
            build_graph(schedule, queue)
        try:
            if times > 1 and schedule.steps is not None:
                set_steps(schedule, True, queue)
            launch_steps(schedule, times, queue)
        finally:  # the steps before a Ctrl-C are queued all the same
            if times > 1 and schedule.steps is not None:
                set_steps(schedule, False, queue)
            for allocation in schedule.pinned:
                if stream is None:
                    wait_for_host(<Allocation>allocation)
                elif (<Allocation>allocation).last in (queue, legacy_stream(schedule._device)):
                    mark_transfer(<Allocation>allocation)
    finally:
        leave(pushed)
    return 0


cdef list profile_on_cuda(Schedule schedule, int64_t times, stream):
    cdef Stream queue = as_stream(stream, schedule._device)
    cdef list totals = [0.0] * schedule._ops.count
    cdef int64_t k, turn_began = 0
    cdef int pushed = enter(schedule._device)
    try:
        if in_foreign_capture(queue):
            raise CaptureError("profile waits for the stream, which another library is capturing", fix="call it later")
        for _ in range(times):
            take_turn(&turn_began)
            for allocation in schedule.allocations:
                acquire(<Allocation>allocation, queue)
            before_launch(schedule._device, queue.handle)
            events = [queue.record()]
            for k in range(schedule._ops.count):
                check(core.cuda_queue(schedule._ops.ops[k], queue.handle), "a CUDA launch")
                events.append(queue.record())
            counters.bytes_to_device += schedule.bytes_to_device
            counters.bytes_to_host += schedule.bytes_to_host
            queue.synchronize()
            for k in range(schedule._ops.count):
                totals[k] += events[k + 1].elapsed(events[k])
    finally:
        leave(pushed)
    return totals
