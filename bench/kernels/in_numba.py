"""Plain loops for numba to compile, each with the arguments of its namesake in `obvious`. Constants are f32."""

import math

import numpy as np

f32 = np.float32


def gae(reward, value, done, advantage):
    """Tuned: the lanes are innermost."""
    running = np.zeros(reward.shape[1], f32)
    for t in range(len(reward) - 1, -1, -1):
        for i in range(len(running)):
            alive = f32(0) if done[t, i] else f32(1)
            delta = reward[t, i] + f32(0.99) * value[t + 1, i] * alive - value[t, i]
            running[i] = advantage[t, i] = delta + f32(0.99 * 0.95) * alive * running[i]


def matvec(w, x, y):
    for i in range(len(w)):
        total = f32(0)
        for k in range(len(x)):
            total += w[i, k] * x[k]
        y[i] = total


def argmax(logits, best):
    for i in range(len(logits)):
        best[i] = np.argmax(logits[i])


def gather(table, index, x, y):
    for i in range(len(y)):
        value = table[index[i]]
        y[i] = value * value + f32(0.5) * x[i] - f32(1)


def histogram(x, counts):
    for i in range(len(x)):
        counts[x[i]] += 1


def heat(u, out):
    n, m = u.shape
    for i in range(n):
        for j in range(m):
            if i == 0 or j == 0 or i == n - 1 or j == m - 1:
                out[i, j] = u[i, j]
            else:
                around = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]
                out[i, j] = u[i, j] + f32(0.1) * (around - f32(4) * u[i, j])


def nbody(position, mass, force):
    for i in range(len(mass)):
        fx = fy = fz = f32(0)
        for j in range(len(mass)):
            x, y, z = position[j, 0] - position[i, 0], position[j, 1] - position[i, 1], position[j, 2] - position[i, 2]
            square = x * x + y * y + z * z + f32(0.01)
            pull = mass[j] / (square * f32(math.sqrt(square)))
            fx, fy, fz = fx + x * pull, fy + y * pull, fz + z * pull
        force[i, 0], force[i, 1], force[i, 2] = fx, fy, fz


def layer_norm(x, gain, bias, y):
    n, m = x.shape
    for i in range(n):
        total = squares = f32(0)
        for k in range(m):
            total += x[i, k]
        mean = total / f32(m)
        for k in range(m):
            squares += (x[i, k] - mean) * (x[i, k] - mean)
        scale = f32(1 / math.sqrt(squares / m + 1e-5))
        for k in range(m):
            y[i, k] = (x[i, k] - mean) * scale * gain[k] + bias[k]


def connect_four(board, column, won):
    for i in range(len(won)):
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


def gamma(sample, seed):
    d = 2.5 - 1 / 3
    for i in range(len(sample)):
        while True:
            x = np.random.standard_normal()
            v = (1 + x / math.sqrt(9 * d)) ** 3
            if v > 0 and math.log(np.random.random()) < 0.5 * x * x + d - d * v + d * math.log(v):
                sample[i] = d * v
                break


def plain_cartpole(action, state, fresh, final, reward, age, episodes, terminated, done):
    """For the time to compile. Its random starts are numba's own."""
    for i in range(len(action)):
        x, speed, angle, spin = state[0, i], state[1, i], state[2, i], state[3, i]
        sine, cosine = math.sin(angle), math.cos(angle)
        push = ((10.0 if action[i] else -10.0) + 0.05 * spin**2 * sine) / 1.1
        turn = (9.8 * sine - cosine * push) / (0.5 * (4 / 3 - 0.1 / 1.1 * cosine**2))
        state[0, i], state[1, i] = x + 0.02 * speed, speed + 0.02 * (push - 0.05 / 1.1 * turn * cosine)
        state[2, i], state[3, i] = angle + 0.02 * spin, spin + 0.02 * turn
        reward[i] = 1
        age[i] += 1
        terminated[i] = abs(state[0, i]) > 2.4 or abs(state[2, i]) > math.radians(12)
        done[i] = terminated[i] or age[i] >= 500
        if done[i]:
            age[i] = 0
            episodes[i] += 1
            for k in range(4):
                final[k, i], state[k, i] = state[k, i], fresh[k, i]
                fresh[k, i] = np.random.uniform(-0.05, 0.05)
