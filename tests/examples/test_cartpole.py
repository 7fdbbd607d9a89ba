import re
import zlib

import cartpole
import numpy as np
import pytest
from cartpole import MAX_STEPS, CartPoles

import rlxbuf as rb


def read(buffer):
    return buffer.to_host(copy=True).numpy()


def test_every_step_matches_gymnasium(device):
    gymnasium = pytest.importorskip("gymnasium")
    envs, peers = CartPoles(4, device, seed=1), [gymnasium.make("CartPole-v1") for _ in range(4)]
    for peer in peers:
        peer.reset(seed=0)
    random, endings = np.random.default_rng(0), set()
    for _ in range(MAX_STEPS + 20):
        before = read(envs.state)
        x, speed, angle, spin = before
        # Lane 0 flails, 1 balances until time runs out, and 2 and 3 lean so as to leave the track on either side.
        lean = np.array([0, 0.02 * x[1] + 0.05 * speed[1], 0.05, -0.05])
        actions = (angle + 0.3 * spin + lean > 0).astype(np.int32)
        actions[0] = random.integers(2)
        envs.action.copy_from(actions)
        envs.step()
        state, reward, terminated, done = map(read, (envs.state, envs.reward, envs.terminated, envs.done))
        for lane, peer in enumerate(peers):
            peer.unwrapped.state = before[:, lane].astype(np.float64)  # rounding errors would grow without bound
            expected, paid, fell, truncated, _ = peer.step(int(actions[lane]))
            np.testing.assert_allclose(state[:, lane], expected, rtol=1e-6, atol=2e-7)
            assert (reward[lane], terminated[lane], done[lane]) == (paid, fell, fell or truncated)
            if done[lane]:
                endings.add("time" if truncated else {-1: "left", 0: "angle", 1: "right"}[int(expected[0] / 2.4)])
                peer.reset()
        envs.reset(envs.done)
    assert endings == {"time", "left", "right", "angle"}


def test_reset_saves_the_last_state_and_leaves_other_lanes_alone(device):
    envs = CartPoles(3, device)
    first = read(envs.state)
    envs.step()
    last = read(envs.state)
    envs.reset(rb.array([False, True, False], rb.bool, device))
    state = read(envs.state)
    np.testing.assert_array_equal(state[:, [0, 2]], last[:, [0, 2]])
    np.testing.assert_array_equal(read(envs.final)[:, 1], last[:, 1])
    assert (abs(state[:, 1]) <= 0.05).all()
    assert (state[:, 1] != first[:, 1]).all()
    assert (read(envs.age).tolist(), read(envs.episodes).tolist()) == ([1, 0, 1], [0, 1, 0])


def test_starts_fill_the_range_and_depend_only_on_seed_and_lane(device):
    starts = read(CartPoles(500, device, seed=3).state)
    assert -0.05 <= starts.min() < -0.049 < 0.049 < starts.max() <= 0.05
    assert len(np.unique(starts)) > 1990
    np.testing.assert_array_equal(read(CartPoles(7, device, seed=3, first_lane=100).state), starts[:, 100:107])
    assert (read(CartPoles(7, device, seed=4).state) != starts[:, :7]).all()


def test_cuda_equals_the_cpu_with_one_graph_and_no_transfer_or_allocation(cuda):
    host, card = CartPoles(37, "cpu", seed=5), CartPoles(37, cuda, seed=5)
    host.record_tick().replay(MAX_STEPS + 20)
    tick, before = card.record_tick(), rb.stats()
    for _ in range(MAX_STEPS + 20):
        tick.replay()
    rb.synchronize(cuda)
    after = rb.stats()
    assert after.cuda_graphs_built == before.cuda_graphs_built + 1
    for counter in ("allocations", "bytes_to_device", "bytes_to_host"):
        assert getattr(after, counter) == getattr(before, counter)
    assert read(host.episodes).min() >= 1
    for name in ("state", "fresh", "final", "age", "action", "reward", "terminated", "done", "episodes"):
        assert read(getattr(card, name)).tobytes() == read(getattr(host, name)).tobytes(), name


def test_demo_prints_its_figures_and_allocates_nothing(figures, device):
    envs = CartPoles(9, seed=2)
    envs.record_tick().replay(MAX_STEPS)
    printed = figures(cartpole, "--device", device, "--envs", 9, "--steps", MAX_STEPS, "--seed", 2)
    assert (printed["allocations in the loop"], printed["bytes transferred"]) == ("0", "0")
    assert int(printed["episodes finished"]) == read(envs.episodes).sum() >= 9
    assert re.fullmatch(r"[1-9][\d,]*", printed["steps per second"])
    assert printed["state checksum"] == f"{zlib.crc32(read(envs.state)):08x}"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--envs", 0], "at least 1"),
        (["--steps", -1], "at least 1"),
        (["--device", "tpu"], "tpu"),
        (["--seed", -1], "-1"),
    ],
)
def test_demo_refuses_bad_options(run_main, arguments, message):
    status, out, err = run_main(cartpole, *arguments)
    assert (bool(status), out) == (True, "")
    assert message in err


@pytest.mark.parametrize("envs", [2**48, 2**62, 10**30])
def test_demo_says_when_the_envs_do_not_fit(run_main, device, envs):
    status, out, err = run_main(cartpole, "--device", device, "--envs", envs)
    assert (status, out) == (1, "")
    assert re.fullmatch(rf"--envs {envs} needs [\d,]+ bytes, more memory than .*Fix: lower --envs.\n", err)


def test_demo_refuses_host_memory_that_is_granted_but_not_there(run_main, monkeypatch):
    monkeypatch.setattr(cartpole.os, "sysconf", {"SC_PHYS_PAGES": 1, "SC_PAGE_SIZE": 4096}.get)
    status, _, err = run_main(cartpole, "--envs", 100, "--steps", 1)
    assert (status, "needs 7,000 bytes" in err) == (1, True)


def test_bytes_per_env_counts_every_buffer():
    buffers = [value for value in vars(CartPoles(3)).values() if isinstance(value, rb.Buffer)]
    assert sum(buffer.nbytes for buffer in buffers if buffer.shape[-1] == 3) == 3 * cartpole.BYTES_PER_ENV


def test_the_step_is_one_group_with_the_bits_of_its_ops(threads):
    threads(3)
    fused, plain = CartPoles(20_000), CartPoles(20_000)
    tick = fused.record_tick()
    tick.replay(250), plain.record_tick(fuse=False).replay(250)
    assert "It is the whole step" in tick.explain()
    assert read(plain.episodes).any()
    for name in ("state", "fresh", "final", "age", "episodes"):
        assert read(getattr(fused, name)).tobytes() == read(getattr(plain, name)).tobytes(), name
