"""The kernels that count episodes and steps, around those of an environment."""

# mypy: disable-error-code="valid-type, index"
# The types of rewards and actions are the environment's.

import functools

import rlxbuf.lang as rl
from rlxbuf.dtypes._dtype import DType
from rlxbuf.envs._arguments import is_float
from rlxbuf.kernel._program import Program
from rlxbuf.lang import In, InOut, Out, f64, i32, i64

n = rl.Dim("n")


@functools.cache
def before_step(reward_type: DType) -> Program:
    @rl.program(over=n)
    def before_step(
        i: int,
        done: In[rl.bool, n],
        running: Out[rl.bool, n],
        episode: InOut[i64, n],
        age: InOut[i32, n],
        reward: Out[reward_type, n],
        terminated: Out[rl.bool, n],
        restarts: rl.bool,
    ) -> None:
        assert restarts or not done[i], "this environment has finished. Fix: reset it, or choose an auto-reset mode"
        running[i] = not done[i]
        episode[i] += done[i]
        age[i] = 0 if done[i] else min(age[i], 2**31 - 2) + 1
        reward[i], terminated[i] = 0, False

    return before_step


@rl.program(over=n)
def after_step(
    i: int, age: In[i32, n], terminated: In[rl.bool, n], truncated: Out[rl.bool, n], done: Out[rl.bool, n], limit: i64
) -> None:
    truncated[i] = age[i] >= limit
    done[i] = terminated[i] or truncated[i]


@rl.program(over=n)
def begin(i: int, done: InOut[rl.bool, n], chosen: Out[rl.bool, n], episode: InOut[i64, n], age: InOut[i32, n]) -> None:
    """Moves the lanes that are done on to their next episode, and marks them as chosen for the reset."""
    chosen[i] = done[i]
    episode[i] += done[i]
    age[i], done[i] = 0 if done[i] else age[i], False


@functools.cache
def check_action(action_type: DType) -> Program:
    wide = f64 if is_float(action_type) else i64

    @rl.program(over=n)
    def check_action(i: int, action: In[action_type, n], low: i64, high: i64) -> None:
        a = wide(action[i])
        assert low <= a <= high and a % 1 == 0, f"action {a} is not an int from {low} to {high}. Fix: pass one that is"

    return check_action
