# Chains of owners. Each `x = rb.wrap(x.numpy())` makes a buffer whose owner keeps the buffer before it alive.

from cpython.object cimport PyObject

from posix import register_at_fork


cdef extern from "Python.h":
    PyObject *PyMemoryView_GET_BASE(object view)

cdef enum:
    MAX_LINKS = 8  # between two of our buffers
    MAX_RELEASE_DEPTH = 32

# The buffer that owns the memory last exported through DLPack, whose consumers do not show what they hold. Borrowed.
cdef PyObject *last_exported = NULL


cdef inline void note_export(Buffer buffer) noexcept:
    global last_exported
    if buffer.owns:
        last_exported = <PyObject *>buffer
    elif type(buffer.base) is HostBuffer and (<Buffer>buffer.base).owns:
        last_exported = <PyObject *>buffer.base


cdef inline void forget_export(Buffer buffer) noexcept:
    global last_exported
    if last_exported == <PyObject *>buffer:
        last_exported = NULL


cdef inline bint lies_in(Buffer inner, Buffer outer) noexcept:
    return outer.data <= inner.data and inner.data + inner._nbytes <= outer.data + outer._nbytes


cdef inline int shorten_chain(Buffer buffer) except -1:
    # If the wrapped object is only a view of one of our buffers, the new buffer takes that buffer's owner instead.
    cdef PyObject *link = <PyObject *>buffer.base
    cdef Buffer source
    for _ in range(MAX_LINKS):
        if link != NULL and link.ob_type == ndarray_type:
            link = (<rlx_ndarray *>link).base
        elif link != NULL and type(<object>link) is Export:
            link = <PyObject *>(<Export>link).view.obj
        elif link != NULL and type(<object>link) is memoryview:
            link = PyMemoryView_GET_BASE(<object>link)
        else:
            break
    if link == NULL or type(<object>link) is not HostBuffer:
        link = last_exported
    if link != NULL and lies_in(buffer, <Buffer>link):
        source = <Buffer>link
        buffer.base = source if source.owns or source.allocation is not None else source.base
    return 0


cdef int release_depth = 0
cdef list postponed = []


cdef inline int release_base(Buffer buffer) except -1:
    # A chain that could not be shortened has no limit, and freeing it recursively would overflow the stack. So deep
    # owners wait for the outermost release.
    global release_depth
    if Py_REFCNT(<PyObject *>buffer.base) != 1:
        return 0
    if release_depth >= MAX_RELEASE_DEPTH:
        postponed.append(buffer.base)
        return 0
    release_depth += 1
    buffer.base = None
    while release_depth == 1 and postponed:
        postponed.pop()
    release_depth = max(release_depth - 1, 0)
    return 0


def _after_fork():
    global release_depth
    release_depth = 0  # another thread may have been inside an owner's destructor


register_at_fork(after_in_child=_after_fork)
