"""Finds the particles that will hit a target, and reads back only those.

A byte range is part of a program's declarations, while the number of hits is known only after a search. So one dispatch
counts the hits in each block of particles, and a second lists them in an output sized by that count.
"""

from __future__ import annotations

import argparse

import numpy as np

import rlxbuf as rb
from rlxbuf import lang as rl
from rlxbuf.lang import In, Out, f32, i64, u32

BLOCK = 256

Particle = rb.struct("Particle", alive=rb.u8, mass=rb.f64, x=(rb.f32, 3), v=(rb.f32, 3))
Sphere = rb.struct("Sphere", centre=(rb.f32, 3), radius=rb.f32)
Hit = rb.struct("Hit", particle=rb.i64, energy=rb.f64)

n, blocks, found = rl.Dim("n"), rl.Dim("blocks"), rl.Dim("found")


def will_hit(particle, target, dt):
    return particle.alive != 0 and rl.sum((particle.x + particle.v * dt - target.centre) ** 2) <= target.radius**2


@rl.program(over=blocks)
def count_hits(b: int, particles: In[Particle, n], target: Sphere, dt: f32, counts: Out[u32, blocks]) -> None:
    for k in range(b * BLOCK, min((b + 1) * BLOCK, n)):
        counts[b] += will_hit(particles[k], target, dt)  # a dispatch zeroes each Out


@rl.program(over=found)
def collect_hits(
    h: int, particles: In[Particle, n], target: Sphere, dt: f32, starts: In[i64, blocks], hits: Out[Hit, found]
) -> None:
    """Each hit finds its block by bisection, and then its particle."""
    low, high = 0, blocks
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if starts[middle] <= h else (low, middle)
    earlier = h - starts[low]
    for k in range(low * BLOCK, n):
        earlier -= will_hit(particles[k], target, dt)
        if earlier < 0:
            hits[h] = k, 0.5 * particles[k].mass * rl.sum(particles[k].v ** 2)
            return


class Detector:
    """A spherical target. It keeps its backend and its results, so their memory serves every search."""

    def __init__(self, device: str, radius: float, max_hits: int) -> None:
        self.backend = rb.backend(device)
        self.target = ((0.0, 0.0, 0.0), radius)
        self.budget = max_hits * Hit.itemsize
        self.counts, self.hits = rb.Outputs(), rb.Outputs()

    def search(self, particles: rb.Buffer, dt: float) -> rb.HostBuffer:
        """A Hit for each particle that is inside the target after ``dt``. The next search overwrites them."""
        inputs = [particles, self.target, dt]
        config = rb.DispatchConfig(dims={"blocks": -(-len(particles) // BLOCK)})
        self.backend.dispatch_into(count_hits, inputs, self.counts, config)
        counts = self.counts[0].numpy()
        starts = np.cumsum(counts, dtype=np.int64) - counts
        config = rb.DispatchConfig(self.budget, {"found": int(counts.sum())})
        self.backend.dispatch_into(collect_hits, [*inputs, starts], self.hits, config)
        return self.hits[0]


def make_cloud(count: int, seed: int) -> rb.HostBuffer:
    """Particles in a cube around the target, a tenth of them dead."""
    random = np.random.default_rng(seed)
    cloud = rb.zeros(count, Particle).to_host()
    fields = cloud.numpy()
    fields["alive"] = random.random(count) < 0.9
    fields["mass"] = random.uniform(1, 2, count)
    fields["x"] = random.uniform(-1, 1, (count, 3))
    fields["v"] = random.normal(0, 1, (count, 3))
    return cloud


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="cpu", help="cpu, cuda or cuda:N")
    parser.add_argument("--particles", type=int, default=100_000)
    parser.add_argument("--radius", type=float, default=0.25)
    parser.add_argument("--max-hits", type=int, default=10_000, help="refuse to read back more")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if min(options.particles, options.radius, options.max_hits, options.seed) < 0:
        parser.error("--particles, --radius, --max-hits and --seed cannot be negative")

    try:
        cloud = make_cloud(options.particles, options.seed)
        detector = Detector(options.device, options.radius, options.max_hits)
        print(f"{len(cloud):,} particles, {cloud.nbytes:,} bytes, on {detector.backend.device}")
        for dt in (0.0, 0.5, 1.0, 2.0):
            hits = detector.search(cloud, dt)
            read = hits.nbytes + detector.counts[0].nbytes
            energy = hits.numpy()["energy"].sum()
            print(f"dt {dt}: {len(hits):,} hits with energy {energy:.3f}, {read:,} bytes read back")
    except (rb.Error, MemoryError) as error:
        parser.exit(1, f"{error}\n")


if __name__ == "__main__":
    main()
