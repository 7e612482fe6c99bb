//! Decodes the three formats in which CPython has mapped bytecode to lines.

#[derive(Clone, Copy, Debug)]
pub enum Format {
    /// Up to 3.9: pairs of steps in offset and line, each leading to the start of a line.
    Increments,
    /// 3.10: pairs of a range's length and its step in line.
    Ranges,
    /// From 3.11: entries of varying length, which also hold columns.
    Locations,
}

impl Format {
    /// The line of the instruction `offset` bytes in. A frame that has not begun has a negative one.
    pub fn line(self, table: &[u8], first_line: i32, offset: i64) -> Option<u32> {
        let step = match self {
            _ if offset < 0 => 0,
            Self::Increments => increments(table, offset),
            Self::Ranges => ranges(table, offset)?,
            Self::Locations => locations(table, offset)?,
        };
        u32::try_from(i64::from(first_line) + step).ok()
    }
}

fn pairs(table: &[u8]) -> impl Iterator<Item = (i64, i64)> {
    let pairs = table.as_chunks().0.iter();
    pairs.map(|&[length, step]| (i64::from(length), i64::from(step as i8)))
}

fn increments(table: &[u8], offset: i64) -> i64 {
    let mut start = 0;
    let reached = pairs(table).take_while(|&(length, _)| {
        start += length;
        start <= offset
    });
    reached.map(|(_, step)| step).sum()
}

fn ranges(table: &[u8], offset: i64) -> Option<i64> {
    const NO_LINE: i64 = -128;
    let (mut end, mut line) = (0, 0);
    for (length, step) in pairs(table) {
        end += length;
        if step != NO_LINE {
            line += step;
        }
        if offset < end {
            return (step != NO_LINE).then_some(line);
        }
    }
    None
}

fn locations(table: &[u8], offset: i64) -> Option<i64> {
    const ONE_LINE: u8 = 10;
    const NO_COLUMNS: u8 = 13;
    const LONG: u8 = 14;
    const NO_LINE: u8 = 15;
    let (mut end, mut line) = (0, 0);
    // Only the first byte of an entry has its top bit set.
    for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
        let (first, rest) = entry.split_first()?;
        let kind = first >> 3 & 15;
        end += 2 * i64::from((first & 7) + 1);
        line += match kind {
            ONE_LINE..NO_COLUMNS => i64::from(kind - ONE_LINE),
            NO_COLUMNS | LONG => signed_varint(rest)?,
            _ => 0,
        };
        if offset < end {
            return (kind != NO_LINE).then_some(line);
        }
    }
    None
}

/// Six bits a byte, low bits first, with the sign in the lowest.
fn signed_varint(bytes: &[u8]) -> Option<i64> {
    let last = bytes.iter().take(6).position(|byte| byte & 0x40 == 0)?;
    let value = bytes[..=last].iter().rfold(0, |high, &low| high << 6 | i64::from(low & 0x3f));
    Some(if value & 1 == 0 { value >> 1 } else { -(value >> 1) })
}
