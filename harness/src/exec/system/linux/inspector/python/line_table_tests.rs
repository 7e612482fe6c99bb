//! Checks the line-table decoders against encoders that follow CPython's.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::line_table::Format;

const FIRST_LINE: i32 = 1000;
const FORMATS: [Format; 3] = [Format::Increments, Format::Ranges, Format::Locations];

/// Encodes runs of bytecode, each given as its length in bytes and its line.
fn encode(format: Format, runs: &[(i64, Option<u32>)]) -> Vec<u8> {
    let mut table = Vec::new();
    let (mut current, mut last_length) = (i64::from(FIRST_LINE), 0);
    for &(length, line) in runs {
        let step = line.map(|line| i64::from(line) - std::mem::replace(&mut current, line.into()));
        match format {
            Format::Increments => {
                push_lengths(&mut table, last_length, 0, 0);
                push_steps(&mut table, step.unwrap_or(0));
            }
            Format::Ranges => match step {
                Some(step) => {
                    push_steps(&mut table, step - step % 127);
                    push_lengths(&mut table, length, (step % 127) as u8, 0);
                }
                None => push_lengths(&mut table, length, 0x80, 0x80),
            },
            Format::Locations => push_locations(&mut table, length / 2, step),
        }
        last_length = length;
    }
    table
}

fn push_lengths(table: &mut Vec<u8>, mut length: i64, mut step: u8, later_steps: u8) {
    while length > 0 {
        table.extend([length.min(254) as u8, step]);
        (length, step) = (length - 254, later_steps);
    }
}

fn push_steps(table: &mut Vec<u8>, mut step: i64) {
    while step != 0 {
        let part = step.clamp(-127, 127);
        table.extend([0, part as u8]);
        step -= part;
    }
}

fn push_locations(table: &mut Vec<u8>, mut units: i64, mut step: Option<i64>) {
    while units > 0 {
        let first = |kind: i64| (0x80 | kind << 3 | (units.min(8) - 1)) as u8;
        match step {
            None => table.push(first(15)),
            Some(0) => table.extend([first(3), 0x12]),
            Some(step @ 1..=2) => table.extend([first(10 + step), 4, 70]),
            Some(step) => {
                table.push(first(14));
                let mut value = step.abs() << 1 | i64::from(step < 0);
                while value >= 64 {
                    table.push(0x40 | (value & 63) as u8);
                    value >>= 6;
                }
                table.extend([value as u8, 0, 5, 9]);
            }
        }
        (units, step) = (units - 8, step.map(|_| 0));
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn each_run_decodes_to_its_line(
        runs in vec(
            (
                (1..300i64).prop_map(|units| 2 * units),
                proptest::option::weighted(0.9, prop_oneof![1000..1004u32, 1..5000u32]),
            ),
            1..12,
        ),
    ) {
        for format in FORMATS {
            let mut runs = runs.clone();
            if matches!(format, Format::Increments) {
                // This format gives every instruction a line.
                runs.retain(|(_, line)| line.is_some());
            }
            let table = encode(format, &runs);
            let mut start = 0;
            for (length, line) in runs {
                for offset in [start, start + length - 2] {
                    prop_assert_eq!(format.line(&table, FIRST_LINE, offset), line, "{:?}", format);
                }
                start += length;
            }
        }
    }

    #[test]
    fn garbage_does_not_panic(
        table in vec(any::<u8>(), 0..200),
        first_line: i32,
        offset in prop_oneof![0..2000i64, any::<i64>()],
    ) {
        for format in FORMATS {
            format.line(&table, first_line, offset);
        }
    }
}
