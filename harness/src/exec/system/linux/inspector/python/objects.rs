//! Copies code objects, and the strings in them, out of the interpreter.

use super::layout::Layout;
use super::runtime::Runtime;
use crate::exec::system::linux::inspector::memory::Memory;

/// `PATH_MAX`. A longer name is taken for damage.
const MAX_CHARACTERS: u64 = 4096;
/// Bounds what a damaged length can make the reader allocate.
const MAX_TABLE_BYTES: u64 = 4 << 20;

pub struct Code {
    pub file: String,
    pub name: String,
    pub first_line: i32,
    pub line_table: Vec<u8>,
}

impl Code {
    /// Whether a code object is at `address`. This also rejects a build whose object header is unknown.
    pub fn is_at(memory: &mut Memory, runtime: &Runtime, address: u64) -> bool {
        memory.word(address + runtime.layout.ob_type) == Some(runtime.code_type)
    }

    pub fn read(memory: &mut Memory, runtime: &Runtime, address: u64) -> Option<Self> {
        if !Self::is_at(memory, runtime, address) {
            return None;
        }
        let layout = &runtime.layout;
        let file = memory.pointer(address + layout.co_filename)?;
        let name = memory.pointer(address + layout.co_name)?;
        let line_table = memory.pointer(address + layout.co_linetable)?;
        Some(Self {
            file: string(memory, layout, file)?,
            name: string(memory, layout, name)?,
            first_line: memory.int(address + layout.co_firstlineno)?,
            line_table: bytes(memory, layout, line_table)?,
        })
    }
}

fn bytes(memory: &mut Memory, layout: &Layout, object: u64) -> Option<Vec<u8>> {
    let length = memory.word(object + layout.length).filter(|&n| n <= MAX_TABLE_BYTES)?;
    memory.bytes(object + layout.bytes_data, length as usize)
}

/// Reads a `str`, whose characters take one, two or four bytes each (PEP 393).
fn string(memory: &mut Memory, layout: &Layout, object: u64) -> Option<String> {
    const COMPACT: u16 = 8;
    const ASCII: u16 = 16;
    let length = memory.word(object + layout.length).filter(|&n| n <= MAX_CHARACTERS)?;
    let state = u16::from_le_bytes(memory.array(object + layout.string_state)?) >> layout.kind_bit;
    let width = usize::from(state & 7);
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
