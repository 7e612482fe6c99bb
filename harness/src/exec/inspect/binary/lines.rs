//! Source files and lines from DWARF.

use std::borrow::Cow;

use addr2line::Context;
use gimli::{Dwarf, EndianReader, LittleEndian, SectionId};
use object::{CompressedData, CompressionFormat, Object, ObjectSection};

use super::{Bytes, Elf};

/// DWARF larger than this takes more than about a second to load.
const MAX_BYTES: u64 = 100 << 20;
/// A byte that must be inflated first counts as this many.
const INFLATION_COST: u64 = 2;

/// Location lists and macros are large, and say nothing about lines.
const NEEDED: [SectionId; 10] = [
    SectionId::DebugAbbrev,
    SectionId::DebugAddr,
    SectionId::DebugAranges,
    SectionId::DebugInfo,
    SectionId::DebugLine,
    SectionId::DebugLineStr,
    SectionId::DebugRanges,
    SectionId::DebugRngLists,
    SectionId::DebugStr,
    SectionId::DebugStrOffsets,
];

/// Of the sources of C++'s and Rust's standard libraries, and of what they inline.
const STANDARD_FOLDERS: [&str; 6] =
    ["/include/c++/", "/bits/", "/lib/gcc/", "/rustc/", "/rustlib/", "/rust/deps/"];

pub struct Line {
    pub file: String,
    pub number: Option<u32>,
    /// The function's mangled name, where it is not the symbol's.
    pub inlined: Option<String>,
}

pub struct Lines(Context<EndianReader<LittleEndian, Bytes>>);

impl Lines {
    pub fn read(elf: &Elf) -> Option<Self> {
        let object = elf.object()?;
        let section = |id: SectionId| object.section_by_name(id.name())?.compressed_data().ok();
        section(SectionId::DebugLine)?;
        let costs = NEEDED.into_iter().filter_map(section).map(cost);
        if costs.fold(0, u64::saturating_add) > MAX_BYTES {
            return None;
        }
        let contents = |id| match NEEDED.contains(&id).then(|| section(id))??.decompress().ok()? {
            Cow::Borrowed(part) => elf.bytes.share(part),
            Cow::Owned(inflated) => Some(inflated.into()),
        };
        let reader = |id| EndianReader::new(contents(id).unwrap_or_default(), LittleEndian);
        let dwarf = Dwarf::load(|id| Ok::<_, ()>(reader(id))).ok()?;
        Context::from_dwarf(dwarf).ok().map(Self)
    }

    /// The line in the outermost function at `address`, which is the one a symbol names. But where that
    /// is the standard library's, such as the start of a thread, it is in the user's code inlined there.
    pub fn at(&self, address: u64) -> Option<Line> {
        // addr2line searches up to the next address, without checking that there is one.
        address.checked_add(1)?;
        let (mut frames, mut lines) = (self.0.find_frames(address).skip_all_loads().ok()?, Vec::new());
        while let Some(frame) = frames.next().ok()? {
            let inlined = frame.function.and_then(|function| Some(function.raw_name().ok()?.into_owned()));
            let line =
                |at: addr2line::Location| Some(Line { file: at.file?.into(), number: at.line, inlined });
            lines.push(frame.location.and_then(line));
        }
        let outermost = Line { inlined: None, ..lines.pop()?? };
        let is_own = |line: &Line| !STANDARD_FOLDERS.iter().any(|folder| line.file.contains(folder));
        Some(lines.into_iter().flatten().rfind(is_own).filter(|_| !is_own(&outermost)).unwrap_or(outermost))
    }
}

fn cost(section: CompressedData) -> u64 {
    match section.format {
        CompressionFormat::None => section.uncompressed_size,
        _ => section.uncompressed_size.saturating_mul(INFLATION_COST),
    }
}
