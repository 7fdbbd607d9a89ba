"""C bodies, which nothing checks. They are split by hand wherever that lets the C compiler use vectors."""

import rlxbuf as rb
from bench.kernels import obvious


def _like(
    program: rb.Program, body: str, header: str = "", where: str | None = None, over: int | str = "n"
) -> rb.Kernel:
    params = [rb.InOut(p.name, p.dtype, p.shape) if p.name == where else p for p in program.params]
    return rb.Program(program.name, params, body=body, header=header, over=over, where=where).compile()


RATES = """
typedef struct { f32 a, b, da, db; } four;
RLX_FN four rates(four s, f32 torque) {
    f32 cosine = rlx_cos(s.b), sine = rlx_sin(s.b), d1 = 3.5f + cosine, d2 = 1.25f + 0.5f * cosine;
    f32 phi2 = 4.9f * rlx_sin(s.a + s.b);
    f32 phi1 = -0.5f * s.db * s.db * sine - s.db * s.da * sine + 14.7f * rlx_sin(s.a) + phi2;
    f32 ddb = (torque + d2 / d1 * phi1 - 0.5f * s.da * s.da * sine - phi2) / (1.25f - d2 * d2 / d1);
    return (four){s.da, s.db, -(d2 * ddb + phi1) / d1, ddb};
}
RLX_FN four moved(four s, four k, f32 by) {
    return (four){s.a + by * k.a, s.b + by * k.b, s.da + by * k.da, s.db + by * k.db};
}
"""


def acrobot() -> list[rb.Kernel]:
    step = """
        four s = {state[i], state[n + i], state[2 * n + i], state[3 * n + i]};
        f32 torque = action[i] - 1;
        four k1 = rates(s, torque), k2 = rates(moved(s, k1, 0.1f), torque), k3 = rates(moved(s, k2, 0.1f), torque);
        four k4 = rates(moved(s, k3, 0.2f), torque);
        s = moved(moved(moved(moved(s, k1, 0.2f / 6), k2, 0.2f / 3), k3, 0.2f / 3), k4, 0.2f / 6);
        state[i] = s.a -= 6.2831853f * rint(s.a * 0.15915494f);
        state[n + i] = s.b -= 6.2831853f * rint(s.b * 0.15915494f);
        state[2 * n + i] = min(max(s.da, -12.566371f), 12.566371f);
        state[3 * n + i] = min(max(s.db, -28.274334f), 28.274334f);
        int is_up = -rlx_cos(s.a) - rlx_cos(s.a + s.b) > 1;
        reward[i] = is_up - 1;
        done[i] = is_up | (++age[i] >= 500);
    """
    reset = """
        age[i] = 0;
        rlx_f32x4 random = rlx_uniform4(0, i, ++episodes[i]);
        for (int k = 0; k < 4; k++) state[k * n + i] = 0.2f * random.v[k] - 0.1f;
    """
    count = """
        i32 ended = 0, steps = 0;
        for (i64 k = 0; k < n; k++) ended += ((u8 *)done)[k], steps += ((u8 *)done)[k] * age[k];
        totals[0] += ended, totals[1] += steps;
    """
    return [
        _like(obvious.acrobot, step, RATES),
        _like(obvious.acrobot, count, over=1),
        _like(obvious.acrobot, reset, where="done"),
    ]


def snake() -> list[rb.Kernel]:
    body = """
        u8 *cells = board + 100 * i, *ring = body + 128 * i;
        const int cell = ring[head[i]], row = cell / 10 + DOWN[action[i]], column = cell % 10 + RIGHT[action[i]];
        const int next = 10 * row + column;
        if ((done[i] = row < 0 || row >= 10 || column < 0 || column >= 10 || cells[next] == 1)) {
            __builtin_memset(cells, 0, 100);
            cells[55] = 1, cells[27] = 2, ring[0] = 55, head[i] = 0, length[i] = 1, reward[i] = -1;
            return;
        }
        const int eats = cells[next] == 2;
        head[i] = (head[i] + 1) & 127;
        ring[head[i]] = next, cells[next] = 1, reward[i] = eats;
        if (eats) {
            int food = rlx_uniform4(0, i, ++draws[i]).v[0] * 100;
            for (length[i]++; cells[food] && length[i] < 100;) food = (food + 1) % 100;
            cells[food] = 2;
        } else {
            cells[ring[(head[i] - length[i]) & 127]] = 0;
        }
    """
    return [_like(obvious.snake, body, "static const int DOWN[] = {0, 1, 0, -1}, RIGHT[] = {1, 0, -1, 0};")]


def gather() -> list[rb.Kernel]:
    return [_like(obvious.gather, "f32 value = table[index[i]]; y[i] = value * value + 0.5f * x[i] - 1;")]


def add() -> list[rb.Kernel]:
    return [_like(obvious.add, "out[i] = a[i] + b[i];")]
