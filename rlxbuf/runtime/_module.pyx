"""Code that is loaded on a CUDA device."""

cimport cython

from rlxbuf._pytypes cimport seal
from rlxbuf.runtime._cleanup cimport MODULE, drain, is_backed_up, is_capturing, release
from rlxbuf.runtime._device cimport Device, attribute, check, enter, leave, relax, restore
from rlxbuf.runtime._driver cimport (
    RLX_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
    RLX_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
    RLX_CU_STREAM_LEGACY,
    cu,
)

from _weakref import ref

from rlxbuf.errors import ProgramError


@cython.final
@cython.no_gc
cdef class Module:
    def __dealloc__(self):
        if self.handle != NULL:
            known = self.device.modules.get(self.cubin)
            if known is not None and known() is None:
                del self.device.modules[self.cubin]
            release(self.device, MODULE, self.handle, 0, NULL, None)


seal(Module)


def load_module(Device device, str source, str what):
    """The Module of ``source``, which equal code shares, and the compiler's warnings."""
    from rlxbuf.toolchain._nvrtc import compile_cubin

    major = attribute(device, RLX_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)
    minor = attribute(device, RLX_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)
    cubin, log = compile_cubin(source, arch=10 * major + minor, what=what)
    known = device.modules.get(cubin)
    cdef Module module = None if known is None else known()
    if module is None:
        module = Module.__new__(Module)
        module.device, module.cubin = device, cubin
        load(module)
        device.modules[cubin] = ref(module)
    return module, log


cdef int load(Module module) except -1:
    cdef void *handle = NULL
    cdef const char *image = module.cubin
    cdef int mode, result, pushed = enter(module.device)
    try:
        mode = relax()
        try:
            if is_backed_up(module.device) and not is_capturing(RLX_CU_STREAM_LEGACY):
                drain(module.device)
            with nogil:  # loading code may wait for the whole device
                result = cu().cuModuleLoadData(&handle, image)
            check(result, "cuModuleLoadData")
            module.handle = handle
        finally:
            restore(mode)
    finally:
        leave(pushed)
    return 0


cdef bytes symbol_in(bytes cubin, str name, str what):
    # Without extern "C" the symbol is mangled. Each function has a section called .text.<symbol>.
    cdef Py_ssize_t at
    # The NUL stays out of the f-string, where Cython 3.1 reads its escape as two characters.
    for start in (f".text.{name}".encode() + b"\0", f".text._Z{len(name)}{name}".encode()):
        at = cubin.find(start)
        if at >= 0:
            return cubin[at + len(".text."):cubin.index(b"\0", at)]
    raise ProgramError(
        f"{what}: the CUDA source defines no kernel called {name!r}",
        fix=f"define __global__ void {name}(...), neither static nor in a namespace",
    )


cdef void *find_function(Module module, str name, str what) except NULL:
    cdef void *function = NULL
    cdef bytes symbol = symbol_in(module.cubin, name, what)
    cdef const char *text = symbol
    cdef int mode, result, pushed = enter(module.device)
    try:
        mode = relax()
        with nogil:  # under lazy loading, this is when the code is loaded
            result = cu().cuModuleGetFunction(&function, module.handle, text)
        restore(mode)
    finally:
        leave(pushed)
    check(result, "cuModuleGetFunction")
    return function
