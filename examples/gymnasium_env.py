"""The CartPole as a Gymnasium VectorEnv, driven by a PyTorch policy that shares its memory.

python examples/gymnasium_env.py [--device cuda] [--envs 1024] [--steps 1000] [--autoreset same-step]
"""

import argparse

import numpy as np
from cartpole import MAX_STEPS, has_fallen, pushed

import rlxbuf as rb
from rlxbuf import lang as rl
from rlxbuf.lang import In, InOut, Out, f32, i32, i64, u64

try:
    from gymnasium import spaces
    from gymnasium.vector import AutoresetMode

    from rlxbuf.gymnasium import VectorEnv
except ImportError as error:
    raise SystemExit(f"This example needs Gymnasium ({error}). Fix: pip install 'gymnasium>=1.1'.") from None

n = rl.Dim("n")
HIGH = np.array([4.8, np.inf, np.radians(24), np.inf], np.float32)


@rl.program(over=n)
def reset(
    i: int, obs: Out[f32, n, 4], seed: In[u64, n], episode: In[i64, n], low: In[f32, 1], high: In[f32, 1]
) -> None:
    rng = rl.Random(seed[i], episode[i], 0)
    for k in range(4):
        obs[i, k] = rng.uniform(low[0], high[0])


@rl.program(over=n)
def step(i: int, action: In[i32, n], obs: InOut[f32, n, 4], reward: Out[f32, n], terminated: Out[rl.bool, n]) -> None:
    obs[i] = pushed(obs[i], action[i])
    reward[i], terminated[i] = 1, has_fallen(obs[i])


def make_env(
    num_envs: int,
    autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
    device: str = "cpu",
    max_episode_steps: int = MAX_STEPS,
) -> VectorEnv:
    """CartPole-v1. It can be registered as a ``vector_entry_point``."""
    return VectorEnv(
        reset,
        step,
        num_envs,
        spaces.Box(-HIGH, HIGH),
        spaces.Discrete(2),
        max_episode_steps=max_episode_steps,
        autoreset_mode=autoreset_mode,
        device=device,
        inputs={"low": -0.05, "high": 0.05},
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="cpu", help="cpu, cuda or cuda:N")
    parser.add_argument("--envs", type=int, default=1024)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--autoreset", choices=["next-step", "same-step", "disabled"], default="same-step")
    options = parser.parse_args()
    if options.envs < 1 or options.steps < 1:
        parser.error("--envs and --steps must be at least 1")
    mode = AutoresetMode[options.autoreset.upper().replace("-", "_")]
    try:
        env = make_env(options.envs, mode, options.device)
        env.reset(seed=options.seed)
    except (rb.Error, ValueError, MemoryError) as error:
        parser.exit(1, f"{error}\n")
    try:
        import torch
        from torch.utils.dlpack import from_dlpack
    except ImportError:
        parser.exit(1, "The policy needs PyTorch. Fix: pip install torch.\n")
    if options.device != "cpu" and not torch.cuda.is_available():
        parser.exit(1, "This PyTorch cannot use CUDA. Fix: install a CUDA build of it, or pass --device cpu.\n")

    obs, action, terminated, truncated = map(from_dlpack, (env.obs, env.action, env.terminated, env.truncated))
    policy = torch.nn.Linear(4, 1, bias=False, device=obs.device).requires_grad_(False)
    policy.weight[0] = torch.tensor([0.0, 0.0, 1.0, 0.02])
    episodes = torch.zeros((), dtype=torch.int64, device=obs.device)
    for _ in range(options.steps):
        torch.gt(policy(obs)[:, 0], 0, out=action)
        env.advance()
        done = terminated | truncated
        episodes += done.sum()
        if mode is AutoresetMode.DISABLED and done.any():
            env.reset(options={"reset_mask": done.cpu().numpy()})

    print(f"{options.envs:,} CartPoles, {options.steps:,} steps on {env.obs.device}, auto-reset {options.autoreset}")
    print(f"episodes finished:         {int(episodes):,}")
    print(f"the policy reads in place: {obs.data_ptr() == env.obs.ptr}")


if __name__ == "__main__":
    main()
