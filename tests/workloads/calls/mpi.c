/* Two ranks that make known calls, from the main thread and from others.
 *
 * The gate stands before MPI_Init, or with the argument `running` after it.
 */

#include <mpi.h>
#include <pthread.h>
#include <string.h>

#include "tally.h"

enum { THREADS = 2 };

static struct tally sends = {"MPI_Send"}, receives = {"MPI_Recv"};
static struct tally barriers = {"MPI_Barrier"}, reductions = {"MPI_Allreduce"};
static int rank;

FRAME static void give(int tag) {
    TALLY(sends, MPI_Send(&tag, 1, MPI_INT, 1 - rank, tag, MPI_COMM_WORLD));
}

FRAME static void take(int tag) {
    int value;
    TALLY(receives,
          MPI_Recv(&value, 1, MPI_INT, 1 - rank, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE));
    if (value != tag)
        abort();
}

FRAME static void meet(MPI_Comm ranks) { TALLY(barriers, MPI_Barrier(ranks)); }

static void meet_alone(void) { meet(MPI_COMM_SELF); }

FRAME static void add_up(void) {
    int one = 1, sum;
    TALLY(reductions, MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD));
    if (sum != 2)
        abort();
}

/* Each rank keeps the other waiting, so that the time of MPI_Recv is far above a probe's cost. */
FRAME static void take_turns(void) {
    for (int turn = 0; turn < 4; turn++) {
        if (turn % 2 == rank) {
            usleep(400000);
            give(0);
        } else {
            take(0);
        }
    }
}

FRAME static void *stream(void *tag) {
    for (int i = 0; i < 10; i++)
        (rank == 0 ? give : take)((long)tag);
    return NULL;
}

/* MPICH implements this with calls of its own MPI_Allreduce and MPI_Barrier. */
static void make_a_file(void) {
    MPI_File file;
    int mode = MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE;
    if (MPI_File_open(MPI_COMM_WORLD, "scratch", mode, MPI_INFO_NULL, &file) != MPI_SUCCESS)
        abort();
    MPI_File_close(&file);
}

int main(int argc, char **argv) {
    int running = argc > 1 && strcmp(argv[1], "running") == 0, level;
    if (!running)
        gate(NULL);
    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &level);
    if (level != MPI_THREAD_MULTIPLE)
        abort();
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (running)
        gate(meet_alone);

    for (int i = 0; i < 11; i++)
        meet(MPI_COMM_WORLD);
    for (int i = 0; i < 17; i++)
        add_up();
    take_turns();
    pthread_t threads[THREADS];
    for (long i = 0; i < THREADS; i++)
        pthread_create(&threads[i], NULL, stream, (void *)(i + 1));
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    make_a_file();

    MPI_Finalize();
    result(&sends);
    result(&receives);
    result(&barriers);
    result(&reductions);
    return 0;
}
