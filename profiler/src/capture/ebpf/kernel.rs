//! The loaded programs and their maps. When this is dropped, or the process dies, the kernel
//! removes them all.

use std::error::Error as StdError;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use aya::maps::{Array, HashMap, Map, MapData, RingBuf};
use aya::programs::{
    Iter, PerfEvent, ProgramError, RawTracePoint, RawTracePointRunOptions, TestRun,
};
use aya::{Btf, Ebpf, EbpfLoader, VerifierLogLevel};
use aya_log::EbpfLogger;
use profiler_common::maps::{
    CallTotals, Counter, Enrolled, ROSTER_LEN, Roster, SCRATCHES_PER_CPU, Site,
};
use profiler_common::python::Interpreter;
use profiler_common::settings::Settings;

use super::offsets;
use crate::capture::{Error, Options};
use crate::model::{Pid, Tid};
use crate::sys::bpf::{self, Plain};
use crate::sys::perf;
use crate::sys::uprobes::ProbeProgram;

static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../ebpf/xprof.bpf.o");

const TRACEPOINTS: [(&str, &str); 4] = [
    ("freed", "sched_process_free"),
    ("exited", "sched_process_exit"),
    ("executed", "sched_process_exec"),
    ("forked", "sched_process_fork"),
];

pub type SiteTable = Array<MapData, Plain<Site>>;

pub struct Kernel {
    programs: Ebpf,
    logger: Option<EbpfLogger<&'static dyn log::Log>>,
    counters: Array<MapData, u64>,
    seeds: HashMap<MapData, u32, u64>,
    interpreters: HashMap<MapData, u64, Plain<Interpreter>>,
    rosters: Array<MapData, Plain<Roster>>,
    rosters_in_use: u32,
    calls: HashMap<MapData, Plain<u64>, Plain<CallTotals>>,
}

pub struct Loaded {
    pub kernel: Kernel,
    pub ring: RingBuf<MapData>,
    pub sites: SiteTable,
    /// `None` if no probes were asked for.
    pub probe: Option<io::Result<ProbeProgram>>,
    pub has_run_delay: bool,
}

/// Tells a lack of privileges from other causes.
pub fn failure(doing: &str, error: &(dyn StdError + 'static)) -> Error {
    let causes = || std::iter::successors(Some(error), |&it| it.source());
    log::debug!("cannot {doing}: {error:?}");
    let system = causes().find_map(|it| it.downcast_ref::<io::Error>());
    let is_denied = system.is_some_and(|it| it.kind() == io::ErrorKind::PermissionDenied);
    // The verifier refuses a program with EACCES, whoever loads it.
    let is_verifier = matches!(error.downcast_ref(), Some(ProgramError::LoadError { .. }))
        && system.is_some_and(|it| it.raw_os_error() == Some(libc::EACCES));
    let is_refused = is_denied && !is_verifier;
    let cause = system.map_or_else(|| error.to_string(), crate::sys::reason);
    if is_refused && !nix::unistd::geteuid().is_root() {
        Error::Privileges(format!("cannot {doing}: {cause}"))
    } else if is_refused {
        Error::Other(format!(
            "cannot {doing}, even as root: {cause}; a container needs CAP_BPF, CAP_PERFMON, \
             CAP_SYS_PTRACE and no seccomp filter on bpf, and kernel lockdown must not be set to \
             confidentiality"
        ))
    } else if is_verifier {
        Error::Other(format!(
            "cannot {doing}: this kernel's verifier refuses one; please report that, with the \
             output of --verbose"
        ))
    } else {
        Error::Other(format!(
            "cannot {doing}: {cause}; xprof needs Linux 5.15 or later with eBPF and perf events \
             (--verbose shows more)"
        ))
    }
}

impl Kernel {
    pub fn load(options: &Options) -> Result<Loaded, Error> {
        let cpus = aya::util::nr_cpus().map_err(|(_, it)| failure("count the CPUs", &it))? as u32;
        let stacks_per_second = if options.exact { 5000 } else { 500 };
        let settings = Settings {
            kernel: offsets::read()?,
            ring_size: ring_size(cpus, options.rate),
            call_stack_interval: 1_000_000_000 / stacks_per_second,
        };
        Self::load_with(&settings, cpus, !options.probes.is_empty())
            .map_err(|error| failure("load the eBPF programs", &*error))
    }

    fn load_with(
        settings: &Settings,
        cpus: u32,
        with_probes: bool,
    ) -> Result<Loaded, Box<dyn StdError>> {
        let verbose = log::log_enabled!(log::Level::Debug);
        let log_level: u8 = if verbose { u8::MAX } else { 0 };
        let mut programs = EbpfLoader::new()
            .btf(None)
            .verifier_log_level(VerifierLogLevel::DEBUG)
            .override_global("SETTINGS", &Plain(*settings), true)
            .override_global("AYA_LOG_LEVEL", &log_level, true)
            .map_max_entries("EVENTS", settings.ring_size)
            .map_max_entries("SCRATCH", cpus * SCRATCHES_PER_CPU)
            .load(OBJECT)?;
        let loaded = |name| log::debug!("loaded eBPF program {name}");

        let probe = with_probes.then(|| {
            let descriptor = |name: &str| match programs.map(name)? {
                Map::Array(map) | Map::HashMap(map) | Map::RingBuf(map) => {
                    Some(map.fd().as_fd().as_raw_fd())
                }
                _ => None,
            };
            ProbeProgram::load(OBJECT, "probe", descriptor).inspect(|_| loaded("probe"))
        });
        program::<PerfEvent>(&mut programs, "sample")?.load()?;
        loaded("sample");
        program::<Iter>(&mut programs, "seed")?.load("task", &Btf::from_sys_fs()?)?;
        loaded("seed");
        for name in ["inspect", "has_not_run"] {
            program::<RawTracePoint>(&mut programs, name)?.load()?;
            loaded(name);
        }
        for (name, tracepoint) in TRACEPOINTS {
            let program = program::<RawTracePoint>(&mut programs, name)?;
            program.load()?;
            program.attach(tracepoint)?;
            loaded(name);
        }

        let logger = verbose
            .then(|| EbpfLogger::init(&mut programs))
            .transpose()?;
        let mut map = |name| programs.take_map(name).ok_or(name);
        Ok(Loaded {
            ring: map("EVENTS")?.try_into()?,
            sites: map("SITES")?.try_into()?,
            probe,
            has_run_delay: settings.kernel.task_run_delay != 0,
            kernel: Kernel {
                logger,
                counters: map("COUNTERS")?.try_into()?,
                seeds: map("SEEDS")?.try_into()?,
                interpreters: map("INTERPRETERS")?.try_into()?,
                rosters: map("ROSTERS")?.try_into()?,
                rosters_in_use: 0,
                calls: map("CALLS")?.try_into()?,
                programs,
            },
        })
    }

    /// Starts to follow all threads of these processes, each given with its image.
    pub fn seed(&mut self, processes: &[(Pid, u64)]) -> Result<(), Error> {
        let mut seed = || -> Result<(), Box<dyn StdError>> {
            for (pid, image) in processes {
                self.seeds.insert(pid.0, image, 0)?;
            }
            let iterator = program::<Iter>(&mut self.programs, "seed")?;
            let link = iterator.attach()?;
            let mut run = iterator.take_link(link)?.into_file()?;
            // The kernel pauses an iterator that has seen very many tasks and written nothing.
            while let Err(error) = run.read_to_end(&mut Vec::new()) {
                if error.kind() != io::ErrorKind::WouldBlock {
                    return Err(error.into());
                }
            }
            Ok(())
        };
        seed().map_err(|error| failure("look for the job's threads", &*error))
    }

    /// Starts sampling a thread and all that descend from it, until the result is dropped.
    pub fn clock(&self, thread: Tid, period: u64, from_exec: bool) -> io::Result<OwnedFd> {
        let program = self.programs.program("sample");
        let program = program.ok_or(io::ErrorKind::NotFound)?.fd();
        let program = program.map_err(io::Error::other)?;
        perf::cpu_clock(thread, period, from_exec, program.as_fd())
    }

    /// Sets the tasks that [`Kernel::inspect`] looks at.
    pub fn enrol(&mut self, tasks: &[u64]) {
        self.rosters_in_use = 0;
        for tasks in tasks.chunks(ROSTER_LEN) {
            let roster = std::array::from_fn(|index| Enrolled {
                task: tasks.get(index).copied().unwrap_or(0),
                reported: 0,
            });
            if self
                .rosters
                .set(self.rosters_in_use, Plain(roster), 0)
                .is_ok()
            {
                self.rosters_in_use += 1;
            }
        }
    }

    /// Has an inspection sent for each enrolled task that has changed.
    pub fn inspect(&self) {
        for roster in 0..self.rosters_in_use {
            self.run("inspect", [roster.into(), 0]);
        }
    }

    pub fn has_not_run(&self, task: u64, switches: u64) -> bool {
        self.run("has_not_run", [task, switches]) == Some(1)
    }

    fn run(&self, name: &str, arguments: [u64; 2]) -> Option<u32> {
        let program: &RawTracePoint = self.programs.program(name)?.try_into().ok()?;
        let mut options = RawTracePointRunOptions::new();
        options.args[..2].copy_from_slice(&arguments);
        let result = program.test_run(options);
        let result = result.inspect_err(|error| log::warn!("cannot run {name}: {error:?}"));
        Some(result.ok()?.return_value)
    }

    pub fn set_interpreter(&mut self, image: u64, interpreter: Interpreter) {
        if let Err(error) = self.interpreters.insert(image, Plain(interpreter), 0) {
            log::warn!("cannot describe an interpreter to the kernel side: {error:?}");
        }
    }

    pub fn forget_interpreter(&mut self, image: u64) {
        // The kernel side has usually done so already.
        let _ = self.interpreters.remove(&image);
    }

    pub fn counter(&self, which: Counter) -> u64 {
        self.counters.get(&(which as u32), 0).unwrap_or(0)
    }

    pub fn set_coarse_calls(&mut self, coarse: bool) {
        // An index within an array cannot be refused.
        let _ = (self.counters).set(Counter::CoarseCalls as u32, u64::from(coarse), 0);
    }

    pub fn call_totals(&self) -> io::Result<Vec<(u64, CallTotals)>> {
        bpf::hash_entries(&self.calls)
    }

    pub fn forget_calls(&mut self, key: u64) {
        // Only this side removes keys, so it is there.
        let _ = self.calls.remove(&Plain(key));
    }

    pub fn flush_log(&mut self) {
        if let Some(logger) = &mut self.logger {
            logger.flush();
        }
    }
}

fn program<'a, T>(programs: &'a mut Ebpf, name: &str) -> Result<&'a mut T, Box<dyn StdError>>
where
    &'a mut T: TryFrom<&'a mut aya::programs::Program, Error = ProgramError>,
{
    Ok(programs.program_mut(name).ok_or(name)?.try_into()?)
}

/// Room for a quarter of a second of 32 KiB stacks from every CPU, within 8 and 64 MiB.
fn ring_size(cpus: u32, rate: u32) -> u32 {
    let wanted = u64::from(cpus) * u64::from(rate) * (32 << 10) / 4;
    wanted.clamp(8 << 20, 64 << 20).next_power_of_two() as u32
}
