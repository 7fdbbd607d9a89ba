"""The rows of the comparison. Listing them builds no data and imports no peer but NumPy.

Each contender gets its function as a local name, and a method by its attribute, as a hot loop would write them.
A peer that has several good forms enters with each, as "peer, form".
"""

from bench.rows import calls, cartpole, casts, kernels, memory, replay, resets, scaled, startup

ROWS = [row for rows in (memory, calls, resets, cartpole, kernels, replay, startup, casts, scaled) for row in rows.ROWS]
