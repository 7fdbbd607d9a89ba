from libc.stdint cimport int64_t

from rlxbuf._csrc cimport rlx_fault, rlx_fault_record, rlx_op
from rlxbuf.runtime._device cimport Device


# A reporter is called with a fault's lane, site and values, and a replay's step (or None) and op. It returns the error.
cdef object fault_error(reporter, const rlx_fault *fault, step, int64_t op)
cdef object cast_reporter(const rlx_op *op)

# The number by which a ticket names the reporter.
cdef int reporter_number(reporter) except -1

cdef rlx_fault_record *record_of(Device device) except NULL

# Call before queueing work that a fault would cancel. It raises one that the host already knows of.
cdef int before_launch(Device device, void *stream) except -1

cdef int raise_fault(Device device, void *stream, bint is_whole_device) except -1


cdef inline int after_wait(Device device, void *stream, bint is_whole_device) except -1:
    # Raises the fault of any work that has run. `stream` is what has been waited for, or NULL.
    return 0 if device.fault_record == NULL else raise_fault(device, stream, is_whole_device)
