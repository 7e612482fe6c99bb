//! Reads `_Py_DebugOffsets`, the table of offsets that CPython keeps at the start of `_PyRuntime` from 3.13.
//!
//! The table is a series of 64-bit words, in one section for each structure. Its shape is fixed within a
//! minor version, while its values follow the build, and so also describe a free-threaded one.

use super::layout::{Layout, Position};
use super::line_table::Format;
use crate::exec::system::linux::inspector::memory::Memory;

const COOKIE: [u8; 8] = *b"xdebugpy";
/// No structure is this large. A larger offset is damage, and adding it to an address might overflow.
const MAX_OFFSET: u64 = 1 << 24;

/// Positions in the table, counted in words, that are the same in every version.
const FREE_THREADED: u64 = 2;
const INTERPRETERS_HEAD: u64 = 5;
const NEXT_INTERPRETER: u64 = 8;
const THREADS_HEAD: u64 = 9;

/// Where a version's sections start, counted in words from the declaration in its headers.
struct Sections {
    thread_state: u64,
    /// This field has moved within its section, so it has a position of its own.
    thread_id: u64,
    frame: u64,
    code: u64,
    object: u64,
    bytes: u64,
    string: u64,
}

impl Sections {
    fn of(minor: u8) -> Option<Self> {
        let [thread_state, thread_id, frame, code, object, bytes, string] = match minor {
            13 => [19, 24, 28, 34, 44, 64, 67],
            14 => [22, 27, 31, 39, 50, 74, 77],
            15 => [22, 30, 39, 47, 58, 86, 89],
            _ => return None,
        };
        Some(Self { thread_state, thread_id, frame, code, object, bytes, string })
    }
}

/// The layout that the table at `address` describes, if the version is known and the table is intact.
pub fn layout(memory: &mut Memory, address: u64, minor: u8) -> Option<Layout> {
    let at = Sections::of(minor).filter(|_| memory.array(address) == Some(COOKIE))?;
    let mut field = |index: u64| memory.word(address + 8 * index).filter(|&offset| offset < MAX_OFFSET);
    // From 3.14 a free-threaded build has one more pointer in code objects, and a wider field in strings.
    let has_own_bytecode = field(FREE_THREADED)? != 0 && minor >= 14;
    let (co_code_adaptive, ascii_header) = (field(at.code + 9)?, field(at.string + 3)?);
    Some(Layout {
        list_heads: Some((field(INTERPRETERS_HEAD)?, field(THREADS_HEAD)?)),
        next_interpreter: field(NEXT_INTERPRETER)?,
        thread_id: field(at.thread_id)?,
        cframe: None,
        current_frame: field(at.thread_state + 4)?,
        previous: field(at.frame + 1)?,
        f_code: field(at.frame + 2)?,
        position: Position::Pointer {
            instr_ptr: field(at.frame + 3)?,
            owner: field(at.frame + 5)?,
            co_code_adaptive,
            // The table lacks this field. Only `co_extra` and `co_tlbc` lie between it and the bytecode.
            co_firsttraceable: co_code_adaptive.checked_sub(if has_own_bytecode { 24 } else { 16 })?,
        },
        thread_local_bytecode: match has_own_bytecode {
            true => Some((field(at.frame + 7)?, field(at.code + 10)?)),
            false => None,
        },
        co_filename: field(at.code + 1)?,
        co_name: field(at.code + 2)?,
        co_linetable: field(at.code + 4)?,
        co_firstlineno: field(at.code + 5)?,
        line_format: Format::Locations,
        ob_type: field(at.object + 1)?,
        length: field(at.bytes + 1)?,
        bytes_data: field(at.bytes + 2)?,
        string_state: field(at.string + 1)?,
        kind_bit: if has_own_bytecode { 8 } else { 2 },
        ascii_header,
        // `PyCompactUnicodeObject` adds the length and the address of a UTF-8 copy.
        unicode_header: ascii_header + 16,
    })
}
