//! Copies code objects, and the strings in them, out of the interpreter.

use super::layout::Layout;
use super::runtime::Runtime;
use crate::exec::inspect::memory::Memory;

const OB_TYPE: u64 = 8;
/// Where both `bytes` and `str` keep their length.
const LENGTH: u64 = 16;
const BYTES_DATA: u64 = 32;
const STRING_STATE: u64 = 32;

const MAX_CHARACTERS: u64 = 4096;
const MAX_TABLE_BYTES: u64 = 4 << 20;

pub struct Code {
    pub file: String,
    pub name: String,
    pub first_line: i32,
    pub line_table: Vec<u8>,
}

impl Code {
    /// This is also what rejects a build with another object header, such as a free-threaded one.
    pub fn is_at(memory: &mut Memory, runtime: &Runtime, address: u64) -> bool {
        memory.word(address + OB_TYPE) == Some(runtime.code_type)
    }

    pub fn read(memory: &mut Memory, runtime: &Runtime, address: u64) -> Option<Self> {
        if !Self::is_at(memory, runtime, address) {
            return None;
        }
        let layout = runtime.layout;
        let file = memory.pointer(address + layout.co_filename)?;
        let name = memory.pointer(address + layout.co_name)?;
        let line_table = memory.pointer(address + layout.co_linetable)?;
        Some(Self {
            file: string(memory, layout, file)?,
            name: string(memory, layout, name)?,
            first_line: memory.int(address + layout.co_firstlineno)?,
            line_table: bytes(memory, line_table)?,
        })
    }
}

fn bytes(memory: &mut Memory, object: u64) -> Option<Vec<u8>> {
    let length = memory.word(object + LENGTH).filter(|&n| n <= MAX_TABLE_BYTES)?;
    memory.bytes(object + BYTES_DATA, length as usize)
}

/// Reads a `str`, whose characters take one, two or four bytes each (PEP 393).
fn string(memory: &mut Memory, layout: &Layout, object: u64) -> Option<String> {
    const COMPACT: u8 = 0x20;
    const ASCII: u8 = 0x40;
    let length = memory.word(object + LENGTH).filter(|&n| n <= MAX_CHARACTERS)?;
    let [state] = memory.array(object + STRING_STATE)?;
    let width = usize::from(state >> 2 & 7);
    if !matches!(width, 1 | 2 | 4) {
        return None;
    }
    let data = match (state & COMPACT != 0, state & ASCII != 0) {
        (true, true) => object + layout.ascii_header,
        (true, false) => object + layout.unicode_header,
        // An instance of a subclass keeps its characters elsewhere.
        (false, _) => memory.pointer(object + layout.unicode_header)?,
    };
    let character = |unit: &[u8]| {
        let point = unit.iter().rfold(0, |high, &low| high << 8 | u32::from(low));
        char::from_u32(point).unwrap_or(char::REPLACEMENT_CHARACTER)
    };
    let units = memory.bytes(data, length as usize * width)?;
    Some(units.chunks(width).map(character).collect())
}
