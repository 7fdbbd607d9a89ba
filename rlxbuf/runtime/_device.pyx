"""Devices: loading the driver, contexts and driver errors."""

cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uintptr_t

from rlxbuf._csrc cimport rlx_cuda_devices
from rlxbuf._pytypes cimport set_constructor
from rlxbuf.runtime._driver cimport (
    RLX_CU_API_VERSION,
    RLX_CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED,
    RLX_CU_NAMES,
    RLX_CU_STREAM_CAPTURE_MODE_RELAXED,
    RLX_CUDA_ERROR_OUT_OF_MEMORY,
    cu,
)
from rlxbuf.runtime._core cimport core

from posix import register_at_fork

from rlxbuf.errors import DeviceError, _CaptureDeviceError

# The results after which NVIDIA says to relaunch the process, and an uncorrectable ECC error.
cdef frozenset STICKY = frozenset([214, 226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911])
cdef object CAPTURE_CONFLICTS = range(900, 909)

cdef enum:
    CUDA_ERROR_NO_DEVICE = 100

cdef bint is_loaded = False  # the table of the driver's functions
cdef bint is_started = False  # the driver, in this process
cdef int visible = -1  # how many of `cuda_devices` it listed last, or -1 if it must be asked


@cython.final
@cython.no_gc
cdef class Device:
    """Where a buffer lives: ``Device("cpu")``, ``Device("cuda")`` or ``Device("cuda:1")``. It equals its str."""

    @property
    def kind(self):
        """Either "cpu" or "cuda"."""
        return "cpu" if self.ordinal < 0 else "cuda"

    @property
    def index(self):
        """The CUDA device's number; None for the CPU."""
        return None if self.ordinal < 0 else self.ordinal

    @property
    def name(self):
        """The card's product name; "cpu" for the CPU."""
        return "cpu" if self.ordinal < 0 else find_device(self.ordinal, False).product

    def __eq__(self, other):
        if not isinstance(other, str):
            return self is other
        return other == self.label or (self.ordinal == 0 and other == "cuda")

    def __hash__(self):
        return hash(self.label)

    def __str__(self):
        return self.label

    def __repr__(self):
        return f"Device({self.label!r})"

    def __reduce__(self):
        return Device, (self.label,)


cdef object construct(object _cls, tuple args, PyObject *keywords):
    if len(args) != 1 or (keywords != NULL and <object>keywords):
        raise TypeError('Device takes one positional argument. Fix: write Device("cpu") or Device("cuda:0").')
    return named_device(args[0])


cdef Device new_device(int ordinal):
    cdef Device device = Device.__new__(Device)
    device.ordinal = ordinal
    device.label = "cpu" if ordinal < 0 else f"cuda:{ordinal}"
    device.modules = {}
    device.built_in = {}
    return device


set_constructor(Device, <void *>construct)
CPU = new_device(-1)
cuda_devices = []
forked = False


def _after_fork():
    global forked, visible
    forked = is_started
    visible = -1  # workers often choose their own CUDA_VISIBLE_DEVICES


register_at_fork(after_in_child=_after_fork)


cdef int refuse_after_fork() except -1:
    if forked:
        raise DeviceError(
            "CUDA does not survive fork, and this process's parent had used it",
            fix="start workers with the 'spawn' method, or fork before the first use of CUDA",
        )
    return 0


cdef int driver_error(int result, str call) except -1:
    cdef const char *name = NULL
    cdef const char *meaning = NULL
    cu().cuGetErrorName(result, &name)
    cu().cuGetErrorString(result, &meaning)
    message = f"{call} failed with {name.decode() if name else 'CUDA error'} ({result})"
    if meaning:
        message += f": {meaning.decode()}"
    if result == RLX_CUDA_ERROR_OUT_OF_MEMORY:
        raise MemoryError(f"{message}. Fix: free some device memory.")
    if result in STICKY:
        raise DeviceError(
            f"{message}. The device faulted, perhaps in an earlier call, and CUDA stays unusable in this process",
            fix="restart the process, and find the kernel with compute-sanitizer",
        )
    if result in CAPTURE_CONFLICTS:
        raise _CaptureDeviceError(
            f"{message}. The call conflicts with another library's stream capture",
            fix="pass the capturing stream as stream=, or make this call outside that capture",
        )
    raise DeviceError(message, fix="look the code up in the CUDA driver's reference, and check nvidia-smi")


cdef int load_functions() except -1:
    global is_loaded
    cdef Py_ssize_t k
    if not is_loaded:
        from rlxbuf.runtime._bindings import addresses

        for k, address in enumerate(addresses(RLX_CU_NAMES.decode().split(), RLX_CU_API_VERSION)):
            (<void **>cu())[k] = <void *><uintptr_t>address
        is_loaded = True
    return 0


cdef int refuse_start(int result) except -1:
    cdef const char *name = NULL
    if result == CUDA_ERROR_NO_DEVICE:
        raise DeviceError("the NVIDIA driver finds no GPU", fix="check nvidia-smi and CUDA_VISIBLE_DEVICES")
    cu().cuGetErrorName(result, &name)
    raise DeviceError(
        f"the NVIDIA driver did not start ({name.decode() if name else result})",
        fix="check nvidia-smi; in a child of a process that used CUDA, use the 'spawn' start method",
    )


cdef int list_devices(bint start) except -1:
    # Returns how many CUDA devices there are. Unless `start`, a child process starts the driver in this one's place.
    global visible, is_started
    cdef rlx_cuda_devices found
    cdef Device device
    cdef int k
    refuse_after_fork()
    if visible >= 0 and (is_started or not start):
        return visible
    load_functions()
    start = start or cu().cuDeviceGetCount(&k) == 0 or not core.cuda_list_devices_apart(&found)
    if start or found.result not in (0, CUDA_ERROR_NO_DEVICE):  # any other failure may be the child's alone
        is_started, visible = True, -1  # first, for a thread that forks meanwhile
        with nogil:
            core.cuda_list_devices(&found)
        is_started = found.result == 0
    if found.result:
        refuse_start(found.result)
    for k in range(found.count):
        device = new_device(k)
        if k == len(cuda_devices):
            cuda_devices.append(device)
        device = cuda_devices[k]
        device.handle, device.product = found.handles[k], found.names[k].decode("utf-8", "replace")
    visible = found.count
    return visible


cdef Device find_device(int64_t ordinal, bint start):
    cdef int count = list_devices(start)
    if not 0 <= ordinal < count:
        raise DeviceError(f"there is no device cuda:{ordinal}: the driver sees {count}", fix="pick one of rb.devices()")
    return cuda_devices[ordinal]


cdef Device cuda_device(int64_t ordinal):
    return find_device(ordinal, True)


cdef int64_t parse_ordinal(object spelling) except -2:
    if isinstance(spelling, str):
        if spelling == "cpu":
            return -1
        if spelling == "cuda":
            return 0
        kind, _, number = spelling.partition(":")
        if kind == "cuda" and number.isascii() and number.isdigit() and len(number) < 10:
            return int(number)
    raise DeviceError(
        f"{repr(spelling[:40]) if isinstance(spelling, str) else f'the {type(spelling).__name__}'} is no device",
        fix='pass "cpu", "cuda", "cuda:1" or a Device',
    )


cdef Device parse_device(object spelling):
    cdef int64_t ordinal = parse_ordinal(spelling)
    return CPU if ordinal < 0 else find_device(ordinal, True)


cdef Device named_device(object spelling):
    if type(spelling) is Device:
        return spelling
    cdef int64_t ordinal = parse_ordinal(spelling)
    return CPU if ordinal < 0 else find_device(ordinal, False)


cdef Device device_with_context():
    cdef Device device, first = cuda_device(0)
    cdef unsigned flags
    cdef int is_active = 0
    for device in cuda_devices:
        if device.context != NULL:
            return device
    for device in cuda_devices[:visible]:
        check(cu().cuDevicePrimaryCtxGetState(device.handle, &flags, &is_active), "cuDevicePrimaryCtxGetState")
        if is_active:
            return device
    return first


cdef int attribute(Device device, int which) except? -1:
    cdef int value = 0
    cuda_device(device.ordinal)
    check(cu().cuDeviceGetAttribute(&value, which, device.handle), "cuDeviceGetAttribute")
    return value


cdef int enter_slowly(Device device) except -1:
    cdef void *context = NULL
    refuse_after_fork()
    if device.context == NULL:
        if not attribute(device, RLX_CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED):
            raise DeviceError(f"{device} has no stream-ordered memory pools", fix="use another card or driver mode")
        check(cu().cuDevicePrimaryCtxRetain(&context, device.handle), "cuDevicePrimaryCtxRetain")
        device.context = context
    check(cu().cuCtxPushCurrent(device.context), "cuCtxPushCurrent")
    return 1


cdef int relax() except -1:
    cdef int mode = RLX_CU_STREAM_CAPTURE_MODE_RELAXED
    check(cu().cuThreadExchangeStreamCaptureMode(&mode), "cuThreadExchangeStreamCaptureMode")
    return mode


cdef int restore(int mode) except -1:
    cdef int result = cu().cuThreadExchangeStreamCaptureMode(&mode)
    if result:
        cu().cuThreadExchangeStreamCaptureMode(&mode)  # tried again, or the thread would stay in relaxed mode
    return check(result, "cuThreadExchangeStreamCaptureMode")


def device_for_work(device):
    """As ``Device(device)``, for a caller that is about to start the driver anyway."""
    return as_device(device)


def cuda_available():
    """Whether a CUDA device can be used. Never raises; ``python -m rlxbuf`` says why not."""
    try:
        return list_devices(False) > 0
    except Exception:
        return False


def devices():
    """The CPU, then each CUDA device that can be used."""
    return [CPU, *cuda_devices[:visible]] if cuda_available() else [CPU]
