/* Devices, their primary contexts and each thread's context stack. */
#include "sim.h"

enum { MAX_CONTEXT_DEPTH = 64 };

Context contexts[MAX_DEVICES];
int device_count;

static __thread Context *stack[MAX_CONTEXT_DEPTH];
static __thread int depth;

/* The list ends at its first entry that names no device. */
static int count_visible_devices(void) {
    const char *list = getenv("CUDA_VISIBLE_DEVICES");
    if (!list) return MAX_DEVICES;
    int count = 0;
    while (count < MAX_DEVICES) {
        char *end;
        long ordinal = strtol(list, &end, 10);
        if (end == list || ordinal < 0 || ordinal >= MAX_DEVICES) break;
        count++;
        if (*end != ',') break;
        list = end + 1;
    }
    return count;
}

CUresult cuInit(unsigned flags) {
    ENTER_AS(false);
    REQUIRE(flags == 0);
    if (initialised) return CUDA_SUCCESS;
    int count = count_visible_devices();
    if (count == 0) return CUDA_ERROR_NO_DEVICE;
    TRY(memory_init());
    for (device_count = 0; device_count < count; device_count++) {
        Context *context = &contexts[device_count];
        context->device = device_count;
        context->legacy = stream_new(context, true, "legacy stream");
    }
    initialised = true;
    return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version) {
    ENTER_AS(false);
    REQUIRE(version);
    *version = CUDA_VERSION;
    return CUDA_SUCCESS;
}

static CUresult device_check(int device) {
    return device >= 0 && device < device_count ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetCount(int *count) {
    ENTER();
    REQUIRE(count);
    *count = device_count;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    ENTER();
    REQUIRE(device);
    TRY(device_check(ordinal));
    *device = ordinal;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int length, CUdevice device) {
    ENTER();
    REQUIRE(name && length > 0);
    TRY(device_check(device));
    snprintf(name, (size_t)length, "Simulated CUDA device");
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    static const struct {
        CUdevice_attribute attribute;
        int value;
    } known[] = {
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, COMPUTE_CAPABILITY / 10},
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, COMPUTE_CAPABILITY % 10},
        /* Few, so that a grid sized by this has to stride over test-sized data. */
        {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 4},
        {CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, 1},
        {CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING, 1},
        {CU_DEVICE_ATTRIBUTE_WARP_SIZE, 32},
        {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, MAX_BLOCK_THREADS},
        {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, 2048},
        {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK, DEFAULT_SHARED_BYTES},
        {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, OPT_IN_SHARED_BYTES},
    };
    ENTER();
    REQUIRE(value);
    TRY(device_check(device));
    for (size_t i = 0; i < COUNT_OF(known); i++) {
        if (known[i].attribute != attribute) continue;
        *value = known[i].value;
        return CUDA_SUCCESS;
    }
    violation("cuDeviceGetAttribute: attribute %d is not modelled", attribute);
    return CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    ENTER();
    REQUIRE(context);
    TRY(device_check(device));
    *context = &contexts[device];
    contexts[device].retains++;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active) {
    ENTER();
    REQUIRE(flags && active);
    TRY(device_check(device));
    *flags = 0, *active = contexts[device].retains > 0;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
    ENTER();
    TRY(device_check(device));
    if (contexts[device].retains == 0) return CUDA_ERROR_INVALID_CONTEXT;
    contexts[device].retains--;
    return CUDA_SUCCESS;
}

CUresult context_check(const Context *context) {
    for (int device = 0; device < device_count; device++)
        if (context == &contexts[device]) return CUDA_SUCCESS;
    return CUDA_ERROR_INVALID_CONTEXT;
}

CUresult context_usable(const Context *context) {
    return context->retains ? context->fault : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

CUresult context_current(Context **context) {
    if (depth == 0) {
        /* Reported as well as returned, because clean-up code has nowhere to send an error. */
        violation("%s: no context is current on this thread", call_name());
        return CUDA_ERROR_INVALID_CONTEXT;
    }
    *context = stack[depth - 1];
    return context_usable(*context);
}

CUresult cuCtxGetCurrent(CUcontext *context) {
    ENTER();
    REQUIRE(context);
    *context = depth ? stack[depth - 1] : NULL;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device) {
    ENTER();
    REQUIRE(device);
    if (depth == 0) return CUDA_ERROR_INVALID_CONTEXT;
    *device = stack[depth - 1]->device;
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
    ENTER();
    if (context) TRY(context_check(context));
    if (depth) depth--;
    if (context) stack[depth++] = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
    ENTER();
    REQUIRE(context);
    TRY(context_check(context));
    if (depth == MAX_CONTEXT_DEPTH) {
        violation("cuCtxPushCurrent: %d contexts pushed and not popped", depth);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    stack[depth++] = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context) {
    ENTER();
    if (depth == 0) return CUDA_ERROR_INVALID_CONTEXT;
    depth--;
    if (context) *context = stack[depth];
    return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void) {
    ENTER();
    require_no_gil();
    CURRENT(context);
    TRY(capture_check_context(context));
    host_wait_context(context);
    pools_release_excess();
    return context->fault;
}
