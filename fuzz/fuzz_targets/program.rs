//! The bytes choose a plan for the program that STRESSRUN_TARGET names.
#![no_main]

use std::env;
use stressrun::Target;

const USAGE: &str = "set STRESSRUN_TARGET to `SCRIPT.py [ARGS…]`, `-- COMMAND [ARGS…]` or `--load LIB.so…`";

fn target() -> Target {
    let words = env::var("STRESSRUN_TARGET").ok().and_then(|line| shlex::split(&line)).unwrap_or_default();
    let mut target = match words.split_first() {
        None => stressrun_fuzz::quit(USAGE),
        Some((first, rest)) if first == "--" => Target::command(rest),
        Some((first, rest)) if first == "--load" => Target::libraries(rest),
        Some((script, args)) if script.ends_with(".py") => Target::script(script).args(args),
        Some(_) => Target::command(words),
    };
    if let Some(folder) = env::var_os("STRESSRUN_FOLDER") {
        target = target.folder(folder);
    }
    if let Some(python) = env::var_os("STRESSRUN_PYTHON") {
        target = target.python(python);
    }
    if env::var_os("STRESSRUN_NO_NETWORK").is_some() { target.no_network() } else { target }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| stressrun_fuzz::run(bytes, target));
