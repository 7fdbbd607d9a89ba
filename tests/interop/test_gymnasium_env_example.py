import sys

import gymnasium_env
import numpy as np
import pytest
import torch
from gymnasium.vector import AutoresetMode
from gymnasium_env import make_env


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_a_torch_policy_on_shared_memory_takes_the_steps_of_the_copying_interface(mode):
    env, peer = make_env(16, mode), make_env(16, mode)
    env.reset(seed=0)
    expected, _ = peer.reset(seed=0)
    obs, action = torch.from_dlpack(env.obs), torch.from_dlpack(env.action)
    assert (obs.data_ptr(), action.data_ptr()) == (env.obs.ptr, env.action.ptr)
    assert obs.is_contiguous()
    episodes = 0
    for _ in range(100):
        torch.gt(obs[:, 2], 0, out=action)
        env.advance()
        expected, _, terminated, _, _ = peer.step(torch.from_numpy(expected)[:, 2] > 0)
        np.testing.assert_array_equal(obs.numpy(), expected)
        episodes += terminated.sum()
    assert episodes >= 16


@pytest.mark.parametrize("options", [{"dtype": torch.bfloat16}, {"requires_grad": True}])
def test_the_fix_for_a_tensor_that_numpy_cannot_read_works(options):
    env, peer, actions = make_env(2), make_env(2), torch.tensor([0.0, 1.0], **options)
    env.reset(seed=0)
    peer.reset(seed=0)
    with pytest.raises(ValueError, match=r"tensor.detach\(\).cpu\(\), with .float\(\)"):
        env.step(actions)
    np.testing.assert_array_equal(env.step(actions.detach().cpu().float())[0], peer.step([0, 1])[0])


def test_observations_from_step_stay_right_under_autograd():
    env, weight = make_env(4), torch.ones(4, requires_grad=True)
    env.reset(seed=0)
    loss, expected = 0, np.zeros(4, np.float32)
    for _ in range(5):
        obs = env.step([1] * 4)[0]
        loss, expected = loss + (torch.from_numpy(obs) @ weight).sum(), expected + obs.sum(axis=0)
    loss.backward()
    np.testing.assert_allclose(weight.grad.numpy(), expected, rtol=1e-5)


@pytest.mark.parametrize("mode", ["next-step", "same-step", "disabled"])
def test_demo_finishes_episodes_in_every_mode(monkeypatch, capsys, mode):
    monkeypatch.setattr(sys, "argv", ["gymnasium_env.py", "--envs", "8", "--steps", "510", "--autoreset", mode])
    gymnasium_env.main()
    _, episodes, shared = capsys.readouterr().out.splitlines()
    assert 8 <= int(episodes.split()[-1]) <= 24
    assert shared == "the policy reads in place: True"


def test_demo_explains_a_torch_without_cuda(monkeypatch, capsys, cuda):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(sys, "argv", ["gymnasium_env.py", "--envs", "2", "--device", cuda])
    with pytest.raises(SystemExit, match="1"):
        gymnasium_env.main()
    assert "This PyTorch cannot use CUDA" in capsys.readouterr().err
