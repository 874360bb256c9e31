//! Loads the probe program and links it to a file in one process.
//!
//! aya 0.14 has no multi-links, and a program must be loaded for them from the start. So aya
//! makes the maps, and this file relocates and loads the program itself.

use std::collections::HashSet;
use std::ffi::{CStr, CString};
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};

use aya_obj::Object;
use aya_obj::generated::bpf_attach_type::{BPF_PERF_EVENT, BPF_TRACE_UPROBE_MULTI};
use aya_obj::generated::bpf_prog_type::BPF_PROG_TYPE_KPROBE;
use aya_obj::generated::{bpf_attr, bpf_cmd};

use super::bpf::{blank_attributes, create};
use super::perf;
use crate::model::{FileOffset, Pid};

/// The descriptors that keep a file's probes in place. Closing one waits for the kernel.
pub type Links = Vec<OwnedFd>;

pub struct ProbeProgram {
    program: OwnedFd,
    multi: bool,
}

impl ProbeProgram {
    /// Loads the program `name` of `object`, with the maps that `map` finds by name.
    pub fn load(
        object: &[u8],
        name: &str,
        map: impl Fn(&str) -> Option<RawFd>,
    ) -> io::Result<ProbeProgram> {
        let mut object = Object::parse(object).map_err(io::Error::other)?;
        let features = aya::features().btf();
        let btf = object.fixup_and_sanitize_btf(features.ok_or(io::ErrorKind::Unsupported)?);
        let btf = btf.map_err(io::Error::other)?;
        let btf = load_btf(&btf.ok_or(io::ErrorKind::InvalidData)?.to_bytes())?;

        let maps = std::mem::take(&mut object.maps);
        let maps = (maps.iter()).filter_map(|(name, it)| Some((name.as_str(), map(name)?, it)));
        let text: HashSet<usize> = object.functions.keys().map(|key| key.0).collect();
        (object.relocate_maps(maps, &text)).map_err(io::Error::other)?;
        object.relocate_calls(&text).map_err(io::Error::other)?;

        let multi = has_multi_links();
        let program = object.programs.get(name).ok_or(io::ErrorKind::NotFound)?;
        let function = object.functions.get(&program.function_key());
        let function = function.ok_or(io::ErrorKind::NotFound)?;
        let functions = function.func_info.func_info_bytes();
        let mut attributes = program_attributes(&function.instructions, &program.license, multi);
        attributes.__bindgen_anon_3.prog_btf_fd = btf.as_raw_fd() as u32;
        attributes.__bindgen_anon_3.func_info = functions.as_ptr() as u64;
        attributes.__bindgen_anon_3.func_info_cnt = function.func_info.len() as u32;
        attributes.__bindgen_anon_3.func_info_rec_size = function.func_info_rec_size as u32;
        attributes.__bindgen_anon_3.prog_name =
            std::array::from_fn(|at| name.bytes().take(15).nth(at).unwrap_or(0) as _);
        // SAFETY: the instructions, the licence and the function records outlive the call.
        let program = unsafe { create(bpf_cmd::BPF_PROG_LOAD, &mut attributes) }?;
        Ok(ProbeProgram { program, multi })
    }

    /// Whether one link serves a whole file. Otherwise each site takes a link of its own.
    pub fn is_multi(&self) -> bool {
        self.multi
    }

    /// Probes these sites of `file`, each with its cookie, for the threads of one process. The
    /// links outlast an exec and do not follow a fork.
    pub fn link(&self, file: &File, sites: &[(FileOffset, u64)], pid: Pid) -> io::Result<Links> {
        let path = CString::new(format!("/proc/self/fd/{}", file.as_raw_fd()))?;
        if self.multi {
            return Ok(vec![multi_link(&self.program, &path, sites, pid.0)?]);
        }
        let single = |&(offset, cookie): &(FileOffset, u64)| {
            let event = perf::uprobe(&path, offset, pid)?;
            let mut attributes = link_attributes(&self.program, BPF_PERF_EVENT as u32);
            attributes.link_create.__bindgen_anon_2.target_fd = event.as_raw_fd() as u32;
            (attributes.link_create.__bindgen_anon_3.perf_event).bpf_cookie = cookie;
            // SAFETY: the attributes hold no address.
            unsafe { create(bpf_cmd::BPF_LINK_CREATE, &mut attributes) }
        };
        sites.iter().map(single).collect()
    }
}

/// Whether the kernel has multi-links that cover all threads of a process. The change that made
/// them do so also made a negative pid invalid, where it used to be merely not found.
fn has_multi_links() -> bool {
    // `r0 = 0`, then `exit`.
    let instructions: [u64; 2] = [0xb7, 0x95];
    let mut attributes = program_attributes(&instructions, c"Dual MIT/GPL", true);
    // SAFETY: the instructions and the licence outlive the call.
    let Ok(program) = (unsafe { create(bpf_cmd::BPF_PROG_LOAD, &mut attributes) }) else {
        return false;
    };
    // Neither link can be made, since the path is a folder.
    let refusal = |pid| {
        let link = multi_link(&program, c"/", &[(FileOffset(0), 0)], pid);
        link.err()?.raw_os_error()
    };
    refusal(0) == Some(libc::EBADF) && refusal(u32::MAX) == Some(libc::EINVAL)
}

fn program_attributes<T>(instructions: &[T], licence: &CStr, multi: bool) -> bpf_attr {
    let mut attributes = blank_attributes();
    attributes.__bindgen_anon_3.prog_type = BPF_PROG_TYPE_KPROBE as u32;
    attributes.__bindgen_anon_3.insns = instructions.as_ptr() as u64;
    attributes.__bindgen_anon_3.insn_cnt = (size_of_val(instructions) / 8) as u32;
    attributes.__bindgen_anon_3.license = licence.as_ptr() as u64;
    if multi {
        attributes.__bindgen_anon_3.expected_attach_type = BPF_TRACE_UPROBE_MULTI as u32;
    }
    attributes
}

fn load_btf(btf: &[u8]) -> io::Result<OwnedFd> {
    let mut attributes = blank_attributes();
    attributes.__bindgen_anon_7.btf = btf.as_ptr() as u64;
    attributes.__bindgen_anon_7.btf_size = btf.len() as u32;
    // SAFETY: the bytes outlive the call.
    unsafe { create(bpf_cmd::BPF_BTF_LOAD, &mut attributes) }
}

fn link_attributes(program: &OwnedFd, attach_type: u32) -> bpf_attr {
    let mut attributes = blank_attributes();
    attributes.link_create.__bindgen_anon_1.prog_fd = program.as_raw_fd() as u32;
    attributes.link_create.attach_type = attach_type;
    attributes
}

fn multi_link(
    program: &OwnedFd,
    path: &CStr,
    sites: &[(FileOffset, u64)],
    pid: u32,
) -> io::Result<OwnedFd> {
    let (offsets, cookies): (Vec<u64>, Vec<u64>) =
        sites.iter().map(|(at, cookie)| (at.0, cookie)).unzip();
    let mut attributes = link_attributes(program, BPF_TRACE_UPROBE_MULTI as u32);
    attributes.link_create.__bindgen_anon_3.uprobe_multi.path = path.as_ptr() as u64;
    attributes.link_create.__bindgen_anon_3.uprobe_multi.offsets = offsets.as_ptr() as u64;
    attributes.link_create.__bindgen_anon_3.uprobe_multi.cookies = cookies.as_ptr() as u64;
    attributes.link_create.__bindgen_anon_3.uprobe_multi.cnt = sites.len() as u32;
    attributes.link_create.__bindgen_anon_3.uprobe_multi.pid = pid;
    // SAFETY: the path and both arrays, of `cnt` entries each, outlive the call.
    unsafe { create(bpf_cmd::BPF_LINK_CREATE, &mut attributes) }
}
