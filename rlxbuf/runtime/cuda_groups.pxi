# Turns each group that has a Python kernel into launches of csrc/portable/cuda/group.h.

from rlxbuf._csrc cimport RLX_GROUP_LANE_BITS, RLX_GROUP_SITE_BITS, RLX_MOST_KINDS, RLX_MOST_TASKS, RLX_TASK_MOVES
from rlxbuf.runtime._faults cimport record_of, reporter_number
from rlxbuf.runtime._module cimport Module, find_function

from rlxbuf.runtime._module import load_module


class GroupReporter(tuple):
    """Holds the number of tasks in a launch, and then the reporter of each of its kinds."""

    def __call__(self, int64_t lane, int64_t site, values, step, op):
        steps, task = divmod(lane >> RLX_GROUP_LANE_BITS, self[0])
        lane, kind = lane % (1 << RLX_GROUP_LANE_BITS), site >> RLX_GROUP_SITE_BITS
        site %= 1 << RLX_GROUP_SITE_BITS
        return self[kind](lane, site, values, None if step is None else step + steps, op + task)


cdef object kind_of(Schedule schedule, int64_t position):
    # A program's member, a cast's types and mode, or None for an op that only moves bytes.
    if schedule._ops.ops[position].kind == RLX_OP_CAST:
        return cast_reporter(schedule._ops.ops[position])
    return None if schedule.codes[position] is None else schedule.codes[position]._member


cdef list choose_launches(Schedule schedule):
    # For each: its first op, the group's lanes, the number of each op's kind, and those kinds in order.
    cdef rlx_group group
    cdef int64_t k, end
    cdef list launches = []
    for group in schedule._ops.plan.groups[:schedule._ops.plan.count]:
        k, end = group.first, group.first + group.count
        while group.lanes and k < end:
            first, numbers, kinds = k, [], {None: <int>RLX_TASK_MOVES}
            while k < end and len(numbers) < RLX_MOST_TASKS and len(kinds) <= RLX_MOST_KINDS:
                numbers.append(kinds.setdefault(kind_of(schedule, k), len(kinds)))
                k += 1
            if any(schedule.codes[first:k]) and (len(numbers) > 1 or schedule._ops.count == 1):
                launches.append((first, group.lanes, bytes(numbers), tuple(kinds)[1:]))
    return launches


cdef int load_kernels(Schedule schedule, rlx_cuda_fused *fused, tuple kinds, dict modules) except -1:
    from rlxbuf.runtime._group_source import group_source

    if kinds not in modules:
        modules[kinds] = load_module(schedule._device, group_source(kinds), "a group of the replay")[0]
    fused.function = find_function(<Module>modules[kinds], "rlx_group_kernel", "a group of the replay")
    fused.totals = find_function(<Module>modules[kinds], "rlx_totals_kernel", "a group of the replay")
    fused.record = record_of(schedule._device)
    if any([schedule._ops.ops[k].reporter for k in range(fused.first, fused.first + fused.params.count)]):
        reporters = [kind if isinstance(kind, tuple) else kind.for_cuda().reporter for kind in kinds]
        fused.reporter = reporter_number(GroupReporter((fused.params.count, *reporters)))
    return 0


cdef int upload(Allocation allocation, char *to, const char *tasks, int64_t nbytes, Stream stream) except -1:
    cdef int result, waited, mode, pushed = enter(stream._device)
    try:
        acquire(allocation, stream)
        mode = relax()
        with nogil:
            result = cu().cuMemcpyAsync(to, tasks, nbytes, stream.handle)
            waited = cu().cuStreamSynchronize(stream.handle)
            if waited:
                cu().cuStreamSynchronize(stream.handle)  # tried again, since the tasks are about to be freed
        restore(mode)
    finally:
        leave(pushed)
    check(result, "cuMemcpyAsync")
    allocation.last = None  # it is idle
    return check(waited, "cuStreamSynchronize")


cdef int fuse_groups(Schedule schedule) except -1:
    cdef list launches = choose_launches(schedule)
    cdef int64_t k, task_bytes = 0, scratch_bytes = 0, at = 0
    if not launches:
        return 0
    listed, modules = bytearray(len(launches) * sizeof(rlx_cuda_fused)), {}
    cdef rlx_cuda_fused *fused = <rlx_cuda_fused *><char *>listed
    for k, (first, lanes, numbers, kinds) in enumerate(launches):
        fused[k].first, fused[k].params.lanes, fused[k].params.count = first, lanes, len(numbers)
        load_kernels(schedule, &fused[k], kinds, modules)
        task_bytes += core.cuda_write_tasks(&fused[k], &schedule._ops, numbers, NULL)
        steps = fused[k].most_steps if len(numbers) == schedule._ops.count else 1
        scratch_bytes = max(scratch_bytes, steps * fused[k].params.step_scratch_bytes)
    cdef Stream stream = Stream(schedule._device)  # which waits for no other, and which no library is capturing
    cdef Allocation allocation = allocate_device(schedule._device, scratch_bytes + task_bytes, stream)
    tasks = bytearray(task_bytes)
    for k, (_, _, numbers, _) in enumerate(launches):
        fused[k].scratch, fused[k].params.tasks = allocation.data, allocation.data + scratch_bytes + at
        at += core.cuda_write_tasks(&fused[k], &schedule._ops, numbers, <char *>tasks + at)
    upload(allocation, allocation.data + scratch_bytes, tasks, task_bytes, stream)
    track(schedule, allocation)
    schedule.group_parts = [listed, *modules.values()]
    schedule.on_cuda.fused, schedule.on_cuda.fused_count = fused, len(launches)
    return 0
