"""Trains a small PyTorch policy to play Snake with PPO. All but the network is Python kernels.

python examples/ppo.py [--device cuda] [--updates 150] [--curve curve.png] [--picture episode.png]
"""

import argparse
import importlib.util
import math
import time

import numpy as np

import rlxbuf as rb
from rlxbuf import lang as rl
from rlxbuf.lang import In, InOut, Out, f32, i32, i64, u8, u64

try:
    import torch
    from gymnasium import spaces
    from torch.utils.dlpack import from_dlpack
    from tqdm import trange

    from rlxbuf.gymnasium import VectorEnv
except ImportError as error:
    raise SystemExit(f"{error}\nFix: pip install torch gymnasium tqdm.") from None

SIDE, SENSES, ACTIONS, MAX_STEPS = 8, 10, 3, 400
DOWN, ACROSS = (-1, 0, 1, 0), (0, 1, 0, -1)  # a move in each heading
GAMMA, LAMBDA, CLIP = 0.98, 0.9, 0.2

n, T = rl.Dim("n"), rl.Dim("T")
Snake = rb.struct("Snake", y=i32, x=i32, heading=i32, length=i32, food_y=i32, food_x=i32)

# The game. A cell of the board holds the number of moves for which the snake will still cover it.


def is_free(board, y, x):
    return 0 <= y < SIDE and 0 <= x < SIDE and board[y, x] <= 1


def place_food(board, snake, rng):
    skipped = rng.integers(0, max(rl.sum(board == 0), 1))
    for y in range(SIDE):
        for x in range(SIDE):
            if board[y, x] == 0:
                if skipped == 0:
                    snake.food_y, snake.food_x = y, x
                skipped -= 1


def look(obs, board, snake):
    """To the left, ahead and to the right: whether the way is blocked, how far it is free, and the food's side."""
    for action in range(ACTIONS):
        heading = (snake.heading + action - 1) % 4
        down, across, free = DOWN[heading], ACROSS[heading], 0
        while is_free(board, snake.y + (free + 1) * down, snake.x + (free + 1) * across):
            free += 1
        toward = (snake.food_y - snake.y) * down + (snake.food_x - snake.x) * across
        obs[3 * action : 3 * action + 3] = free == 0, free / SIDE, rl.clip(toward, -1, 1)
    obs[9] = snake.length / SIDE**2


@rl.program(over=n)
def reset(
    i: int,
    obs: Out[f32, n, SENSES],
    board: Out[u8, n, SIDE, SIDE],
    snake: Out[Snake, n],
    seed: In[u64, n],
    episode: In[i64, n],
) -> None:
    rng = rl.Random(seed[i], episode[i], 0)
    snake[i] = rng.integers(0, SIDE), rng.integers(0, SIDE), rng.integers(0, 4), 2, 0, 0
    board[i] = 0
    board[i, snake[i].y, snake[i].x] = 2
    place_food(board[i], snake[i], rng)
    look(obs[i], board[i], snake[i])


@rl.program(over=n)
def step(
    i: int,
    action: In[i64, n],
    obs: Out[f32, n, SENSES],
    reward: Out[f32, n],
    terminated: Out[rl.bool, n],
    board: InOut[u8, n, SIDE, SIDE],
    snake: InOut[Snake, n],
    seed: In[u64, n],
    episode: In[i64, n],
    age: In[i32, n],
) -> None:
    me = snake[i]
    me.heading = (me.heading + action[i] - 1) % 4
    y, x = me.y + DOWN[me.heading], me.x + ACROSS[me.heading]
    if not is_free(board[i], y, x):
        reward[i], terminated[i] = -1, True
        return
    eats = y == me.food_y and x == me.food_x
    if not eats:
        board[i] = max(board[i] - 1, 0)
    me.y, me.x, me.length = y, x, me.length + eats
    board[i, y, x], reward[i] = me.length, eats
    if eats:
        place_food(board[i], me, rl.Random(seed[i], episode[i], age[i]))
    look(obs[i], board[i], me)


def make_env(envs: int, device: str = "cpu") -> VectorEnv:
    senses = spaces.Box(-1, 1, (SENSES,))
    return VectorEnv(reset, step, envs, senses, spaces.Discrete(ACTIONS), max_episode_steps=MAX_STEPS, device=device)


# The trainer. The step after an episode's last is the reset: it shows the final observation, and does not count.


@rl.program(over=n)
def act(
    i: int,
    heads: In[f32, n, ACTIONS + 1],
    seed: In[u64, n],
    episode: In[i64, n],
    age: In[i32, n],
    terminated: In[rl.bool, n],
    truncated: In[rl.bool, n],
    action: Out[i64, n],
    taken: Out[i64, n],
    log_chance: Out[f32, n],
    counts: Out[rl.bool, n],
) -> None:
    logits = heads[i, :ACTIONS]
    action[i] = taken[i] = rl.Random(~seed[i], episode[i], age[i]).categorical(logits)
    top = rl.max(logits)
    log_chance[i] = logits[action[i]] - top - math.log(rl.sum(math.exp(logits - top)))
    counts[i] = not (terminated[i] or truncated[i])


@rl.program(over=n)
def keep_score(
    i: int,
    reward: In[f32, n],
    terminated: In[rl.bool, n],
    truncated: In[rl.bool, n],
    eaten: InOut[i32, n],
    totals: InOut[i64, 2],
) -> None:
    """Counts the episodes that end, and their food."""
    eaten[i] += reward[i] > 0
    if terminated[i] or truncated[i]:
        totals[0] += 1
        totals[1] += eaten[i]
        eaten[i] = 0


@rl.program(over=n)
def estimate(
    i: int,
    heads: In[f32, T + 1, n, ACTIONS + 1],
    rewards: In[f32, T, n],
    ends: In[rl.bool, T, n],
    counts: In[rl.bool, T, n],
    advantages: Out[f32, T, n],
    returns: Out[f32, T, n],
    moments: InOut[f32, 3],
) -> None:
    """Generalised advantage estimation, and the count, the sum and the sum of squares of the advantages."""
    later, count, total, squares = f32(0), 0, f32(0), f32(0)
    for t in range(T - 1, -1, -1):
        value, future = heads[t, i, ACTIONS], GAMMA * (heads[t + 1, i, ACTIONS] + LAMBDA * later)
        later = rewards[t, i] + (0 if ends[t, i] else future) - value if counts[t, i] else 0
        advantages[t, i], returns[t, i] = later, later + value
        count, total, squares = count + counts[t, i], total + later, squares + later**2
    moments[0] += count
    moments[1] += total
    moments[2] += squares


@rl.program(over=(T, n))
def normalise(t: int, i: int, advantages: InOut[f32, T, n], moments: In[f32, 3]) -> None:
    count = max(moments[0], 1)
    mean = moments[1] / count
    advantages[t, i] = (advantages[t, i] - mean) / math.sqrt(max(moments[2] / count - mean**2, 1e-8))


class Trainer:
    def __init__(self, envs: int, horizon: int, device: str = "cpu", seed: int = 0) -> None:
        self.env = env = make_env(envs, device)
        env.reset(seed=seed)
        self.buffers = kept = estimate.zeros(device, T=horizon, n=envs)
        kept["obs"] = rb.zeros((horizon + 1, envs, SENSES), f32, device)
        kept["taken"], kept["log_chance"] = (rb.zeros((horizon, envs), dtype, device) for dtype in (i64, f32))
        eaten, self.totals = rb.zeros(envs, i32, device), rb.zeros(2, i64, device)
        clocks = [env.state[name] for name in ("seed", "episode", "age")]
        self.steps = []
        for t in range(horizon):
            with rb.capture(device) as schedule:
                results = kept["taken"][t], kept["log_chance"][t], kept["counts"][t]
                act(kept["heads"][t], *clocks, env.terminated, env.truncated, env.action, *results)
                env.advance()
                keep_score(env.reward, env.terminated, env.truncated, eaten, self.totals)
                for row, source in (kept["obs"][t + 1], env.obs), (kept["rewards"][t], env.reward):
                    row.copy_from(source)
                kept["ends"][t].copy_from(env.terminated)
            self.steps.append(schedule)

        self.tensors = {name: from_dlpack(buffer) for name, buffer in kept.items()}  # the same memory
        torch.manual_seed(seed)
        linear, relu = torch.nn.Linear, torch.nn.ReLU
        self.network = torch.nn.Sequential(linear(SENSES, 64), relu(), linear(64, 64), relu(), linear(64, ACTIONS + 1))
        self.optimiser = torch.optim.Adam(self.network.to(self.tensors["obs"].device).parameters())

    @torch.no_grad()
    def roll_out(self) -> float:
        """Fills the buffers, and gives the mean food of the episodes that ended."""
        kept, obs, heads = self.buffers, self.tensors["obs"], self.tensors["heads"]
        kept["obs"][0].copy_from(self.env.obs)
        self.totals.fill(0)
        for t, schedule in enumerate(self.steps):
            heads[t] = self.network(obs[t])
            schedule.replay()
        heads[-1] = self.network(obs[-1])
        kept["moments"].fill(0)
        estimate(**{param.name: kept[param.name] for param in estimate.params})
        normalise(kept["advantages"], kept["moments"])
        episodes, food = self.totals.to_host().tolist()
        return food / episodes if episodes else math.nan

    def learn(self, rate: float) -> None:
        self.optimiser.param_groups[0]["lr"] = rate
        names = "obs", "taken", "log_chance", "advantages", "returns"
        counted = self.tensors["counts"].flatten().nonzero()[:, 0]
        batches = [batch for _ in range(2) for batch in counted[torch.randperm(len(counted))].chunk(8) if len(batch)]
        for batch in batches:
            obs, taken, old, advantages, returns = (self.tensors[name].flatten(0, 1)[batch] for name in names)
            heads = self.network(obs)
            logs = heads[:, :ACTIONS].log_softmax(1)
            ratio = (logs.gather(1, taken[:, None])[:, 0] - old).exp()
            gain = torch.min(ratio * advantages, ratio.clamp(1 - CLIP, 1 + CLIP) * advantages)
            loss = 0.25 * (heads[:, ACTIONS] - returns) ** 2 - gain + 0.01 * (logs.exp() * logs).sum(1)
            self.optimiser.zero_grad()
            loss.mean().backward()
            self.optimiser.step()


def save_curve(path: str, scores: list[float], steps_per_update: int) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 2.8), layout="constrained")
    axes = figure.add_subplot(xlabel="million steps", ylabel="food in an episode")
    axes.plot(np.arange(1, len(scores) + 1) * steps_per_update / 1e6, scores)
    figure.savefig(path, dpi=100)


@torch.no_grad()
def save_episode(path: str, network: torch.nn.Module, seed: int) -> None:
    """Draws six moments of one game, in which the policy takes its likeliest actions."""
    from matplotlib.figure import Figure

    env, frames, is_over = make_env(1), [], False
    obs, _ = env.reset(seed=seed)
    while not is_over:
        board, snake = env.state["board"].numpy()[0], env.state["snake"].numpy()[0]
        shade = np.where(board, 0.75 - 0.7 * board / board.max(), 0.95)
        frames.append(np.stack([shade, 0.4 + 0.55 * shade / 0.95, shade], axis=-1))
        frames[-1][snake["food_y"], snake["food_x"]] = 0.85, 0.1, 0.1
        obs, _, terminated, truncated, _ = env.step(network.cpu()(torch.from_numpy(obs))[:, :ACTIONS].argmax(1))
        is_over = terminated[0] or truncated[0]
    figure = Figure(figsize=(9, 1.8), layout="constrained")
    for axes, move in zip(figure.subplots(1, 6), np.linspace(0, len(frames) - 1, 6, dtype=int), strict=True):
        axes.imshow(frames[move])
        axes.set(title=f"move {move}", xticks=[], yticks=[])
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="cpu", help="cpu, cuda or cuda:N")
    parser.add_argument("--envs", type=int, default=1024)
    parser.add_argument("--horizon", type=int, default=32, help="steps in a rollout")
    parser.add_argument("--updates", type=int, default=150)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--curve", metavar="FILE", help="save the learning curve; needs matplotlib")
    parser.add_argument("--picture", metavar="FILE", help="save a picture of an episode; needs matplotlib")
    options = parser.parse_args()
    if min(options.envs, options.horizon, options.updates) < 1 or not 0 <= options.seed < 2**63:
        parser.error("--envs, --horizon and --updates must be at least 1, and --seed from 0 to 2**63 - 1")
    if (options.curve or options.picture) and not importlib.util.find_spec("matplotlib"):
        parser.error("--curve and --picture need matplotlib: pip install matplotlib")
    if options.device.startswith("cuda") and not torch.cuda.is_available():
        parser.exit(1, "This PyTorch cannot use CUDA. Fix: install a CUDA build of it, or pass --device cpu.\n")
    try:
        trainer = Trainer(options.envs, options.horizon, options.device, options.seed)
    except (rb.Error, MemoryError) as error:
        parser.exit(1, f"{error}\n")

    scores, start, batch = [], time.perf_counter(), options.envs * options.horizon
    for update in (bar := trange(options.updates, unit="update")):
        scores.append(trainer.roll_out())
        trainer.learn(3e-3 * (1 - update / options.updates))
        bar.set_postfix(food=f"{scores[-1]:.1f}")
    print(f"{options.updates * batch:,} steps in {time.perf_counter() - start:.0f} s on {trainer.env.obs.device}")
    print(f"food in an episode, at first: {scores[0]:.1f}")
    print(f"food in an episode, at last:  {scores[-1]:.1f}")
    try:
        if options.curve:
            save_curve(options.curve, scores, batch)
        if options.picture:
            save_episode(options.picture, trainer.network, options.seed)
    except (OSError, ValueError) as error:
        parser.exit(1, f"cannot save the picture: {error}\n")


if __name__ == "__main__":
    main()
