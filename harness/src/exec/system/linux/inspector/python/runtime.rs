//! Finds CPython in a process, and tells its version.

use super::debug_offsets;
use super::layout::Layout;
use crate::exec::inspect::frame::module_name;
use crate::exec::system::linux::inspector::files::Modules;
use crate::exec::system::linux::inspector::memory::{Memory, is_pointer};

pub struct Runtime {
    /// The address of `_PyRuntime`.
    pub address: u64,
    /// The address of `PyCode_Type`.
    pub code_type: u64,
    pub minor: u8,
    pub layout: Layout,
}

impl Runtime {
    pub fn find(modules: &mut Modules) -> Option<Self> {
        let process = modules.process;
        let executable = process.executable();
        // The executable goes first: if it has its own copy of a symbol, that is the one in use.
        let code = process.code().iter();
        let program = code.clone().find(|m| Some(&m.path) == executable.as_ref());
        let libraries = code.filter(|m| module_name(&m.path).starts_with("libpython"));
        let candidates: Vec<_> = program.into_iter().chain(libraries).collect();
        let mut address_of = |name| {
            candidates.iter().find_map(|mapping| {
                let loaded = modules.load(mapping)?;
                Some(loaded.binary.export(name)?.wrapping_add(loaded.bias))
            })
        };

        let address = address_of("_PyRuntime").filter(|&address| is_pointer(address))?;
        let minor = match address_of("Py_Version") {
            Some(version) => match (process.word(version)? as u32).to_be_bytes() {
                [3, minor, ..] => minor,
                _ => return None,
            },
            // The symbol is new in 3.11.
            None => candidates.iter().rev().find_map(|m| minor_in(&module_name(&m.path)))?,
        };
        let layout =
            Layout::of(minor).or_else(|| debug_offsets::layout(&mut Memory::new(process), address, minor))?;
        Some(Self { address, code_type: address_of("PyCode_Type")?, minor, layout })
    }
}

/// The minor version in a name such as `python3.9` or `libpython3.10.so.1.0`.
fn minor_in(file_name: &str) -> Option<u8> {
    let (_, rest) = file_name.split_once("python3.")?;
    rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}
