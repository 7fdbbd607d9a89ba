"""The rows of the comparison. Listing them builds no data and imports no peer but NumPy.

Each contender gets its function as a local name, and a method by its attribute, as a hot loop would write them.
A peer that has several good forms enters with each, as "peer, form".
"""

from bench.rows import calls, cartpole, casts, envs, kernels, memory, replay, resets, scaled, startup

_PARTS = memory, calls, resets, cartpole, kernels, replay, envs, startup, casts, scaled
ROWS = [row for rows in _PARTS for row in rows.ROWS]
