//! What a look at a target showed, as far as plans are drawn from it.

use super::{FORMAT, StoreError, failed_to};
use crate::plan::Space;
use crate::plan::site::{Point, SeenSite, Site};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

#[derive(Clone, Default)]
pub struct Knowledge {
    sites: BTreeMap<Site, SeenSite>,
    concurrent: bool,
    typical: Duration,
}

#[derive(Serialize, Deserialize)]
struct KnowledgeFile {
    format: u32,
    concurrent: bool,
    typical_micros: u32,
    sites: Vec<(Site, SeenSite)>,
}

impl Knowledge {
    pub fn of(space: &Space) -> Self {
        Self { sites: space.sites.clone(), concurrent: space.concurrent, typical: space.typical }
    }

    pub fn applied_to(&self, space: &Space) -> Space {
        let Self { sites, concurrent, typical } = self.clone();
        Space { sites, concurrent, typical, ..space.clone() }
    }

    pub fn join(mut self, other: &Self) -> Self {
        self.sites.extend(other.sites.clone());
        Self {
            concurrent: self.concurrent || other.concurrent,
            typical: self.typical.max(other.typical),
            ..self
        }
    }

    /// What `path` holds, unless that is of a build whose calls lie elsewhere. Then this takes its place.
    pub fn remembered(self, path: &Path) -> Result<Self, StoreError> {
        if path.exists() {
            let old = Self::from(super::read::<KnowledgeFile>(path)?);
            let calls = || self.sites.keys().filter(|site| site.point != Point::Instruction);
            // A run may take a path or two that another does not.
            if calls().filter(|site| old.sites.contains_key(site)).count() * 4 >= calls().count() * 3 {
                return Ok(old);
            }
        }
        let typical_micros = self.typical.as_micros().try_into().unwrap_or(u32::MAX);
        let sites = self.sites.into_iter().collect();
        let file = KnowledgeFile { format: FORMAT, concurrent: self.concurrent, typical_micros, sites };
        let path = &std::path::absolute(path).map_err(failed_to("write", path))?;
        path.parent().map_or(Ok(()), std::fs::create_dir_all).map_err(failed_to("write", path))?;
        super::write_json(path, &file)?;
        Ok(file.into())
    }
}

impl From<KnowledgeFile> for Knowledge {
    fn from(file: KnowledgeFile) -> Self {
        let typical = Duration::from_micros(file.typical_micros.into());
        Self { sites: file.sites.into_iter().collect(), concurrent: file.concurrent, typical }
    }
}
