//! What a program or a shared library tells the dynamic loader.
//!
//! A table that is damaged or missing reads as empty.

use std::ops::Range;
use std::path::Path;

use object::elf;
use object::read::elf::{ElfFile64, ProgramHeader, SectionHeader, Sym};
use object::{LittleEndian as LE, Object};

use super::binary::{Binary, Bytes};
use super::frame::Frame;
use super::place::{Pc, Place};
use crate::arch::{Conventions, Native};

pub struct Library(pub(super) Binary);

/// A dynamic symbol that the file defines.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Definition {
    pub linkage: Linkage,
    pub storage: Storage,
    pub size: u64,
    /// Where its entry in `.dynsym` lies in the file.
    pub entry: u64,
    /// It has a copy relocation: the program shares this variable with a library on purpose.
    pub is_copy: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Linkage {
    Strong,
    Weak,
    Unique,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Storage {
    Constant,
    Code,
    Variable,
}

impl Library {
    pub fn open(path: &Path) -> Option<Self> {
        Binary::parse(Bytes::map(path)?).map(Self)
    }

    /// The frame of the call that returns to `offset` in a file.
    pub fn frame_of_call(path: &str, offset: u64) -> Frame {
        let binary = Self::open(path.as_ref()).map(|library| library.0.into());
        Place { path: path.as_ref(), binary, offset, pc: Pc::Return }.frame()
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0.elf.bytes
    }

    /// The part of the file that gets loaded, which leaves out debug information.
    pub fn loaded_bytes(&self) -> &[u8] {
        self.0.elf.loaded_bytes()
    }

    /// The contents from an ELF virtual address to the end of its segment.
    pub fn bytes_from(&self, address: u64) -> Option<&[u8]> {
        self.0.elf.bytes_from(address)
    }

    pub fn build_id(&self) -> Option<&[u8]> {
        self.object()?.build_id().ok()?
    }

    fn object(&self) -> Option<ElfFile64<'_, LE>> {
        self.0.elf.object()
    }

    fn strings(&self, tag: elf::DynamicTag) -> Vec<String> {
        let Some(table) = self.object().and_then(|object| object.elf_dynamic_table().ok()) else {
            return Vec::new();
        };
        let strings =
            table.iter().filter(|entry| entry.tag == tag).filter_map(|entry| table.string(entry).ok());
        strings.map(|string| String::from_utf8_lossy(string).into_owned()).collect()
    }

    pub fn soname(&self) -> Option<String> {
        self.strings(elf::DT_SONAME).pop()
    }

    pub fn needed(&self) -> Vec<String> {
        self.strings(elf::DT_NEEDED)
    }

    /// The folders in which it looks first for what it needs, with `$ORIGIN` still in them.
    pub fn search_path(&self) -> Vec<String> {
        let list = self.strings(elf::DT_RUNPATH).pop().or_else(|| self.strings(elf::DT_RPATH).pop());
        list.iter().flat_map(|list| list.split(':')).map(String::from).collect()
    }

    /// The size of its thread-local block, if that must come out of the loader's fixed reserve.
    pub fn static_tls(&self) -> Option<u64> {
        let object = self.object()?;
        let block = object.elf_program_headers().iter().find(|header| header.p_type(LE) == elf::PT_TLS)?;
        let is_static = relocations(&object).any(|entry| entry.r_type(LE, false) == Native::STATIC_TLS);
        is_static.then(|| block.p_memsz(LE))
    }

    /// The definitions whose names are wanted.
    pub fn definitions(&self, mut is_wanted: impl FnMut(&[u8]) -> bool) -> Vec<(String, Definition)> {
        let Some(object) = self.object() else { return Vec::new() };
        let (table, headers) = (object.elf_dynamic_symbol_table(), object.elf_program_headers());
        let span = |header: &elf::ProgramHeader64<LE>| {
            header.p_vaddr(LE)..header.p_vaddr(LE).saturating_add(header.p_memsz(LE))
        };
        let is_writable = |header: &&elf::ProgramHeader64<LE>| {
            header.p_type(LE) == elf::PT_LOAD && header.p_flags(LE).contains(elf::PF_W)
        };
        let writable: Vec<Range<u64>> = headers.iter().filter(is_writable).map(span).collect();
        let sealed = headers.iter().find(|header| header.p_type(LE) == elf::PT_GNU_RELRO).map(span);
        // Only a program has copies, and a library may have millions of relocations.
        let is_program = headers.iter().any(|header| header.p_type(LE) == elf::PT_INTERP);
        let copies: Vec<_> = relocations(&object)
            .take_while(|_| is_program)
            .filter(|entry| entry.r_type(LE, false) == Native::COPY)
            .map(|entry| entry.r_offset.get(LE))
            .collect();

        let define = |symbol: &elf::Sym64<LE>| {
            let name = symbol.name(LE, table.strings()).ok().filter(|name| is_wanted(name))?;
            let address = symbol.st_value(LE);
            let can_change = writable.iter().any(|span| span.contains(&address))
                && !sealed.as_ref().is_some_and(|span| span.contains(&address));
            let definition = Definition {
                linkage: match symbol.st_bind() {
                    elf::STB_GLOBAL => Linkage::Strong,
                    elf::STB_WEAK => Linkage::Weak,
                    elf::STB_GNU_UNIQUE => Linkage::Unique,
                    _ => return None,
                },
                storage: match symbol.st_type() {
                    elf::STT_FUNC | elf::STT_GNU_IFUNC => Storage::Code,
                    elf::STT_TLS => Storage::Variable,
                    elf::STT_OBJECT if can_change => Storage::Variable,
                    elf::STT_OBJECT => Storage::Constant,
                    _ => return None,
                },
                size: symbol.st_size(LE),
                entry: (std::ptr::from_ref(symbol).addr() - self.bytes().as_ptr().addr()) as u64,
                is_copy: copies.contains(&address),
            };
            Some((String::from_utf8_lossy(name).into_owned(), definition))
        };
        table.iter().filter(|symbol| !symbol.is_undefined(LE)).filter_map(define).collect()
    }

    pub fn defines(&self, name: &str) -> bool {
        !self.definitions(|defined| defined == name.as_bytes()).is_empty()
    }
}

fn relocations<'a>(object: &ElfFile64<'a, LE>) -> impl Iterator<Item = &'a elf::Rela64<LE>> {
    let data = object.data();
    let tables = object.elf_section_table().iter().filter_map(move |section| section.rela(LE, data).ok()?);
    tables.flat_map(|(entries, _)| entries)
}
