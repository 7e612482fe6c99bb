//! What is tested: a Python script, a test suite, a command, or a list of shared libraries.

mod executable;
mod input;
mod interpreter;
pub mod outline;
pub mod suite;
pub mod uv;

pub use executable::{CPP_LIBRARY, Obstacle};
pub use interpreter::Choice;
pub use outline::{Step, StepKind};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};
use suite::Suite;

pub use input::Input;

#[derive(Debug, thiserror::Error)]
pub enum TargetError {
    #[error("cannot read {}: {source}", path.display())]
    Unreadable { path: PathBuf, source: io::Error },
    #[error("{0} is a program, not a Python script; to run it, put `--` before it")]
    NotAScript(String),
    #[error("cannot find the Python interpreter {0}; name one with --python")]
    NoInterpreter(String),
    #[error("cannot find the command {0}, or it is not executable")]
    NoCommand(String),
    #[error("{0} is not a shared library for this machine")]
    NotALibrary(String),
    #[error("the target must be exactly one of a script, a command and libraries to load")]
    NotOneProgram,
    #[error("{flag} is not a valid pattern: {}", source.to_string().rsplit("error: ").next().unwrap_or_default())]
    BadPattern { flag: &'static str, source: regex::Error },
    #[error("cannot run the tests of `{command}`: {why}")]
    NoTests { command: String, why: String },
    #[error(transparent)]
    Outline(#[from] outline::OutlineError),
    #[error(transparent)]
    Uv(#[from] uv::UvError),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Target {
    pub program: Program,
    /// Empty for a command. A Python suite has one, which runs its tests after they have been collected.
    pub steps: Vec<Step>,
    /// The working folder, which relative paths start from.
    pub folder: PathBuf,
    pub rules: Rules,
    /// What keeps the shim or the tracer away from the program.
    pub obstacle: Option<Obstacle>,
    /// Whether it is linked to an allocator whose `new` and `delete` would go past the shim.
    #[serde(default)]
    pub replaces_new: bool,
    /// What of the user's command could not be taken as it was meant.
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Program {
    Script(Script),
    Command {
        executable: PathBuf,
        words: Vec<String>,
    },
    /// One step opens each.
    Libraries(Vec<String>),
    Suite(Arc<Suite>),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Script {
    pub python: PathBuf,
    pub version: String,
    pub build: String,
    /// As the user typed it, since it becomes `sys.argv[0]`. After [`INLINE`], the first argument is the code.
    pub path: String,
    pub args: Vec<String>,
    /// The PEP 723 block, or nothing.
    pub header: String,
    /// Set once shrinking has rewritten the steps, so that only the agent can run them. It holds the
    /// new text of each local module that was cut, by its file name.
    pub rewritten: Option<BTreeMap<String, String>>,
}

/// In place of a script's path, as for `python -c`.
pub const INLINE: &str = "-c";

impl Script {
    pub fn is_inline(&self) -> bool {
        self.path == INLINE
    }

    /// Whether the interpreter was built without the GIL, as its ABI flags say.
    pub fn is_free_threaded(&self) -> bool {
        matches!(self.build.rsplit(' ').next(), Some("t" | "td"))
    }

    /// What follows `sys.argv[0]`.
    pub fn own_args(&self) -> &[String] {
        self.args.get(usize::from(self.is_inline())..).unwrap_or_default()
    }
}

/// How a trial is isolated and judged.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rules {
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub no_network: bool,
    /// Each trial has its own view of the working folder and the temporary folders.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub isolate: bool,
    /// What each trial reads from standard input.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stdin: Option<Input>,
    /// A trial fails when a line of its output matches.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fail_on: Option<String>,
    /// A failure does not count when a line of its output matches.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ignore: Option<String>,
    /// The bytes that one trial may hold.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<u64>,
}

impl Target {
    pub fn script(
        folder: &Path,
        path: &str,
        args: Vec<String>,
        python: Option<&Path>,
    ) -> Result<Self, TargetError> {
        let source = match args.first() {
            Some(code) if path == INLINE => code.clone().into_bytes(),
            _ => read(folder, path)?,
        };
        if source.starts_with(b"\x7fELF") {
            return Err(TargetError::NotAScript(path.into()));
        }
        let python = Choice { python, with: &[], folder }.interpreter(&folder.join(path), &source)?;
        let outline = outline::outline(&python, &source, path)?;
        let obstacle = executable::obstacle(&outline.executable);
        let script = Script {
            python: outline.executable,
            version: outline.version,
            build: outline.build,
            path: path.into(),
            args,
            header: outline.header,
            rewritten: None,
        };
        Ok(Self::new(Program::Script(script), outline.steps, folder, obstacle))
    }

    /// `python -m`, followed by `words`. It has no steps, so it runs as a command.
    pub fn module(folder: &Path, words: &[String], python: Option<&Path>) -> Result<Self, TargetError> {
        let python = Choice { python, with: &[], folder }.interpreter(folder, b"")?;
        // A pyenv shim would cost each trial a shell.
        let python = outline::outline(&python, b"", "-m")?.executable.to_string_lossy().into_owned();
        Self::command(folder, [&[python, "-m".into()], words].concat())
    }

    pub fn command(folder: &Path, words: Vec<String>) -> Result<Self, TargetError> {
        let name = words.first().cloned().unwrap_or_default();
        let executable = which::which_in(&name, std::env::var_os("PATH"), folder)
            .map_err(|_| TargetError::NoCommand(name))?;
        let (obstacle, replaces_new) =
            (executable::obstacle(&executable), executable::replaces_new(&executable));
        Ok(Self {
            replaces_new,
            ..Self::new(Program::Command { executable, words }, Vec::new(), folder, obstacle)
        })
    }

    /// A command as a suite, if it is that of a known runner. It stays a command if its tests cannot be listed,
    /// unless the `part` names some.
    pub fn into_suite(self, part: &suite::Part, ask: suite::Ask) -> Result<Self, TargetError> {
        let Program::Command { executable, words } = &self.program else { return Ok(self) };
        let (suite, notes) = match suite::open(words, executable, &self.folder, part, ask) {
            Ok(suite::Opened { suite: Some(suite), notes }) => (suite, notes),
            Ok(_) if part.tests.is_empty() => return Ok(self),
            Err(why) if part.tests.is_empty() => {
                let note = format!("the tests cannot be told apart, so the command is run as a whole: {why}");
                return Ok(Self { notes: vec![note], ..self });
            }
            other => {
                let why = other.err().unwrap_or_else(|| "it is no test runner that stressrun knows".into());
                return Err(TargetError::NoTests { command: words.join(" "), why });
            }
        };
        let programs: BTreeSet<_> = suite.units.iter().map(|unit| &unit.invocation.program).collect();
        let obstacle = programs.iter().find_map(|program| executable::obstacle(program));
        let replaces_new = programs.iter().any(|program| executable::replaces_new(program));
        let step = Step { line: 1, source: "the tests".into(), keep: true, ..Step::default() };
        let steps = suite.python.iter().map(|_| step.clone()).collect();
        Ok(Self { program: Program::Suite(suite.into()), steps, obstacle, replaces_new, notes, ..self })
    }

    pub fn libraries(folder: &Path, paths: Vec<String>) -> Result<Self, TargetError> {
        let mut obstacle = None;
        for path in &paths {
            let file = folder.join(path);
            fs::metadata(&file).map_err(|source| TargetError::Unreadable { path: path.into(), source })?;
            if !executable::is_library(&file) {
                return Err(TargetError::NotALibrary(path.clone()));
            }
            obstacle = obstacle.or(executable::obstacle(&file).filter(|found| *found == Obstacle::Sanitizer));
        }
        let step = |(path, line): (&String, u32)| Step {
            line,
            source: format!("load {path}"),
            kind: StepKind::Import,
            ..Step::default()
        };
        let steps = paths.iter().zip(1..).map(step).collect();
        Ok(Self::new(Program::Libraries(paths), steps, folder, obstacle))
    }

    fn new(program: Program, steps: Vec<Step>, folder: &Path, obstacle: Option<Obstacle>) -> Self {
        Self {
            program,
            steps,
            folder: folder.into(),
            rules: Rules::default(),
            obstacle,
            replaces_new: false,
            notes: Vec::new(),
        }
    }

    pub fn with_rules(self, rules: Rules) -> Result<Self, TargetError> {
        for (flag, pattern) in [("--fail-on", &rules.fail_on), ("--ignore", &rules.ignore)] {
            if let Some(Err(source)) = pattern.as_deref().map(regex::bytes::Regex::new) {
                return Err(TargetError::BadPattern { flag, source });
            }
        }
        Ok(Self { rules, ..self })
    }

    /// For a script: the same interpreter with nothing to do.
    pub fn emptied(&self) -> Option<Self> {
        const SOURCE: &str = "pass";
        let (path, args) = (INLINE.into(), vec![SOURCE.into()]);
        let program = Program::Script(Script { path, args, rewritten: None, ..self.as_script()?.clone() });
        let steps = vec![Step { line: 1, source: SOURCE.into(), ..Step::default() }];
        Some(Self { program, steps, ..self.without_steps() })
    }

    pub fn without_steps(&self) -> Self {
        let Self { program, folder, rules, obstacle, replaces_new, .. } = self;
        Self {
            program: program.clone(),
            steps: Vec::new(),
            folder: folder.clone(),
            rules: rules.clone(),
            obstacle: *obstacle,
            replaces_new: *replaces_new,
            notes: Vec::new(),
        }
    }

    pub fn as_script(&self) -> Option<&Script> {
        match &self.program {
            Program::Script(script) => Some(script),
            _ => None,
        }
    }

    pub fn as_suite(&self) -> Option<&Arc<Suite>> {
        match &self.program {
            Program::Suite(suite) => Some(suite),
            _ => None,
        }
    }

    /// Whether the agent can run it.
    pub fn is_python(&self) -> bool {
        self.as_script().is_some() || self.as_suite().is_some_and(|suite| suite.python.is_some())
    }

    /// Whether it is Python, in a build that has no GIL.
    pub fn is_free_threaded(&self) -> bool {
        let suite = self.as_suite().and_then(|suite| suite.python.as_ref());
        self.as_script().is_some_and(Script::is_free_threaded)
            || suite.is_some_and(|it| it.is_free_threaded())
    }

    /// Of a script's requirements and statements, whatever its comments and its path. Or of a suite's tests.
    pub fn digest(&self) -> String {
        let header = self.as_script().map(|script| script.header.as_str());
        let tests = self.as_suite().into_iter().flat_map(|suite| &suite.tests).map(|test| &*test.name);
        let parts: Vec<_> =
            header.into_iter().chain(self.steps.iter().map(|step| &*step.source)).chain(tests).collect();
        hex::encode(Sha256::digest(parts.join("\0")))
    }

    /// A short name, for folders and finding IDs.
    pub fn name(&self) -> String {
        let path = match &self.program {
            Program::Script(script) if script.is_inline() => Path::new("code"),
            Program::Script(script) => Path::new(&script.path),
            Program::Command { executable, .. } => executable,
            Program::Suite(suite) => {
                Path::new(&suite.words[suite::Framework::of(&suite.words).map_or(0, |(_, at)| at)])
            }
            Program::Libraries(paths) => Path::new(paths.first().map_or("", String::as_str)),
        };
        path.file_stem().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// Whether `file`, as Python names it in a stack, is the script itself.
    pub fn is_script(&self, file: &str) -> bool {
        self.as_script().is_some_and(|script| match script.is_inline() {
            true => file == "<string>",
            false => self.folder.join(&script.path) == self.folder.join(file),
        })
    }

    /// The step that holds a line of the script.
    pub fn step_at(&self, line: u32) -> Option<usize> {
        let last = self.steps.partition_point(|step| step.line <= line).checked_sub(1)?;
        // Several steps can share a line, and only the first of them surely began.
        Some(self.steps.partition_point(|step| step.line < self.steps[last].line))
    }
}

/// The text of a line of the script, without its indentation.
pub fn line_text(steps: &[Step], line: u32) -> Option<&str> {
    let step = steps.iter().rfind(|step| step.line <= line)?;
    Some(step.source.lines().nth((line - step.line) as usize)?.trim())
}

/// The innermost function of the script that a line is in, going by the indentation.
pub fn function_at(steps: &[Step], line: u32) -> Option<&str> {
    let step = steps.iter().rfind(|step| step.line <= line)?;
    let lines = Vec::from_iter(step.source.lines().take((line - step.line) as usize + 1));
    let mut depth = usize::MAX;
    lines.into_iter().rev().filter(|text| !text.trim().is_empty()).find_map(|text| {
        let indentation = text.len() - text.trim_start().len();
        let is_outer = indentation < depth;
        // The line that closes a long signature is no deeper than its `def`.
        depth = depth.min(indentation + usize::from(text.trim_start().starts_with(')')));
        let header =
            text.trim_start().trim_start_matches("async ").strip_prefix("def ").filter(|_| is_outer)?;
        header.split(['(', '[']).next()
    })
}

fn read(folder: &Path, path: &str) -> Result<Vec<u8>, TargetError> {
    // Enough to tell that it is too large.
    let (mut bytes, most) = (Vec::new(), outline::MAX_BYTES as u64 + 1);
    let read = fs::File::open(folder.join(path)).and_then(|file| file.take(most).read_to_end(&mut bytes));
    read.map(|_| bytes).map_err(|source| TargetError::Unreadable { path: path.into(), source })
}
