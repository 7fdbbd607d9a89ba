# The CUDA driver table. See csrc/cuda/driver.h.

from rlxbuf.runtime._core cimport core


cdef extern from "cuda/driver.h" nogil:
    const char *RLX_CU_NAMES
    void *RLX_CU_STREAM_LEGACY
    void *RLX_CU_STREAM_PER_THREAD
    enum:
        RLX_CU_API_VERSION
        RLX_CUDA_ERROR_OUT_OF_MEMORY, RLX_CUDA_ERROR_DEINITIALIZED, RLX_CUDA_ERROR_NOT_READY
        RLX_CUDA_ERROR_STREAM_CAPTURE_IMPLICIT
        RLX_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, RLX_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR
        RLX_CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, RLX_CU_EVENT_DISABLE_TIMING
        RLX_CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, RLX_CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        RLX_CU_GRAPH_USER_OBJECT_MOVE, RLX_CU_MEM_ALLOCATION_TYPE_PINNED, RLX_CU_MEM_LOCATION_TYPE_DEVICE
        RLX_CU_MEMHOSTALLOC_PORTABLE, RLX_CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, RLX_CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT
        RLX_CU_MEMPOOL_ATTR_USED_MEM_CURRENT, RLX_CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        RLX_CU_STREAM_CAPTURE_MODE_RELAXED, RLX_CU_STREAM_CAPTURE_STATUS_NONE, RLX_CU_STREAM_NON_BLOCKING
        RLX_CU_USER_OBJECT_NO_DESTRUCTOR_SYNC

    ctypedef struct rlx_cu_pool_props:
        int allocType
        int location_type "location.type"
        int location_id "location.id"

    ctypedef struct rlx_cu_driver:
        int (*cuGetErrorName)(int, const char **) noexcept nogil
        int (*cuGetErrorString)(int, const char **) noexcept nogil
        int (*cuInit)(unsigned) noexcept nogil
        int (*cuDeviceGetCount)(int *) noexcept nogil
        int (*cuDeviceGet)(int *, int) noexcept nogil
        int (*cuDeviceGetName)(char *, int, int) noexcept nogil
        int (*cuDeviceGetAttribute)(int *, int, int) noexcept nogil
        int (*cuDevicePrimaryCtxRetain)(void **, int) noexcept nogil
        int (*cuDevicePrimaryCtxGetState)(int, unsigned *, int *) noexcept nogil
        int (*cuCtxGetCurrent)(void **) noexcept nogil
        int (*cuCtxPushCurrent)(void *) noexcept nogil
        int (*cuCtxPopCurrent)(void **) noexcept nogil
        int (*cuCtxSynchronize)() noexcept nogil
        int (*cuMemPoolCreate)(void **, const rlx_cu_pool_props *) noexcept nogil
        int (*cuMemPoolSetAttribute)(void *, int, void *) noexcept nogil
        int (*cuMemPoolGetAttribute)(void *, int, void *) noexcept nogil
        int (*cuMemPoolTrimTo)(void *, size_t) noexcept nogil
        int (*cuMemAllocFromPoolAsync)(void **, size_t, void *, void *) noexcept nogil
        int (*cuMemFreeAsync)(void *, void *) noexcept nogil
        int (*cuMemAlloc)(void **, size_t) noexcept nogil
        int (*cuMemsetD8Async)(void *, unsigned char, size_t, void *) noexcept nogil
        int (*cuMemHostAlloc)(void **, size_t, unsigned) noexcept nogil
        int (*cuMemFreeHost)(void *) noexcept nogil
        int (*cuMemcpyAsync)(void *, const void *, size_t, void *) noexcept nogil
        int (*cuPointerGetAttribute)(void *, int, const void *) noexcept nogil
        int (*cuStreamCreate)(void **, unsigned) noexcept nogil
        int (*cuStreamDestroy)(void *) noexcept nogil
        int (*cuStreamSynchronize)(void *) noexcept nogil
        int (*cuStreamWaitEvent)(void *, void *, unsigned) noexcept nogil
        int (*cuStreamGetCtx)(void *, void **) noexcept nogil
        int (*cuStreamIsCapturing)(void *, int *) noexcept nogil
        int (*cuStreamGetCaptureInfo)(void *, int *, unsigned long long *, void **, void *, size_t *) noexcept nogil
        int (*cuThreadExchangeStreamCaptureMode)(int *) noexcept nogil
        int (*cuEventCreate)(void **, unsigned) noexcept nogil
        int (*cuEventRecord)(void *, void *) noexcept nogil
        int (*cuEventQuery)(void *) noexcept nogil
        int (*cuEventSynchronize)(void *) noexcept nogil
        int (*cuEventElapsedTime)(float *, void *, void *) noexcept nogil
        int (*cuEventDestroy)(void *) noexcept nogil
        int (*cuModuleLoadData)(void **, const void *) noexcept nogil
        int (*cuModuleUnload)(void *) noexcept nogil
        int (*cuModuleGetFunction)(void **, void *, const char *) noexcept nogil
        int (*cuFuncGetAttribute)(int *, int, void *) noexcept nogil
        int (*cuFuncSetAttribute)(void *, int, int) noexcept nogil
        int (*cuGraphLaunch)(void *, void *) noexcept nogil
        int (*cuGraphExecDestroy)(void *) noexcept nogil
        int (*cuUserObjectCreate)(void **, void *, void (*)(void *) noexcept nogil, unsigned, unsigned) noexcept nogil
        int (*cuUserObjectRelease)(void *, unsigned) noexcept nogil
        int (*cuGraphRetainUserObject)(void *, void *, unsigned, unsigned) noexcept nogil


cdef inline rlx_cu_driver *cu() noexcept nogil:
    return <rlx_cu_driver *>core.driver
