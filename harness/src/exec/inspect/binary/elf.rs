//! The segments of an ELF file, and the way to its sections.
//!
//! Segments are parsed apart from sections. They are all that unwinding needs, and they survive
//! the loss of the section table at the file's end.

use std::ops::Range;

use object::elf::{FileHeader64, PF_X, PT_GNU_EH_FRAME, PT_LOAD, ProgramHeader64};
use object::read::elf::{ElfFile64, FileHeader, ProgramHeader};
use object::{LittleEndian as LE, Object};

use super::bytes::Bytes;
use crate::control::SMALL_PAGE;

/// The unit in which files and memory are mapped.
pub fn page_size() -> u64 {
    nix::unistd::sysconf(nix::unistd::SysconfVar::PAGE_SIZE)
        .ok()
        .flatten()
        .map_or(SMALL_PAGE, |size| size as u64)
}

type Segment = ProgramHeader64<LE>;

pub struct Elf {
    pub bytes: Bytes,
    segments: Vec<Segment>,
}

impl Elf {
    pub fn parse(bytes: Bytes) -> Option<Self> {
        let header = FileHeader64::<LE>::parse(&*bytes).ok()?;
        let segments = header.program_headers(LE, &*bytes).ok()?.to_vec();
        Some(Self { bytes, segments })
    }

    /// Sections and symbols. This reads only headers, so it is cheap.
    pub fn object(&self) -> Option<ElfFile64<'_, LE>> {
        ElfFile64::parse(&*self.bytes).ok()
    }

    /// The address at which an executable mapping of `file_offset` starts.
    pub fn code_address(&self, file_offset: u64) -> Option<u64> {
        // Neighbouring segments can share a page of the file, so the offset alone is not enough.
        let segment = self.loads().find(|segment| {
            let (start, size) = segment.file_range(LE);
            let pages = start - start % page_size()..start.saturating_add(size);
            segment.p_flags(LE).contains(PF_X) && pages.contains(&file_offset)
        })?;
        let shift = segment.p_vaddr(LE).wrapping_sub(segment.p_offset(LE));
        Some(file_offset.wrapping_add(shift))
    }

    /// The pages of each executable segment, counted from where the file's first page is loaded, with
    /// their offset in the file.
    pub fn code_pages(&self) -> Vec<(Range<u64>, u64)> {
        let page = |address: u64| address - address % page_size();
        let first = self.loads().next().map_or(0, |segment| page(segment.p_vaddr(LE)));
        let pages = |segment: &Segment| {
            let start = segment.p_vaddr(LE).saturating_sub(first);
            (page(start)..start.saturating_add(segment.p_memsz(LE)), page(segment.p_offset(LE)))
        };
        self.loads().filter(|segment| segment.p_flags(LE).contains(PF_X)).map(pages).collect()
    }

    /// The file up to the end of its last segment, and so without debug information.
    pub fn loaded_bytes(&self) -> &[u8] {
        let ends =
            self.loads().map(|segment| segment.file_range(LE)).map(|(at, size)| at.saturating_add(size));
        self.bytes.get(..ends.max().unwrap_or(0) as usize).unwrap_or(&self.bytes)
    }

    /// The file's contents from `address` to the end of its segment.
    pub fn bytes_from(&self, address: u64) -> Option<&[u8]> {
        let segment = self.loads().find(|segment| holds(segment, address))?;
        let (start, size) = segment.file_range(LE);
        let rest = self.bytes.get(start as usize..)?;
        let contents = rest.get(..size as usize).unwrap_or(rest);
        contents.get((address - segment.p_vaddr(LE)) as usize..)
    }

    pub fn has_address(&self, address: u64) -> bool {
        self.loads().any(|segment| holds(segment, address))
    }

    /// The address of `.eh_frame_hdr`.
    pub fn call_frame_index(&self) -> Option<u64> {
        let mut segments = self.segments.iter();
        let segment = segments.find(|segment| segment.p_type(LE) == PT_GNU_EH_FRAME)?;
        Some(segment.p_vaddr(LE))
    }

    /// The separate debug file that the system has for this build ID.
    pub fn debug_file(&self) -> Option<Self> {
        let (first, rest) = self.object()?.build_id().ok()??.split_first()?;
        let path = format!("/usr/lib/debug/.build-id/{first:02x}/{}.debug", hex::encode(rest));
        Self::parse(Bytes::map(path.as_ref())?)
    }

    fn loads(&self) -> impl Iterator<Item = &Segment> {
        self.segments.iter().filter(|s| s.p_type(LE) == PT_LOAD)
    }
}

fn holds(segment: &Segment, address: u64) -> bool {
    let within = address.checked_sub(segment.p_vaddr(LE));
    within.is_some_and(|within| within < segment.p_memsz(LE))
}
