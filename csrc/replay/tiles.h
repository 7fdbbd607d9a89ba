/* Runs a group on the CPU: each tile of its lanes goes through all the ops, and some steps, while it is cached. */
#ifndef RLX_REPLAY_TILES_H
#define RLX_REPLAY_TILES_H

#include "schedule.h"

typedef struct {
    int64_t steps;   /* at most */
    int64_t tiles;   /* 0 if the ops do better one by one */
    int64_t granule; /* lanes, of which each tile has a whole number */
    int threads;
} rlx_tiling;

/* Whether tiles could ever pay for a single step of the group. */
int rlx_may_tile(const rlx_group *group);

/* For up to `steps` steps that begin at `now`. */
rlx_tiling rlx_choose_tiling(rlx_schedule *schedule, const rlx_group *group, int64_t steps, int64_t now);

/* Takes all lanes through the same number of steps, at least one and no more than fit in about a tenth of a second.
 * The result counts from the first of them. After a failure, other lanes may be behind or ahead. */
rlx_replayed rlx_run_tiles(rlx_schedule *schedule, rlx_group *group, rlx_tiling tiling, rlx_watch *watch);

#endif
