cimport cython

from rlxbuf.runtime._device cimport Device


# Device code, unloaded once nothing refers to it and the device has been idle. Whoever may launch it must hold it.
@cython.final
@cython.no_gc
cdef class Module:
    cdef Device device
    cdef void *handle
    cdef bytes cubin
    cdef object __weakref__


cdef void *find_function(Module module, str name, str what) except NULL
