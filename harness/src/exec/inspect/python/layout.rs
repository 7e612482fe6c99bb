//! Offsets in CPython's structures on x86-64, by minor version, for builds with the GIL.
//!
//! Each is `offsetof` the field of that name in the version's headers.

use super::line_table::Format;

pub struct Layout {
    /// `PyInterpreterState.next`. Where a patch release has moved it, only subinterpreters are missed.
    pub next_interpreter: u64,
    pub thread_id: u64,
    /// The pointers to follow from a `PyThreadState` to its innermost frame.
    pub current_frame: &'static [u64],
    /// `f_back`, later `previous`.
    pub previous: u64,
    /// `f_code`, later `f_executable`.
    pub f_code: u64,
    pub position: Position,
    pub co_filename: u64,
    pub co_name: u64,
    pub co_firstlineno: u64,
    /// `co_lnotab` before 3.10.
    pub co_linetable: u64,
    pub line_format: Format,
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
    pub fn of(minor: u8) -> Option<&'static Self> {
        match minor {
            8 | 9 => Some(&V3_8),
            10 => Some(&V3_10),
            11 => Some(&V3_11),
            12 => Some(&V3_12),
            13 => Some(&V3_13),
            14 => Some(&V3_14),
            _ => None,
        }
    }
}

const V3_8: Layout = Layout {
    next_interpreter: 0,
    thread_id: 176,
    current_frame: &[24],
    previous: 24,
    f_code: 32,
    position: Position::Index { f_lasti: 104, unit: 1 },
    co_filename: 104,
    co_name: 112,
    co_firstlineno: 40,
    co_linetable: 120,
    line_format: Format::Increments,
    ascii_header: 48,
    unicode_header: 72,
};

const V3_10: Layout =
    Layout { position: Position::Index { f_lasti: 96, unit: 2 }, line_format: Format::Ranges, ..V3_8 };

const V3_11: Layout = Layout {
    thread_id: 152,
    current_frame: &[56, 8],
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
    current_frame: &[56, 0],
    previous: 8,
    f_code: 0,
    position: Position::Pointer { instr_ptr: 56, owner: 70, co_code_adaptive: 192, co_firsttraceable: 176 },
    co_firstlineno: 68,
    ascii_header: 40,
    unicode_header: 56,
    ..V3_11
};

const V3_13: Layout = Layout {
    next_interpreter: 7264,
    thread_id: 152,
    current_frame: &[72],
    position: Position::Pointer { instr_ptr: 56, owner: 70, co_code_adaptive: 200, co_firsttraceable: 184 },
    ..V3_12
};

const V3_14: Layout = Layout {
    next_interpreter: 7272,
    position: Position::Pointer { instr_ptr: 56, owner: 74, co_code_adaptive: 208, co_firsttraceable: 192 },
    ..V3_13
};
