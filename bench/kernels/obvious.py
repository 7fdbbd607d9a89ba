"""Each is written as it would first come to mind, with no thought for vectors."""

import math

from rlxbuf import lang as rl
from rlxbuf.lang import In, InOut, Out, f32, i8, i32, i64, u8, u64

n, m, T = rl.Dim("n"), rl.Dim("m"), rl.Dim("T")
MAX_STEPS = 500


@rl.program(over=n)
def add(i, a: In[f32, n], b: In[f32, n], out: Out[f32, n]):
    out[i] = a[i] + b[i]


@rl.program(over=n)
def cartpole(
    i,
    action: In[i32, n],
    state: InOut[f32, 4, n],
    fresh: InOut[f32, 4, n],
    final: Out[f32, 4, n],
    reward: Out[f32, n],
    age: InOut[i32, n],
    episodes: InOut[i64, n],
    terminated: Out[rl.bool, n],
    done: Out[rl.bool, n],
):
    x, speed, angle, spin = state[:, i]
    sine, cosine = math.sin(angle), math.cos(angle)
    push = ((10.0 if action[i] else -10.0) + 0.05 * spin**2 * sine) / 1.1
    turn = (9.8 * sine - cosine * push) / (0.5 * (4 / 3 - 0.1 / 1.1 * cosine**2))
    x, speed = x + 0.02 * speed, speed + 0.02 * (push - 0.05 / 1.1 * turn * cosine)
    angle, spin = angle + 0.02 * spin, spin + 0.02 * turn
    state[:, i] = x, speed, angle, spin
    reward[i] = 1
    age[i] += 1
    terminated[i] = abs(x) > 2.4 or abs(angle) > math.radians(12)
    done[i] = terminated[i] or age[i] >= MAX_STEPS
    if done[i]:
        final[:, i], state[:, i] = state[:, i], fresh[:, i]
        age[i] = 0
        episodes[i] += 1
        rng = rl.Random(0, i, episodes[i])
        for k in range(4):
            fresh[k, i] = rng.uniform(-0.05, 0.05)


def rates(a, b, da, db, torque):
    d1 = 3.5 + math.cos(b)
    d2 = 1.25 + 0.5 * math.cos(b)
    phi2 = 4.9 * math.sin(a + b)
    phi1 = -0.5 * db**2 * math.sin(b) - db * da * math.sin(b) + 14.7 * math.sin(a) + phi2
    ddb = (torque + d2 / d1 * phi1 - 0.5 * da**2 * math.sin(b) - phi2) / (1.25 - d2**2 / d1)
    return da, db, -(d2 * ddb + phi1) / d1, ddb


def moved(s, k, by):
    return s[0] + by * k[0], s[1] + by * k[1], s[2] + by * k[2], s[3] + by * k[3]


def wrap(angle):
    while angle > math.pi:
        angle -= 2 * math.pi
    while angle < -math.pi:
        angle += 2 * math.pi
    return angle


@rl.program(over=n)
def acrobot(
    i,
    action: In[i32, n],
    state: InOut[f32, 4, n],
    age: InOut[i32, n],
    episodes: InOut[i64, n],
    reward: Out[f32, n],
    done: Out[rl.bool, n],
    totals: InOut[i64, 2],
):
    s, torque = (state[0, i], state[1, i], state[2, i], state[3, i]), action[i] - 1
    k1 = rates(s[0], s[1], s[2], s[3], torque)
    a, b, da, db = moved(s, k1, 0.1)
    k2 = rates(a, b, da, db, torque)
    a, b, da, db = moved(s, k2, 0.1)
    k3 = rates(a, b, da, db, torque)
    a, b, da, db = moved(s, k3, 0.2)
    k4 = rates(a, b, da, db, torque)
    a, b, da, db = moved(moved(moved(moved(s, k1, 0.2 / 6), k2, 0.2 / 3), k3, 0.2 / 3), k4, 0.2 / 6)
    a, b = wrap(a), wrap(b)
    state[:, i] = a, b, rl.clip(da, -4 * math.pi, 4 * math.pi), rl.clip(db, -9 * math.pi, 9 * math.pi)
    is_up = -math.cos(a) - math.cos(a + b) > 1
    reward[i] = 0 if is_up else -1
    age[i] += 1
    done[i] = is_up or age[i] >= MAX_STEPS
    if done[i]:
        totals[0] += 1
        totals[1] += age[i]
        age[i] = 0
        episodes[i] += 1
        rng = rl.Random(0, i, episodes[i])
        for k in range(4):
            state[k, i] = rng.uniform(-0.1, 0.1)


@rl.program(over=n)
def gae(i, reward: In[f32, T, n], value: In[f32, T + 1, n], done: In[rl.bool, T, n], advantage: Out[f32, T, n]):
    running = 0.0
    for t in range(T - 1, -1, -1):
        alive = 0.0 if done[t, i] else 1.0
        delta = reward[t, i] + 0.99 * value[t + 1, i] * alive - value[t, i]
        running = delta + 0.99 * 0.95 * alive * running
        advantage[t, i] = running


@rl.program(over=n)
def matvec(i, w: In[f32, n, m], x: In[f32, m], y: Out[f32, n]):
    y[i] = rl.sum(w[i] * x)


@rl.program(over=n)
def argmax(i, logits: In[f32, n, m], best: Out[i64, n]):
    best[i] = rl.argmax(logits[i])


MOVES = ((0, 1), (1, 0), (0, -1), (-1, 0))


@rl.program(over=n)
def snake(
    i,
    action: In[i32, n],
    board: InOut[u8, n, 10, 10],  # 1 for the snake and 2 for the food
    body: InOut[u8, n, 128],  # a ring of cells
    head: InOut[i32, n],
    length: InOut[i32, n],
    draws: InOut[i64, n],
    reward: Out[f32, n],
    done: Out[rl.bool, n],
):
    cell = body[i, head[i]]
    down, right = MOVES[action[i]]
    row, column = cell // 10 + down, cell % 10 + right
    done[i] = not (0 <= row < 10 and 0 <= column < 10) or board[i, row, column] == 1
    if done[i]:
        board[i] = 0
        board[i, 5, 5], board[i, 2, 7] = 1, 2
        body[i, 0], head[i], length[i], reward[i] = 55, 0, 1, -1
        return
    eats = board[i, row, column] == 2
    head[i] = (head[i] + 1) % 128
    body[i, head[i]], board[i, row, column], reward[i] = 10 * row + column, 1, eats
    if eats:
        length[i] += 1
        draws[i] += 1
        food = int(rl.Random(0, i, draws[i]).uniform() * 100)
        while board[i, food // 10, food % 10] and length[i] < 100:
            food = (food + 1) % 100
        board[i, food // 10, food % 10] = 2
    else:
        tail = body[i, (head[i] - length[i]) % 128]
        board[i, tail // 10, tail % 10] = 0


@rl.program(over=n)
def gather(i, table: In[f32, m], index: In[i32, n], x: In[f32, n], y: Out[f32, n]):
    value = table[index[i]]
    y[i] = value * value + 0.5 * x[i] - 1


@rl.program(over=n)
def histogram(i, x: In[u8, n], counts: InOut[i64, 256]):
    counts[x[i]] += 1


@rl.program(over=(n, m))
def heat(i, j, u: In[f32, n, m], out: Out[f32, n, m]):
    if i == 0 or j == 0 or i == n - 1 or j == m - 1:
        out[i, j] = u[i, j]
    else:
        out[i, j] = u[i, j] + 0.1 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1] - 4 * u[i, j])


@rl.program(over=n)
def nbody(i, position: In[f32, n, 3], mass: In[f32, n], force: Out[f32, n, 3]):
    total = rl.zeros(3, f32)
    for j in range(n):
        gap = position[j] - position[i]
        square = rl.sum(gap * gap) + 0.01
        total += gap * (mass[j] / (square * math.sqrt(square)))
    force[i] = total


@rl.program(over=n)
def layer_norm(i, x: In[f32, n, m], gain: In[f32, m], bias: In[f32, m], y: Out[f32, n, m]):
    mean = rl.sum(x[i]) / m
    scale = 1 / math.sqrt(rl.sum((x[i] - mean) ** 2) / m + 1e-5)
    y[i] = (x[i] - mean) * scale * gain + bias


def judge(i, board, column, won):
    """Connect Four: would a piece dropped in this column win?"""
    c, r = column[i], 0
    while r < 6 and board[i, r, c] != 0:
        r += 1
    won[i] = False
    for dr, dc in (0, 1), (1, 0), (1, 1), (1, -1):
        count = 1
        for sign in 1, -1:
            y, x = r + sign * dr, c + sign * dc
            while 0 <= y < 6 and 0 <= x < 7 and board[i, y, x] == 1:
                count, y, x = count + 1, y + sign * dr, x + sign * dc
        if count >= 4 and r < 6:
            won[i] = True


@rl.program(over=n)
def connect_four(i, board: In[i8, n, 6, 7], column: In[i32, n], won: Out[rl.bool, n]):
    judge(i, board, column, won)


@rl.program(over=n)
def gamma(i, sample: Out[f32, n], seed: u64):
    """Marsaglia and Tsang's rejection sampler, for the shape 2.5."""
    rng, d = rl.Random(seed, i, 0), 2.5 - 1 / 3
    while True:
        x = rng.normal()
        v = (1 + x / math.sqrt(9 * d)) ** 3
        if v > 0 and math.log(rng.uniform()) < 0.5 * x * x + d - d * v + d * math.log(v):
            sample[i] = d * v
            return
