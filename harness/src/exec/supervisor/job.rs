//! What a supervisor keeps from one trial to the next, whichever back end runs them.

use super::control::SharedControl;
use super::files::{Libraries, SharedFile, SharedFiles};
use super::output::Patterns;
use super::sites::ReportedSites;
use super::snapshot::Server;
use crate::exec::channel::JobSetup;
use crate::exec::recipe::{Environment, Recipe};
use crate::exec::{Mode, Request};
use crate::target::Target;
use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

pub struct Job {
    pub target: Target,
    pub environment: Environment,
    pub files: SharedFiles,
    pub control: SharedControl,
    pub patterns: Patterns,
    /// Whether the host may have written the target's files since a back end last cleared this.
    pub has_new_files: bool,
    pub(super) sites: ReportedSites,
    /// The ID of the variant that `target` belongs to.
    variant: u64,
    /// How many fresh starts each variant has had, by its ID.
    starts: BTreeMap<u64, u64>,
    /// The agent has yet to be told of the present target.
    is_setup_stale: bool,
}

impl Job {
    /// Enters the target's folder. `create` makes an empty file of some name, and `own` is a path at which a
    /// target finds this program.
    pub fn new(
        JobSetup { variant, target, .. }: JobSetup,
        libraries: Libraries,
        own: PathBuf,
        create: impl Fn(&str) -> io::Result<SharedFile>,
    ) -> io::Result<Self> {
        std::env::set_current_dir(&target.folder).map_err(|error| {
            io::Error::other(format!("cannot enter {}: {error}", target.folder.display()))
        })?;
        let mut environment: Environment = std::env::vars_os().collect();
        environment.entry("PWD".into()).and_modify(|folder| *folder = target.folder.clone().into());
        let files = SharedFiles::new(&target, libraries, own, create)?;
        Ok(Self {
            control: SharedControl::new(&files.control.file)?,
            patterns: Patterns::new(&target.rules)?,
            has_new_files: false,
            sites: ReportedSites::default(),
            starts: BTreeMap::new(),
            is_setup_stale: true,
            variant,
            environment,
            files,
            target,
        })
    }

    pub(super) fn switch(&mut self, variant: u64, target: Target) {
        let is_on_disk = target.as_script().is_none_or(|script| script.rewritten.is_none());
        self.has_new_files |= is_on_disk && !self.starts.contains_key(&variant);
        (self.variant, self.target, self.is_setup_stale) = (variant, target, true);
    }

    pub fn starts(&self) -> u64 {
        self.starts.get(&self.variant).copied().unwrap_or(0)
    }

    /// Tells the shim and the agent what to do. With a `server`, the trial is to become a snapshot.
    pub fn prepare(&mut self, request: &Request, server: Option<&Server>) -> io::Result<()> {
        if std::mem::take(&mut self.is_setup_stale) {
            self.files.write_setup(&self.target)?;
        }
        let paths = server.map(|server| &server.paths);
        self.control.prepare(request, &self.target, paths);
        self.files.write_orders(&self.target, request, paths)
    }

    /// Prepares a fresh start, and returns its command.
    pub fn prepare_start(&mut self, request: &Request, server: Option<&Server>) -> io::Result<Recipe> {
        self.prepare(request, server)?;
        if request.plan.cpu.is_some() {
            self.files.faults.file.set_len(0)?;
        }
        *self.starts.entry(self.variant).or_default() += u64::from(request.mode == Mode::Start);
        Recipe::new(&self.target, request, &self.environment, &self.files.paths())
    }
}
