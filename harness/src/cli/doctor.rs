//! `stressrun doctor`.

use super::{Common, Error, Exit};
use crate::{commands, report};
use clap::Args;

#[derive(Args)]
pub struct Doctor {
    /// Print one JSON object instead of the list
    #[arg(long)]
    json: bool,
}

impl Doctor {
    pub fn execute(self) -> Result<Exit, Error> {
        let checkup = commands::checkup(&Common::default().options())?;
        super::print(self.json, &checkup, || report::doctor::text(&checkup))?;
        Ok(Exit::Passed)
    }
}
