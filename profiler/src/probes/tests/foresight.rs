//! The libraries that are foreseen for a program.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use xprof_tests::{Mpi, Outcome, unit_test};

use super::fixture::Workshop;
use crate::model::Api;
use crate::probes::foresee::{Loader, read_configuration};

const MPI: &str = "int PMPI_Send(void) { return 0; }";
const CUDA: &str = "int cuInit(void) { return 0; }";
const CUPTI: &str = "int cuptiActivityFlushAll(void) { return 0; }";

struct Machine {
    workshop: Workshop,
    loader: Loader,
}

impl Machine {
    fn test(body: impl FnOnce(&mut Machine)) {
        unit_test(|| -> Outcome {
            let workshop = Workshop::new()?;
            let loader = Loader {
                path: workshop.path("bin").into(),
                library_path: "".into(),
                preload: "".into(),
                system: vec![workshop.path("system")],
            };
            body(&mut Machine { workshop, loader });
            Ok(())
        });
    }

    /// Its soname is its file name.
    fn library(&self, path: &str, source: &str, flags: &[&str]) -> PathBuf {
        let soname = format!("-Wl,-soname,{}", path.rsplit('/').next().unwrap());
        let shared = ["-shared", "-fPIC", "-Wl,--no-as-needed", &soname];
        (self.workshop).compile(path, source, &[&shared, flags].concat())
    }

    fn program(&self, flags: &[&str]) {
        let flags = [&["-Wl,--no-as-needed"], flags].concat();
        (self.workshop).compile("bin/job", "int main(void) {}", &flags);
    }

    fn foresee(&self) -> Vec<PathBuf> {
        self.loader.foresee(OsStr::new("job"), &Api::ALL)
    }
}

#[test]
fn what_is_needed_is_found_whatever_its_name_and_hides_the_usual_library() {
    Machine::test(|it| {
        let mpi = it.library("deep/librenamed.so", MPI, &[]);
        it.library("system/libmpi.so.40", MPI, &[]);
        let needs = ["deep/librenamed.so", "-Wl,-rpath,${ORIGIN}/../deep"];
        it.library("own/libsolver.so", "", &needs);
        it.program(&["own/libsolver.so", "-Wl,-rpath,$ORIGIN/../own"]);
        assert_eq!(it.foresee(), [mpi]);
    });
}

#[test]
fn the_library_path_comes_after_rpath_and_before_runpath() {
    Machine::test(|it| {
        let own = it.library("own/libx.so", MPI, &[]);
        let variable = it.library("variable/libx.so", MPI, &[]);
        it.loader.library_path = it.workshop.path("variable").into();
        let needs = ["own/libx.so", "-Wl,-rpath,$ORIGIN/../own"];
        it.program(&[&needs[..], &["-Wl,--disable-new-dtags"]].concat());
        assert_eq!(it.foresee(), [own]);
        it.program(&[&needs[..], &["-Wl,--enable-new-dtags"]].concat());
        assert_eq!(it.foresee(), [variable]);
    });
}

#[test]
fn rpath_serves_the_needs_of_libraries_too_and_runpath_does_not() {
    Machine::test(|it| {
        let mpi = it.library("own/libx.so", MPI, &[]);
        it.library("own/libsolver.so", "", &["own/libx.so"]);
        let needs = ["own/libsolver.so", "-Wl,-rpath,$ORIGIN/../own"];
        it.program(&[&needs[..], &["-Wl,--disable-new-dtags"]].concat());
        assert_eq!(it.foresee(), [mpi]);
        it.program(&[&needs[..], &["-Wl,--enable-new-dtags"]].concat());
        assert!(it.foresee().is_empty());
    });
}

#[test]
fn preloaded_libraries_and_the_program_itself_are_found() {
    Machine::test(|it| {
        let cuda = it.library("elsewhere/libdriver.so", CUDA, &[]);
        let cupti = it.library("system/libtool.so", CUPTI, &[]);
        let source = format!("{MPI} int main(void) {{}}");
        let program = it.workshop.compile("bin/job", &source, &[]);
        it.loader.preload = format!("{} missing.so:libtool.so", cuda.display()).into();
        assert_eq!(it.foresee(), [program, cuda, cupti]);
    });
}

#[test]
fn of_the_usual_names_only_the_nearest_and_newest_is_taken() {
    Machine::test(|it| {
        it.program(&[]);
        let cuda = it.library("variable/libcuda.so.595.1", CUDA, &[]);
        symlink(&cuda, it.workshop.path("variable/libcuda.so.1")).unwrap();
        it.library("system/libcuda.so.1", CUDA, &[]);
        it.library("lib/libcupti.so.9", CUPTI, &[]);
        let cupti = it.library("lib/libcupti.so.13", CUPTI, &[]);
        it.library("lib/libmpi.so.1", "", &[]);
        let mpi = it.library("system/libmpi.so.12", MPI, &[]);
        symlink(&mpi, it.workshop.path("system/libmpich.so.12")).unwrap();
        it.loader.library_path = it.workshop.path("variable").into();
        assert_eq!(it.foresee(), [cuda, cupti, mpi.clone()]);
        assert_eq!(it.loader.foresee(OsStr::new("job"), &[Api::Mpi]), [mpi]);
        assert!(it.loader.foresee(OsStr::new("job"), &[]).is_empty());
    });
}

#[test]
fn a_linked_program_has_libraries_beside_the_link_and_beside_itself() {
    Machine::test(|it| {
        it.program(&[]);
        let mpi = it.library("venv/lib/libmpi.so.12", MPI, &[]);
        it.library("lib/libmpi.so.40", MPI, &[]);
        let cuda = it.library("lib/libcuda.so.1", CUDA, &[]);
        fs::create_dir(it.workshop.path("venv/bin")).unwrap();
        symlink("../../bin/job", it.workshop.path("venv/bin/job")).unwrap();
        it.loader.path = it.workshop.path("venv/bin").into();
        assert_eq!(it.foresee(), [mpi, cuda]);
    });
}

#[test]
fn a_script_or_a_missing_program_gets_the_usual_libraries() {
    Machine::test(|it| {
        let expected = [it.library("system/libcuda.so.1", CUDA, &[])];
        let script = it.workshop.path("script");
        fs::write(&script, "#!/bin/sh\n").unwrap();
        let pipe = it.workshop.path("system/libmpi.so.40");
        nix::unistd::mkfifo(&pipe, nix::sys::stat::Mode::S_IRWXU).unwrap();
        assert_eq!(it.loader.foresee(script.as_os_str(), &Api::ALL), expected);
        assert_eq!(it.foresee(), expected);
    });
}

#[test]
fn the_loaders_configuration_is_read_with_its_includes() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("d")).unwrap();
    let files = [
        ("main", "/first # a comment\ninclude d/*.conf\n/last\n"),
        ("d/b.conf", "/b\n"),
        ("d/a.conf", "# /none\n/a\ninclude missing\n"),
        ("d/c.old", "/none\n"),
    ];
    for (name, text) in files {
        fs::write(folder.path().join(name), text).unwrap();
    }
    let mut folders = Vec::new();
    read_configuration(&folder.path().join("main"), 0, &mut folders);
    assert_eq!(folders, ["/first", "/a", "/b", "/last"].map(PathBuf::from));
}

#[test]
fn the_python_of_each_real_mpi_leads_to_its_library() {
    for (name, mpi) in Mpi::matrix() {
        unit_test(|| {
            let mpi = mpi?;
            let found = crate::probes::foresee(mpi.python.as_os_str(), &[Api::Mpi]);
            let library = mpi.library.canonicalize().unwrap();
            assert!(found.contains(&library), "{name}: {found:?}");
            Ok(())
        });
    }
}
