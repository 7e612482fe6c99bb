//! Runs the real binary on real programs.

mod jail;
mod wheels;

pub use jail::Refusal;

use serde_json::Value;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use tempfile::TempDir;

pub const BINARY: &str = env!("CARGO_BIN_EXE_stressrun");

pub const IS_ARM: bool = cfg!(target_arch = "aarch64");

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// The interpreters that `STRESSRUN_TEST_PYTHONS` lists between colons, or else `python3`.
/// One that cannot be run fails the test.
pub fn interpreters() -> Vec<String> {
    let list = std::env::var("STRESSRUN_TEST_PYTHONS").unwrap_or_else(|_| "python3".into());
    list.split(':').map(String::from).collect()
}

/// A working folder of its own.
pub struct Sandbox(TempDir);

pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }
}

impl Ran {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "stdout:\n{}\nstderr:\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|error| panic!("{error}:\n{}\n{}", self.stdout, self.stderr))
    }
}

impl Sandbox {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn with(self, name: &str, contents: impl AsRef<[u8]>) -> Self {
        let path = self.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
        self
    }

    /// Compiles C source to `./main`.
    pub fn with_program(self, source: &str) -> Self {
        let this = self.with("main.c", source);
        this.program("cc", &["-g", "-pthread", "-o", "main", "main.c"]).exits(0);
        this
    }

    /// With the files that lie in a folder, in place of any that have their names.
    pub fn with_files_of(self, folder: &Path) -> Self {
        self.program("cp", &["-a", "--remove-destination", folder.join(".").to_str().unwrap(), "."]).exits(0);
        self
    }

    pub fn read(&self, name: impl AsRef<Path>) -> String {
        fs::read_to_string(self.path().join(name)).unwrap()
    }

    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>, args: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.args(args).current_dir(self.path()).env_remove("RUST_BACKTRACE").env_remove("VIRTUAL_ENV");
        command.env("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1");
        command
    }

    pub fn program(&self, program: impl AsRef<std::ffi::OsStr>, args: &[&str]) -> Ran {
        self.command(program, args).output().unwrap().into()
    }

    pub fn stressrun(&self, args: &[&str]) -> Ran {
        self.program(BINARY, args)
    }

    /// A seeded run, with `flags` split at spaces.
    pub fn hunt(&self, flags: &str, target: &[&str]) -> Ran {
        let args: Vec<_> = ["--json", "--seed", "7"]
            .into_iter()
            .chain(flags.split_whitespace())
            .chain(target.iter().copied())
            .collect();
        self.stressrun(&args)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Twin {
    Buggy,
    Fixed,
}

/// A program from `targets/`, built and copied to a sandbox.
pub struct Specimen {
    pub sandbox: Sandbox,
    pub expected: toml::Table,
}

impl Specimen {
    pub fn new(name: &str, twin: Twin) -> Self {
        let (targets, built) =
            (repository().join("targets"), PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("targets"));
        fs::create_dir_all(&built).unwrap();
        let lock = File::create(built.join(format!("{name}.lock"))).unwrap();
        lock.lock().unwrap();
        let sandbox = Sandbox::new();
        sandbox
            .program(
                "make",
                &["-s", "-C", targets.to_str().unwrap(), &format!("OUT={}", built.display()), name],
            )
            .exits(0);
        let from = built.join(if twin == Twin::Buggy { "buggy" } else { "fixed" }).join(name).join(".");
        sandbox.program("cp", &["-a", from.to_str().unwrap(), "."]).exits(0);
        Self { sandbox, expected: Self::expectation(name) }
    }

    /// The specimens of one group.
    pub fn names(group: &str) -> Vec<String> {
        let folders = fs::read_dir(repository().join("targets")).unwrap().map(|entry| entry.unwrap());
        let folders = folders.filter(|entry| entry.path().join("expect.toml").exists());
        let mut names: Vec<_> = folders.map(|entry| entry.file_name().into_string().unwrap()).collect();
        names.retain(|name| Self::expectation(name)["group"].as_str() == Some(group));
        names.sort();
        assert!(!names.is_empty(), "no specimen is in the group {group}");
        names
    }

    /// A table that is named for this architecture replaces the keys that it has.
    pub fn expectation(name: &str) -> toml::Table {
        let path = repository().join("targets").join(name).join("expect.toml");
        let mut table: toml::Table = fs::read_to_string(path).unwrap().parse().unwrap();
        let own = table.get(std::env::consts::ARCH).and_then(toml::Value::as_table).cloned();
        table.extend(own.unwrap_or_default());
        table
    }

    /// A list in `expect.toml`.
    pub fn list(&self, key: &str) -> Option<Vec<&str>> {
        Some(self.expected.get(key)?.as_array()?.iter().filter_map(|item| item.as_str()).collect())
    }

    pub fn hunt(&self, flags: &str) -> Ran {
        self.sandbox.hunt(flags, &self.list("args").unwrap())
    }
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

#[track_caller]
pub fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or_else(|| panic!("not a count: {value}"))
}

pub fn wait_until(is_done: impl Fn() -> bool) {
    let is_reached = (0..12_000).any(|_| {
        is_done() || {
            std::thread::sleep(std::time::Duration::from_millis(10));
            false
        }
    });
    assert!(is_reached, "nothing happened for two minutes");
}

pub fn is_alive(pid: &str) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}
