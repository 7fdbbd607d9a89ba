"""Warp's kernels for one lane, each with the arguments of its namesake in `obvious`."""

import warp as wp

wp.set_module_options({"enable_backward": False})
Floats, Grid = wp.array(dtype=float), wp.array2d(dtype=float)


@wp.kernel
def gae(reward: Grid, value: Grid, done: wp.array2d(dtype=wp.bool), advantage: Grid):
    i = wp.tid()
    running = float(0.0)  # noqa: UP018 - Warp takes a bare literal for a constant
    for t in range(reward.shape[0] - 1, -1, -1):
        alive = wp.where(done[t, i], 0.0, 1.0)
        running = reward[t, i] + 0.99 * value[t + 1, i] * alive - value[t, i] + 0.99 * 0.95 * alive * running
        advantage[t, i] = running


@wp.kernel
def matvec(w: Grid, x: Floats, y: Floats):
    i = wp.tid()
    total = float(0.0)  # noqa: UP018
    for k in range(x.shape[0]):
        total += w[i, k] * x[k]
    y[i] = total


@wp.kernel
def gather(table: Floats, index: wp.array(dtype=int), x: Floats, y: Floats):
    i = wp.tid()
    y[i] = table[index[i]] * table[index[i]] + 0.5 * x[i] - 1.0


@wp.kernel
def histogram(x: wp.array(dtype=wp.uint8), counts: wp.array(dtype=wp.int64)):
    wp.atomic_add(counts, int(x[wp.tid()]), wp.int64(1))


@wp.kernel
def heat(u: Grid, out: Grid):
    i, j = wp.tid()
    if i == 0 or j == 0 or i == u.shape[0] - 1 or j == u.shape[1] - 1:
        out[i, j] = u[i, j]
    else:
        out[i, j] = u[i, j] + 0.1 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1] - 4.0 * u[i, j])
