/* The worker pool: started on first need, asleep soon after its last job, and started again in a forked child. */
#ifndef RLX_THREADS_H
#define RLX_THREADS_H

#include <stdint.h>

#define RLX_MAX_THREADS 256

/* What threads keep apart, since processors fetch cache lines in pairs. */
#define RLX_APART_BYTES 128

/* Memory-bound work that reads and writes fewer bytes than this ends before a sleeping worker could help. */
#define RLX_PARALLEL_BYTES ((int64_t)8 << 20)

typedef void (*rlx_task_fn)(void *context, int64_t task);

/* How many threads, the caller among them, may share one job. By default: the usable CPUs. */
int rlx_num_threads(void);
void rlx_set_num_threads(int count);

/* How many of them are worth using for work that would take one thread `ns`, and that begins at `now`. Short work gets
 * more if it follows other work so closely that the workers stay awake. */
int rlx_threads_for(float ns, int64_t now);

/* Runs fn(context, t) for every t in [0, tasks), and returns when all have ended. Thread t takes task t if it comes in
 * time, so that it finds its data in its cache, and the other tasks are handed out in rising order.
 * The caller is thread 0, and works alone if the pool is busy or no thread can be started, so calls may nest.
 * Workers keep the default floating-point state, and take on the caller's affinity and watch. Once that watch has
 * stopped, no more tasks begin. */
void rlx_share(int64_t tasks, int threads, rlx_task_fn fn, void *context);

/* The same for work that memory bounds, on all threads if their number was chosen, and else on at most 8. */
void rlx_parallel_for(int64_t tasks, rlx_task_fn fn, void *context);

#endif
