//! The offsets of the fields in CPython's structures on 64-bit Linux, and their values up to 3.12.
//!
//! Each is `offsetof` the field of that name in the version's headers. Later versions publish their own.

use super::line_table::Format;

#[derive(Clone, Copy)]
pub struct Layout {
    /// `interpreters.head` in `_PyRuntime` and `threads.head` in `PyInterpreterState`, where they are known.
    pub list_heads: Option<(u64, u64)>,
    /// `PyInterpreterState.next`. Where a patch release has moved it, only subinterpreters are missed.
    pub next_interpreter: u64,
    pub thread_id: u64,
    /// `PyThreadState.cframe`, in the versions where that structure points to the innermost frame.
    pub cframe: Option<u64>,
    pub current_frame: u64,
    /// `f_back`, later `previous`.
    pub previous: u64,
    /// `f_code`, later `f_executable`.
    pub f_code: u64,
    pub position: Position,
    /// `tlbc_index` in a frame and `co_tlbc` in a code object, if each thread runs its own copy of bytecode.
    pub thread_local_bytecode: Option<(u64, u64)>,
    pub co_filename: u64,
    pub co_name: u64,
    pub co_firstlineno: u64,
    /// `co_lnotab` before 3.10.
    pub co_linetable: u64,
    pub line_format: Format,
    pub ob_type: u64,
    /// Where both `bytes` and `str` keep their length.
    pub length: u64,
    pub bytes_data: u64,
    pub string_state: u64,
    /// The lowest bit of `kind` within a string's state. The flags `compact` and `ascii` follow it.
    pub kind_bit: u32,
    /// `sizeof(PyASCIIObject)`.
    pub ascii_header: u64,
    /// `sizeof(PyCompactUnicodeObject)`.
    pub unicode_header: u64,
}

/// How a frame records the instruction that it is executing.
#[derive(Clone, Copy)]
pub enum Position {
    /// An index, counted in `unit` bytes.
    Index { f_lasti: u64, unit: i64 },
    /// A pointer into the code object.
    Pointer {
        /// `prev_instr` before 3.13.
        instr_ptr: u64,
        owner: u64,
        co_code_adaptive: u64,
        co_firsttraceable: u64,
    },
}

impl Layout {
    pub fn of(minor: u8) -> Option<Self> {
        match minor {
            8 | 9 => Some(V3_8),
            10 => Some(V3_10),
            11 => Some(V3_11),
            12 => Some(V3_12),
            _ => None,
        }
    }
}

const V3_8: Layout = Layout {
    list_heads: None,
    next_interpreter: 0,
    thread_id: 176,
    cframe: None,
    current_frame: 24,
    previous: 24,
    f_code: 32,
    position: Position::Index { f_lasti: 104, unit: 1 },
    thread_local_bytecode: None,
    co_filename: 104,
    co_name: 112,
    co_firstlineno: 40,
    co_linetable: 120,
    line_format: Format::Increments,
    ob_type: 8,
    length: 16,
    bytes_data: 32,
    string_state: 32,
    kind_bit: 2,
    ascii_header: 48,
    unicode_header: 72,
};

const V3_10: Layout =
    Layout { position: Position::Index { f_lasti: 96, unit: 2 }, line_format: Format::Ranges, ..V3_8 };

const V3_11: Layout = Layout {
    thread_id: 152,
    cframe: Some(56),
    current_frame: 8,
    previous: 48,
    position: Position::Pointer { instr_ptr: 56, owner: 69, co_code_adaptive: 184, co_firsttraceable: 168 },
    co_filename: 112,
    co_name: 120,
    co_firstlineno: 72,
    co_linetable: 136,
    line_format: Format::Locations,
    ..V3_10
};

const V3_12: Layout = Layout {
    thread_id: 136,
    current_frame: 0,
    previous: 8,
    f_code: 0,
    position: Position::Pointer { instr_ptr: 56, owner: 70, co_code_adaptive: 192, co_firsttraceable: 176 },
    co_firstlineno: 68,
    ascii_header: 40,
    unicode_header: 56,
    ..V3_11
};
