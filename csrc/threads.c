/* Threads form a tree: each offers a job to a few others, and waits for them at its end. So no cache line is shared
 * by all, and the time to start and to join grows with the logarithm of their number. */
#define _GNU_SOURCE
#include "threads.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>

#include "clock.h"
#include "cpu.h"
#include "cpus.h"
#include "sizes.h"
#include "watch.h"

enum {
    MEMORY_THREADS = 8, /* memory bandwidth is used up by then */
    CHILDREN = 4,
    SPIN_NS = 50000, /* about what a sleep and a wake-up cost */
    SPINS_BETWEEN_YIELDS = 64,
    NS_FOR_AWAKE_THREAD = 10000,
    SLEEP_NS = 10000000, /* between checks for Ctrl-C */
    WORKER_STACK_BYTES = 8 << 20,
};

typedef struct {
    rlx_task_fn fn;
    void *context;
    rlx_watch *watch;
    int64_t tasks;
    int threads;
    _Alignas(RLX_APART_BYTES) _Atomic int64_t next;
} job;

enum { IDLE, OFFERED, WORKING };

typedef struct {
    _Alignas(RLX_APART_BYTES) _Atomic int state;
    _Atomic int sleepers; /* the worker, or the thread that waits for it */
    job *offered;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    pthread_t thread;
} worker;

static worker workers[RLX_MAX_THREADS]; /* but for the first, which stands for the caller */
static _Atomic(job *) current;          /* whoever sets it owns the pool */
static _Atomic int started = 1;
static _Atomic int chosen_threads; /* 0 follows the usable CPUs */

int rlx_num_threads(void) {
    int count = atomic_load_explicit(&chosen_threads, memory_order_relaxed);
    return count ? count : (int)rlx_smaller(rlx_usable_cpus(), RLX_MAX_THREADS);
}

void rlx_set_num_threads(int count) { atomic_store_explicit(&chosen_threads, count, memory_order_relaxed); }

int rlx_threads_for(float ns, int64_t now) {
    static _Atomic int64_t awake_until;
    if (ns < 2 * NS_FOR_AWAKE_THREAD) return 1;
    if (ns > RLX_MAX_THREADS * SPIN_NS) return rlx_num_threads();
    int is_awake = now < atomic_load_explicit(&awake_until, memory_order_relaxed);
    atomic_store_explicit(&awake_until, now + (int64_t)ns + SPIN_NS / 2, memory_order_relaxed);
    int64_t wanted = (int64_t)ns / (is_awake ? NS_FOR_AWAKE_THREAD : SPIN_NS);
    return wanted > 1 ? (int)rlx_smaller(wanted, rlx_num_threads()) : 1;
}

static void set_state(worker *w, int state) {
    w->state = state;
    if (!w->sleepers) return;
    pthread_mutex_lock(&w->lock); /* a sleeper that missed the state is now waiting */
    pthread_mutex_unlock(&w->lock);
    pthread_cond_broadcast(&w->changed);
}

/* It yields, since the thread that it waits for may need this core. */
static int spin_for(const worker *w, int state) {
    for (int64_t until = 0;; sched_yield()) {
        for (int spin = 0; spin < SPINS_BETWEEN_YIELDS; spin++, rlx_cpu_relax())
            if (w->state == state) return 1;
        if (!until) until = rlx_now_ns() + SPIN_NS;
        else if (rlx_now_ns() > until) return 0;
    }
}

/* Only a thread with a `watch` of its own wakes to look at it. */
static void wait_for(worker *w, int state, rlx_watch *watch) {
    while (!spin_for(w, state)) {
        if (watch) rlx_watch_unlock(watch), rlx_watch_stops(watch);
        int64_t until = rlx_read_clock(CLOCK_REALTIME) + SLEEP_NS;
        struct timespec limit = {until / 1000000000, until % 1000000000};
        pthread_mutex_lock(&w->lock);
        w->sleepers++;
        if (w->state != state && watch) pthread_cond_timedwait(&w->changed, &w->lock, &limit);
        else if (w->state != state) pthread_cond_wait(&w->changed, &w->lock);
        w->sleepers--;
        pthread_mutex_unlock(&w->lock);
    }
}

static int run_task(job *j, int64_t task) {
    if (task >= j->tasks || (task && rlx_watch_stops(j->watch))) return 0;
    j->fn(j->context, task);
    return 1;
}

#define EACH_CHILD(child, of, j) \
    for (int child = CHILDREN * (of) + 1; child <= CHILDREN * ((of) + 1) && child < (j)->threads; child++)

static void stand_in(job *j, int absent) {
    run_task(j, absent);
    EACH_CHILD(child, absent, j) stand_in(j, child);
}

static void work_on(job *j, int thread) {
    EACH_CHILD(child, thread, j) workers[child].offered = j, set_state(&workers[child], OFFERED);
    if (run_task(j, thread) && j->tasks > j->threads)
        while (run_task(j, atomic_fetch_add_explicit(&j->next, 1, memory_order_relaxed))) {}
    /* A signal handler may fork in any task of thread 0, and the child's pool may then have another owner. */
    EACH_CHILD(child, thread, j)
        if (current == j && atomic_compare_exchange_strong(&workers[child].state, &(int){OFFERED}, IDLE))
            stand_in(j, child);
    EACH_CHILD(child, thread, j)
        if (current == j) wait_for(&workers[child], IDLE, thread ? NULL : j->watch);
}

static void *serve(void *argument) {
    worker *self = argument;
    (void)rlx_fp_enter(); /* a thread inherits its creator's floating-point state */
    for (;;) {
        wait_for(self, OFFERED, NULL);
        if (!atomic_compare_exchange_strong(&self->state, &(int){OFFERED}, WORKING)) continue;
        rlx_watch_set_current(self->offered->watch);
        work_on(self->offered, (int)(self - workers));
        set_state(self, IDLE);
    }
    return NULL;
}

static void clear(worker *w) {
    w->state = IDLE;
    w->sleepers = 0;
    pthread_mutex_init(&w->lock, NULL);
    pthread_cond_init(&w->changed, NULL);
}

static void after_fork_in_child(void) {
    job *j = current;
    /* A signal handler forked, and the tasks that workers had taken are lost. */
    if (j && j->watch && pthread_equal(j->watch->owner, pthread_self())) j->watch->stopped = 1;
    while (started > 1) clear(&workers[--started]);
    current = NULL;
}

/* At load, not at the first job: a fork that another thread has already begun skips handlers that are added later. */
__attribute__((constructor)) static void install_fork_handler(void) { pthread_atfork(NULL, NULL, after_fork_in_child); }

static void start_workers(int threads) {
    /* Signals must reach the threads that handle them, but a fault in a kernel should still be reported. */
    sigset_t blocked, saved;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    sigdelset(&blocked, SIGFPE);
    sigdelset(&blocked, SIGILL);
    pthread_attr_t attributes;
    if (pthread_attr_init(&attributes) != 0) return;
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_attr_setstacksize(&attributes, WORKER_STACK_BYTES);
    pthread_sigmask(SIG_SETMASK, &blocked, &saved);
    for (worker *w = workers + started; started < threads; w++, started++) {
        clear(w);
        if (pthread_create(&w->thread, &attributes, serve, w) != 0) break;
    }
    pthread_sigmask(SIG_SETMASK, &saved, NULL);
    pthread_attr_destroy(&attributes);
}

/* A worker would otherwise stay for good on the CPUs that its creator had at the time. */
static void share_affinity(void) {
#if defined(__linux__)
    static cpu_set_t shared;
    cpu_set_t wanted;
    if (sched_getaffinity(0, sizeof wanted, &wanted) != 0 || CPU_EQUAL(&wanted, &shared)) return;
    for (int k = 1; k < started; k++) pthread_setaffinity_np(workers[k].thread, sizeof wanted, &wanted);
    shared = wanted;
#endif
}

void rlx_share(int64_t tasks, int threads, rlx_task_fn fn, void *context) {
    job j = {fn, context, rlx_watch_current(), tasks, .threads = 1};
    threads = (int)rlx_smaller(threads, tasks);
    int owns_pool = threads > 1 && atomic_compare_exchange_strong(&current, &(job *){NULL}, &j);
    if (owns_pool) {
        share_affinity();
        if (started < threads) start_workers(threads);
        j.threads = (int)rlx_smaller(threads, started);
    }
    atomic_init(&j.next, j.threads);
    work_on(&j, 0);
    if (owns_pool) atomic_compare_exchange_strong(&current, &(job *){&j}, NULL);
}

void rlx_parallel_for(int64_t tasks, rlx_task_fn fn, void *context) {
    int threads = tasks > 1 ? rlx_num_threads() : 1;
    rlx_share(tasks, chosen_threads ? threads : (int)rlx_smaller(threads, MEMORY_THREADS), fn, context);
}
