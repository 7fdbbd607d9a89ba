from libc.stdint cimport int64_t

from rlxbuf.runtime._device cimport Device


cdef enum Resource:
    STREAM, EVENT, GRAPH
    MEMORY  # a device block that only our own work has used
    SHARED_MEMORY  # a device block that others may have used, on streams unknown to us
    PINNED_MEMORY
    MODULE
    LOAN  # nothing to destroy: an object is kept until a stream's work so far has ended


# Frees a resource, now if that is safe and else later. `stream` last used it; `keep` stays alive until then.
cdef void release(Device device, Resource kind, void *handle, int64_t nbytes, void *stream, object keep) noexcept

# Releases what has become safe to release without waiting. Unless `thorough`, it stops at the first that has not.
cdef void collect(bint thorough) noexcept

# Waits for the oldest loans while there are too many. Call it before borrowing more.
cdef int limit_loans() except -1

# Waits for the device and releases everything given up before the call. Returns how many items it found.
cdef int drain(Device device) except -1

# Whether enough resources are waiting to justify the stall of a `drain`.
cdef bint is_backed_up(Device device) except -1
cdef int64_t waiting_bytes() except -1

# Whether another library is capturing on this stream, or in a way that forbids its use. Needs the context.
cdef bint is_capturing(void *stream) except -1

# Keeps objects alive for as long as the graph being captured on `stream`, or any copy of it, exists.
cdef int tie_to_capture(void *stream, list objects) except -1

# Lets the device's pool keep the bytes in use plus the pool limit. Needs the context.
cdef int fit_pool(Device device) except -1
