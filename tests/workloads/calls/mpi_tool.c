/* A preloaded tool. It wraps MPI_Send as the standard intends, and interposes on PMPI_Barrier. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>

#include "tally.h"

static struct tally sends = {"MPI_Send"}, barriers = {"MPI_Barrier"};

int MPI_Send(const void *data, int count, MPI_Datatype type, int to, int tag, MPI_Comm ranks) {
    int status;
    TALLY(sends, status = PMPI_Send(data, count, type, to, tag, ranks));
    return status;
}

int PMPI_Barrier(MPI_Comm ranks) {
    int (*real)(MPI_Comm) = dlsym(RTLD_NEXT, "PMPI_Barrier");
    int status;
    TALLY(barriers, status = real(ranks));
    return status;
}

int MPI_Barrier(MPI_Comm ranks) __attribute__((alias("PMPI_Barrier")));

__attribute__((destructor)) static void finish(void) {
    result(&sends);
    result(&barriers);
}
