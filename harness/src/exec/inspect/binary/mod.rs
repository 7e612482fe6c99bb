//! One ELF file. Each of its tables is parsed when first needed, and can fail without the others.
//!
//! Every address here is an ELF virtual address.

mod bytes;
mod call_frames;
pub mod demangle;
mod elf;
mod lines;
mod symbols;
mod variables;

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::ops::Range;

pub use bytes::Bytes;
pub use elf::page_size;
pub use variables::Activation;

use call_frames::CallFrames;
use elf::Elf;
use lines::{Line, Lines};
use symbols::Symbols;

pub struct Binary {
    pub elf: Elf,
    debug_file: OnceCell<Option<Elf>>,
    call_frames: OnceCell<Option<CallFrames>>,
    symbols: OnceCell<Symbols>,
    lines: OnceCell<Option<Lines>>,
    /// By address, and by whether lines were asked for.
    sources: RefCell<HashMap<(u64, bool), Source>>,
    exports: RefCell<HashMap<&'static str, Option<u64>>>,
}

/// What is known of where an instruction came from.
#[derive(Clone, Default)]
pub struct Source {
    pub function: Option<String>,
    pub function_offset: Option<u64>,
    pub file: Option<String>,
    pub line: Option<u32>,
    /// The calls that were inlined into `function` here, innermost first and with demangled names.
    pub inlined: Vec<Line>,
}

impl Binary {
    pub fn parse(bytes: Bytes) -> Option<Self> {
        Some(Self {
            elf: Elf::parse(bytes)?,
            debug_file: OnceCell::new(),
            call_frames: OnceCell::new(),
            symbols: OnceCell::new(),
            lines: OnceCell::new(),
            sources: RefCell::default(),
            exports: RefCell::default(),
        })
    }

    /// Lines come from DWARF, of which the first look-up in a large file may take a good part of a second.
    pub fn source(&self, address: u64, with_lines: bool) -> Source {
        let look_up = || {
            let symbol = self.symbols().at(address).as_deref().map(demangle::function_name);
            let mut lines = with_lines.then(|| self.lines()?.at(address)).flatten().unwrap_or_default();
            let line = lines.pop();
            let name = line.as_ref().and_then(|line| line.inlined.as_deref());
            let demangled =
                |line: Line| Line { inlined: line.inlined.as_deref().map(demangle::function_name), ..line };
            Source {
                function: name.map(|name| demangle::inlined_name(name, symbol.as_deref())).or(symbol),
                function_offset: self.function_at(address).map(|function| function.start),
                line: line.as_ref().and_then(|line| line.number),
                file: line.map(|line| line.file),
                inlined: lines.into_iter().map(demangled).collect(),
            }
        };
        let mut sources = self.sources.borrow_mut();
        sources.entry((address, with_lines)).or_insert_with(look_up).clone()
    }

    pub fn lines(&self) -> Option<&Lines> {
        self.lines.get_or_init(|| self.files().find_map(Lines::read)).as_ref()
    }

    pub fn symbols(&self) -> &Symbols {
        self.symbols.get_or_init(|| Symbols::read(self.files()))
    }

    /// The extent of the function that holds `address`, according to `.eh_frame`.
    pub fn function_at(&self, address: u64) -> Option<Range<u64>> {
        self.call_frames()?.function_at(address)
    }

    /// Such as "counters+8". It searches all symbols, and so is for a few addresses only.
    pub fn variable_at(&self, address: u64) -> Option<String> {
        self.elf.has_address(address).then_some(())?;
        let (symbol, offset) = self.files().find_map(|elf| symbols::variable_at(elf, address))?;
        let name = demangle::function_name(&symbol);
        Some(if offset == 0 { name } else { format!("{name}+{offset}") })
    }

    /// The address of a dynamic symbol that this file defines.
    pub fn export(&self, name: &'static str) -> Option<u64> {
        let look_up = || symbols::export(&self.elf, name);
        *self.exports.borrow_mut().entry(name).or_insert_with(look_up)
    }

    pub fn call_frames(&self) -> Option<&CallFrames> {
        let read = || CallFrames::read(&self.elf);
        self.call_frames.get_or_init(read).as_ref()
    }

    /// The file itself, then its separate debug file.
    fn files(&self) -> impl Iterator<Item = &Elf> {
        let debug_file = self.debug_file.get_or_init(|| self.elf.debug_file());
        std::iter::once(&self.elf).chain(debug_file)
    }
}
