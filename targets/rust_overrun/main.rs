//! Bug: the encoder writes a newline for which it reserved no room. It lands in malloc's padding.

use std::hint::black_box;

const DIGITS: &[u8; 16] = b"0123456789abcdef";

/// Writes `bytes` as hex and a newline into the spare capacity of `line`, and returns the length.
#[inline(never)]
fn hex_line(bytes: &[u8], line: &mut Vec<u8>) -> usize {
    line.reserve_exact(bytes.len() * 2 + usize::from(cfg!(fixed)));
    let out = line.as_mut_ptr();
    // SAFETY: in bounds, provided that the reservation counts the newline.
    unsafe {
        for (i, byte) in bytes.iter().enumerate() {
            *out.add(2 * i) = DIGITS[usize::from(byte >> 4)];
            *out.add(2 * i + 1) = DIGITS[usize::from(byte & 15)];
        }
        *out.add(bytes.len() * 2) = b'\n';
    }
    bytes.len() * 2 + 1
}

fn main() {
    let mut line = Vec::new();
    let length = hex_line(black_box(&[0xab; 16]), &mut line);
    black_box(&line);
    println!("{length} bytes");
}
