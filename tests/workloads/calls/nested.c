/* With -DLIBRARY, an MPI whose MPI_Allreduce calls its MPI_Barrier. Without, a user of both. */

#ifdef LIBRARY

static int barriers;

__attribute__((noipa)) int PMPI_Barrier(void) { return ++barriers; }

int PMPI_Allreduce(void) { return PMPI_Barrier() + PMPI_Barrier(); }

#else

#include "tally.h"

int PMPI_Barrier(void), PMPI_Allreduce(void);

int main(void) {
    struct tally barriers = {"MPI_Barrier"}, reductions = {"MPI_Allreduce"};
    int all_barriers = 0;
    for (int i = 0; i < 10; i++) {
        TALLY(reductions, PMPI_Allreduce());
        TALLY(barriers, all_barriers = PMPI_Barrier());
    }
    result(&barriers);
    result(&reductions);
    return all_barriers != 3 * barriers.count;
}

#endif
