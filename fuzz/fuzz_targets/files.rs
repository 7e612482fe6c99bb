//! The parsers of stored files, a script's header and the values of flags.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| stressrun::fuzzing::files(bytes));
