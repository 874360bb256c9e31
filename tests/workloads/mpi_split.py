"""Each rank splits its CPU 60/30/10. Then the others wait for rank 0 in a barrier."""

import job
import split
from mpi4py import MPI


def wait_for_rank_zero(world):
    world.Barrier()


def main():
    world = MPI.COMM_WORLD
    job.gate()
    cpu = split.main()
    ranks = world.allreduce(1)
    if world.rank == 0:
        job.spin(0.4)
    wait_for_rank_zero(world)
    job.result(cpu=cpu, rank=world.rank, ranks=ranks)


main()
