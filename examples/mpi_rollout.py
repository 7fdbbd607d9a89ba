"""CartPole lanes sharded over MPI ranks, with buffers passed straight to mpi4py's collectives.

mpiexec -n 2 python examples/mpi_rollout.py [--device cuda] [--envs 4096] [--steps 2000]

With any number of ranks, the episodes and the checksum are those that cartpole.py prints for the same options.
"""

import argparse
import os
import zlib

from cartpole import CartPoles

import rlxbuf as rb


def roll_out(lanes: range, steps: int, seed: int, device: str) -> CartPoles:
    """Steps these lanes of the run. Their random starts depend on their numbers, and not on who steps them."""
    envs = CartPoles(len(lanes), device, seed, first_lane=lanes.start)
    envs.record_tick().replay(steps)
    return envs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="cpu", help="cpu, cuda:N, or cuda to deal a machine's GPUs to its ranks")
    parser.add_argument("--envs", type=int, default=4096, help="over all ranks")
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--seed", type=int, help="by default rank 0 draws one")
    options = parser.parse_args()
    if options.envs < 1 or options.steps < 1 or not 0 <= (options.seed or 0) < 2**64:
        parser.error("--envs and --steps must be at least 1, and --seed from 0 to 2**64 - 1")
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:  # the latter where mpi4py finds no MPI library
        parser.exit(1, f"This example needs mpi4py and an MPI library ({error}). Fix: pip install mpi4py mpich.\n")

    world = MPI.COMM_WORLD
    root = world.rank == 0
    if options.envs < world.size:
        parser.exit(1, f"{world.size} ranks cannot share {options.envs} lanes. Fix: raise --envs.\n" if root else None)
    edges = [options.envs * rank // world.size for rank in range(world.size + 1)]
    shards = [range(edges[rank], edges[rank + 1]) for rank in range(world.size)]

    machine = world.Split_type(MPI.COMM_TYPE_SHARED)
    rb.set_num_threads(max(1, min(rb.get_num_threads(), (os.cpu_count() or 1) // machine.Get_size())))
    gpus = [str(device) for device in rb.devices() if device.kind == "cuda"] if options.device == "cuda" else []
    device = gpus[machine.Get_rank() % len(gpus)] if gpus else options.device

    seed = rb.decode(os.urandom(8), rb.u64) if options.seed is None else rb.full(1, options.seed, rb.u64).to_host()
    world.Bcast(seed)

    failure = ""
    try:
        envs = roll_out(shards[world.rank], options.steps, seed.as_u64()[0], device)
        # On the CPU these are the buffers themselves. A CUDA-aware MPI could take the device's.
        state, episodes = envs.state.to_host(), envs.episodes.to_host()
        whole = rb.empty((4, options.envs if root else 0), rb.f32)
    except Exception as error:  # a rank that left alone would keep the others waiting in the next collective
        failure = f"rank {world.rank}: {error}\n"
    if failures := "".join(world.allgather(failure)):
        parser.exit(1, failures if root else None)

    # mpi4py reads each buffer's address, length and type through DLPack.
    for row in range(4):
        world.Gatherv(state[row], (whole[row], [len(shard) for shard in shards]) if root else None)
    finished = rb.full(1, sum(episodes.as_i64()), rb.i64).to_host()
    world.Allreduce(MPI.IN_PLACE, finished)

    if root:
        print(f"{options.envs:,} CartPoles, {options.steps:,} steps on {options.device}")
        print(f"lanes of each rank:      {[len(shard) for shard in shards]}")
        print(f"seed:                    {seed.item()}")
        print(f"episodes finished:       {finished.item():,}")
        print(f"state checksum:          {zlib.crc32(whole.to_host()):08x}")


if __name__ == "__main__":
    main()
