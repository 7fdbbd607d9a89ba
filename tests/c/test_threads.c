/* The worker pool: every task once, nesting, many callers, the workers' state, and fork. */
#define _DEFAULT_SOURCE
#include <fenv.h>
#include <signal.h>

#include "cpus.h"
#include "sizes.h"
#include "support.h"
#include "threads.h"

#if defined(__SANITIZE_THREAD__)
#define UNDER_TSAN 1
#elif defined(__has_feature)
#define UNDER_TSAN __has_feature(thread_sanitizer)
#else
#define UNDER_TSAN 0
#endif

enum { MOST_TASKS = 300, CALLERS = 8, TEAM = 4 };

static int quick;
static _Atomic int forking;

/* Not atomic, so that ThreadSanitizer checks that a job's writes are visible when it returns. */
static void count_task(void *counts, int64_t task) { ((int *)counts)[task]++; }

static void check_tasks_run_once(int tasks) {
    int counts[MOST_TASKS + 1] = {0};
    rlx_parallel_for(tasks, count_task, counts);
    for (int k = 0; k <= MOST_TASKS; k++) CHECK(counts[k] == (k < tasks), "task %d of %d: %d", k, tasks, counts[k]);
}

static void test_every_task_runs_once(void) {
    const int teams[] = {1, 2, 3, 16, 64, 2};
    for (size_t k = 0; k < LENGTH(teams); k++) {
        rlx_set_num_threads(teams[k]);
        CHECK(rlx_num_threads() == teams[k], "%d threads", rlx_num_threads());
        for (int tasks = 0; tasks <= MOST_TASKS; tasks += 1 + tasks / 4) check_tasks_run_once(tasks);
    }
}

typedef struct {
    pthread_t caller;
    _Atomic int arrived, inside;
} meeting;

/* The first TEAM tasks wait for each other, so the job ends only if that many threads take part. */
static void meet_task(void *context, int64_t task) {
    meeting *m = context;
    CHECK(++m->inside <= TEAM, "more than %d threads joined", TEAM);
    for (m->arrived++; task < TEAM && m->arrived < TEAM;) usleep(100);
    if (!pthread_equal(pthread_self(), m->caller)) {
        sigset_t blocked;
        pthread_sigmask(SIG_BLOCK, NULL, &blocked);
        CHECK(sigismember(&blocked, SIGINT) && !sigismember(&blocked, SIGSEGV), "a worker's signal mask");
        volatile float one = 1, tiny = 1e-30f;
        CHECK(one + tiny == 1, "a worker inherited its creator's rounding mode");
    }
    usleep(100);
    m->inside--;
}

static void test_the_chosen_number_of_threads_take_part(void) {
    meeting m = {.caller = pthread_self()};
    rlx_set_num_threads(TEAM);
    alarm(120);
    rlx_parallel_for(8 * TEAM, meet_task, &m);
    alarm(0);
    CHECK(m.arrived == 8 * TEAM, "%d tasks ran", m.arrived);
}

static void nested_task(void *unused, int64_t task) {
    (void)unused;
    check_tasks_run_once((int)task);
}

static void *call_often(void *id) {
    for (int round = 0; round < (quick ? 50 : 3000); round++) {
        check_tasks_run_once((round * 7 + (int)(intptr_t)id) % MOST_TASKS);
        if (round % 16 == 0) rlx_parallel_for(10, nested_task, NULL);
    }
    return NULL;
}

static void *call_while_forking(void *unused) {
    while (forking) check_tasks_run_once(MOST_TASKS);
    return unused;
}

static void work_in_child(void) {
    /* ThreadSanitizer and qemu cannot start a thread after a fork from several. */
    if (quick || UNDER_TSAN) rlx_set_num_threads(1);
    else test_the_chosen_number_of_threads_take_part();
    check_tasks_run_once(MOST_TASKS);
}

static void fork_often(void) {
    for (int k = 0; k < (quick ? 3 : 20); k++) in_child(work_in_child);
    forking = 0;
}

static void round_upward(void) {
#if defined(__x86_64__)
    _mm_setcsr(_mm_getcsr() | _MM_ROUND_UP);
#elif defined(__aarch64__)
    __asm__ volatile("msr fpcr, %0" ::"r"((uint64_t)FE_UPWARD));
#endif
}

int main(int argc, char **argv) {
    quick = is_quick(argc, argv);
    CHECK(rlx_num_threads() == rlx_smaller(rlx_usable_cpus(), RLX_MAX_THREADS), "%d by default", rlx_num_threads());
    round_upward();
    test_the_chosen_number_of_threads_take_part();
    (void)rlx_fp_enter();
    test_every_task_runs_once();
    test_the_chosen_number_of_threads_take_part(); /* now with more workers than seats */
    on_threads(CALLERS, call_often, NULL);
    forking = 1;
    on_threads(2, call_while_forking, fork_often);
    printf("the worker pool passes\n");
    return 0;
}
