//! Another process, as seen through `/proc` and `process_vm_readv`.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, IoSlice, IoSliceMut, Read};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};
use nix::unistd::Pid;
use procfs::FromBufRead;
use procfs::process::MemoryMaps;

use crate::exec::inspect::binary::{Binary, Bytes};

/// A process, with the code that it had mapped when it was opened.
#[derive(Debug)]
pub struct Process {
    pid: Pid,
    /// Sorted by address.
    code: Vec<Mapping>,
    is_emulated: bool,
}

/// An executable mapping.
#[derive(Debug)]
pub(super) struct Mapping {
    pub addresses: Range<u64>,
    pub file_offset: u64,
    pub inode: u64,
    /// Empty for anonymous memory.
    pub path: PathBuf,
}

impl Process {
    /// Reads the memory map, once. The id of any of the process's threads will do.
    pub fn open(pid_or_tid: i32) -> io::Result<Self> {
        // The file reports no size, so without room it would be read in many small pieces.
        let mut maps = Vec::with_capacity(64 << 10);
        File::open(format!("/proc/{pid_or_tid}/maps"))?.read_to_end(&mut maps)?;
        let lines = maps.split(|&byte| byte == b'\n');
        Ok(Self {
            pid: Pid::from_raw(pid_or_tid),
            code: lines.filter_map(Mapping::parse).collect(),
            is_emulated: false,
        })
    }

    /// A process in qemu-user, with the memory map that it sees itself. qemu joins neighbouring
    /// mappings and gets their permissions wrong, so each file has to say where its code is.
    pub fn emulated(pid_or_tid: i32, maps: &str) -> Self {
        let mut code = Vec::new();
        let mut mappings: Vec<_> =
            maps.lines().filter_map(|line| Mapping::parse_any(line.as_bytes())).collect();
        // Several segments can start in a file's first page.
        mappings.retain(|mapping| mapping.path.is_absolute());
        mappings.dedup_by(|next, first| next.path == first.path);
        for Mapping { addresses, inode, path, .. } in mappings.into_iter().filter(|it| it.file_offset == 0) {
            let Some(binary) = Bytes::map(&path).and_then(Binary::parse) else { continue };
            for (pages, file_offset) in binary.elf.code_pages() {
                let [start, end] = [pages.start, pages.end].map(|at| addresses.start.saturating_add(at));
                code.push(Mapping { addresses: start..end, file_offset, inode, path: path.clone() });
            }
        }
        Self { pid: Pid::from_raw(pid_or_tid), code, is_emulated: true }
    }

    /// A process whose memory map is not read, for a caller that only reads its memory.
    pub fn without_code(pid_or_tid: i32) -> Self {
        Self { pid: Pid::from_raw(pid_or_tid), code: Vec::new(), is_emulated: false }
    }

    /// The file whose code is at `address`.
    pub fn path_at(&self, address: u64) -> Option<String> {
        Some(self.code_at(address)?.path.to_string_lossy().into_owned())
    }

    /// Returns the number of bytes read, which falls short at an unmapped page.
    pub fn read(&self, address: u64, into: &mut [u8]) -> usize {
        let remote = RemoteIoVec { base: address as usize, len: into.len() };
        process_vm_readv(self.pid, &mut [IoSliceMut::new(into)], &[remote]).unwrap_or(0)
    }

    /// Returns whether all was written, which only memory that the process itself may write can be.
    pub fn write(&self, address: u64, bytes: &[u8]) -> bool {
        let remote = RemoteIoVec { base: address as usize, len: bytes.len() };
        process_vm_writev(self.pid, &[IoSlice::new(bytes)], &[remote]) == Ok(bytes.len())
    }

    pub fn word(&self, address: u64) -> Option<u64> {
        let mut bytes = [0; 8];
        (self.read(address, &mut bytes) == bytes.len()).then(|| u64::from_le_bytes(bytes))
    }

    /// The files that have an executable mapping, in address order.
    pub fn libraries(&self) -> Vec<String> {
        let mut seen = HashSet::new();
        self.code
            .iter()
            .filter(|mapping| mapping.path.is_absolute() && seen.insert(&mapping.path))
            .map(|mapping| mapping.path.to_string_lossy().into_owned())
            .collect()
    }

    pub(super) fn code(&self) -> &[Mapping] {
        &self.code
    }

    pub(super) fn code_at(&self, address: u64) -> Option<&Mapping> {
        let index = self.code.partition_point(|m| m.addresses.end <= address);
        let mapping = self.code.get(index)?;
        mapping.addresses.contains(&address).then_some(mapping)
    }

    /// Whether this is the file that it executes.
    pub fn is_program(&self, path: &str) -> bool {
        self.executable().is_some_and(|program| program == Path::new(path))
    }

    pub(super) fn executable(&self) -> Option<PathBuf> {
        if self.is_emulated {
            // The kernel would name the emulator. The program is the first file that the emulator maps.
            return self.code.iter().map(|mapping| mapping.path.clone()).find(|path| path.is_absolute());
        }
        fs::read_link(self.proc_path("exe")).ok()
    }

    pub(super) fn proc_path(&self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.pid).into()
    }
}

impl Mapping {
    /// Parses a line of `/proc/N/maps`, if it is executable. Most are not, and are skipped unparsed.
    fn parse(line: &[u8]) -> Option<Self> {
        let permissions = line.split(|&byte| byte == b' ').nth(1)?;
        if permissions.get(2) == Some(&b'x') { Self::parse_any(line) } else { None }
    }

    fn parse_any(line: &[u8]) -> Option<Self> {
        // `procfs` refuses a path that is not UTF-8, so it is given only the fields before the name.
        let name_at = line.iter().position(|byte| b"/[".contains(byte)).unwrap_or(line.len());
        let (fields, name) = line.split_at(name_at);
        let map = MemoryMaps::from_buf_read(fields).ok()?.into_iter().next()?;
        // Code generators give their memory labels such as `[anon:jit]`, or share `/dev/zero`.
        let is_module = name == b"[vdso]" || name.starts_with(b"/") && name != b"/dev/zero (deleted)";
        Some(Self {
            addresses: map.address.0..map.address.1,
            file_offset: map.offset,
            inode: map.inode,
            path: OsStr::from_bytes(if is_module { name } else { b"" }).into(),
        })
    }
}
