/* The part of the CUDA driver API that rlxbuf calls, as of CUDA 12.0. It is declared here so that building needs no
 * CUDA headers; a test holds these declarations against NVIDIA's. */
#ifndef RLX_CUDA_DRIVER_H
#define RLX_CUDA_DRIVER_H

#include <stddef.h>

#define RLX_CU_API_VERSION 12000
#define RLX_CU_STREAM_LEGACY ((void *)1)
#define RLX_CU_STREAM_PER_THREAD ((void *)2)

enum {
    RLX_CUDA_ERROR_OUT_OF_MEMORY = 2,
    RLX_CUDA_ERROR_DEINITIALIZED = 4,
    RLX_CUDA_ERROR_NOT_READY = 600,
    RLX_CUDA_ERROR_STREAM_CAPTURE_IMPLICIT = 906,
    RLX_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75,
    RLX_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76,
    RLX_CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED = 115,
    RLX_CU_EVENT_DISABLE_TIMING = 2,
    RLX_CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK = 0,
    RLX_CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8,
    RLX_CU_GRAPH_USER_OBJECT_MOVE = 1,
    RLX_CU_MEM_ALLOCATION_TYPE_PINNED = 1,
    RLX_CU_MEM_LOCATION_TYPE_DEVICE = 1,
    RLX_CU_MEMHOSTALLOC_PORTABLE = 1,
    RLX_CU_MEMORYTYPE_UNIFIED = 4,
    RLX_CU_MEMPOOL_ATTR_RELEASE_THRESHOLD = 4,
    RLX_CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT = 5,
    RLX_CU_MEMPOOL_ATTR_USED_MEM_CURRENT = 7,
    RLX_CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL = 9,
    RLX_CU_STREAM_CAPTURE_MODE_RELAXED = 2,
    RLX_CU_STREAM_CAPTURE_STATUS_NONE = 0,
    RLX_CU_STREAM_NON_BLOCKING = 1,
    RLX_CU_USER_OBJECT_NO_DESTRUCTOR_SYNC = 1,
};

typedef struct {
    int allocType, handleTypes;
    struct {
        int type, id;
    } location;
    void *win32SecurityAttributes;
    unsigned char reserved[64];
} rlx_cu_pool_props;

typedef struct {
    void *func;
    unsigned gridDimX, gridDimY, gridDimZ, blockDimX, blockDimY, blockDimZ, sharedMemBytes;
    void **kernelParams, **extra;
    void *kern, *ctx;
} rlx_cu_kernel_node;

typedef struct {
    size_t srcXInBytes, srcY, srcZ, srcLOD;
    int srcMemoryType;
    const void *srcHost, *srcDevice;
    void *srcArray, *reserved0;
    size_t srcPitch, srcHeight;
    size_t dstXInBytes, dstY, dstZ, dstLOD;
    int dstMemoryType;
    void *dstHost, *dstDevice, *dstArray, *reserved1;
    size_t dstPitch, dstHeight;
    size_t WidthInBytes, Height, Depth;
} rlx_cu_memcpy_node;

/* Handles and device addresses are all `void *`, enumerations `int`. */
#define RLX_CU_FUNCTIONS(X)                                                                                          \
    X(cuGetErrorName, (int, const char **))                                                                          \
    X(cuGetErrorString, (int, const char **))                                                                        \
    X(cuInit, (unsigned))                                                                                            \
    X(cuDeviceGetCount, (int *))                                                                                     \
    X(cuDeviceGet, (int *, int))                                                                                     \
    X(cuDeviceGetName, (char *, int, int))                                                                           \
    X(cuDeviceGetAttribute, (int *, int, int))                                                                       \
    X(cuDevicePrimaryCtxRetain, (void **, int))                                                                      \
    X(cuDevicePrimaryCtxGetState, (int, unsigned *, int *))                                                          \
    X(cuCtxGetCurrent, (void **))                                                                                    \
    X(cuCtxPushCurrent, (void *))                                                                                    \
    X(cuCtxPopCurrent, (void **))                                                                                    \
    X(cuCtxSynchronize, (void))                                                                                      \
    X(cuMemPoolCreate, (void **, const rlx_cu_pool_props *))                                                         \
    X(cuMemPoolSetAttribute, (void *, int, void *))                                                                  \
    X(cuMemPoolGetAttribute, (void *, int, void *))                                                                  \
    X(cuMemPoolTrimTo, (void *, size_t))                                                                             \
    X(cuMemAllocFromPoolAsync, (void **, size_t, void *, void *))                                                    \
    X(cuMemFreeAsync, (void *, void *))                                                                              \
    X(cuMemAlloc, (void **, size_t))                                                                                 \
    X(cuMemHostAlloc, (void **, size_t, unsigned))                                                                   \
    X(cuMemFreeHost, (void *))                                                                                       \
    X(cuMemcpyAsync, (void *, const void *, size_t, void *))                                                         \
    X(cuMemcpyPeerAsync, (void *, void *, const void *, void *, size_t, void *))                                     \
    X(cuMemsetD8Async, (void *, unsigned char, size_t, void *))                                                      \
    X(cuPointerGetAttribute, (void *, int, const void *))                                                            \
    X(cuStreamCreate, (void **, unsigned))                                                                           \
    X(cuStreamDestroy, (void *))                                                                                     \
    X(cuStreamSynchronize, (void *))                                                                                 \
    X(cuStreamWaitEvent, (void *, void *, unsigned))                                                                 \
    X(cuStreamGetCtx, (void *, void **))                                                                             \
    X(cuStreamIsCapturing, (void *, int *))                                                                          \
    X(cuStreamGetCaptureInfo, (void *, int *, unsigned long long *, void **, void *const **, size_t *))              \
    X(cuThreadExchangeStreamCaptureMode, (int *))                                                                    \
    X(cuEventCreate, (void **, unsigned))                                                                            \
    X(cuEventRecord, (void *, void *))                                                                               \
    X(cuEventQuery, (void *))                                                                                        \
    X(cuEventSynchronize, (void *))                                                                                  \
    X(cuEventElapsedTime, (float *, void *, void *))                                                                 \
    X(cuEventDestroy, (void *))                                                                                      \
    X(cuModuleLoadData, (void **, const void *))                                                                     \
    X(cuModuleUnload, (void *))                                                                                      \
    X(cuModuleGetFunction, (void **, void *, const char *))                                                          \
    X(cuFuncGetAttribute, (int *, int, void *))                                                                      \
    X(cuFuncSetAttribute, (void *, int, int))                                                                        \
    X(cuLaunchKernel,                                                                                                \
      (void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *, void **, void **))      \
    X(cuGraphCreate, (void **, unsigned))                                                                            \
    X(cuGraphAddKernelNode, (void **, void *, void *const *, size_t, const rlx_cu_kernel_node *))                    \
    X(cuGraphAddMemcpyNode, (void **, void *, void *const *, size_t, const rlx_cu_memcpy_node *, void *))            \
    X(cuGraphInstantiateWithFlags, (void **, void *, unsigned long long))                                            \
    X(cuGraphLaunch, (void *, void *))                                                                               \
    X(cuGraphExecDestroy, (void *))                                                                                  \
    X(cuGraphDestroy, (void *))                                                                                      \
    X(cuUserObjectCreate, (void **, void *, void (*)(void *), unsigned, unsigned))                                   \
    X(cuUserObjectRelease, (void *, unsigned))                                                                       \
    X(cuGraphRetainUserObject, (void *, void *, unsigned, unsigned))

#define RLX_CU_MEMBER(name, params) int(*name) params;
typedef struct {
    RLX_CU_FUNCTIONS(RLX_CU_MEMBER)
} rlx_cu_driver;

/* The names in the table's order, separated by spaces. */
#define RLX_CU_NAME(name, params) #name " "
#define RLX_CU_NAMES RLX_CU_FUNCTIONS(RLX_CU_NAME)

#endif
