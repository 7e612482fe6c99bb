//! Tells from a program's file whether the shim can be preloaded into it, and whether it can be traced.

use crate::arch::{Conventions, Native};
use crate::control::FOREIGN_ALLOCATORS;
use object::read::elf::{ElfFile64, ProgramHeader};
use object::{Endianness, Object, ObjectKind, ObjectSymbol, ReadCache};
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// A property of a program that rules out the shim, and perhaps the tracer too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Obstacle {
    Static,
    /// Not built for this architecture with glibc.
    Foreign,
    Go,
    Setuid,
    Sanitizer,
}

impl Obstacle {
    /// Every obstacle rules out the shim. Tracing would cost a setuid program its rights, and stop
    /// LeakSanitizer from tracing the program itself.
    pub fn allows_tracing(self) -> bool {
        matches!(self, Self::Static | Self::Foreign | Self::Go)
    }

    pub fn describe(self) -> &'static str {
        match self {
            Self::Static => "is statically linked",
            Self::Foreign => "is not built for this architecture with glibc",
            Self::Go => "is a Go program",
            Self::Setuid => "is setuid or setgid",
            Self::Sanitizer => "is built with a sanitizer",
        }
    }
}

type Elf<'a> = ElfFile64<'a, Endianness, &'a ReadCache<File>>;

/// The obstacle of the program at `path`. A script, or a file that cannot be read, is taken to have none.
pub fn obstacle(path: &Path) -> Option<Obstacle> {
    const SETUID_OR_SETGID: u32 = 0o6000;
    if path.metadata().ok()?.mode() & SETUID_OR_SETGID != 0 {
        return Some(Obstacle::Setuid);
    }
    let mut file = File::open(path).ok()?;
    let mut magic = [0; 4];
    file.read_exact(&mut magic).ok().filter(|()| magic == object::elf::ELFMAG)?;
    let data = ReadCache::new(file);
    let Ok(elf) = Elf::parse(&data) else { return Some(Obstacle::Foreign) };
    let mut headers = elf.elf_program_headers().iter();
    let loader = headers.find_map(|header| header.interpreter(elf.endian(), &data).ok()?);
    if has_sanitizer(&elf) {
        Some(Obstacle::Sanitizer)
    } else if elf.section_by_name(".go.buildinfo").is_some() {
        Some(Obstacle::Go)
    } else {
        match loader {
            None => Some(Obstacle::Static),
            Some(loader) if loader.ends_with(Native::LOADER.as_bytes()) => None,
            Some(_) => Some(Obstacle::Foreign),
        }
    }
}

fn has_sanitizer(elf: &Elf) -> bool {
    const MARKS: [&str; 4] = ["__asan_init", "__tsan_init", "__msan_init", "__lsan_init"];
    elf.dynamic_symbols().any(|symbol| symbol.name().is_ok_and(|name| MARKS.contains(&name)))
}

/// C++'s standard library. Its `new` and `delete` call `malloc` and `free`.
pub const CPP_LIBRARY: &str = "libstdc++.so.6";

/// Whether the program is linked to that library, and to an allocator that has its own `new` and `delete`.
pub fn replaces_new(path: &Path) -> bool {
    let Ok(data) = File::open(path).map(ReadCache::new) else { return false };
    let Some(table) = Elf::parse(&data).ok().and_then(|elf| elf.elf_dynamic_table().ok()) else {
        return false;
    };
    let needed = table.iter().filter(|entry| entry.tag == object::elf::DT_NEEDED);
    let needed: Vec<_> = needed.filter_map(|entry| table.string(entry).ok()).collect();
    let needs = |name: &str| needed.iter().any(|library| library.starts_with(name.as_bytes()));
    needs(CPP_LIBRARY) && FOREIGN_ALLOCATORS.into_iter().any(needs)
}

pub fn is_library(path: &Path) -> bool {
    let Ok(data) = File::open(path).map(ReadCache::new) else { return false };
    object::File::parse(&data)
        .is_ok_and(|it| it.kind() == ObjectKind::Dynamic && it.architecture() == Native::MACHINE)
}
