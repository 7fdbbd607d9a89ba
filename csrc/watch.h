/* During a long call: releasing the interpreter's lock, so that other threads can run, and checking for Ctrl-C. */
#ifndef RLX_WATCH_H
#define RLX_WATCH_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>

/* Without one, nothing is locked and no call is stopped. The last three need the lock. */
typedef struct {
    void *(*unlock)(void);
    void (*lock)(void *unlocked);
    int (*run_signal_handlers)(void); /* nonzero if one raised */
    int (*take_ctrl_c)(void);         /* whether it was pressed; its handler will not run */
    void (*press_ctrl_c)(void);
} rlx_interpreter;

void rlx_set_interpreter(rlx_interpreter interpreter);

/* Names the calling thread as the one that handles signals. In a forked child it is the one that forked. */
void rlx_set_main_thread(void);

/* One call, from rlx_watch_begin to rlx_watch_end on one thread, which holds the lock at both. */
typedef struct rlx_watch {
    struct rlx_watch *outer;
    pthread_t owner;
    void *unlocked;
    int64_t next_check_ns;
    int in_step;     /* set by a replay: a first Ctrl-C waits for the end of the step, and other signals do too */
    int held_ctrl_c; /* one is waiting */
    _Atomic int stopped;
} rlx_watch;

void rlx_watch_begin(rlx_watch *watch);

/* Returns whether the call was stopped: a signal handler raised, or it forked and this child lost the workers. */
int rlx_watch_end(rlx_watch *watch);

/* The watch over this thread's work, or NULL. A worker takes on that of its job. */
rlx_watch *rlx_watch_current(void);
void rlx_watch_set_current(rlx_watch *watch);

/* Lets other threads run until the call ends. Only for the owner. */
void rlx_watch_unlock(rlx_watch *watch);

/* Whether to give up the call. Any thread may ask, and should do so every few milliseconds. `watch` may be NULL. */
int rlx_watch_stops(rlx_watch *watch);

#endif
