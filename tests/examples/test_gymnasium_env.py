import runpy
import sys

import gymnasium
import gymnasium_env
import numpy as np
import pytest
from cartpole import MAX_STEPS
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import TransformObservation, vector
from gymnasium_env import make_env

import rlxbuf as rb

NEXT_STEP, SAME_STEP, DISABLED = AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP, AutoresetMode.DISABLED
every_mode = pytest.mark.parametrize("mode", list(AutoresetMode))


def read(buffer):
    return buffer.to_host(copy=True).numpy()


def push_until_done(env):
    for _ in range(50):
        obs, _, terminated, _, _ = env.step(np.ones(env.num_envs, int))
        if terminated.any():
            return obs, terminated
    pytest.fail("no pole fell")


def follow(peer, obs):
    """Gives Gymnasium's environments our states, as their random starts are other ones."""
    for single, row in zip(peer.unwrapped.envs, obs, strict=True):
        single.unwrapped.state = row.astype(np.float64)


@every_mode
def test_steps_and_episode_statistics_match_sync_vector_env(device, mode):
    env = vector.RecordEpisodeStatistics(make_env(3, mode, device))
    peer = SyncVectorEnv([lambda: gymnasium.make("CartPole-v1")] * 3, autoreset_mode=mode)
    peer = vector.RecordEpisodeStatistics(peer)
    assert (env.observation_space, env.action_space) == (peer.observation_space, peer.action_space)
    obs, _ = env.reset(seed=0)
    peer.reset(seed=0)
    random, done, endings = np.random.default_rng(0), np.zeros(3, bool), np.zeros(2, int)
    for _ in range(MAX_STEPS + 5):
        follow(peer, obs)
        actions = random.integers(2, size=3)
        actions[0] = obs[0] @ [0.02, 0.05, 1, 0.3] > 0  # balances until time runs out
        obs, *signals, info = env.step(actions)
        their_obs, *their_signals, their_info = peer.step(actions)
        np.testing.assert_array_equal(signals, their_signals)
        assert env.observation_space.contains(obs)
        assert info.keys() == their_info.keys()

        was_done, done = done, signals[1] | signals[2]
        endings += signals[1].sum(), signals[2].sum()
        restarted = {NEXT_STEP: was_done, SAME_STEP: done, DISABLED: np.zeros(3, bool)}[mode]
        np.testing.assert_allclose(obs[~restarted], their_obs[~restarted], atol=1e-6)
        assert (abs(obs[restarted]) <= 0.05).all()
        if mode is SAME_STEP and done.any():
            np.testing.assert_array_equal([info["_final_obs"], info["_final_info"]], [done, done])
            assert [row is not None for row in info["final_obs"]] == done.tolist()
            np.testing.assert_allclose(list(info["final_obs"][done]), list(their_info["final_obs"][done]), atol=1e-6)
        if mode is DISABLED and done.any():
            obs, _ = env.reset(options={"reset_mask": done})
            peer.unwrapped.reset(options={"reset_mask": done})
        if mode is not DISABLED and done.any():
            np.testing.assert_array_equal(info["episode"]["r"], their_info["episode"]["r"])
    assert endings[0] > 20
    assert endings[1] == 1
    assert MAX_STEPS in env.length_queue, "resetting other environments disturbed the statistics of the first"


@every_mode
@pytest.mark.parametrize("how", ["mask", "all", "seed"])
def test_finishing_then_reset_by_hand_then_step_takes_one_step(device, mode, how):
    env = make_env(4, mode, device)
    env.reset(seed=0)
    _, done = push_until_done(env)
    start, _ = env.reset(**{"mask": {"options": {"reset_mask": done}}, "all": {}, "seed": {"seed": 1}}[how])
    obs, reward, terminated, truncated, _ = env.step([1] * 4)
    assert (reward[done] == 1).all()
    assert not (terminated | truncated)[done].any()
    assert (read(env.state["age"])[done] == 1).all()
    np.testing.assert_allclose(obs[done, 1] - start[done, 1], 0.195, atol=0.003)


def test_reset_mask_keeps_the_state_and_pending_reset_of_the_others(device):
    env = make_env(8, NEXT_STEP, device)
    env.reset(seed=0)
    last, done = push_until_done(env)
    assert not done.all()
    options = {"reset_mask": np.repeat(~done, 2)[::2]}
    obs, _ = env.reset(options=options)
    assert "reset_mask" in options
    np.testing.assert_array_equal(obs[done], last[done])
    assert (abs(obs[~done]) <= 0.05).all()
    np.testing.assert_array_equal(env.step([0] * 8)[1], ~done)


def test_a_seed_repeats_a_run_on_any_device_and_no_seed_does_not(device):
    def run(env, seed):
        first, _ = env.reset(seed=seed)
        return np.array([first, *(env.step([1] * 3)[0] for _ in range(30)), env.reset()[0]])

    env = make_env(3, SAME_STEP, device)
    expected = run(make_env(3, SAME_STEP), 7)
    assert (run(env, 8)[0] != expected[0]).all()
    np.testing.assert_array_equal(run(env, 7), expected)
    assert env.np_random_seed == 7
    assert not np.array_equal(*(make_env(3, device=device).reset()[0] for _ in range(2)))


def test_a_rollout_may_keep_whatever_it_is_given(device):
    env = make_env(3, SAME_STEP, device)
    kept = [(array, array.copy()) for array in env.reset(seed=0)[:1]]
    for _ in range(30):
        *arrays, info = env.step([1] * 3)
        kept += [(array, array.copy()) for array in [*arrays, *info.get("final_obs", [])] if array is not None]
    assert len(kept) > 1 + 4 * 30
    for array, copy in kept:
        np.testing.assert_array_equal(array, copy)


@pytest.mark.parametrize("mode", [NEXT_STEP, DISABLED])  # Gymnasium's observation wrappers refuse the third
def test_a_wrapper_that_overwrites_observations_leaves_the_physics_alone(device, mode):
    plain, inner = make_env(3, mode, device), make_env(3, mode, device)
    env = vector.VectorizeTransformObservation(inner, TransformObservation, func=np.negative, observation_space=None)
    assert env.same_out
    np.testing.assert_array_equal(env.reset(seed=0)[0], -plain.reset(seed=0)[0])
    done = np.zeros(3, bool)
    while not done.any():
        obs, _, done, _, _ = env.step([1] * 3)
        np.testing.assert_array_equal(obs, -plain.step([1] * 3)[0])


def test_it_works_under_a_stack_of_vector_wrappers(device):
    env = vector.RecordEpisodeStatistics(make_env(4, device=device))
    env = vector.DictInfoToList(vector.ClipReward(vector.NormalizeReward(vector.NormalizeObservation(env)), -2, 2))
    env.action_space.seed(0)
    env.reset(seed=0)
    steps = [env.step(env.action_space.sample()) for _ in range(100)]
    episodes = [info["episode"] for *_, infos in steps for info in infos if info]
    assert len(episodes) > 8
    assert all(episode["r"] == episode["l"] >= 8 for episode in episodes)
    assert 0.5 < np.std([step[0] for step in steps]) < 1.5


@every_mode
def test_advance_equals_step_and_neither_allocates_nor_transfers(device, mode):
    env, peer = make_env(3, mode, device), make_env(3, mode)
    env.reset(seed=0)
    peer.reset(seed=0)
    steps = 5 if mode is DISABLED else 25
    env.action.fill(1)
    env.advance()  # builds the CUDA graph
    before = rb.stats()
    for _ in range(steps - 1):
        env.advance()
    after = rb.stats()
    for counter in ("allocations", "bytes_to_device", "bytes_to_host"):
        assert getattr(after, counter) == getattr(before, counter)
    expected = [peer.step([1] * 3) for _ in range(steps)][-1]
    for buffer, array in zip((env.obs, env.reward, env.terminated, env.truncated), expected[:4], strict=True):
        np.testing.assert_array_equal(read(buffer), array)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda env: env.step([1]), r"shape \(2,\)"),
        (lambda env: env.step([0, 2]), "not in Discrete"),
        (lambda env: env.step([0.5, 1]), "not in Discrete"),
        (lambda env: env.step(None), "actions is"),
        (lambda env: env.step([0, [1]]), "rows of one length"),
        (lambda env: env.reset(options={"reset_mask": [True, [True]]}), "cannot read reset_mask"),
        (lambda env: env.reset(seed=-1), "seed is -1"),
        (lambda env: env.reset(seed=[1, 2, 3]), "pass 2, or one int"),
        (lambda env: env.reset(options={"lowest": 0}), "unknown keys"),
        (lambda env: env.reset(options={"reset_mask": [0, 1]}), r"pass bool\[2\]"),
        (lambda env: env.reset(options={"reset_mask": [True]}), r"pass bool\[2\]"),
        (lambda env: env.reset(seed=[1, 0.5]), "seed is 0.5"),
        (lambda env: make_env(0), "num_envs is 0"),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(call, message):
    env, peer = make_env(2), make_env(2)
    env.reset(seed=0)
    peer.reset(seed=0)
    with pytest.raises(ValueError, match=message):
        call(env)
    np.testing.assert_array_equal(env.step([0, 1])[0], peer.step([0, 1])[0])


def test_stepping_an_environment_that_needs_a_reset_raises(device):
    env = make_env(2, DISABLED, device)
    with pytest.raises(ResetNeeded, match="not started"):
        env.step([0, 0])
    env.reset(seed=0)
    push_until_done(env)
    with pytest.raises(ResetNeeded, match="have finished"):
        env.step([0, 0])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["--envs", 0], "at least 1"), (["--device", "tpu"], "tpu"), (["--seed", -1], "seed"), ([], "pip install torch")],
)
def test_demo_explains_bad_options_and_a_missing_torch(run_main, monkeypatch, arguments, message):
    monkeypatch.setitem(sys.modules, "torch", None)
    status, out, err = run_main(gymnasium_env, *arguments)
    assert (bool(status), out) == (True, "")
    assert message in err


def test_a_missing_gymnasium_is_explained(monkeypatch):
    monkeypatch.setitem(sys.modules, "gymnasium", None)
    with pytest.raises(SystemExit, match="pip install 'gymnasium"):
        runpy.run_path(gymnasium_env.__file__)
