//! A function of a file, described so that it can be recognized in another build.

use super::Library;
use crate::arch::{Decode, Flow, Instruction, Registers};
use sha2::{Digest, Sha256};
use std::ops::Range;

pub struct Function {
    /// Mangled.
    pub symbol: String,
    pub addresses: Range<u64>,
    /// A hash of the kinds and lengths of its instructions. Their operands change with every link.
    pub shape: String,
}

impl Library {
    pub fn function_at(&self, address: u64) -> Option<Function> {
        let named = self.functions_named(&self.0.symbols().at(address)?);
        named.into_iter().find(|function| function.addresses.contains(&address))
    }

    /// The address of each call that the functions of this name make.
    pub fn calls_in(&self, symbol: &str) -> Vec<u64> {
        let calls = self.functions_named(symbol).into_iter().flat_map(|Function { addresses, .. }| {
            let code = self.bytes_from(addresses.start).unwrap_or_default();
            let own =
                Instruction::all(code, addresses.start).take_while(move |it| it.address() < addresses.end);
            own.filter(|it| it.flow() == Flow::Call).map(|it| it.address())
        });
        calls.collect()
    }

    /// Where the instruction ends that begins at `address`.
    pub fn instruction_end(&self, address: u64) -> Option<u64> {
        Some(Instruction::first(self.bytes_from(address)?, address)?.end())
    }

    /// The same for each instruction in this code that has an operand in memory.
    pub fn access_ends(&self, code: Range<u64>) -> Vec<u64> {
        let all = Instruction::all(self.bytes_from(code.start).unwrap_or_default(), code.start);
        let inside = all.take_while(|it| it.is_valid() && it.end() < code.end);
        inside.filter(|it| !it.operands(&Registers::default()).is_empty()).map(|it| it.end()).collect()
    }

    /// Static functions of different source files may share a name.
    pub fn functions_named(&self, symbol: &str) -> Vec<Function> {
        let function = |addresses: Range<u64>| {
            let code = self.bytes_from(addresses.start)?.get(..(addresses.end - addresses.start) as usize)?;
            Some(Function { symbol: symbol.into(), addresses, shape: shape(code) })
        };
        self.0.symbols().named(symbol).into_iter().filter_map(function).collect()
    }
}

fn shape(code: &[u8]) -> String {
    let mut hash = Sha256::new();
    Instruction::all(code, 0).for_each(|instruction| hash.update(instruction.shape()));
    hex::encode(&hash.finalize()[..8])
}
