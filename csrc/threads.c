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
    DEFAULT_MAX_THREADS = 8, /* memory bandwidth is used up by then */
    JOIN_SPINS = 2000,       /* the last task usually ends sooner than a sleep and a wake-up would */
    JOIN_WAIT_NS = 10000000, /* between checks for Ctrl-C */
    WORKER_STACK_BYTES = 8 << 20,
};

typedef struct {
    rlx_task_fn fn;
    void *context;
    rlx_watch *watch;
    int64_t tasks;
    _Atomic int64_t next;
    _Atomic int helpers; /* workers inside this job; changed under the lock */
    int seats;           /* workers that may still join */
} job;

static struct {
    pthread_mutex_t lock;
    pthread_cond_t posted, left;
    job *current;
    int workers;
    pthread_t threads[RLX_MAX_THREADS];
} pool = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, PTHREAD_COND_INITIALIZER, .workers = 0};

static _Atomic int chosen_threads; /* 0 follows the usable CPUs */

int rlx_num_threads(void) {
    int count = atomic_load_explicit(&chosen_threads, memory_order_relaxed);
    return count ? count : (int)rlx_smaller(rlx_usable_cpus(), DEFAULT_MAX_THREADS);
}

void rlx_set_num_threads(int count) { atomic_store_explicit(&chosen_threads, count, memory_order_relaxed); }

static void work_on(job *j) {
    for (int64_t task; (task = atomic_fetch_add_explicit(&j->next, 1, memory_order_relaxed)) < j->tasks;) {
        if (task && rlx_watch_stops(j->watch)) return;
        j->fn(j->context, task);
    }
}

static void *worker(void *unused) {
    (void)rlx_fp_enter(); /* a thread inherits its creator's floating-point state */
    pthread_mutex_lock(&pool.lock);
    for (;;) {
        job *j = pool.current;
        if (!j || j->seats == 0) {
            pthread_cond_wait(&pool.posted, &pool.lock);
            continue;
        }
        j->seats--;
        j->helpers++;
        pthread_mutex_unlock(&pool.lock);
        rlx_watch_set_current(j->watch);
        work_on(j);
        pthread_mutex_lock(&pool.lock);
        j->seats = 0;
        if (--j->helpers == 0) pthread_cond_signal(&pool.left);
    }
    return unused;
}

static void before_fork(void) { pthread_mutex_lock(&pool.lock); }
static void after_fork_in_parent(void) { pthread_mutex_unlock(&pool.lock); }

static void after_fork_in_child(void) {
    job *j = pool.current;
    if (j && j->helpers && j->watch && pthread_equal(j->watch->owner, pthread_self())) {
        j->watch->stopped = 1; /* a signal handler forked, and the tasks that workers had taken are lost */
        j->helpers = 0;
    }
    pool.current = NULL;
    pool.workers = 0;
    pthread_cond_init(&pool.posted, NULL);
    pthread_cond_init(&pool.left, NULL);
    pthread_mutex_unlock(&pool.lock);
}

/* At load, not at the first job: a fork that another thread has already begun skips handlers that are added later. */
__attribute__((constructor)) static void install_fork_handlers(void) {
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

static void start_workers(int wanted) {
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
    while (pool.workers < wanted && pthread_create(&pool.threads[pool.workers], &attributes, worker, NULL) == 0)
        pool.workers++;
    pthread_sigmask(SIG_SETMASK, &saved, NULL);
    pthread_attr_destroy(&attributes);
}

/* A worker would otherwise stay for good on the CPUs that its creator had at the time. */
static void share_affinity(void) {
#if defined(__linux__)
    static cpu_set_t shared;
    cpu_set_t wanted;
    if (sched_getaffinity(0, sizeof wanted, &wanted) != 0 || CPU_EQUAL(&wanted, &shared)) return;
    for (int k = 0; k < pool.workers; k++) pthread_setaffinity_np(pool.threads[k], sizeof wanted, &wanted);
    shared = wanted;
#endif
}

static int post(job *j) {
    int seats = j->seats;
    pthread_mutex_lock(&pool.lock);
    int is_free = !pool.current;
    if (is_free) {
        share_affinity();
        if (pool.workers < seats) start_workers(seats);
        pool.current = j;
    }
    pthread_mutex_unlock(&pool.lock);
    if (is_free) pthread_cond_broadcast(&pool.posted);
    return is_free;
}

static void join(job *j) {
    for (int spin = 0; spin < JOIN_SPINS && atomic_load_explicit(&j->helpers, memory_order_relaxed); spin++)
        rlx_cpu_relax();
    pthread_mutex_lock(&pool.lock);
    j->seats = 0;
    while (j->helpers) {
        int64_t until = rlx_read_clock(CLOCK_REALTIME) + JOIN_WAIT_NS;
        if (!pthread_cond_timedwait(&pool.left, &pool.lock, &(struct timespec){until / 1000000000, until % 1000000000}))
            continue;
        pthread_mutex_unlock(&pool.lock);
        rlx_watch_stops(j->watch);
        pthread_mutex_lock(&pool.lock);
    }
    if (pool.current == j) pool.current = NULL; /* not so in a child that a signal handler forked */
    pthread_mutex_unlock(&pool.lock);
}

void rlx_parallel_for(int64_t tasks, rlx_task_fn fn, void *context) {
    int64_t threads = tasks > 1 ? rlx_num_threads() : 1;
    job j = {fn, context, rlx_watch_current(), tasks, .seats = (int)rlx_smaller(threads, tasks) - 1};
    int shared = j.seats > 0 && post(&j);
    work_on(&j);
    if (shared) join(&j);
}
