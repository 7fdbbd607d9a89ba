/* Symbol look-up and error names: the calls that work before cuInit, and are neither counted nor failed. */
#include <limits.h>

#include "sim.h"

typedef struct {
    const char *name;
    void *function;
    int since, until; /* the versions that select this signature */
} Entry;

#define BETWEEN(name, since, until) {#name, (void *)name, since, until}
#define SINCE(name, since) {#name, (void *)name, since, INT_MAX}

static const Entry entries[] = {
    SINCE(cuInit, 2000),
    SINCE(cuDriverGetVersion, 2020),
    SINCE(cuGetErrorName, 6000),
    SINCE(cuGetErrorString, 6000),
    SINCE(cuGetExportTable, 3000),
    SINCE(cuGetProcAddress, 12000),
    SINCE(cuDeviceGet, 2000),
    SINCE(cuDeviceGetAttribute, 2000),
    SINCE(cuDeviceGetCount, 2000),
    SINCE(cuDeviceGetName, 2000),
    SINCE(cuDevicePrimaryCtxGetState, 7000),
    SINCE(cuDevicePrimaryCtxRelease, 11000),
    SINCE(cuDevicePrimaryCtxRetain, 7000),
    SINCE(cuCtxGetCurrent, 4000),
    BETWEEN(cuCtxGetDevice, 2000, 13000),
    SINCE(cuCtxPopCurrent, 4000),
    SINCE(cuCtxPushCurrent, 4000),
    SINCE(cuCtxSetCurrent, 4000),
    BETWEEN(cuCtxSynchronize, 2000, 13000),
    SINCE(cuMemAlloc, 3020),
    SINCE(cuMemFree, 3020),
    SINCE(cuMemFreeHost, 2000),
    SINCE(cuMemHostAlloc, 2020),
    SINCE(cuPointerGetAttribute, 4000),
    SINCE(cuMemAllocFromPoolAsync, 11020),
    SINCE(cuMemFreeAsync, 11020),
    SINCE(cuMemPoolCreate, 11020),
    SINCE(cuMemPoolDestroy, 11020),
    SINCE(cuMemPoolGetAttribute, 11020),
    SINCE(cuMemPoolSetAttribute, 11020),
    SINCE(cuMemPoolTrimTo, 11020),
    SINCE(cuMemcpyAsync, 4000),
    SINCE(cuMemcpyDtoH, 3020),
    SINCE(cuMemcpyHtoD, 3020),
    SINCE(cuMemcpyPeerAsync, 4000),
    SINCE(cuMemsetD8Async, 3020),
    SINCE(cuStreamCreate, 2000),
    SINCE(cuStreamDestroy, 4000),
    BETWEEN(cuStreamGetCtx, 9020, 12050),
    SINCE(cuStreamQuery, 2000),
    SINCE(cuStreamSynchronize, 2000),
    SINCE(cuStreamWaitEvent, 3020),
    SINCE(cuStreamBeginCapture, 10010),
    SINCE(cuStreamEndCapture, 10000),
    SINCE(cuStreamIsCapturing, 10000),
    {"cuStreamGetCaptureInfo", (void *)cuStreamGetCaptureInfo_11030, 11030, 12030},
    {"cuStreamGetCaptureInfo", (void *)cuStreamGetCaptureInfo_12030, 12030, INT_MAX},
    SINCE(cuThreadExchangeStreamCaptureMode, 10010),
    SINCE(cuEventCreate, 2000),
    SINCE(cuEventDestroy, 4000),
    SINCE(cuEventElapsedTime, 2000),
    SINCE(cuEventQuery, 2000),
    SINCE(cuEventRecord, 2000),
    SINCE(cuEventSynchronize, 2000),
    SINCE(cuModuleGetFunction, 2000),
    SINCE(cuModuleLoadData, 2000),
    SINCE(cuModuleUnload, 2000),
    SINCE(cuFuncGetAttribute, 2020),
    SINCE(cuFuncSetAttribute, 9000),
    SINCE(cuLaunchKernel, 4000),
    SINCE(cuGraphAddKernelNode, 12000),
    SINCE(cuGraphAddMemcpyNode, 10000),
    SINCE(cuGraphAddMemsetNode, 10000),
    SINCE(cuGraphCreate, 10000),
    SINCE(cuGraphDestroy, 10000),
    SINCE(cuGraphExecDestroy, 10000),
    SINCE(cuGraphInstantiateWithFlags, 11040),
    SINCE(cuGraphLaunch, 10000),
    SINCE(cuGraphRetainUserObject, 11030),
    SINCE(cuUserObjectCreate, 11030),
    SINCE(cuUserObjectRelease, 11030),
};

CUresult cuGetProcAddress(const char *symbol, void **function, int version, cuuint64_t flags,
                          CUdriverProcAddressQueryResult *status) {
    REQUIRE(symbol && function && flags <= CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM);
    /* The variants in which stream 0 is the per-thread stream are not modelled, so they are not found. */
    bool modelled = flags != CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
    *function = NULL;
    for (const Entry *entry = entries; modelled && entry < entries + COUNT_OF(entries); entry++)
        if (entry->since <= version && version < entry->until && strcmp(entry->name, symbol) == 0)
            *function = entry->function;
    if (status) *status = *function ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    return CUDA_SUCCESS;
}

/* NVRTC calls this without checking that it exists. */
CUresult cuGetExportTable(const void **table, const CUuuid *id) {
    (void)id;
    if (table) *table = NULL;
    return CUDA_ERROR_NOT_SUPPORTED;
}

#define ERROR(name, text) {CUDA_ERROR_##name, "CUDA_ERROR_" #name, text}

static const struct {
    CUresult code;
    const char *name, *text;
} errors[] = {
    {CUDA_SUCCESS, "CUDA_SUCCESS", "no error"},
    ERROR(INVALID_VALUE, "invalid argument"),
    ERROR(OUT_OF_MEMORY, "out of memory"),
    ERROR(NOT_INITIALIZED, "the driver is not initialised"),
    ERROR(DEINITIALIZED, "the driver is shutting down"),
    ERROR(NO_DEVICE, "no device is visible"),
    ERROR(INVALID_DEVICE, "no such device"),
    ERROR(INVALID_IMAGE, "the module image is invalid"),
    ERROR(INVALID_CONTEXT, "no valid context is current"),
    ERROR(NO_BINARY_FOR_GPU, "the module was compiled for another device"),
    ERROR(ECC_UNCORRECTABLE, "uncorrectable memory error"),
    ERROR(INVALID_PTX, "the PTX could not be compiled"),
    ERROR(UNSUPPORTED_PTX_VERSION, "the PTX is too new for this driver"),
    ERROR(INVALID_HANDLE, "invalid handle"),
    ERROR(ILLEGAL_STATE, "the object is in the wrong state"),
    ERROR(NOT_FOUND, "no such symbol"),
    ERROR(NOT_READY, "the work has not finished"),
    ERROR(ILLEGAL_ADDRESS, "illegal memory access"),
    ERROR(LAUNCH_OUT_OF_RESOURCES, "the launch needs too many resources"),
    ERROR(LAUNCH_TIMEOUT, "the kernel timed out"),
    ERROR(CONTEXT_IS_DESTROYED, "the context is destroyed"),
    ERROR(ASSERT, "an assertion failed on the device"),
    ERROR(HARDWARE_STACK_ERROR, "call stack error"),
    ERROR(ILLEGAL_INSTRUCTION, "illegal instruction"),
    ERROR(MISALIGNED_ADDRESS, "misaligned address"),
    ERROR(INVALID_ADDRESS_SPACE, "address in the wrong space"),
    ERROR(INVALID_PC, "invalid program counter"),
    ERROR(LAUNCH_FAILED, "the kernel failed"),
    ERROR(NOT_PERMITTED, "not permitted"),
    ERROR(NOT_SUPPORTED, "not supported"),
    ERROR(SYSTEM_DRIVER_MISMATCH, "the driver's parts do not match"),
    ERROR(STREAM_CAPTURE_UNSUPPORTED, "not permitted during a capture"),
    ERROR(STREAM_CAPTURE_INVALIDATED, "an earlier error invalidated the capture"),
    ERROR(STREAM_CAPTURE_MERGE, "two captures would merge"),
    ERROR(STREAM_CAPTURE_UNMATCHED, "the capture began on another stream"),
    ERROR(STREAM_CAPTURE_UNJOINED, "a forked stream has not rejoined the capture"),
    ERROR(STREAM_CAPTURE_ISOLATION, "the dependency would cross the capture's boundary"),
    ERROR(STREAM_CAPTURE_IMPLICIT, "the legacy stream would depend on a capturing stream"),
    ERROR(CAPTURED_EVENT, "the event was last recorded in a capture"),
    ERROR(STREAM_CAPTURE_WRONG_THREAD, "the capture began on another thread"),
    ERROR(UNKNOWN, "unknown error"),
};

static CUresult describe(CUresult code, bool as_name, const char **text) {
    REQUIRE(text);
    *text = NULL;
    for (size_t i = 0; i < COUNT_OF(errors); i++)
        if (errors[i].code == code) *text = as_name ? errors[i].name : errors[i].text;
    return *text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorName(CUresult code, const char **name) { return describe(code, true, name); }
CUresult cuGetErrorString(CUresult code, const char **text) { return describe(code, false, text); }
