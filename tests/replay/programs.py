"""The programs that the tests put into schedules. They are few, so that little is compiled."""

import rlxbuf as rb
from rlxbuf import lang as rl
from rlxbuf.lang import Distinct, In, InOut, Out, f32, i32

n, k, m = rl.Dim("n"), rl.Dim("k"), rl.Dim("m")


@rl.program(over=n)
def mix(i, a: In[i32, n], b: InOut[i32, n], c: i32):
    b[i] = b[i] * 3 + a[i] + c


@rl.program(over=n)
def columns(i, a: In[i32, k, n], b: InOut[i32, n]):
    for j in range(k):
        b[i] = b[i] * 5 + a[j, i]


@rl.program(over=n)
def flat_columns(i, a: In[i32, n], b: InOut[i32, 3 * n]):
    for j in range(3):
        b[j * n + i] += a[i] >> j


@rl.program(over=n)
def rows(i, a: In[i32, n, k], b: InOut[i32, n]):
    b[i] ^= rl.sum(a[i])


@rl.program(over=(n, k))
def grid(i, j, a: In[i32, n], b: InOut[i32, n, k]):
    b[i, j] = b[i, j] * 7 + a[i] + i32(j)


@rl.program(over=(k, n))
def planes(j, i, a: In[i32, n], b: InOut[i32, k, n]):
    b[j, i] = b[j, i] * 9 - a[i] + i32(j)


@rl.program(over=n)
def gather(i, table: In[i32, m], b: InOut[i32, n]):
    b[i] += table[b[i] % m] + 1


@rl.program(over=n)
def mirror(i, a: In[i32, n], b: InOut[i32, n]):
    b[n - 1 - i] += a[i]


@rl.program(over=n)
def scatter(i, slot: Distinct[i32, n], b: InOut[i32, n]):
    b[slot[i]] += 1


@rl.program(over=n)
def flag(i, a: In[i32, n], done: Out[rl.bool, n]):
    done[i] = a[i] % 3 == 0


@rl.program(over=n)
def count(i, a: In[i32, n], bins: InOut[i32, m]):
    bins[a[i] % m] += 1


@rl.program(over=n)
def top(i, a: In[i32, n], bins: InOut[i32, m]):
    bins[i % m] = max(bins[i % m], a[i] >> 1)


@rl.program(over=n)
def total(i, a: In[i32, n], sums: InOut[f32, 2]):
    sums[0] += f32(a[i]) / 7
    sums[1] += f32(a[i] & 255) / 3


@rl.program(over=n)
def insist(i, a: In[i32, n], odds: i32):
    assert a[i] % odds != 1


@rl.program(over=n)
def spin(i, turns: In[i32, n], steps: InOut[i32, n], x: InOut[i32, n]):
    """Takes as long as `turns` says, and for ever if that is negative."""
    left = turns[i]
    while left:
        x[i] = x[i] * 5 + 1
        left -= left > 0
    steps[i] += 1


neighbours = rb.Program(
    "neighbours", [rb.In("a", rb.i32, "n"), rb.InOut("b", rb.i32, "n")], body="b[i] ^= a[(i + 1) % n];"
)
