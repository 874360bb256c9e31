"""Two ranks that make known calls through mpi4py. The gate stands before MPI is loaded."""

import array
import importlib
import time

import job
import tally


def exchange(world):
    data = array.array("i", [0])
    for turn in range(4):
        if turn % 2 == world.rank:
            time.sleep(0.4)
            with tally.call("MPI_Send"):
                world.Send(data, 1 - world.rank)  # mark: MPI_Send
        else:
            with tally.call("MPI_Recv"):
                world.Recv(data, 1 - world.rank)  # mark: MPI_Recv
    for _ in range(11):
        with tally.call("MPI_Barrier"):
            world.Barrier()  # mark: MPI_Barrier
    for _ in range(17):
        with tally.call("MPI_Allreduce"):
            world.Allreduce(array.array("i", [1]), data)  # mark: MPI_Allreduce
        assert data[0] == 2


job.gate()
exchange(importlib.import_module("mpi4py.MPI").COMM_WORLD)
tally.results()
