"""Device and pinned memory, the order of work on it, and the statistics of all memory."""

cimport cython
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memset

from rlxbuf._csrc cimport rlx_alloc_stats
from rlxbuf._pytypes cimport seal
from rlxbuf.runtime._cleanup cimport (
    EVENT,
    LOAN,
    MEMORY,
    PINNED_MEMORY,
    SHARED_MEMORY,
    collect,
    drain,
    fit_pool,
    is_backed_up,
    is_capturing,
    limit_loans,
    release,
    waiting_bytes,
)
from rlxbuf.runtime._device cimport (
    CPU,
    Device,
    as_device,
    check,
    cuda_devices,
    device_with_context,
    enter,
    forked,
    leave,
    relax,
    restore,
)
from rlxbuf.runtime._driver cimport (
    RLX_CU_EVENT_DISABLE_TIMING,
    RLX_CU_MEM_ALLOCATION_TYPE_PINNED,
    RLX_CU_MEM_LOCATION_TYPE_DEVICE,
    RLX_CU_MEMHOSTALLOC_PORTABLE,
    RLX_CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT,
    RLX_CU_MEMPOOL_ATTR_USED_MEM_CURRENT,
    RLX_CU_STREAM_PER_THREAD,
    RLX_CUDA_ERROR_OUT_OF_MEMORY,
    cu,
    rlx_cu_pool_props,
)
from rlxbuf.runtime._core cimport (
    TRACE_DOMAIN,
    PyTraceMalloc_Track,
    PyTraceMalloc_Untrack,
    counters,
    core,
    out_of_memory,
)
from rlxbuf.runtime._faults cimport after_wait
from rlxbuf.runtime._stream cimport Stream, legacy_stream, order_after, same_stream, wait_for_event, wait_for_stream

from rlxbuf.errors import DeviceError

cdef int64_t BEYOND_ANY_MEMORY = (<int64_t>1) << 46  # drivers need not call such a size "out of memory"
cdef int MAX_DRAINS = 8  # other threads may keep freeing memory


@cython.final
@cython.no_gc
cdef class Allocation:
    def __dealloc__(self):
        cdef void *stream = self.last.handle if self.last is not None else NULL
        if self.origin == BORROWED:
            # torch reuses memory only in the order of its stream, so work there needs no waiting for.
            if self.used and not (self.owners_stream is not None and same_stream(self.last, self.owners_stream)):
                release(self.last._device, LOAN, NULL, self.nbytes, stream, (self.owner, self.last))
            return
        if self.data == NULL:
            return
        if self.origin == POOLED and self.last is not None and self.last._device is not self.device:
            # The source of a peer copy: it is freed on its own device, once the other has finished reading.
            release(self.last._device, LOAN, NULL, self.nbytes, stream, (heir_of(self), self.last))
            return
        counters.live_blocks -= 1
        counters.live_bytes -= self.nbytes
        if self.origin == POOLED:
            self.device.live_bytes -= self.nbytes
            release(self.device, SHARED_MEMORY if self.shared else MEMORY, self.data, self.nbytes, stream, self.last)
            return
        PyTraceMalloc_Untrack(TRACE_DOMAIN, <size_t>self.data)
        if self.event != NULL:
            release(self.event_device, EVENT, self.event, 0, NULL, None)
        release(self.device, PINNED_MEMORY, self.data, self.nbytes, NULL, None)  # freeing it stalls the device


seal(Allocation)


cdef Allocation new_allocation(Origin origin, Device device, int64_t nbytes):
    cdef Allocation allocation = Allocation.__new__(Allocation)
    allocation.origin, allocation.device, allocation.nbytes = origin, device, nbytes
    return allocation


cdef Allocation heir_of(Allocation dying):
    cdef Allocation heir = new_allocation(dying.origin, dying.device, dying.nbytes)
    heir.data, heir.shared = dying.data, dying.shared
    return heir


cdef inline Stream remembered(Stream stream):
    # The per-thread handle means another stream on each thread, and the legacy stream waits for them all.
    return legacy_stream(stream._device) if stream.handle == RLX_CU_STREAM_PER_THREAD else stream


cdef int create_pool(Device device) except -1:
    cdef rlx_cu_pool_props properties
    cdef void *pool = NULL
    memset(&properties, 0, sizeof(properties))
    properties.allocType = RLX_CU_MEM_ALLOCATION_TYPE_PINNED
    properties.location_type = RLX_CU_MEM_LOCATION_TYPE_DEVICE
    properties.location_id = device.ordinal
    check(cu().cuMemPoolCreate(&pool, &properties), "cuMemPoolCreate")
    device.pool = pool
    return 0


cdef bint obtain(Allocation allocation, Stream stream) except -1:
    cdef Device device = allocation.device
    cdef void *data = NULL
    cdef int result
    if allocation.origin == PINNED:
        with nogil:
            result = cu().cuMemHostAlloc(&data, max(allocation.nbytes, 1), RLX_CU_MEMHOSTALLOC_PORTABLE)
    else:
        result = cu().cuMemAllocFromPoolAsync(&data, allocation.nbytes, device.pool, stream.handle)
    if result == RLX_CUDA_ERROR_OUT_OF_MEMORY:
        return False
    check(result, "cuMemHostAlloc" if allocation.origin == PINNED else "cuMemAllocFromPoolAsync")
    allocation.data = <char *>data
    counters.allocations += 1
    counters.live_blocks += 1
    counters.live_bytes += allocation.nbytes
    if allocation.origin == PINNED:
        PyTraceMalloc_Track(TRACE_DOMAIN, <size_t>data, allocation.nbytes)
    else:
        allocation.last = remembered(stream)
        device.live_bytes += allocation.nbytes
        fit_pool(device)
    return True


cdef int allocate(Allocation allocation, Stream stream) except -1:
    cdef Device device = allocation.device
    cdef bint may_wait
    cdef str where = "pinned" if allocation.origin == PINNED else device.label
    if allocation.nbytes >= BEYOND_ANY_MEMORY:
        out_of_memory(allocation.nbytes, where)
    cdef int mode, pushed = enter(device)
    try:
        mode = relax()
        try:
            collect(False)
            if device.pool == NULL:
                create_pool(device)
            may_wait = not is_capturing(stream.handle)
            if not may_wait:  # on a capturing stream the memory would belong to that graph
                stream = Stream(device)
            elif is_backed_up(device):
                drain(device)
            if obtain(allocation, stream):
                return 0
            if may_wait:
                empty_pools([device])
            if not obtain(allocation, stream):
                out_of_memory(allocation.nbytes, where)
        finally:
            restore(mode)
    finally:
        leave(pushed)
    return 0


cdef Allocation allocate_device(Device device, int64_t nbytes, Stream stream):
    cdef Allocation allocation = new_allocation(POOLED, device, nbytes)
    if nbytes:
        allocate(allocation, stream)
    return allocation


cdef Allocation allocate_pinned(int64_t nbytes):
    cdef Device device = device_with_context()
    cdef Allocation allocation = new_allocation(PINNED, device, nbytes)
    allocate(allocation, legacy_stream(device))
    return allocation


cdef Allocation borrow_device(Device device, int64_t nbytes, object owner, Stream ready_on):
    limit_loans()
    cdef Allocation allocation = new_allocation(BORROWED, device, nbytes)
    allocation.owner, allocation.last = owner, remembered(ready_on)
    return allocation


cdef int acquire(Allocation allocation, Stream stream) except -1:
    if allocation.last is not stream:
        if allocation.last is not None and not same_stream(allocation.last, stream):
            order_after(stream, allocation.last)
        allocation.last = remembered(stream)
    allocation.used = True
    allocation.event_is_current = False
    allocation.uses += 1
    return 0


cdef int acquire_in_capture(Allocation allocation, Stream stream) except -1:
    cdef Stream last = allocation.last
    allocation.shared = True  # that graph may be launched on any stream
    return 0 if last is None or same_stream(last, stream) else order_after(stream, last)


cdef int mark_transfer(Allocation allocation) except -1:
    cdef Stream stream = allocation.last
    cdef void *event = NULL
    if stream is None:
        return 0
    if allocation.event != NULL and allocation.event_device is not stream._device:
        return 0  # an event serves one device; on any other the host waits for the whole stream
    if allocation.event == NULL:
        check(cu().cuEventCreate(&event, RLX_CU_EVENT_DISABLE_TIMING), "cuEventCreate")
        allocation.event, allocation.event_device = event, stream._device
    check(cu().cuEventRecord(allocation.event, stream.handle), "cuEventRecord")
    allocation.event_is_current = True
    return 0


cdef int finish_transfer(Allocation allocation) except -1:
    cdef int64_t uses = allocation.uses
    if allocation.event_is_current:
        wait_for_event(allocation.event_device, allocation.event)
    else:
        wait_for_stream(allocation.last)
    if allocation.uses == uses:  # else another thread queued a transfer while we waited
        allocation.last = None
    return 0


cdef int empty_pools(list devices) except -1:
    cdef Device device
    cdef void *fence
    cdef int pushed, result
    for device in devices:
        device.spare_scratch = None
        fence, device.fence = device.fence, NULL
        if fence != NULL:
            release(device, EVENT, fence, 0, NULL, None)
    # One release can lead to another, and what a drain frees reaches the pool only at the next wait.
    for _ in range(MAX_DRAINS):
        if not sum([drain(device) for device in devices]):
            break
    for device in devices:
        if device.pool != NULL:
            pushed = enter(device)
            result = cu().cuMemPoolTrimTo(device.pool, 0)
            leave(pushed)
            check(result, "cuMemPoolTrimTo")
    return 0


cdef list devices_in_use():
    return [] if forked else [device for device in cuda_devices if (<Device>device).context != NULL]


def synchronize(device=None):
    """Waits for all work on ``device``, other libraries' too; by default on every device that rlxbuf has used."""
    cdef Device each
    for each in devices_in_use() if device is None else [as_device(device)]:
        if each is not CPU:
            drain(each)
            after_wait(each, NULL, True)


def release_pool():
    """Returns all idle memory to the system and to the CUDA driver, waiting for any device in use."""
    try:
        empty_pools(devices_in_use())
    finally:
        core.pool_release()


class Stats:
    """Counts for the whole process, from ``rb.stats()``. Blocks and bytes cover the host and all devices.

    ``allocations`` counts blocks handed out so far, from a pool or not. ``pooled_bytes`` is idle memory, and the
    most that ``rb.release_pool()`` could return: a device's pool keeps each of its chunks that is partly in use.
    """

    __module__ = "rlxbuf"
    __slots__ = (
        "allocations", "live_blocks", "live_bytes", "pooled_bytes", "bytes_to_device", "bytes_to_host",
        "cuda_graphs_built",
    )

    def __eq__(self, other):
        return repr(self) == repr(other) if isinstance(other, Stats) else NotImplemented

    def __repr__(self):
        return f"Stats({', '.join([f'{name}={getattr(self, name, None)}' for name in Stats.__slots__])})"


cdef int64_t pool_attribute(Device device, int which) except -1:
    cdef uint64_t value = 0
    cdef int mode, result, pushed = enter(device)
    try:
        mode = relax()  # in any other mode even reading a pool's attribute invalidates another library's capture
        result = cu().cuMemPoolGetAttribute(device.pool, which, &value)
        restore(mode)
    finally:
        leave(pushed)
    check(result, "cuMemPoolGetAttribute")
    return value


cdef int64_t idle_bytes(Device device) except -1:
    if device.pool == NULL:
        return 0
    try:
        reserved = pool_attribute(device, RLX_CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT)
        return max(reserved - pool_attribute(device, RLX_CU_MEMPOOL_ATTR_USED_MEM_CURRENT), 0)
    except DeviceError:
        return 0  # statistics are wanted most after a device has faulted


def stats():
    """A snapshot of the memory, transfer and graph counters."""
    cdef rlx_alloc_stats host = core.alloc_snapshot()
    result = Stats()
    result.allocations = host.allocations + counters.allocations
    result.live_blocks = host.live_blocks + counters.live_blocks
    result.live_bytes = host.live_bytes + counters.live_bytes
    result.pooled_bytes = host.pooled_bytes + waiting_bytes() + sum([idle_bytes(d) for d in devices_in_use()])
    result.bytes_to_device = counters.bytes_to_device
    result.bytes_to_host = counters.bytes_to_host
    result.cuda_graphs_built = counters.cuda_graphs_built
    return result
