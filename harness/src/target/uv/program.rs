//! Finds the program uv and runs it.

use super::UvError;
use std::ffi::OsString;
use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

pub fn find_program() -> Option<PathBuf> {
    // `uv run` and `uvx` set the variable `UV`. A uv that was installed into the same environment as
    // stressrun lies beside it.
    let beside = env::current_exe().ok().map(|own| own.with_file_name("uv").into());
    let names = [env::var_os("UV"), Some("uv".into()), beside];
    names.into_iter().flatten().find_map(|name| which::which(name).ok())
}

pub struct Uv(PathBuf);

impl Uv {
    /// `needer` names the feature that needs uv, for the error message if it is missing.
    pub fn find(needer: &str) -> Result<Self, UvError> {
        find_program().map(Self).ok_or_else(|| UvError::Absent(needer.into()))
    }

    pub fn command<const N: usize>(&self, words: [&str; N]) -> Command {
        let mut command = Command::new(&self.0);
        command
            .args(["--quiet", "--color", "never"])
            .args(words)
            .env("PATH", search_path())
            .stdin(Stdio::null());
        command
    }

    /// Runs the command and returns its standard output. For an error, `action` completes the sentence "uv
    /// could not …".
    pub fn run(command: &mut Command, action: &str) -> Result<String, UvError> {
        let failed = |said: String| UvError::Failed { action: action.into(), said };
        let output = command.output().map_err(|error| failed(error.to_string()))?;
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
        if output.status.success() { Ok(text(&output.stdout)) } else { Err(failed(text(&output.stderr))) }
    }
}

/// PATH, with pyenv's interpreters in front of its shims, which refuse all but the active version.
fn search_path() -> OsString {
    let path = env::var_os("PATH").unwrap_or_default();
    let with_versions = |folder: PathBuf| {
        let versions =
            fs::read_dir(folder.with_file_name("versions")).ok().filter(|_| folder.ends_with("shims"));
        let mut versions: Vec<_> =
            versions.into_iter().flatten().flatten().map(|entry| entry.path()).collect();
        versions.sort_by_key(|version| std::cmp::Reverse(numbers(version)));
        versions.into_iter().map(|version| version.join("bin")).chain([folder])
    };
    env::join_paths(env::split_paths(&path).flat_map(with_versions)).unwrap_or(path)
}

fn numbers(version: &Path) -> Vec<u32> {
    let name = version.file_name().unwrap_or_default().to_string_lossy();
    name.split('.').map_while(|part| part.parse().ok()).collect()
}

/// The interpreter of a version such as `3.12`, outside any environment.
pub fn find_python(version: &str) -> Result<PathBuf, UvError> {
    if let Ok(found) = which::which_in(format!("python{version}"), Some(search_path()), "/") {
        return Ok(found);
    }
    let mut command =
        Uv::find(&format!("--python {version}"))?.command(["python", "find", "--system", version]);
    Uv::run(&mut command, &format!("find Python {version}")).map(PathBuf::from)
}

/// The releases of a package strictly between two versions, the oldest first.
///
/// uv has no command that lists releases. So it resolves the range, which gives the newest, and then
/// resolves again below that one until none is left.
pub fn versions_between(package: &str, low: &str, high: &str, python: &Path) -> Result<Vec<String>, UvError> {
    /// Ends the search if an index keeps giving answers. Each release costs one run of uv.
    const MOST: usize = 2000;
    let (uv, action) =
        (Uv::find("--package")?, format!("list the versions of {package}; name them with --versions"));
    let mut versions: Vec<String> = Vec::new();
    while versions.len() < MOST {
        let range = format!("{package}>{low},<{}", versions.last().map_or(high, String::as_str));
        let input = tempfile::tempfile().and_then(|mut file| {
            file.write_all(range.as_bytes()).and_then(|()| file.rewind()).map(|()| file)
        });
        let input = input.map_err(|source| UvError::Io { folder: env::temp_dir(), source })?;
        let mut command = uv.command(["pip", "compile", "-", "--no-deps", "--no-header", "--no-annotate"]);
        // The answer goes to a file, because `--quiet` suppresses it on standard output.
        let answer = tempfile::NamedTempFile::new()
            .map_err(|source| UvError::Io { folder: env::temp_dir(), source })?;
        command
            .args(["--format", "requirements.txt", "--python"])
            .arg(python)
            .arg("-o")
            .arg(answer.path())
            .stdin(input);
        match Uv::run(&mut command, &action) {
            Err(UvError::Failed { said, .. }) if said.contains("No solution found") => break,
            other => other?,
        };
        let pinned = fs::read_to_string(answer.path()).unwrap_or_default();
        let version = pinned.split_once("==").and_then(|(_, rest)| rest.split_whitespace().next());
        let unread = || UvError::Failed { action: action.clone(), said: pinned.clone() };
        versions.push(version.ok_or_else(unread)?.into());
    }
    versions.reverse();
    Ok(versions)
}
