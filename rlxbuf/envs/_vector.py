"""VectorEnv: Gymnasium's interface, and the order of the kernels in each auto-reset mode."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from types import MappingProxyType
from typing import Any

import numpy as np

try:
    import gymnasium
    from gymnasium.error import ResetNeeded
    from gymnasium.vector import AutoresetMode
    from gymnasium.vector.utils import batch_space
except ImportError as error:
    raise ImportError(f"rlxbuf.gymnasium needs Gymnasium ({error}). Fix: pip install 'gymnasium>=1.1'.") from None

from rlxbuf.buffer._buffer import Buffer
from rlxbuf.buffer._create import array, zeros
from rlxbuf.dtypes._records import as_int
from rlxbuf.envs import _arguments, _episodes
from rlxbuf.errors import CaptureError
from rlxbuf.kernel._params import In, Scalar
from rlxbuf.kernel._program import Program
from rlxbuf.lanes._reset import reset_lanes
from rlxbuf.lang._program import masked
from rlxbuf.runtime._device import Device
from rlxbuf.runtime._schedule import Schedule, capture, is_capturing

Array = np.ndarray[Any, Any]


def _snapshot(buffer: Buffer) -> Array:
    return buffer.to_host(copy=True).numpy()


def _as_array(given: Any, name: str) -> Array:
    if isinstance(given, Buffer):
        return _snapshot(given)
    try:
        return np.asarray(given)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ValueError(
            f"NumPy cannot read {name} ({error}). Fix: pass rows of one length, and a tensor as "
            "tensor.detach().cpu(), with .float() for bf16."
        ) from error


def _lane_seeds(seed: object, count: int) -> Array:
    if isinstance(seed, bool) or not isinstance(seed, int | np.integer) or seed < 0:
        raise ValueError(f"seed is {seed!r:.80}. Fix: pass an int from 0 up, or a list with one for each environment.")
    return np.random.SeedSequence(int(seed)).generate_state(count, np.uint64)


class VectorEnv(gymnasium.vector.VectorEnv[Any, Any, Any]):
    """``num_envs`` environments, whose ``reset`` and ``step`` are Python programs for one lane.

    The spaces are those of one environment. ``inputs`` gives scalars their values and state its first contents, by
    name. ``draw`` makes the picture of one environment from its observation, for ``render``.

    ``reset`` and ``step`` return new NumPy arrays. ``advance`` copies nothing: it reads the buffer ``action``, and
    rewrites ``obs``, ``reward``, ``terminated``, ``truncated`` and, in same-step mode, ``final_obs``. ``state`` has the
    other buffers by name.
    """

    def __init__(
        self,
        reset: Program,
        step: Program,
        num_envs: int,
        observation_space: gymnasium.Space[Any],
        action_space: gymnasium.Space[Any],
        *,
        max_episode_steps: int | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        device: str | Device = "cpu",
        inputs: Mapping[str, Any] | None = None,
        draw: Callable[[Array], Array] | None = None,
        render_mode: str | None = None,
    ) -> None:
        self.num_envs = lanes = as_int(num_envs, "num_envs")
        self._limit = 2**31 if max_episode_steps is None else as_int(max_episode_steps, "max_episode_steps")
        if lanes < 1:
            raise ValueError(f"num_envs is {lanes}. Fix: pass at least 1.")
        if max_episode_steps is not None and not 1 <= self._limit < 2**31:
            raise ValueError(f"max_episode_steps is {self._limit}. Fix: pass 1 to 2**31 - 1, or None.")
        if autoreset_mode not in (*AutoresetMode, *(modes := [mode.value for mode in AutoresetMode])):
            raise ValueError(
                f"autoreset_mode is {autoreset_mode!r:.80}. Fix: pass an AutoresetMode, or one of {modes}."
            )
        self._mode, self._draw, self.render_mode = AutoresetMode(autoreset_mode), draw, render_mode
        self.metadata = {"autoreset_mode": self._mode, "render_modes": ["rgb_array"] if draw else [], "render_fps": 50}
        if render_mode and not draw:
            raise ValueError("render_mode needs a function that draws. Fix: pass draw=, or no render_mode.")
        if render_mode not in (None, *self.metadata["render_modes"]):
            raise ValueError(f"render_mode is {render_mode!r:.80}. Fix: pass None or 'rgb_array'.")

        of_one = {"obs": observation_space, "action": action_space}
        self._values = values = _arguments.arguments(reset, step, lanes, of_one, inputs or {}, device)
        self.single_observation_space, self.single_action_space = observation_space, action_space
        self.observation_space = batch_space(observation_space, lanes)
        self.action_space = batch_space(action_space, lanes)
        self.action: Buffer = values["action"]
        self.obs: Buffer = values["obs"]
        self.reward: Buffer = values["reward"]
        self.terminated: Buffer = values["terminated"]
        self.final_obs = zeros(self.obs.shape if self._is_same_step else 0, self.obs.dtype, device)
        # `_done` is set from the end of an episode until its reset.
        self.truncated, self._done, self._chosen = (zeros(lanes, self.terminated.dtype, device) for _ in range(3))
        scalars = {param.name for param in (*reset.params, *step.params) if type(param) is Scalar}
        self._state: dict[str, Buffer] = {
            name: value for name, value in values.items() if name not in (*scalars, "action", *_arguments.RESULTS)
        }
        written = {param.name for param in (*reset.params, *step.params) if type(param) is not In}
        self._settings = self._state.keys() - written - _arguments.RESERVED
        self._programs, self._started = (reset, step), False
        self._replaced: dict[str, Buffer] = {}  # what the options of a reset have overwritten
        _ = self._tick  # checks and compiles both programs

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _arguments.RESERVED and name in vars(self):
            raise AttributeError(f"the programs are bound to the buffer {name}. Fix: use {name}.copy_from(...).")
        super().__setattr__(name, value)

    @property
    def state(self) -> Mapping[str, Buffer]:
        """The buffers that are neither the action nor a result, by name."""
        return MappingProxyType(self._state)

    @property
    def _is_same_step(self) -> bool:
        return self._mode is AutoresetMode.SAME_STEP

    @cached_property
    def _masked(self) -> tuple[Program, ...]:
        return tuple(map(masked, self._programs))

    @cached_property
    def _tick(self) -> Schedule:
        with capture(self.obs.device):
            self._reset_done()
        with capture(self.obs.device) as tick:
            self._step()
        return tick

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_masked", "_tick")}

    def _run(self, program: Program, *mask: Buffer) -> None:
        program(*(self._values[param.name] for param in program.params[: len(program.params) - len(mask)]), *mask)

    def _reset_done(self, done: Buffer | None = None) -> None:
        _episodes.begin(self._done if done is None else done, self._chosen, self.state["episode"], self.state["age"])
        self._run(self._masked[0], self._chosen)

    def _step(self) -> None:
        space, is_next_step = self.single_action_space, self._mode is AutoresetMode.NEXT_STEP
        episode, age = self.state["episode"], self.state["age"]
        if isinstance(space, gymnasium.spaces.Discrete):
            _episodes.check_action(self.action.dtype)(self.action, *_arguments.bounds(space))
        before = _episodes.before_step(self.reward.dtype)
        before(self._done, self._chosen, episode, age, self.reward, self.terminated, is_next_step)
        if is_next_step:
            self._run(self._masked[1], self._chosen)
            self._run(self._masked[0], self._done)
        else:
            self._run(self._programs[1])
        _episodes.after_step(age, self.terminated, self.truncated, self._done, self._limit)
        if self._is_same_step:
            reset_lanes(self.final_obs, self.obs, self._done)
            self._reset_done()

    def advance(self) -> None:
        """One step, in place. Inside a capture it is recorded."""
        if not self._started:
            raise ResetNeeded("the environments have not started, or a step failed. Fix: call reset().")
        if is_capturing():
            return self._step()
        try:
            return self._tick.replay()
        except BaseException:
            self._started = False
            raise

    def step(self, actions: Any) -> tuple[Array, Array, Array, Array, dict[str, Any]]:
        """Gymnasium's step. Actions that are refused change nothing."""
        if is_capturing():
            raise CaptureError("step returns values, so it cannot be recorded", fix="call advance()")
        actions = self._checked(actions)
        if self._started and self._mode is AutoresetMode.DISABLED and _snapshot(self._done).any():
            raise ResetNeeded("some environments have finished. Fix: call reset(options={'reset_mask': finished}).")
        self.action.copy_from(actions)
        self.advance()
        try:
            terminated, truncated = _snapshot(self.terminated), _snapshot(self.truncated)
        except BaseException:  # on CUDA a fault arrives here
            self._started = False
            raise
        info: dict[str, Any] = {}
        if self._is_same_step and (done := terminated | truncated).any():
            final = np.full(self.num_envs, None, object)
            final[done] = np.fromiter(self._observed(self.final_obs)[done], object)
            info = {"final_obs": final, "_final_obs": done, "final_info": {}, "_final_info": done.copy()}
        reward = _snapshot(self.reward)  # wrappers write fractions into it
        reward = reward if reward.dtype == np.float32 else reward.astype(np.float64)
        return self._observed(self.obs), reward, terminated, truncated, info

    def _observed(self, buffer: Buffer) -> Array:
        return _snapshot(buffer).astype(self.single_observation_space.dtype, copy=False)

    def _checked(self, given: Any) -> Buffer:
        actions, space = _as_array(given, "actions"), self.single_action_space
        if actions.shape != self.action.shape or not np.can_cast(actions.dtype, np.float64, "same_kind"):
            raise ValueError(
                f"actions is {actions.dtype}{list(actions.shape)}. Fix: pass numbers in the shape {self.action.shape}."
            )
        if isinstance(space, gymnasium.spaces.Box):
            mode: Any = "checked" if _arguments.is_float(self.action.dtype) else "exact"
            return array(actions).astype(self.action.dtype, mode)
        low, high = _arguments.bounds(space)
        is_inside = (low <= actions) & (actions <= high)
        if actions.dtype.kind not in "biu":
            is_inside &= actions == np.floor(actions)
        if not is_inside.all():
            lane = np.argwhere(~is_inside)[0, 0]
            raise ValueError(f"actions[{lane}] is {actions[lane]}, which is not in {space}. Fix: pass one that is.")
        return array(actions).astype(self.action.dtype, "exact")

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        """Starts new episodes in every environment, or in those of the bool array ``options["reset_mask"]``.

        Any other option names a buffer that the programs only read, and replaces it until the next whole reset.
        """
        if is_capturing():
            raise CaptureError("reset returns values, so it cannot be recorded", fix="call it before the capture")
        options, lanes = dict(options or {}), self.num_envs  # wrappers read the caller's dict after this call
        is_partial = "reset_mask" in options
        mask = _as_array(options.pop("reset_mask", np.ones(lanes, bool)), "reset_mask")
        if mask.dtype != bool or mask.shape != (lanes,):
            raise ValueError(f"reset_mask is {mask.dtype}{list(mask.shape)}. Fix: pass bool[{lanes}].")
        if not self._started and not mask.all():
            raise ResetNeeded("the environments have not started. Fix: call reset() without a reset_mask first.")
        if unknown := options.keys() - self._settings:
            known = ["reset_mask", *sorted(self._settings)]
            raise ValueError(f"options has the unknown keys {list(unknown)}. Fix: pass only {known}.")
        if options and is_partial:
            raise ValueError(f"{list(options)} would reach the other lanes too. Fix: pass them without reset_mask.")
        replacing = {name: _arguments.spread(name, value, self.state[name]) for name, value in options.items()}
        seeds, is_seeded = self._seeds(seed)

        self._started = False
        while self._replaced and not is_partial:
            name, old = self._replaced.popitem()
            self.state[name].copy_from(old)
        for name, value in replacing.items():
            self._replaced[name] = self.state[name].to_host(copy=True)
            self.state[name].copy_from(value)
        chosen = zeros(lanes, self._done.dtype, self.obs.device)
        if (is_seeded := is_seeded & mask).any():
            self.state["seed"].copy_from(np.where(is_seeded, seeds, _snapshot(self.state["seed"])))
            chosen.copy_from(is_seeded)
            reset_lanes(self.state["episode"], -1, chosen)
        chosen.copy_from(np.ascontiguousarray(mask))
        reset_lanes([self._done, self.terminated, self.truncated, self.reward], 0, chosen)
        self._reset_done(chosen)
        obs, self._started = self._observed(self.obs), True
        return obs, {}

    def _seeds(self, seed: Any) -> tuple[Array, Array]:
        """A seed for each lane, and which lanes take theirs."""
        lanes = self.num_envs
        seeds, is_seeded = np.zeros(lanes, np.uint64), np.zeros(lanes, bool)
        if seed is not None and not isinstance(seed, list | tuple | np.ndarray):
            seeds, is_seeded = _lane_seeds(seed, lanes), ~is_seeded
            super().reset(seed=int(seed))
        elif seed is not None:
            if len(seed) != lanes:
                raise ValueError(f"seed has {len(seed)} entries. Fix: pass {lanes}, or one int.")
            for lane, each in enumerate(seed):
                if each is not None:
                    seeds[lane], is_seeded[lane] = _lane_seeds(each, 1)[0], True
        if not self._started and not is_seeded.all():
            return np.where(is_seeded, seeds, self.np_random.integers(2**64, size=lanes, dtype="u8")), is_seeded | True
        return seeds, is_seeded

    def render(self) -> tuple[Any, ...] | None:
        """The picture that ``draw`` makes of each environment, if ``render_mode`` is "rgb_array"."""
        return tuple(map(self._draw, self._observed(self.obs))) if self._draw and self.render_mode else None
