//! Reads any bytes as each of the binary formats.

use super::binary::{Binary, demangle};
use super::python::{self, line_table::Format};
use super::{Inspector, Library, Process, Registers};
use std::cell::RefCell;

pub fn fuzz(data: &[u8]) {
    for format in [Format::Increments, Format::Ranges, Format::Locations] {
        for offset in [0, 2, 40, 4000] {
            format.line(data, 1, offset);
        }
    }
    as_memory(data);
    if let Ok(symbol) = str::from_utf8(data) {
        demangle::function_name(symbol);
    }
    let Some(binary) = Binary::parse(data.to_vec().into()) else { return };
    let symbols = binary.elf.object().map(|file| {
        use object::{Object, ObjectSymbol};
        file.symbols()
            .chain(file.dynamic_symbols())
            .map(|symbol| symbol.address())
            .filter(|&at| at != 0)
            .take(16)
            .collect::<Vec<_>>()
    });
    for address in symbols.into_iter().flatten().chain([0, 0x400, 0x1100, u64::MAX]) {
        binary.source(address, true);
        binary.elf.code_address(address);
        binary.elf.bytes_from(address);
    }
    binary.export("Py_Version");
    let library = Library(binary);
    library.build_id();
    library.soname();
    library.needed();
    library.search_path();
    library.static_tls();
    library.defines("main");
    library.definitions(|_| true);
}

/// Puts the bytes in this process, and reads them as a stack and as an interpreter. A word that ends
/// in `0x01` or `0x02` stands for a pointer to one of the words, or into code.
fn as_memory(data: &[u8]) {
    thread_local!(static OWN: RefCell<(Process, Inspector)> =
        RefCell::new((Process::open(std::process::id() as i32).unwrap(), Inspector::default())));
    let mut words: Vec<_> =
        data.as_chunks().0.iter().take(256).map(|word| u64::from_le_bytes(*word)).collect();
    let (base, code) = (words.as_ptr().addr() as u64, (libc::qsort as *const ()).addr() as u64);
    for word in &mut words {
        match *word >> 56 {
            1 => *word = base + 8 * (*word & 0xff),
            2 => *word = code + (*word & 0xffff),
            _ => {}
        }
    }
    let [ip, bp, ..] = words[..] else { return };
    OWN.with_borrow_mut(|(process, inspector)| {
        let frames = inspector.stack(process, Registers { ip, sp: base + 16, bp });
        assert!(frames.iter().filter(|frame| !frame.inlined).count() <= 64);
        python::fuzz(process, base);
    });
}
