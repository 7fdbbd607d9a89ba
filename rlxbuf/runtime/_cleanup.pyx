"""Releasing CUDA resources.

Destructors run on any thread, inside other libraries' stream captures, after fork and at exit. So a release is only
attempted: whatever is unsafe or fails waits in a list and is tried again. A leak is better than a dangling pointer.
"""

cimport cython
from cpython.pylifecycle cimport Py_IsInitialized
from cpython.ref cimport Py_DECREF, Py_INCREF
from libc.stdint cimport int64_t

from rlxbuf.runtime._device cimport Device, check, cuda_devices, enter, forked, leave, relax, restore
from rlxbuf.runtime._driver cimport (
    RLX_CU_EVENT_DISABLE_TIMING,
    RLX_CU_GRAPH_USER_OBJECT_MOVE,
    RLX_CU_MEMPOOL_ATTR_RELEASE_THRESHOLD,
    RLX_CU_STREAM_CAPTURE_STATUS_NONE,
    RLX_CU_STREAM_LEGACY,
    RLX_CU_USER_OBJECT_NO_DESTRUCTOR_SYNC,
    RLX_CUDA_ERROR_NOT_READY,
    RLX_CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
    cu,
)
from rlxbuf.runtime._core cimport pool_limit

from rlxbuf.errors import CaptureError, DeviceError


cdef extern from *:
    """
    static int rlx_any_expired;
    /* The driver calls this on a thread of its own, where neither CUDA nor Python may be used. */
    static void rlx_mark_expired(void *flag) {
        __atomic_store_n((int *)flag, 1, __ATOMIC_SEQ_CST);
        __atomic_store_n(&rlx_any_expired, 1, __ATOMIC_SEQ_CST);
    }
    static inline int rlx_has_expired(int *flag) { return __atomic_load_n(flag, __ATOMIC_SEQ_CST); }
    static inline int rlx_take_any_expired(void) { return __atomic_exchange_n(&rlx_any_expired, 0, __ATOMIC_SEQ_CST); }
    """
    void rlx_mark_expired(void *flag) noexcept nogil
    bint rlx_has_expired(int *flag)
    bint rlx_take_any_expired()

cdef enum:
    MAX_BACKLOG = 1024
    # A stream runs up to about a thousand launches behind the host, and their owners could fill the card.
    MAX_LOANS = 64
    MAX_LOAN_BYTES = 256 << 20
    LOANS_PER_EVENT = 8
    LOAN_BYTES_PER_EVENT = MAX_LOAN_BYTES // LOANS_PER_EVENT
    CAPTURE_ACTIVE = 1  # CU_STREAM_CAPTURE_STATUS_ACTIVE


@cython.internal
@cython.final
@cython.no_gc
cdef class Pending:
    cdef Device device
    cdef Resource kind
    cdef void *handle  # for a loan, the event that marks the end of our work
    cdef int64_t nbytes
    cdef void *stream
    cdef bint marked
    cdef object keep  # for a loan, a list: several share one event
    cdef bint must_wait


@cython.internal
@cython.final
@cython.no_gc
cdef class Tie:
    cdef int expired
    cdef unsigned long long capture
    cdef dict objects


cdef list retries = []  # releasable at some later call
cdef list backlog = []  # releasable once the device has been idle
cdef int64_t backlog_bytes = 0
cdef list loans = []  # the oldest first
cdef list ties = []
cdef bint collecting = False


cdef bint is_capturing(void *stream) except -1:
    cdef int status = RLX_CU_STREAM_CAPTURE_STATUS_NONE
    cdef int result = cu().cuStreamIsCapturing(stream, &status)
    if result == RLX_CUDA_ERROR_STREAM_CAPTURE_IMPLICIT:
        return True
    check(result, "cuStreamIsCapturing")
    return status != RLX_CU_STREAM_CAPTURE_STATUS_NONE


cdef int fit_pool(Device device) except -1:
    # The slack saves a driver call on most allocations, and is taken out of the limit so that the limit holds.
    cdef int64_t slack = pool_limit // 8, wanted = device.live_bytes + pool_limit - slack
    if not wanted - slack <= device.pool_threshold <= wanted + slack:
        check(cu().cuMemPoolSetAttribute(device.pool, RLX_CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &wanted),
              "cuMemPoolSetAttribute")
        device.pool_threshold = wanted
    return 0


cdef bint end_loan(Pending item) except -1:
    cdef void *event = NULL
    cdef int result
    if not item.marked:
        if is_capturing(item.stream):
            return False
        if item.handle == NULL:
            check(cu().cuEventCreate(&event, RLX_CU_EVENT_DISABLE_TIMING), "cuEventCreate")
            item.handle = event
        check(cu().cuEventRecord(item.handle, item.stream), "cuEventRecord")
        item.marked = True
    if item.must_wait:
        with nogil:
            result = cu().cuEventSynchronize(item.handle)
    else:
        result = cu().cuEventQuery(item.handle)
    if result == RLX_CUDA_ERROR_NOT_READY:
        return False
    check(result, "cuEventQuery")
    check(cu().cuEventDestroy(item.handle), "cuEventDestroy")
    return True


cdef bint destroy(Pending item) except -1:
    cdef int result
    if item.kind == LOAN:
        return end_loan(item)
    if item.kind == MEMORY or item.kind == SHARED_MEMORY:
        if is_capturing(item.stream):
            return False
        fit_pool(item.device)
        check(cu().cuMemFreeAsync(item.handle, item.stream), "cuMemFreeAsync")
    elif item.kind == STREAM:
        if is_capturing(item.handle):
            return False
        check(cu().cuStreamDestroy(item.handle), "cuStreamDestroy")
    elif item.kind == EVENT:
        check(cu().cuEventDestroy(item.handle), "cuEventDestroy")
    elif item.kind == GRAPH:
        check(cu().cuGraphExecDestroy(item.handle), "cuGraphExecDestroy")
    elif item.kind == MODULE:
        with nogil:
            result = cu().cuModuleUnload(item.handle)
        check(result, "cuModuleUnload")
    elif item.kind == PINNED_MEMORY:
        with nogil:  # it waits for the device
            result = cu().cuMemFreeHost(item.handle)
        check(result, "cuMemFreeHost")
    return True


cdef bint attempt(Pending item, list otherwise) except -1:
    # Releases the item, or puts it in `otherwise`, whether or not an error follows.
    cdef bint done = False
    cdef int pushed, mode
    try:
        pushed = enter(item.device)
        try:
            mode = relax()
            try:
                done = destroy(item)
            finally:
                restore(mode)
        finally:
            leave(pushed)
    finally:
        if not done:
            otherwise.append(item)
    return done


cdef bint attempt_quietly(Pending item, list otherwise) except -1:
    try:
        return attempt(item, otherwise)
    except (DeviceError, MemoryError):
        return False  # the next drain tries again, and raises


cdef Pending new_pending(Device device, Resource kind, void *handle, int64_t nbytes, void *stream, object keep):
    cdef Pending item = Pending.__new__(Pending)
    item.device, item.kind, item.handle = device, kind, handle
    item.nbytes, item.stream, item.keep = nbytes, stream, keep
    return item


cdef int add_loan(Device device, int64_t nbytes, void *stream, object keep) except -1:
    cdef Pending item = loans[-1] if loans else None
    if item is None or item.marked or item.stream != stream or item.device is not device:
        item = new_pending(device, LOAN, NULL, 0, stream, [])
        loans.append(item)
    item.keep.append(keep)
    item.nbytes += nbytes
    if len(item.keep) >= LOANS_PER_EVENT or item.nbytes >= LOAN_BYTES_PER_EVENT:
        collect(False)
    return 0


cdef int end_loans(bint thorough) except -1:
    # Gives each loan its event, and ends those whose event has passed. They leave the list meanwhile, since an owner's
    # destructor may run any code.
    cdef list items = loans[:], waiting = []
    del loans[:]
    items.reverse()
    try:
        while items:
            if waiting and not thorough and (<Pending>items[-1]).marked:
                waiting.append(items.pop())
            else:
                attempt_quietly(items.pop(), waiting)
    finally:
        loans[:0] = waiting + items[::-1]
    return 0


cdef int limit_loans() except -1:
    cdef Pending item
    cdef int64_t count, nbytes
    cdef list blocked = []  # by another library's capture
    try:
        while len(loans) > 1 and not forked:  # the newest keeps the device busy
            count = nbytes = 0
            for item in loans:
                count, nbytes = count + len(item.keep), nbytes + item.nbytes
            if count < MAX_LOANS and nbytes < MAX_LOAN_BYTES:
                break
            item = loans.pop(0)
            item.must_wait = True
            try:
                attempt(item, blocked)
            finally:
                item.must_wait = False
    finally:
        loans[:0] = blocked
    return 0


cdef void release(Device device, Resource kind, void *handle, int64_t nbytes, void *stream, object keep) noexcept:
    global backlog_bytes
    if forked or not Py_IsInitialized():
        Py_INCREF(keep)
        return
    if kind == LOAN:
        add_loan(device, nbytes, stream, keep)
        return
    cdef Pending item = new_pending(device, kind, handle, nbytes, stream, keep)
    if kind == SHARED_MEMORY or kind == PINNED_MEMORY or kind == MODULE:
        item.stream, item.keep = RLX_CU_STREAM_LEGACY, None
        backlog.append(item)
        backlog_bytes += nbytes
        return
    # This may run between ordering an op and queueing it, so it must not run a destructor that releases the GIL.
    if kind != STREAM:
        collect(False)
    attempt_quietly(item, retries)


cdef int drop_expired_ties() except -1:
    cdef Tie tie
    if not rlx_take_any_expired():
        return 0
    for tie in ties[:]:
        if tie.objects is not None and rlx_has_expired(&tie.expired):
            ties.remove(tie)
            Py_DECREF(tie)
            tie.objects = None
    return 0


cdef void collect(bint thorough) noexcept:
    global collecting
    if collecting or forked or not (retries or ties or loans):
        return
    collecting = True
    try:
        drop_expired_ties()
        for _ in range(len(retries)):
            if not retries or not (attempt_quietly(retries.pop(0), retries) or thorough):
                break
        end_loans(thorough)
    finally:
        collecting = False


cdef list take(list items, Device device):
    cdef list taken = [], rest = []
    cdef Pending item
    cdef Py_ssize_t k, count = len(items)  # a destructor may append meanwhile
    for k in range(count):
        item = items[k]
        (taken if item.device is device else rest).append(item)
    items[:count] = rest
    return taken


cdef int wait_for_device(Device device) except -1:
    cdef int result, pushed = enter(device)
    with nogil:
        result = cu().cuCtxSynchronize()
    leave(pushed)
    return check(result, "cuCtxSynchronize")


cdef int drain(Device device) except -1:
    global backlog_bytes
    cdef Device other
    drop_expired_ties()
    end_loans(False)
    cdef list items = take(backlog, device)
    cdef Py_ssize_t found = len(items)
    try:
        wait_for_device(device)
        if any([(<Pending>item).kind == PINNED_MEMORY for item in items]):  # every device can reach it
            for other in cuda_devices:
                if other is not device and other.context != NULL:
                    wait_for_device(other)
        while items:
            attempt(items.pop(), backlog)
    finally:
        backlog.extend(items)
        backlog_bytes = sum([(<Pending>item).nbytes for item in backlog])
    drop_expired_ties()
    found += len(backlog)
    for waiting in loans, retries:
        items = take(waiting, device)
        found += len(items)
        try:
            while items:
                attempt(items.pop(0), waiting)
        finally:
            waiting.extend(items)
    return found


cdef bint is_backed_up(Device device) except -1:
    if len(backlog) < MAX_BACKLOG and backlog_bytes <= pool_limit:
        return False
    cdef list own = [(<Pending>item).nbytes for item in backlog if (<Pending>item).device is device]
    return len(own) >= MAX_BACKLOG or sum(own) > pool_limit


cdef int64_t waiting_bytes() except -1:
    return sum([(<Pending>item).nbytes for item in backlog + retries])


cdef int tie_to_capture(void *stream, list objects) except -1:
    cdef int status = RLX_CU_STREAM_CAPTURE_STATUS_NONE, result
    cdef unsigned long long capture = 0
    cdef void *graph = NULL
    cdef void *user_object = NULL
    cdef Tie tie = None
    check(cu().cuStreamGetCaptureInfo(stream, &status, &capture, &graph, NULL, NULL), "cuStreamGetCaptureInfo")
    if status != CAPTURE_ACTIVE:
        raise CaptureError(
            "another library's capture of this stream has been invalidated", fix="end that capture and start again"
        )
    if ties and (<Tie>ties[-1]).capture == capture and not rlx_has_expired(&(<Tie>ties[-1]).expired):
        tie = ties[-1]
    else:
        tie = Tie.__new__(Tie)
        tie.objects = {}
        ties.append(tie)
        Py_INCREF(tie)  # the driver writes to it, perhaps after the interpreter has gone
        result = cu().cuUserObjectCreate(
            &user_object, &tie.expired, rlx_mark_expired, 1, RLX_CU_USER_OBJECT_NO_DESTRUCTOR_SYNC
        )
        if result:
            rlx_mark_expired(&tie.expired)
        check(result, "cuUserObjectCreate")
        result = cu().cuGraphRetainUserObject(graph, user_object, 1, RLX_CU_GRAPH_USER_OBJECT_MOVE)
        if result:
            cu().cuUserObjectRelease(user_object, 1)
        check(result, "cuGraphRetainUserObject")
        tie.capture = capture
    for item in objects:
        tie.objects[id(item)] = item
    return 0
