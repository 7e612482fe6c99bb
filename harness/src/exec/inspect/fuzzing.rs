//! Reads any bytes as instructions, as a symbol and as an ELF file.

use super::Library;
use super::binary::{Binary, demangle};
use crate::arch::{Decode, Instruction, Native, Processor, Registers};

pub fn fuzz(data: &[u8]) {
    for instruction in Instruction::all(data, 0x1000).take(64) {
        instruction.operands(&Registers::default());
        instruction.footprint(&Registers::default());
    }
    Native::refusal(data, 0x1000);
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
