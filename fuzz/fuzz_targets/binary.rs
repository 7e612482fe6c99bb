//! The parsers of ELF files, symbols' names and CPython's line tables.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| stressrun::fuzzing::binary(bytes));
