//! Finds the test programs behind `cargo test` and `cargo nextest run`.
//!
//! Both are run once, with a script as the target's runner. It records how each program would have been started.

use super::flags;
use super::libtest::UNLOCK;
use super::runner::{Invocation, Run};
use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

const RUNNER: &str = env!("STRESSRUN_RUNNER_VARIABLE");
/// nextest asks each program for its tests first.
const RECORDER: &str = r#"
case " $* " in *" --list "*) exec "$@" ;; esac
{ printf '%s\0' "$PWD" "$#" "$@" && env -0; } >"${0%/*}/started/$$"
"#;
const TARGETS: [&str; 10] = [
    "--lib",
    "--bin",
    "--bins",
    "--test",
    "--tests",
    "--example",
    "--examples",
    "--bench",
    "--benches",
    "--all-targets",
];

/// The words after `cargo` and its toolchain, if the command is cargo.
fn subcommand(words: &[String]) -> Option<Vec<&str>> {
    words.first().filter(|first| Path::new(first).ends_with("cargo"))?;
    Some(words[1..].iter().map(String::as_str).skip_while(|word| word.starts_with(['+', '-'])).collect())
}

pub fn is_test(words: &[String]) -> bool {
    let runs_programs = !["--doc", "--no-run", "--list", "--help"].iter().any(|flag| flags::has(words, flag));
    runs_programs && matches!(subcommand(words).as_deref(), Some(["test" | "t", ..]))
}

pub fn is_nextest(words: &[String]) -> bool {
    matches!(subcommand(words).as_deref(), Some(["nextest", "run" | "r", ..]))
}

/// Cargo's own words, and those that it passes on.
fn split(words: &[String]) -> (&[String], &[String]) {
    let at = words.iter().position(|word| word == "--").unwrap_or(words.len());
    (&words[..at], words.get(at + 1..).unwrap_or_default())
}

/// Whether `cargo test` would run the examples in the documentation too.
pub fn has_doctests(words: &[String]) -> bool {
    is_test(words) && !TARGETS.iter().any(|flag| flags::has(split(words).0, flag))
}

fn without_doctests(
    words: &[String],
    added: impl IntoIterator<Item = String>,
    passed_on: &[String],
) -> Vec<String> {
    let mut own = split(words).0.to_vec();
    own.extend(has_doctests(words).then(|| "--tests".into()).into_iter().chain(added));
    own.extend((!passed_on.is_empty()).then(|| "--".into()).into_iter().chain(passed_on.iter().cloned()));
    own
}

/// Builds the programs. That needs the real folder and perhaps the network, so it is not run as a trial would be.
pub fn programs(words: &[String], working: &Path) -> Result<Vec<Invocation>, String> {
    let record = || {
        let folder = tempfile::Builder::new().prefix("stressrun-").tempdir()?;
        fs::create_dir(folder.path().join("started"))?;
        fs::write(folder.path().join("record"), RECORDER)?;
        let words = without_doctests(words, [], split(words).1);
        let built = Command::new(&words[0])
            .args(&words[1..])
            .env(RUNNER, format!("sh {}/record", folder.path().display()))
            .current_dir(working)
            .stdin(Stdio::null())
            .output()?;
        let records = fs::read_dir(folder.path().join("started"))?.map(|entry| fs::read(entry?.path()));
        Ok::<_, std::io::Error>((built, records.collect::<Result<Vec<_>, _>>()?))
    };
    let (built, records) = record().map_err(|error| error.to_string())?;
    if !built.status.success() {
        let said = String::from_utf8_lossy(&built.stderr);
        return Err(said.lines().find(|line| line.starts_with("error")).unwrap_or("cargo failed").into());
    }
    let mut programs: Vec<_> =
        records.iter().filter_map(|it| parse(&String::from_utf8_lossy(it), working)).collect();
    programs.sort_by(|a, b| (&a.program, &a.args).cmp(&(&b.program, &b.args)));
    Ok(programs)
}

fn parse(record: &str, working: &Path) -> Option<Invocation> {
    let mut fields = record.split_terminator('\0');
    let (folder, count) = (Path::new(fields.next()?), fields.next()?.parse::<usize>().ok()?);
    let mut invocation = Invocation {
        program: folder.join(fields.next()?),
        args: fields.by_ref().take(count.checked_sub(1)?).map(Into::into).collect(),
        folder: (folder != working).then(|| folder.into()),
        ..Invocation::default()
    };
    let variables = fields.filter_map(|field| field.split_once('=')).filter(|(name, _)| *name != RUNNER);
    invocation.inherit(variables.map(|(name, value)| (name.into(), value.into())));
    Some(invocation)
}

/// The user's `cargo test`, passing `args` on to the test programs.
pub fn test_command(words: &[String], args: &[String], run: &Run) -> Vec<String> {
    // In cargo's own environment, that variable would make it build everything again.
    let unlock = format!("--config=target.'cfg(unix)'.runner='env {}={}'", UNLOCK.0, UNLOCK.1);
    without_doctests(words, run.shuffle.map(|_| unlock), args)
}

/// The user's `cargo nextest run`, for one test.
pub fn nextest_command(words: &[String], test: &str) -> Vec<String> {
    let own = flags::without(split(words).0, &[], &["-E", "--filterset", "--filter-expr"]);
    [own, vec!["-E".into(), format!("test(={test})")]].concat()
}
