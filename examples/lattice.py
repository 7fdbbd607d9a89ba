"""A batch of small D2Q9 lattice-Boltzmann worlds, stepped and reset by one compiled graph.

python examples/lattice.py [--device cuda] [--worlds 8] [--steps 3000] [--picture worlds.png]
"""

import argparse
import importlib.util

import numpy as np

import rlxbuf as rb
from rlxbuf import lang as rl
from rlxbuf.lang import In, InOut, Out, f32, i32

# A cell keeps six moments, not nine populations: density, velocity, and momentum flux over density less its
# isotropic part. These are their values at rest.
REST = {"rho": 1.0, "ux": 0.0, "uy": 0.0, "sxx": 0.0, "sxy": 0.0, "syy": 0.0}

w, size = rl.Dim("w"), rl.Dim("size")
Field, NextField = In[f32, w, size, size], Out[f32, w, size, size]


def weight(cx, cy):
    return (1 / 6 if cx else 2 / 3) * (1 / 6 if cy else 2 / 3)


@rl.program(over=(w, size, size))
def lattice_step(
    world: int,
    y: int,
    x: int,
    rho: Field,
    ux: Field,
    uy: Field,
    sxx: Field,
    sxy: Field,
    syy: Field,
    lid: In[f32, w],
    viscosity: In[f32, w],
    next_rho: NextField,
    next_ux: NextField,
    next_uy: NextField,
    next_sxx: NextField,
    next_sxy: NextField,
    next_syy: NextField,
    age: InOut[i32, w],
) -> None:
    """Rebuilds the nine populations that arrive at a cell, takes their moments, and relaxes the flux.

    The walls bounce populations back, and the top one slides: a lid-driven cavity.
    """
    mass = jx = jy = pxx = pxy = pyy = f32(0)
    for cy in range(-1, 2):
        for cx in range(-1, 2):
            is_inside = 0 <= y - cy < size and 0 <= x - cx < size
            row, column, dx, dy = (y - cy, x - cx, cx, cy) if is_inside else (y, x, -cx, -cy)
            # The population that moves along (dx, dy), from its Hermite expansion to second order.
            flux = (dx * dx - 1 / 3) * sxx[world, row, column] + (dy * dy - 1 / 3) * syy[world, row, column]
            flux += 2 * dx * dy * sxy[world, row, column]
            flow = dx * ux[world, row, column] + dy * uy[world, row, column]
            f = weight(cx, cy) * rho[world, row, column] * (1 + 3 * flow + 4.5 * flux)
            if y - cy == size:
                f += 6 * weight(cx, cy) * rho[world, y, x] * cx * lid[world]
            mass, jx, jy = mass + f, jx + cx * f, jy + cy * f
            pxx, pxy, pyy = pxx + cx * cx * f, pxy + cx * cy * f, pyy + cy * cy * f
    u, v, keep = jx / mass, jy / mass, 1 - 1 / (3 * viscosity[world] + 0.5)
    next_rho[world, y, x], next_ux[world, y, x], next_uy[world, y, x] = mass, u, v
    next_sxx[world, y, x] = u * u + keep * (pxx / mass - 1 / 3 - u * u)
    next_sxy[world, y, x] = u * v + keep * (pxy / mass - u * v)
    next_syy[world, y, x] = v * v + keep * (pyy / mass - 1 / 3 - v * v)
    if x == 0 and y == 0:
        age[world] += 1


def build_graph(worlds: int, side: int) -> rb.Graph:
    """One step of every world, and then a return to rest for those that ``mask`` selects."""
    graph = rb.Graph("lattice")
    fields = [graph.input(name, (worlds, side, side), rb.f32) for name in REST]
    lid, viscosity = graph.input("lid", worlds, rb.f32), graph.input("viscosity", worlds, rb.f32)
    age, mask = graph.input("age", worlds, rb.i32), graph.input("mask", worlds, rb.bool)
    states = graph.call(lattice_step, *fields, lid, viscosity, age)
    graph.set_outputs(graph.reset_lanes_many(states, [*REST.values(), 0], mask))
    return graph


class Cavities:
    """Square cavities at rest, each with its own lid speed and viscosity, in lattice units."""

    def __init__(self, lid: list[float], viscosity: list[float], size: int, device: str = "cpu") -> None:
        self.fields = {name: rb.full((len(lid), size, size), rest, rb.f32, device) for name, rest in REST.items()}
        self.age, self.mask = rb.zeros(len(lid), rb.i32, device), rb.zeros(len(lid), rb.bool, device)
        settings = {"lid": rb.array(lid, rb.f32, device), "viscosity": rb.array(viscosity, rb.f32, device)}
        self.schedule = build_graph(len(lid), size).compile(
            {**self.fields, **settings, "age": self.age, "mask": self.mask}, [*self.fields.values(), self.age]
        )

    def step(self, reset: list[bool], times: int = 1) -> None:
        """Takes ``times`` steps, after each of which the worlds marked in ``reset`` are put at rest."""
        self.mask.copy_from(np.array(reset, bool))
        self.schedule.replay(times)

    def read(self, name: str) -> np.ndarray:
        """A snapshot of one field."""
        return self.fields[name].to_host(copy=True).numpy()


def save_picture(path: str, cavities: Cavities, titles: list[str]) -> None:
    """Draws each world's speed and streamlines."""
    from matplotlib.figure import Figure

    ux, uy = cavities.read("ux"), cavities.read("uy")
    speed, cells = np.hypot(ux, uy), np.arange(ux.shape[1])
    across = min(len(titles), 4)
    down = -(-len(titles) // across)
    figure = Figure(figsize=(2.6 * across + 1, 2.8 * down), layout="constrained")
    for world, title in enumerate(titles):
        axes = figure.add_subplot(down, across, world + 1)
        image = axes.imshow(speed[world], origin="lower", vmin=0, vmax=max(speed.max(), 1e-3))
        if speed[world].any():
            axes.streamplot(
                cells, cells, ux[world], uy[world], color="white", linewidth=0.5, density=0.8, arrowsize=0.6
            )
        axes.set_title(title, fontsize=10)
        axes.set_axis_off()
    figure.colorbar(image, ax=figure.axes, label="speed, cells a step", shrink=0.8)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="cpu", help="cpu, cuda or cuda:N")
    parser.add_argument("--worlds", type=int, default=8)
    parser.add_argument("--size", type=int, default=32, help="cells along each side")
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--picture", metavar="FILE", help="save a picture of the worlds; needs matplotlib")
    options = parser.parse_args()
    if options.worlds < 1 or options.size < 2 or options.steps < 1:
        parser.error("--worlds and --steps must be at least 1, and --size at least 2")
    if options.picture and not importlib.util.find_spec("matplotlib"):
        parser.error("--picture needs matplotlib: pip install matplotlib")

    worlds = range(options.worlds)
    lid = [0.1 if world % 2 == 0 else -0.1 for world in worlds]
    viscosity = np.geomspace(0.2, 0.01, options.worlds).tolist()
    try:
        cavities = Cavities(lid, viscosity, options.size, options.device)
    except (rb.Error, MemoryError) as error:
        parser.exit(1, f"{error}\n")

    # Every fourth world is reset near the end, and every eighth once more by the last step.
    late, done = options.steps - options.steps // 20, 0
    for until, period in (late - 1, 0), (late, 4), (options.steps - 1, 0), (options.steps, 8):
        if until > done:
            cavities.step([period > 0 and world % period == 2 for world in worlds], until - done)
            done = until

    ages, mass = cavities.age.to_host().tolist(), cavities.read("rho").mean(axis=(1, 2))
    fastest = np.hypot(cavities.read("ux"), cavities.read("uy")).max(axis=(1, 2))
    reynolds = [abs(lid[world]) * options.size / viscosity[world] for world in worlds]
    print(
        f"{options.worlds} worlds of {options.size} x {options.size} cells, {options.steps} steps on {options.device}"
    )
    print(f"reset ops in a step: {cavities.schedule.ops.count('reset_lanes')}")
    print("world  Reynolds    age  mean density  top speed")
    for world in worlds:
        print(f"{world:5}  {reynolds[world]:8.0f}  {ages[world]:5}  {mass[world]:12.4f}  {fastest[world]:9.4f}")
    if options.picture:
        try:
            save_picture(options.picture, cavities, [f"Re {reynolds[k]:.0f}, age {ages[k]}" for k in worlds])
        except (OSError, ValueError) as error:
            parser.exit(1, f"cannot save the picture: {error}\n")


if __name__ == "__main__":
    main()
