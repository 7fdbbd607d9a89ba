/* Modules, functions and the checks on a launch. */
#include "sim.h"

typedef struct Function {
    CUfunction handle;
    Module *module;
    const KernelImage *image;
    u32 max_dynamic_shared_bytes;
} Function;

void module_release(Module *module) {
    if (--module->refs == 0) free(module);
}

CUresult cuModuleLoadData(CUmodule *handle, const void *cubin) {
    ENTER();
    require_no_gil();
    CURRENT(context);
    REQUIRE(handle && cubin);
    const ModuleImage *image;
    TRY(translate_cubin(cubin, &image));
    if (image->target != COMPUTE_CAPABILITY) return CUDA_ERROR_NO_BINARY_FOR_GPU;

    Block *globals = NULL;
    if (image->global_bytes) {
        globals = block_new(context, image->global_bytes);
        if (!globals) return CUDA_ERROR_OUT_OF_MEMORY;
        globals->module_data = true;
        image->initialise(memset(block_bytes(globals), 0, image->global_bytes), globals->base);
    }
    Module *module = allocate(sizeof *module);
    *module = (Module){1, context, true, image, globals, allocate(image->kernel_count * sizeof(Function))};
    for (u32 i = 0; i < image->kernel_count; i++) {
        const KernelImage *kernel = &image->kernels[i];
        Function *function = &module->functions[i];
        *function = (Function){handle_open(FUNCTION, function), module, kernel,
                               DEFAULT_SHARED_BYTES - kernel->static_shared_bytes};
    }
    *handle = handle_open(MODULE, module);
    return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule handle) {
    ENTER();
    require_no_gil();
    CURRENT(context);
    RESOLVE(Module, module, handle, MODULE);
    TRY(capture_check_unsafe_call());
    /* Launches already queued finish first. A graph that is launched later finds the code gone. */
    if (module->refs > 1) run_everything();
    for (u32 i = 0; i < module->image->kernel_count; i++) handle_close(module->functions[i].handle);
    free(module->functions);
    if (module->globals) block_delete(module->globals);
    module->loaded = false;
    module_release(module);
    handle_close(handle);
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule handle, const char *name) {
    ENTER();
    require_no_gil();
    REQUIRE(function && name);
    RESOLVE(Module, module, handle, MODULE);
    TRY(context_usable(module->context));
    for (u32 i = 0; i < module->image->kernel_count; i++) {
        if (strcmp(module->image->kernels[i].name, name) != 0) continue;
        *function = module->functions[i].handle;
        return CUDA_SUCCESS;
    }
    return CUDA_ERROR_NOT_FOUND;
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction handle) {
    ENTER();
    REQUIRE(value);
    RESOLVE(Function, function, handle, FUNCTION);
    switch (attribute) {
    case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK: *value = (int)function->image->max_threads; break;
    case CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES: *value = (int)function->image->static_shared_bytes; break;
    case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES: *value = (int)function->max_dynamic_shared_bytes; break;
    default: violation("cuFuncGetAttribute: attribute %d is not modelled", attribute); return CUDA_ERROR_INVALID_VALUE;
    }
    return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction handle, CUfunction_attribute attribute, int value) {
    ENTER();
    RESOLVE(Function, function, handle, FUNCTION);
    if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) {
        violation("cuFuncSetAttribute: attribute %d is not modelled", attribute);
        return CUDA_ERROR_INVALID_VALUE;
    }
    REQUIRE(value >= 0 && (u32)value <= OPT_IN_SHARED_BYTES - function->image->static_shared_bytes);
    function->max_dynamic_shared_bytes = (u32)value;
    return CUDA_SUCCESS;
}

CUresult launch_prepare(const CUDA_KERNEL_NODE_PARAMS *p, const Context *context, Work *work) {
    static const u32 max_grid[] = {0x7fffffff, 65535, 65535}, max_block[] = {1024, 1024, 64};
    RESOLVE(Function, function, p->func, FUNCTION);
    if (function->module->context != context) return CUDA_ERROR_INVALID_HANDLE;
    const KernelImage *image = function->image;
    Launch launch = {
        .module = function->module,
        .image = image,
        .grid = {p->gridDimX, p->gridDimY, p->gridDimZ},
        .block = {p->blockDimX, p->blockDimY, p->blockDimZ},
        .shared_bytes = p->sharedMemBytes,
    };
    for (int axis = 0; axis < 3; axis++) {
        REQUIRE(launch.grid[axis] && launch.grid[axis] <= max_grid[axis]);
        REQUIRE(launch.block[axis] && launch.block[axis] <= max_block[axis]);
    }
    REQUIRE(launch.block[0] * launch.block[1] * launch.block[2] <= image->max_threads);
    REQUIRE(launch.shared_bytes <= function->max_dynamic_shared_bytes && image->param_bytes <= MAX_PARAM_BYTES);
    REQUIRE(!p->extra && (p->kernelParams || image->param_count == 0));
    for (u32 i = 0; i < image->param_count; i++) REQUIRE(p->kernelParams[i]);

    launch.params = allocate(image->param_bytes);
    for (u32 i = 0; i < image->param_count; i++)
        memcpy(launch.params + image->params[i][0], p->kernelParams[i], image->params[i][1]);
    launch.module->refs++;
    *work = (Work){WORK_LAUNCH, .launch = launch};
    return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream handle, void **params,
                        void **extra) {
    ENTER();
    CURRENT(context);
    Stream *stream;
    TRY(stream_use(handle, &stream));
    if (stream->context != context) return CUDA_ERROR_INVALID_HANDLE;
    CUDA_KERNEL_NODE_PARAMS request = {
        function, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes, params, extra, NULL, NULL,
    };
    Work work;
    TRY(launch_prepare(&request, context, &work));
    stream_issue(stream, work);
    return CUDA_SUCCESS;
}
