//! Damaged files and senseless registers cost evidence, never a panic.

use std::fs;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::support::{Built, CRASHES, Crashed};
use crate::arch::FrameRegisters;
use crate::exec::system::linux::inspector::Inspector;

#[test]
fn a_truncated_file_gives_what_it_still_has() {
    let program = Built::new(CRASHES, &["-g"]);
    let start = program.symbol("store").start;
    let bytes = fs::read(&program.path).unwrap();
    let mut inspector = Inspector::default();
    let mut describe = |length: usize| {
        fs::write(&program.path, &bytes[..length]).unwrap();
        inspector.describe(program.name(), start + 1)
    };
    assert_eq!(describe(bytes.len()).function.as_deref(), Some("store"));
    let without_sections = describe(bytes.len() - 1);
    assert_eq!(without_sections.function, None);
    assert_eq!(without_sections.function_offset, Some(start));
    for length in (0..bytes.len()).step_by(97) {
        assert_eq!(describe(length).module, "program");
    }
}

#[test]
fn a_corrupt_file_does_not_panic() {
    let program = Built::new(CRASHES, &["-g"]);
    let start = program.symbol("outer").start;
    let original = fs::read(&program.path).unwrap();
    let mut random = ChaCha8Rng::seed_from_u64(1);
    for _ in 0..500 {
        let mut bytes = original.clone();
        for _ in 0..40 {
            let at = random.random_range(0..bytes.len() - 8);
            let value = [0, 0xff, random.random()][random.random_range(0..3)];
            bytes[at..at + random.random_range(1..=8)].fill(value);
        }
        fs::write(&program.path, bytes).unwrap();
        let mut inspector = Inspector::default();
        for offset in [0, start + 1, u64::MAX] {
            inspector.describe(program.name(), offset);
        }
    }
}

#[test]
fn senseless_registers_do_not_panic() {
    let program = Built::new(CRASHES, &[]);
    let crashed = Crashed::new(&program.path, &["abort"]);
    let (process, real) = (&crashed.process, crashed.registers);
    let mut values = vec![0, 1, u64::MAX - 7, u64::MAX, real.ip, real.sp];
    values.extend((0..24).filter_map(|index| process.word(real.sp + 8 * index)));
    let mut inspector = Inspector::default();
    for &ip in &values {
        for &sp in &values {
            for bp in [0, real.sp, u64::MAX] {
                let registers = FrameRegisters { ip, sp, bp, link: ip };
                assert!(inspector.stack(process, registers).len() <= 64);
                inspector.saved_stack(process, registers, &[0xff; 64]);
            }
        }
    }
    assert_eq!(inspector.python_stacks(process), []);
}
