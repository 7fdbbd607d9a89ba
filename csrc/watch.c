#define _POSIX_C_SOURCE 200809L
#include "watch.h"

#include "clock.h"
#include "cpu.h"

/* Taking the lock from a busy thread costs 5 ms. */
enum { CHECK_INTERVAL_NS = 40000000 };

static rlx_interpreter python;
static pthread_t main_thread;
static _Atomic int main_thread_is_known;
static pthread_key_t current; /* not _Thread_local, whose first use in a thread aborts if memory has run out */

void rlx_set_interpreter(rlx_interpreter interpreter) { python = interpreter; }

void rlx_set_main_thread(void) {
    main_thread = pthread_self();
    main_thread_is_known = 1;
}

__attribute__((constructor)) static void prepare_watches(void) {
    pthread_key_create(&current, NULL);
    pthread_atfork(NULL, NULL, rlx_set_main_thread);
}

rlx_watch *rlx_watch_current(void) { return pthread_getspecific(current); }
void rlx_watch_set_current(rlx_watch *watch) { pthread_setspecific(current, watch); }

void rlx_watch_begin(rlx_watch *watch) {
    *watch = (rlx_watch){.outer = rlx_watch_current(), .owner = pthread_self()};
    rlx_watch_set_current(watch);
}

void rlx_watch_unlock(rlx_watch *watch) {
    if (!watch->unlocked && python.unlock) watch->unlocked = python.unlock();
}

static void lock(rlx_watch *watch) {
    if (watch->unlocked) python.lock(watch->unlocked);
    watch->unlocked = NULL;
}

int rlx_watch_end(rlx_watch *watch) {
    rlx_watch_set_current(watch->outer);
    lock(watch);
    if (watch->held_ctrl_c) python.press_ctrl_c();
    return watch->stopped;
}

static int a_handler_raises(rlx_watch *watch) {
    if (watch->in_step && !(python.take_ctrl_c() && watch->held_ctrl_c++)) return 0;
    if (watch->held_ctrl_c) python.press_ctrl_c();
    watch->held_ctrl_c = 0;
    return python.run_signal_handlers() != 0;
}

static void check_signals(rlx_watch *watch) {
    rlx_watch_set_current(NULL); /* a handler's own calls are no part of this one */
    lock(watch);
    if (a_handler_raises(watch)) watch->stopped = 1;
    rlx_watch_unlock(watch);
    rlx_watch_set_current(watch);
    (void)rlx_fp_enter(); /* a handler may have changed the state */
}

int rlx_watch_stops(rlx_watch *watch) {
    if (!watch) return 0;
    /* Other threads have no signals to handle, and at exit would end inside `lock` with workers still in their job. */
    int handles_signals = pthread_equal(watch->owner, pthread_self()) && main_thread_is_known &&
                          pthread_equal(watch->owner, main_thread) && python.lock;
    if (handles_signals && !watch->stopped) {
        int64_t now = rlx_coarse_ns();
        if (!watch->next_check_ns) watch->next_check_ns = now + CHECK_INTERVAL_NS;
        if (now >= watch->next_check_ns || (watch->held_ctrl_c && !watch->in_step)) {
            check_signals(watch);
            watch->next_check_ns = rlx_coarse_ns() + CHECK_INTERVAL_NS;
        }
    }
    return atomic_load_explicit(&watch->stopped, memory_order_relaxed);
}
