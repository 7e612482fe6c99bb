//! The files that a target needs from its supervisor: the preloaded libraries, the Python agent, and the
//! orders that tell them what to do in each trial.

use super::hooks;
use crate::exec::recipe::Paths;
use crate::exec::{Mode, Probe, Request, loader};
use crate::target::suite::Kind;
use crate::target::{Program, Script, Target};
use serde_json::{Value, json};
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

const AGENT: &str = include_str!("../../../agent/agent.py");
/// These bound the supervisor's memory if a target writes to those files without end.
const MAX_NOTES: u64 = 64 << 20;
const MAX_LAST_WORDS: u64 = 32 << 10;

/// The libraries that are preloaded into targets.
#[derive(Clone, Copy, Default)]
pub struct Libraries {
    pub shim: &'static [u8],
    pub witness: &'static [u8],
}

pub struct SharedFile {
    pub file: File,
    /// Where a target can open it.
    pub path: String,
}

impl SharedFile {
    fn replace(&self, value: &Value) -> io::Result<()> {
        self.write(&value.to_string())
    }

    fn tail(&self, most: u64) -> io::Result<String> {
        let len = self.file.metadata()?.len();
        let mut bytes = vec![0; len.min(most) as usize];
        self.file.read_exact_at(&mut bytes, len - len.min(most))?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    fn write(&self, text: &str) -> io::Result<()> {
        self.file.set_len(text.len() as u64)?;
        self.file.write_all_at(text.as_bytes(), 0)
    }
}

pub struct SharedFiles {
    pub control: SharedFile,
    /// The witness library writes the registers of a crashing thread here when the target runs under qemu.
    pub faults: SharedFile,
    /// This program, which opens the libraries of a target that is a list of them.
    own: PathBuf,
    shim: SharedFile,
    witness: SharedFile,
    /// The Python file that the interpreter runs in place of the script. It starts the agent.
    boot: SharedFile,
    /// What the agent needs to know of the script, as JSON.
    setup: SharedFile,
    /// The modules of the agent's hooks, which it loads only on demand.
    hooks: SharedFile,
    /// What the agent or the library loader is to do in the next trial, as JSON. For a suite with several units, it is
    /// the shell script that runs them.
    orders: SharedFile,
    input: Option<SharedFile>,
    /// The agent appends a line here for each pause, each import and each test.
    notes: SharedFile,
    /// pytest captures the running test's standard error here.
    last_words: SharedFile,
}

impl SharedFiles {
    pub(super) fn new(
        target: &Target,
        Libraries { shim, witness }: Libraries,
        own: PathBuf,
        create: impl Fn(&str) -> io::Result<SharedFile>,
    ) -> io::Result<Self> {
        let filled = |name, contents: &[u8]| {
            create(name).and_then(|it| it.file.write_all_at(contents, 0).map(|()| it))
        };
        let setup = create("setup")?;
        // The code is a single expression, so that it defines no name in the script's `__main__`.
        let boot = format!(
            "(lambda g: (exec(compile({}, '<stressrun>', 'exec'), g), g['main']({})))({{'__name__': 'stressrun'}})",
            json!(AGENT),
            json!(setup.path)
        );
        Ok(Self {
            control: create("control")?,
            shim: filled("shim", shim)?,
            boot: filled("boot", boot.as_bytes())?,
            hooks: filled("hooks", hooks::texts().to_string().as_bytes())?,
            orders: create("orders")?,
            notes: create("notes")?,
            last_words: create("last-words")?,
            witness: filled("witness", witness)?,
            faults: create("faults")?,
            input: target.rules.stdin.as_ref().map(|input| filled("stdin", input)).transpose()?,
            setup,
            own,
        })
    }

    /// Tells the agent what stays the same in every trial of a script or a suite.
    pub fn write_setup(&self, target: &Target) -> io::Result<()> {
        let mut setup = match &target.program {
            Program::Script(script) => script_setup(target, script)?,
            Program::Suite(suite) => {
                let (Some(python), Kind::Python(framework)) = (&suite.python, suite.units[0].kind) else {
                    return Ok(());
                };
                let listed: Vec<_> = suite.tests.iter().map(|test| &test.name).collect();
                let suite = json!({"modules": framework.modules(), "argv0": python.argv0, "home": python.home, "only": python.only, "listed": listed, "last_words": self.last_words.path});
                json!({"suite": suite, "modules": null})
            }
            _ => return Ok(()),
        };
        for (key, file) in [
            ("orders", &self.orders),
            ("control", &self.control),
            ("notes", &self.notes),
            ("hooks", &self.hooks),
        ] {
            setup[key] = json!(file.path);
        }
        self.setup.replace(&setup)
    }

    /// A trial's standard input, with an offset of its own.
    pub fn open_input(&self) -> io::Result<Option<File>> {
        self.input.as_ref().map(|input| File::open(&input.path)).transpose()
    }

    pub fn paths(&self) -> Paths<'_> {
        Paths {
            own: &self.own,
            shim: &self.shim.path,
            witness: &self.witness.path,
            faults: &self.faults.path,
            control: &self.control.path,
            boot: &self.boot.path,
            orders: &self.orders.path,
        }
    }

    /// Tells the agent or the loader what to run. `server` holds the paths of a snapshot's pipes.
    pub fn write_orders(
        &self,
        target: &Target,
        request: &Request,
        server: Option<&[String; 2]>,
    ) -> io::Result<()> {
        match &target.program {
            _ if request.uses_agent(target) => {
                self.notes.file.set_len(0)?;
                self.last_words.file.set_len(0)?;
                self.orders.replace(&agent_orders(target, request, server))
            }
            Program::Suite(suite) if suite.units.len() > 1 => {
                self.orders.write(&suite.script(&request.selection()))
            }
            Program::Libraries(paths) => {
                let order = &request.plan.order;
                let open = |step: usize| {
                    let scope =
                        if order.global.contains(&step) { libc::RTLD_GLOBAL } else { libc::RTLD_LOCAL };
                    let binding = if order.lazy.contains(&step) { libc::RTLD_LAZY } else { libc::RTLD_NOW };
                    (target.folder.join(&paths[step]).to_string_lossy().into_owned(), scope | binding)
                };
                let libraries = request.plan.sequence(paths.len()).into_iter().map(open).collect();
                self.orders.replace(&json!(loader::Orders { libraries, control: self.control.path.clone() }))
            }
            _ => Ok(()),
        }
    }

    /// What the agent's hooks have logged.
    pub fn notes(&self) -> io::Result<String> {
        self.notes.tail(MAX_NOTES)
    }

    pub fn last_words(&self) -> io::Result<String> {
        self.last_words.tail(MAX_LAST_WORDS)
    }
}

fn script_setup(target: &Target, script: &Script) -> io::Result<Value> {
    // Python makes `__file__` absolute from 3.9 on, and resolves links only for `sys.path`.
    let file = if script.is_inline() {
        "<string>".into()
    } else if script.version.starts_with("3.8.") {
        script.path.clone().into()
    } else {
        target.folder.join(&script.path)
    };
    let real = if script.is_inline() { PathBuf::new() } else { Path::new(&script.path).canonicalize()? };
    Ok(json!({
        "file": file.to_string_lossy(),
        "folder": real.parent().unwrap_or(&real).to_string_lossy(),
        "argv0": script.path,
        "steps": target.steps.iter().map(|step| (step.line, &step.source)).collect::<Vec<_>>(),
        "modules": script.rewritten,
    }))
}

fn agent_orders(target: &Target, request: &Request, server: Option<&[String; 2]>) -> Value {
    let (plan, len) = (&request.plan, target.steps.len());
    // A fork of a rewritten script may come from a snapshot of another that begins in the same way.
    let is_rewritten = target.as_script().is_some_and(|script| script.rewritten.is_some());
    let edited: Vec<_> = if is_rewritten { (0..len).collect() } else { plan.edited_steps().collect() };
    let edit = |step: usize| (step, target.steps[step].line, plan.source(step, &target.steps));
    let tests = target.as_suite().map(|suite| {
        suite.runs(&request.selection()).iter().flat_map(|it| suite.names(&it.1)).collect::<Vec<_>>()
    });
    json!({
        "tests": tests,
        "scouts": request.probe == Probe::Sites,
        "scouts_alone": request.probe == Probe::Sites && !request.uses_shim(),
        "leaks": request.probe == Probe::Leaks,
        "steps": plan.sequence(len),
        "edits": edited.into_iter().map(edit).collect::<Vec<_>>(),
        "hidden": plan.cut.hidden,
        "pause": if let Mode::Snapshot { depth, .. } = request.mode { Some(depth) } else { None },
        "server": server,
        "onset": plan.steps_before_onset(len).unwrap_or(0),
        "switch": plan.timing.switch_micros,
        "hooks": hooks::orders(target, request),
        "jitter": plan.alloc.jitter,
        "shutdown": !matches!(request.mode, Mode::Fork { shutdown: false, .. }),
    })
}
