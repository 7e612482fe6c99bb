//! Turns a request into a command line and an environment.

use super::role::{self, Role};
use super::{Request, emulator, loader};
use crate::control::CONTROL_VARIABLE;
use crate::plan::layout::MAX_STACK_OFFSET;
use crate::target::suite::{Invocation, Suite};
use crate::target::{CPP_LIBRARY, Program, Target};
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

/// The files in a request's `linking_log`. The loader adds a dot and a process ID to its own.
pub const LOADER_LOG: &str = "loader";
pub const DESTRUCTOR_LOG: &str = "destructors";

pub type Environment = BTreeMap<OsString, OsString>;

pub struct Recipe {
    pub program: OsString,
    pub words: Vec<OsString>,
    pub environment: Environment,
    /// Where that is not the target's working folder.
    pub folder: Option<PathBuf>,
}

/// Where the target finds the supervisor's files.
pub struct Paths<'a> {
    pub own: &'a Path,
    pub shim: &'a str,
    pub witness: &'a str,
    pub faults: &'a str,
    pub control: &'a str,
    pub boot: &'a str,
    pub orders: &'a str,
}

impl Recipe {
    pub fn new(
        target: &Target,
        request: &Request,
        inherited: &Environment,
        paths: &Paths,
    ) -> io::Result<Self> {
        let mut recipe = Self {
            program: OsString::new(),
            words: Vec::new(),
            environment: inherited.clone(),
            folder: None,
        };
        match &target.program {
            Program::Script(script) => {
                let (file, args) = match request.uses_agent(target) {
                    true => (paths.boot, script.own_args()),
                    false => (&*script.path, &*script.args),
                };
                recipe.program = script.python.clone().into();
                recipe.words = vec![recipe.program.clone(), file.into()];
                recipe.words.extend(args.iter().map(OsString::from));
            }
            Program::Command { executable, words } => {
                recipe.program = executable.into();
                recipe.words = words.iter().map(OsString::from).collect();
            }
            Program::Suite(suite) => {
                let Invocation { program, args, folder, variables } = invocation(suite, request, paths);
                recipe.program = program.into();
                recipe.words =
                    [recipe.program.clone()].into_iter().chain(args.into_iter().map(Into::into)).collect();
                variables.iter().for_each(|(name, value)| recipe.set(name, value));
                folder.iter().for_each(|folder| recipe.set("PWD", &folder.to_string_lossy()));
                recipe.folder = folder;
            }
            Program::Libraries(_) => {
                recipe.program = paths.own.into();
                recipe.words = vec!["stressrun-load".into()];
                recipe.set(role::VARIABLE, Role::Loader.name());
                recipe.set(loader::ORDERS_VARIABLE, paths.orders);
            }
        }
        request.plan.variables().iter().for_each(|(name, value)| recipe.set(name, value));
        request.plan.additions().for_each(|(name, value)| recipe.append(name, &value));
        if request.uses_shim() {
            recipe.append("LD_PRELOAD", paths.shim);
            if target.replaces_new {
                recipe.append("LD_PRELOAD", CPP_LIBRARY);
            }
            recipe.set(&CONTROL_VARIABLE.to_string_lossy(), paths.control);
        }
        if request.uses_witness() {
            recipe.append("LD_PRELOAD", paths.witness);
        }
        if let Some(folder) = &request.linking_log {
            // qemu would split the value at commas.
            recipe.set("LD_DEBUG", "files:libs:bindings");
            recipe.set("LD_DEBUG_OUTPUT", &folder.join(LOADER_LOG).to_string_lossy());
            recipe.set("STRESSRUN_DESTRUCTORS", &folder.join(DESTRUCTOR_LOG).to_string_lossy());
        }
        if let Some(model) = &request.plan.cpu {
            recipe.set("STRESSRUN_FAULTS", paths.faults);
            emulator::wrap(&mut recipe.program, &mut recipe.words, &mut recipe.environment, model)?;
        }
        if let Some(layout) = request.plan.layout {
            recipe.pad_stack(layout.stack as usize);
        }
        Ok(recipe)
    }

    fn set(&mut self, name: &str, value: &str) {
        match value {
            "" => self.environment.remove(&OsString::from(name)),
            _ => self.environment.insert(name.into(), value.into()),
        };
    }

    fn append(&mut self, name: &str, value: &str) {
        let list = self.environment.entry(name.into()).or_default();
        if !list.is_empty() {
            list.push(":");
        }
        list.push(value);
    }

    /// The kernel copies the strings and a pointer to each onto the new stack. Padding them to a
    /// fixed total gives the stack's low address bits whatever the user's environment holds.
    fn pad_stack(&mut self, offset: usize) {
        const PAD: &str = "STRESSRUN_PAD";
        self.environment.insert(PAD.into(), OsString::new());
        // The pointers are rounded up to 16 bytes apart from the strings.
        if (self.words.len() + self.environment.len()) % 2 == 1 {
            self.environment.insert("STRESSRUN_EVEN".into(), OsString::new());
        }
        let padding = offset.wrapping_sub(self.stack_bytes()) % MAX_STACK_OFFSET as usize;
        self.environment.insert(PAD.into(), "x".repeat(padding).into());
    }

    fn stack_bytes(&self) -> usize {
        let words = self.words.iter().map(|word| word.len());
        let variables = self.environment.iter().map(|(name, value)| name.len() + 1 + value.len());
        self.program.len() + words.chain(variables).map(|len| len + 1 + size_of::<usize>()).sum::<usize>()
    }
}

fn invocation(suite: &Suite, request: &Request, paths: &Paths) -> Invocation {
    match (&suite.runs(&request.selection())[..], &suite.python) {
        ([(unit, ..)], Some(python)) => {
            let boot = python.flags.iter().map(String::as_str).chain([paths.boot]);
            unit.invocation.with_args(boot.chain(unit.invocation.args.iter().map(String::as_str)))
        }
        ([(unit, _, run)], None) => unit.invocation_for(run),
        _ => {
            Invocation { program: "/bin/sh".into(), args: vec![paths.orders.into()], ..Invocation::default() }
        }
    }
}
