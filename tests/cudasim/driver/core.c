/* Entry to every call, the handle table, and the controls that the Python package reaches through ctypes. */
#include <dlfcn.h>
#include <stdarg.h>
#include <unistd.h>

#include "sim.h"

enum { MAX_VIOLATIONS = 200 };

typedef struct {
    void *object;
    Kind kind;
    u32 generation;
} Slot;

pthread_mutex_t sim_lock = PTHREAD_MUTEX_INITIALIZER;
bool initialised;
long live[KIND_COUNT];

static bool forked;
static Counter *counters;
static __thread char current_call[64];
static u64 calls_until_failure;
static CUresult injected_code;
static char injected_into[sizeof current_call];
static VECTOR(char *) violations;
static VECTOR(Slot) slots;
static VECTOR(size_t) vacant_slots;

static void lock(void) { pthread_mutex_lock(&sim_lock); }
static void unlock(void) { pthread_mutex_unlock(&sim_lock); }

static void after_fork_in_child(void) {
    forked = initialised;
    violations.count = 0;
    unlock();
}

__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(lock, unlock, after_fork_in_child); }

static void *checked(void *memory) {
    if (!memory) {
        fputs("cudasim: out of host memory\n", stderr);
        abort();
    }
    return memory;
}

void *allocate(size_t bytes) { return checked(calloc(1, bytes ? bytes : 1)); }

void *duplicate(const void *source, size_t bytes) {
    return bytes ? memcpy(checked(malloc(bytes)), source, bytes) : NULL;
}

void *grow(void *items, size_t count, size_t *capacity, size_t item_size) {
    if (count < *capacity) return items;
    *capacity = count ? 2 * count : 2;
    return checked(realloc(items, *capacity * item_size));
}

void violation(const char *format, ...) {
    char text[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    if (getenv("CUDASIM_VERBOSE")) fprintf(stderr, "cudasim: %s\n", text);
    if (violations.count < MAX_VIOLATIONS) PUSH(violations, duplicate(text, strlen(text) + 1));
}

void require_no_gil(void) {
    int (*holds_gil)(void) = (int (*)(void))dlsym(RTLD_DEFAULT, "PyGILState_Check");
    if (holds_gil && holds_gil()) violation("%s may wait for the device, and was called with the GIL", current_call);
}

/* Hardware would have crashed or given wrong values, so a process that has not taken its violations fails. */
__attribute__((destructor)) static void fail_for_violations(void) {
    if (pthread_mutex_trylock(&sim_lock) != 0) return; /* a daemon thread is inside a call */
    for (size_t i = 0; i < violations.count; i++) fprintf(stderr, "cudasim: %s\n", violations.at[i]);
    if (violations.count) _exit(70);
    unlock();
}

/* cuda.h renames functions with suffixes such as _v2, which callers do not spell. */
static size_t unversioned_length(const char *function) { return strcspn(function, "_"); }

CUresult call_begin(Counter *counter, bool needs_init) {
    lock();
    size_t length = unversioned_length(counter->function);
    memcpy(current_call, counter->function, length);
    current_call[length] = '\0';
    if (counter->calls++ == 0) {
        counter->next = counters;
        counters = counter;
    }
    if (in_user_object_destructor()) {
        violation("%s: called from a user object's destructor", current_call);
        return CUDA_ERROR_NOT_PERMITTED;
    }
    if (calls_until_failure && --calls_until_failure == 0) {
        strcpy(injected_into, current_call);
        return injected_code;
    }
    bool version_query = strcmp(current_call, "cuDriverGetVersion") == 0;
    return (forked && !version_query) || (needs_init && !initialised) ? CUDA_ERROR_NOT_INITIALIZED : CUDA_SUCCESS;
}

void call_end(const CUresult *unused) {
    (void)unused;
    unlock();
}

const char *call_name(void) { return current_call; }

/* A handle is a slot and its generation, so a stale one never names a newer object. It fits in 47 bits, as a pointer
 * does, and is never one of the small numbers that name the default streams. */
static u64 handle_value(size_t slot) { return (u64)(slots.at[slot].generation % 0x7fff + 1) << 32 | slot << 4; }
static size_t handle_slot(const void *handle) { return (u32)(u64)handle >> 4; }

void *handle_open(Kind kind, void *object) {
    size_t slot = vacant_slots.count ? vacant_slots.at[--vacant_slots.count] : slots.count;
    if (slot == slots.count) PUSH(slots, (Slot){0});
    slots.at[slot].object = object;
    slots.at[slot].kind = kind;
    live[kind]++;
    return (void *)handle_value(slot);
}

void handle_close(const void *handle) {
    Slot *slot = &slots.at[handle_slot(handle)];
    live[slot->kind]--;
    slot->object = NULL;
    slot->generation++;
    PUSH(vacant_slots, handle_slot(handle));
}

void *handle_object(const void *handle, Kind kind) {
    size_t slot = handle_slot(handle);
    if (slot < slots.count && handle_value(slot) == (u64)handle && slots.at[slot].kind == kind && slots.at[slot].object)
        return slots.at[slot].object;
    violation("%s: handle %p is destroyed, of another kind or made up", current_call, handle);
    return NULL;
}

EXPORT long cudasim_live(int kind) {
    lock();
    if (!forked) wait_for_destructors();
    long count = live[kind];
    unlock();
    return count;
}

EXPORT u64 cudasim_calls(const char *name) {
    u64 total = 0;
    lock();
    for (const Counter *counter = counters; counter; counter = counter->next) {
        size_t length = unversioned_length(counter->function);
        if (!name || (strlen(name) == length && memcmp(name, counter->function, length) == 0)) total += counter->calls;
    }
    unlock();
    return total;
}

EXPORT void cudasim_fail_call(u64 nth, int code) {
    lock();
    calls_until_failure = nth;
    injected_code = (CUresult)code;
    if (nth) injected_into[0] = '\0';
    unlock();
}

EXPORT const char *cudasim_failed_call(void) { return injected_into[0] ? injected_into : NULL; }

EXPORT void cudasim_run_queued_work(void) {
    lock();
    if (!forked) run_everything();
    unlock();
}

EXPORT bool cudasim_take_violation(char *text, size_t size) {
    lock();
    bool found = violations.count > 0;
    if (found) {
        snprintf(text, size, "%s", violations.at[0]);
        free(violations.at[0]);
        ERASE(violations, 0);
    }
    unlock();
    return found;
}

EXPORT void cudasim_clear_fault(void) {
    lock();
    for (int device = 0; device < device_count; device++) {
        if (!contexts[device].fault) continue;
        host_wait_context(&contexts[device]);
        contexts[device].fault = CUDA_SUCCESS;
    }
    unlock();
}
