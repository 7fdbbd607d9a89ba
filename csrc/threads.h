/* The worker pool: started on first need, asleep when idle, and started again in a forked child. */
#ifndef RLX_THREADS_H
#define RLX_THREADS_H

#include <stdint.h>

#define RLX_MAX_THREADS 256

/* Memory-bound work that reads and writes fewer bytes than this ends before a sleeping worker could help. */
#define RLX_PARALLEL_BYTES ((int64_t)8 << 20)

typedef void (*rlx_task_fn)(void *context, int64_t task);

/* How many threads, the caller among them, share one job. By default: the usable CPUs, at most 8. */
int rlx_num_threads(void);
void rlx_set_num_threads(int count);

/* Runs fn(context, t) for every t in [0, tasks), handed out in rising order, and returns when all have ended.
 * The caller works too, and works alone if the pool is busy or no thread can be started, so calls may nest.
 * Workers keep the default floating-point state, and take on the caller's affinity and watch. Once that watch has
 * stopped, no more tasks begin. */
void rlx_parallel_for(int64_t tasks, rlx_task_fn fn, void *context);

#endif
