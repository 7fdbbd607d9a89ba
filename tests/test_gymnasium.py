"""VectorEnv beside a plain Python model of one environment."""

import copy
import functools
import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode
from lang import support

import rlxbuf as rb
from rlxbuf import lang as rl
from rlxbuf.gymnasium import VectorEnv
from rlxbuf.lang import In, InOut, Out, f32, i32, i64, u64

NEXT_STEP, SAME_STEP, DISABLED = AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP, AutoresetMode.DISABLED
n, k = rl.Dim("n"), rl.Dim("k")
OBS, ACTION = spaces.Box(-99, 99, (2,), np.int64), spaces.Discrete(3, start=-1)


@rl.program(over=n)
def reset(i: int, obs: Out[i32, n, k], at: Out[i32, n], seed: In[u64, n], episode: In[i64, n], top: In[i32, 1]):
    at[i] = rl.Random(seed[i], episode[i], 0).integers(1, top[0])
    obs[i] = 0
    obs[i, 0] = at[i]


@rl.program(over=n)
def step(
    i: int,
    action: In[i32, n],
    obs: Out[i32, n, 2],
    reward: Out[f32, n],
    terminated: Out[rl.bool, n],
    at: InOut[i32, n],
    age: In[i32, n],
    prize: f32,
):
    at[i] += action[i]
    obs[i] = at[i], age[i]
    assert at[i] < 50
    if at[i] == 0:
        reward[i], terminated[i] = prize, True


def make(num_envs=3, **options):
    return VectorEnv(reset, step, num_envs, OBS, ACTION, **{"inputs": {"top": 5, "prize": 2.5}, **options})


class One:
    def __init__(self, seed):
        self.seed, self.episode = int(np.random.SeedSequence(seed).generate_state(1, "u8")[0]), -1

    def reset(self):
        self.episode, self.age, self.done = self.episode + 1, 0, False
        self.at = int(rl.Random(self.seed, self.episode, 0).integers(1, 5))
        return [self.at, 0]

    def step(self, action, mode):
        if self.done:
            return self.reset(), 0, False, False, None
        self.at, self.age = self.at + action, self.age + 1
        obs, signals = [self.at, self.age], (2.5 * (self.at == 0), self.at == 0, self.age >= 4)
        self.done = signals[1] or signals[2]
        return (self.reset(), *signals, obs) if self.done and mode is SAME_STEP else (obs, *signals, None)


@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_random_steps_resets_and_seeds_follow_the_model(device, mode):
    random, lanes = np.random.default_rng(0), 19
    env = make(lanes, autoreset_mode=mode, device=device, max_episode_steps=4)
    models = [One(seed) for seed in range(lanes)]
    obs, _ = env.reset(seed=list(range(lanes)))
    assert obs.tolist() == [model.reset() for model in models]
    for _ in range(60):
        actions = random.integers(-1, 2, lanes)
        obs, *signals, info = env.step(actions)
        final = [row if row is None else row.tolist() for row in info.get("final_obs", [None] * lanes)]
        wanted = [model.step(action, mode) for model, action in zip(models, actions, strict=True)]
        assert list(zip(obs.tolist(), *signals, final, strict=True)) == wanted
        assert env.observation_space.contains(obs)
        if mode is DISABLED or random.random() < 0.3:
            mask = (random.random(lanes) < 0.2) | [model.done and mode is DISABLED for model in models]
            seeds, rows = [random.choice([None, 77]) for _ in models], obs.tolist()
            for lane in np.flatnonzero(mask):
                models[lane] = One(77) if seeds[lane] else models[lane]
                rows[lane] = models[lane].reset()
            assert env.reset(seed=seeds, options={"reset_mask": mask})[0].tolist() == rows


def test_neighbouring_seeds_share_no_lane():
    env, seen = make(100), set()
    for seed in 0, 1, 2**70:
        env.reset(seed=seed)
        seen.update(env.state["seed"].tolist())
    assert len(seen) == 300


@pytest.mark.parametrize("mode", [NEXT_STEP, SAME_STEP])
def test_a_captured_rollout_equals_steps_and_a_copy_goes_on_alike(device, mode):
    env = make(5, autoreset_mode=mode, device=device, max_episode_steps=3)
    env.reset(seed=1)
    twins = [copy.deepcopy(env), *([pickle.loads(pickle.dumps(env))] if device == "cpu" else [])]
    actions = np.random.default_rng(0).integers(-1, 2, (8, 5), "i4")
    held, obs = rb.array(actions, device=device), rb.zeros((8, 5, 2), rb.i32, device)
    with rb.capture(device) as rollout:
        for t in range(8):
            env.action.copy_from(held[t])
            env.advance()
            obs[t].copy_from(env.obs)
        for call in env.reset, lambda: env.step(actions[0]):
            with pytest.raises(rb.CaptureError, match="cannot be recorded"):
                call()
    rollout.replay()
    for twin in twins:
        assert obs.to_host().tolist() == [twin.step(row)[0].tolist() for row in actions]


def test_make_vec_passes_the_time_limit_and_renders(monkeypatch):
    entry = functools.partial(make, draw=lambda obs: np.full((1, 1, 3), obs[1], "u1"))
    spec = gymnasium.envs.registration.EnvSpec("Walk-v0", vector_entry_point=entry, max_episode_steps=3)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    env = gymnasium.make_vec("Walk-v0", 2, render_mode="rgb_array")
    env.reset(seed=0)
    assert [env.step([0, 0])[3].tolist() for _ in range(3)] == [[False] * 2] * 2 + [[True] * 2]
    assert [frame.tolist() for frame in env.render()] == [[[[3, 3, 3]]]] * 2


def test_an_option_lasts_until_the_next_whole_reset():
    env = make(64, max_episode_steps=1, autoreset_mode=SAME_STEP)
    assert env.reset(seed=0, options={"top": 40})[0].max() > 5
    assert env.step([0] * 64)[0].max() > 5
    assert env.reset()[0].max() < 5
    for options in {"at": 1}, {"top": 9, "reset_mask": np.ones(64, bool)}:
        with pytest.raises(ValueError, match="unknown keys|other lanes"):
            env.reset(options=options)


def test_buffers_cannot_be_swapped_for_others():
    env = make()
    with pytest.raises(AttributeError, match="action.copy_from"):
        env.action = rb.zeros(3, i32)
    with pytest.raises(TypeError):
        env.state["at"] = rb.zeros(3, i32)


@pytest.mark.parametrize("wrong", [7, 0.5, np.nan])
def test_a_whole_reward_can_be_clipped_and_a_float_action_is_checked(wrong):
    params = "action: In[f32, n], obs: Out[i32, n, 2], reward: Out[i32, n], terminated: Out[rl.bool, n]"
    env = VectorEnv(reset, support.kernel(params, "reward[i] = int(action[i])"), 2, OBS, ACTION, inputs={"top": 5})
    env.reset()
    assert gymnasium.wrappers.vector.ClipReward(env, -0.5, 0.5).step([1, -1])[1].tolist() == [0.5, -0.5]
    env.action.fill(wrong)
    with pytest.raises(rb.LaneError, match="is not an int from"):
        env.advance()


def test_a_fault_names_the_line_and_needs_a_reset(device):
    env = make(device=device)
    env.reset(seed=0)
    env.state["at"][1:].fill(60)
    with pytest.raises(rb.LaneError, match=r"(?s)lane 1.*assert at\[i\] < 50"):
        env.step([0, 0, 0])
    with pytest.raises(ResetNeeded):
        env.step([0, 0, 0])


def test_in_place_steps_check_the_actions_and_the_episodes():
    env = make(autoreset_mode=DISABLED, max_episode_steps=1)
    env.reset(seed=0)
    env.action[2] = 2
    with pytest.raises(rb.LaneError, match="lane 2: action 2 is not an int from -1 to 1"):
        env.advance()
    env.reset(seed=0)
    env.step([0, 0, 0])
    with pytest.raises(rb.LaneError, match="has finished"):
        env.advance()


@pytest.mark.parametrize(
    ("space", "declared", "good", "bad"),
    [
        (spaces.Box(-1, 1, (2,)), "f32", [[0.5, 3]], [["a", "b"]]),
        (spaces.Box(-1, 1, (2,)), "bf16", [[0.5, 1]], [[1e300, 0]]),
        (spaces.Box(0, 9, (2,), "i4"), "i32", [[2.0, 1]], [[0.5, 0]]),
        (spaces.MultiDiscrete([2, 300]), "u8", [[1.0, 255]], [[1, 256]]),
        (spaces.MultiDiscrete([2, 300]), "i32", [[True, False]], [[2, 0]]),
        (spaces.MultiBinary(2), "rl.bool", [[1, 0]], [[np.nan, 0]]),
    ],
)
def test_each_kind_of_action_arrives_whole_or_is_refused(space, declared, good, bad):
    results = "obs: Out[f32, n, 2], reward: Out[f64, n], terminated: Out[rl.bool, n]"
    echo = support.kernel(f"action: In[{declared}, n, 2], {results}", "obs[i] = action[i]")
    env = VectorEnv(support.kernel("obs: Out[f32, n, 2]", "obs[i] = 0"), echo, 1, spaces.Box(0, 300, (2,)), space)
    env.reset()
    assert env.step(np.asfortranarray(good))[0].tolist() == good
    with pytest.raises(ValueError, match="Fix:"):
        env.step(bad)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ("at: Out[i32, n]", "no buffer 'obs'"),
        ("obs: In[i32, n, 2]", "declares 'obs' as In"),
        ("obs: Out[i32, n, 3]", "must be i32.n, 3."),
        ("obs: Out[i32, n, 2], reward: Out[f32, n]", "may not take 'reward'"),
        ("obs: Out[i32, n, 2], age: InOut[i32, n]", "keeps 'age'"),
        ("obs: Out[i32, n, 2], seed: In[i32, n]", "'seed' must be"),
        ("obs: Out[i32, n, 2], at: Out[f32, n]", "'at' must be"),
        ("obs: Out[i32, n, 2], wall: In[i32, m]", "size of 'm'"),
        ("obs: Out[i32, n, 2], dt: f32", "scalar 'dt' has no value"),
    ],
)
def test_programs_that_do_not_fit_together_are_refused(params, message):
    with pytest.raises((rb.Error, ValueError), match=message):
        VectorEnv(support.kernel(params, "pass"), step, 2, OBS, ACTION, inputs={"prize": 1})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: make(max_episode_steps=0), "max_episode_steps is 0"),
        (lambda: make(inputs={"tip": 1}), "inputs has 'tip'"),
        (lambda: make(inputs={"top": [1, 2], "prize": 1}), "top got the shape"),
        (lambda: make(autoreset_mode="next-step"), "one of .'NextStep'"),
        (lambda: make(render_mode="human"), "render_mode"),
        (lambda: make(render_mode="human", draw=print), "pass None or 'rgb_array'"),
        (lambda: VectorEnv(reset, step, 2, OBS, spaces.MultiDiscrete([2, 2])), "action is declared as"),
        (lambda: VectorEnv(print, step, 2, OBS, ACTION), "Python program"),
        (lambda: VectorEnv(reset, step, 2, spaces.Dict(), ACTION), "is a Dict"),
        (lambda: VectorEnv(reset, step, 2, spaces.Box(0, 9, (2,), "u1"), ACTION), "cannot hold"),
        (lambda: make().reset(options={"reset_mask": [True, False, True]}), "not started"),
    ],
)
def test_bad_arguments_name_their_cause(call, message):
    with pytest.raises((rb.Error, ValueError, TypeError, ResetNeeded), match=message):
        call()


def test_a_missing_gymnasium_names_the_fix(run_python):
    source = """
        import sys, pytest
        sys.modules["gymnasium"] = None
        with pytest.raises(ImportError, match="Fix: pip install 'gymnasium"):
            import rlxbuf.gymnasium
    """
    run_python(source)
