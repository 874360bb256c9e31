//! The probed functions. To add one, add a row.

use crate::model::Api;

/// One documented function.
#[derive(Clone, Copy, Debug)]
pub struct Function {
    pub api: Api,
    /// The documented name, under which all of `symbols` are counted.
    pub name: &'static str,
    /// Its variants, as the library that implements it exports them.
    pub symbols: &'static [&'static str],
    pub role: Role,
}

/// What a function is probed for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Counted at its entry and timed at its exits.
    Timed,
    /// Must precede every other call of its API, so seeing it entered proves that none was
    /// missed. It has an entry site only and is never reported.
    Opens,
}

const fn row(
    api: Api,
    role: Role,
    name: &'static str,
    symbols: &'static [&'static str],
) -> Function {
    Function {
        api,
        name,
        symbols,
        role,
    }
}

/// MPI is probed at its `PMPI_` names: an implementation makes `MPI_` an alias of those, and
/// preloaded tools and Fortran bindings end up there.
#[rustfmt::skip]
pub const TABLE: &[Function] = {
    use Api::{Cuda, Cupti, Mpi};
    use Role::{Opens, Timed};
    &[
        row(Cuda, Timed, "cuInit", &["cuInit"]),
        row(Cuda, Timed, "cuLaunchKernel", &["cuLaunchKernel", "cuLaunchKernel_ptsz"]),
        row(Cupti, Timed, "cuptiActivityFlushAll", &["cuptiActivityFlushAll"]),
        row(Mpi, Timed, "MPI_Send", &["PMPI_Send", "PMPI_Send_c"]),
        row(Mpi, Timed, "MPI_Recv", &["PMPI_Recv", "PMPI_Recv_c"]),
        row(Mpi, Timed, "MPI_Barrier", &["PMPI_Barrier"]),
        row(Mpi, Timed, "MPI_Allreduce", &["PMPI_Allreduce", "PMPI_Allreduce_c"]),
        row(Mpi, Opens, "MPI_Init", &["PMPI_Init"]),
        row(Mpi, Opens, "MPI_Init_thread", &["PMPI_Init_thread"]),
    ]
};
