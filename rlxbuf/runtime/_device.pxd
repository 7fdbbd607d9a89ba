cimport cython
from libc.stdint cimport int64_t

from rlxbuf.runtime._driver cimport cu


@cython.final
@cython.no_gc
cdef class Device:
    cdef int ordinal  # -1 for the CPU
    cdef int handle
    cdef str label
    cdef void *context  # the primary context, retained on first use and never released
    cdef str product  # None until the driver has been asked
    # Kept here for the modules above:
    cdef dict modules  # weak references, by cubin
    cdef dict built_in  # the address and the Module of each built-in kernel
    cdef void *pool
    cdef void *fence
    cdef int64_t live_bytes, pool_threshold
    cdef object legacy_stream, spare_scratch
    cdef void *fault_record  # see _faults.pyx
    cdef void *fault_flag
    cdef int64_t faults_seen
    cdef object last_fault


cdef Device CPU
cdef list cuda_devices  # every one that the driver has ever listed
cdef bint forked  # this process is a child of one that had started the driver

# These start the driver for a CUDA device, after which a forked child cannot use it; but not `named_device`.
cdef Device parse_device(object spelling)
cdef Device cuda_device(int64_t ordinal)
cdef Device named_device(object spelling)

# For a call that any device can serve. A new context costs hundreds of megabytes.
cdef Device device_with_context()

cdef int attribute(Device device, int which) except? -1
cdef int driver_error(int result, str call) except -1
cdef int enter_slowly(Device device) except -1

# Lets this thread make calls that another library's stream capture would forbid. Give `restore` what `relax` returned.
cdef int relax() except -1
cdef int restore(int mode) except -1


cdef inline Device as_device(object spelling):
    return <Device>spelling if type(spelling) is Device else parse_device(spelling)


cdef inline int check(int result, str call) except -1:
    return driver_error(result, call) if result else 0


cdef inline int enter(Device device) except -1:
    # Makes the device's context current. Give the result to `leave`, in a `finally`.
    cdef void *current = NULL
    if not forked and device.context != NULL:
        check(cu().cuCtxGetCurrent(&current), "cuCtxGetCurrent")
        if current == device.context:
            return 0
    return enter_slowly(device)


cdef inline int leave(int pushed) except -1:
    cdef void *popped
    cdef int result = cu().cuCtxPopCurrent(&popped) if pushed else 0
    if result:
        cu().cuCtxPopCurrent(&popped)  # tried again, or our context would stay current on this thread
    return check(result, "cuCtxPopCurrent")
