//! `.eh_frame`: where each function starts and ends, and how to step out of it.

use std::ops::Range;

use framehop::{ExplicitModuleSectionInfo, Module, Unwinder};
use gimli::{
    BaseAddresses, EhFrame, EhFrameHdr, EndianSlice, FrameDescriptionEntry, LittleEndian, UnwindSection,
};
use object::{Object, ObjectSection};

use super::bytes::Bytes;
use super::elf::Elf;
use crate::arch::{Native, Unwinding};

type Slice<'a> = EndianSlice<'a, LittleEndian>;

const ADDRESS_SIZE: u8 = 8;

pub struct CallFrames {
    /// Holds this file alone, at its ELF addresses, so that it serves every process.
    pub unwinder: <Native as Unwinding>::Unwinder<Bytes>,
    entries: Bytes,
    /// `.eh_frame_hdr`, which static executables lack.
    index: Option<Bytes>,
    bases: BaseAddresses,
}

impl CallFrames {
    pub fn read(elf: &Elf) -> Option<Self> {
        let contents = |address| elf.bytes.share(elf.bytes_from(address)?);
        let index_address = elf.call_frame_index();
        let index = index_address.and_then(contents).filter(is_searchable);
        let bases = BaseAddresses::default().set_eh_frame_hdr(index_address.unwrap_or(0));
        let entries_address = match &index {
            Some(index) => {
                let header = EhFrameHdr::new(index, LittleEndian).parse(&bases, ADDRESS_SIZE);
                header.ok()?.eh_frame_ptr().direct().ok()?
            }
            None => elf.object()?.section_by_name(".eh_frame")?.address(),
        };
        let entries = contents(entries_address)?;

        let onward = |address| address..u64::MAX;
        let sections = ExplicitModuleSectionInfo {
            eh_frame_svma: Some(onward(entries_address)),
            eh_frame: Some(entries.clone()),
            eh_frame_hdr_svma: index_address.map(onward),
            eh_frame_hdr: index.clone(),
            ..Default::default()
        };
        let mut unwinder = <Native as Unwinding>::Unwinder::<Bytes>::default();
        unwinder.add_module(Module::new(String::new(), onward(0), 0, sections));
        Some(Self { unwinder, entries, index, bases: bases.set_eh_frame(entries_address) })
    }

    pub fn function_at(&self, address: u64) -> Option<Range<u64>> {
        let entry = self.entry_at(address)?;
        Some(entry.initial_address()..entry.end_address())
    }

    fn entry_at(&self, address: u64) -> Option<FrameDescriptionEntry<Slice<'_>>> {
        let (section, bases) = (self.section(), &self.bases);
        let Some(index) = &self.index else {
            return section.fde_for_address(bases, address, EhFrame::cie_from_offset).ok();
        };
        let header = EhFrameHdr::new(index, LittleEndian).parse(bases, ADDRESS_SIZE).ok()?;
        // gimli's own conversion of this pointer to an offset overflows on a corrupt index.
        let pointer = header.table()?.lookup(address, bases).ok()?.direct().ok()?;
        let offset = pointer.checked_sub(header.eh_frame_ptr().direct().ok()?)? as usize;
        let entry = section.fde_from_offset(bases, offset.into(), EhFrame::cie_from_offset);
        entry.ok().filter(|entry| entry.contains(address))
    }

    fn section(&self) -> EhFrame<Slice<'_>> {
        EhFrame::new(&self.entries, LittleEndian)
    }
}

/// Whether `.eh_frame_hdr` has a table with the 32-bit count that linkers write. A wider count can
/// overflow gimli's search.
fn is_searchable(index: &Bytes) -> bool {
    const COUNT_ENCODING: usize = 2;
    index.get(COUNT_ENCODING) == Some(&gimli::DW_EH_PE_udata4.0)
}
