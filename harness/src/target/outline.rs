//! Splits a Python script into steps, and says which orders of them are still correct.
//!
//! The analysis (`agent/outline*.py`) runs in the target's own interpreter, so that it knows
//! the same syntax, but in a process of its own. The script is never executed.

use std::ffi::OsString;
use std::io::{self, Seek, Write};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde::{Deserialize, Serialize};

/// A larger file is data or was named by mistake, and every trial would have to compile it.
pub(super) const MAX_BYTES: usize = 8 << 20;
/// The analysis keeps a set of earlier steps for each step, so its memory grows with the square of this.
const MAX_STEPS: usize = 20_000;

/// Each module's name and text, after those that it imports.
const MODULES: [[&str; 2]; 3] = [
    ["outline_effects", include_str!("../../agent/outline_effects.py")],
    ["outline_order", include_str!("../../agent/outline_order.py")],
    ["outline", include_str!("../../agent/outline.py")],
];

/// Loads [`MODULES`] from the arguments. Any Python 3 can parse this, so that an old one can report its version.
const LOADER: &str = r#"
import sys
if sys.implementation.name != "cpython" or sys.version_info < (3, 8):
    print('{"unsupported": "%s %s"}' % (sys.implementation.name, sys.version.split()[0]))
    sys.exit()
for name, text in zip(sys.argv[2::2], sys.argv[3::2]):
    module = sys.modules[name] = type(sys)(name)
    exec(compile(text, name + ".py", "exec"), vars(module))
module.main()
"#;

/// A script's steps, and the interpreter that read it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outline {
    /// `sys.executable`: a pyenv shim is resolved, but a virtual environment is kept.
    pub executable: PathBuf,
    /// Such as `3.12.1`.
    pub version: String,
    /// `sys.version`, with the ABI flags.
    pub build: String,
    /// The PEP 723 block with no trailing newline, or nothing.
    pub header: String,
    pub steps: Vec<Step>,
}

/// One top-level statement, or one name of `import a, b`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Step {
    /// The first line, decorators included, counted from 1.
    pub line: u32,
    /// Compiles alone, and keeps its line numbers when preceded by `line - 1` newlines.
    /// Newlines are LF, and there is none at the end.
    pub source: String,
    pub kind: StepKind,
    /// Earlier steps that must stay before this one. Edges that others imply are left out,
    /// so follow them through any step that is dropped.
    pub after: Vec<usize>,
    /// Earlier steps that it cannot run without: each is the only binder of a name that it
    /// surely reads.
    pub uses: Vec<usize>,
    /// Has a `# stressrun: keep` comment: nothing crosses it, and it is never dropped.
    pub keep: bool,
    /// The absolute names of the modules that it imports outside any function.
    pub modules: Vec<String>,
    /// The statement lists nested in it, at every depth, outer first.
    pub blocks: Vec<Block>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StepKind {
    /// An import or a library load, which moves as far as [`Step::after`] allows.
    Import,
    /// Keeps its order among other statements.
    #[default]
    Statement,
    /// `from __future__ import …`
    Future,
    Docstring,
}

/// A statement list within a step. It holds only statements that have their lines to themselves.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Block {
    pub statements: Vec<Nested>,
}

/// One statement of a [`Block`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Nested {
    /// The first line within [`Step::source`], decorators included, counted from 0.
    pub first: u32,
    /// The last line, inclusive.
    pub last: u32,
    pub import: bool,
    pub keep: bool,
    /// As [`Step::after`], within the block.
    pub after: Vec<usize>,
}

#[derive(Debug, thiserror::Error)]
pub enum OutlineError {
    #[error("cannot run {}: {error}; choose an interpreter with --python", python.display())]
    CannotRun { python: PathBuf, error: io::Error },
    #[error("{} is {found}, but CPython 3.8 or later is needed; choose one with --python", python.display())]
    Unsupported { python: PathBuf, found: String },
    /// The interpreter crashed, or the program is no interpreter.
    #[error("{} could not read {name} ({detail}); check that it is CPython 3.8 or later, or choose another with --python", python.display())]
    Failed { python: PathBuf, name: String, detail: String },
    #[error("{name}:{line}: {message}{}{text}", if text.is_empty() { "" } else { "\n    " })]
    Syntax { name: String, line: u32, message: String, text: String },
    #[error("{name} is larger than {} MB, the limit for a script", MAX_BYTES >> 20)]
    TooLarge { name: String },
    #[error("{name} has {steps} top-level statements, and the limit is {MAX_STEPS}")]
    TooManySteps { name: String, steps: usize },
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Reply {
    Outline { executable: Vec<u8>, version: String, build: String, header: String, steps: Vec<Step> },
    Syntax { line: u32, message: String, text: String },
    TooManySteps(usize),
    Unsupported(String),
}

/// Outlines `source` with the interpreter `python`. `name` is used only in messages.
pub fn outline(python: &Path, source: &[u8], name: &str) -> Result<Outline, OutlineError> {
    let (python, name) = (python.to_owned(), name.to_owned());
    if source.len() > MAX_BYTES {
        return Err(OutlineError::TooLarge { name });
    }
    let output = match analyse(&python, source) {
        Ok(output) => output,
        Err(error) => return Err(OutlineError::CannotRun { python, error }),
    };
    // A wrapper script may print something of its own first.
    let mut lines = output.stdout.trim_ascii_end().rsplit(|&byte| byte == b'\n');
    match serde_json::from_slice(lines.next().unwrap_or_default()) {
        Ok(Reply::Outline { executable, version, build, header, steps }) => Ok(Outline {
            executable: if executable.is_empty() { python } else { OsString::from_vec(executable).into() },
            version,
            build,
            header,
            steps,
        }),
        Ok(Reply::Syntax { line, message, text }) => Err(OutlineError::Syntax { name, line, message, text }),
        Ok(Reply::TooManySteps(steps)) => Err(OutlineError::TooManySteps { name, steps }),
        Ok(Reply::Unsupported(found)) => Err(OutlineError::Unsupported { python, found }),
        Err(_) if output.stderr.starts_with(b"Unknown option: -I") => {
            let found = "older than Python 3.4".to_owned();
            Err(OutlineError::Unsupported { python, found })
        }
        Err(_) => {
            let stderr = String::from_utf8_lossy(&output.stderr);
            let detail = match stderr.trim().lines().last() {
                Some(line) => format!("{}; {line}", output.status),
                None => output.status.to_string(),
            };
            Err(OutlineError::Failed { python, name, detail })
        }
    }
}

fn analyse(python: &Path, source: &[u8]) -> io::Result<Output> {
    // Unlike a pipe, a file can neither block nor raise SIGPIPE if the child does not read it.
    let mut input = tempfile::tempfile()?;
    input.write_all(source)?;
    input.rewind()?;
    helper(python, &[]).stdin(input).output()
}

/// A command that loads the outliner and then `more` modules, each a name and a text, and runs the last one's `main`.
pub fn helper(python: &Path, more: &[[&str; 2]]) -> Command {
    let mut command = Command::new(python);
    command.args(["-I", "-S", "-c", LOADER]).arg(MAX_STEPS.to_string());
    command.args(MODULES.as_flattened()).args(more.as_flattened());
    command
}

/// The interpreters that tests use: those that `STRESSRUN_TEST_PYTHONS` lists between colons, or else
/// `python3`. One that cannot be run fails the test.
#[cfg(test)]
pub fn test_interpreters() -> Vec<PathBuf> {
    let list = std::env::var_os("STRESSRUN_TEST_PYTHONS").unwrap_or_else(|| "python3".into());
    // The outline names the real executable, which starts faster than a pyenv shim.
    let resolve = |python: PathBuf| outline(&python, b"", "empty.py").unwrap().executable;
    std::env::split_paths(&list).map(resolve).collect()
}

#[cfg(test)]
mod tests;
