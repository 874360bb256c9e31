// An error handler throws through MPI_Send, between calls from the same place that return.

#include <mpi.h>
#include <unistd.h>

#include <cstdio>
#include <stdexcept>

static void raise(MPI_Comm *, int *, ...) { throw std::runtime_error("no such rank"); }

int main() {
    MPI_Init(nullptr, nullptr);
    MPI_Errhandler handler;
    MPI_Comm_create_errhandler(raise, &handler);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler);
    int calls = 0, caught = 0;
    double seconds = 0, began = MPI_Wtime();
    for (; calls < 20; calls++) {
        double start = MPI_Wtime();
        try {
            MPI_Send(&calls, 1, MPI_INT, calls % 2 ? MPI_PROC_NULL : 99, 0, MPI_COMM_WORLD);
        } catch (const std::runtime_error &) {
            caught++;
        }
        seconds += MPI_Wtime() - start;
        usleep(20000);
    }
    double paused = MPI_Wtime() - began - seconds;
    MPI_Finalize();
    std::printf("result {\"pid\": %d, \"count\": %d, \"caught\": %d, \"seconds\": %.9f, "
                "\"paused\": %.9f}\n",
                getpid(), calls, caught, seconds, paused);
}
