//! The releases of a Python package, each in an environment of its own.

use super::{History, Revision};
use crate::commands::Error;
use crate::commands::sides::{Setting, Subject};
use crate::engine::Halt;
use crate::store::StoreError;
use crate::target::{TargetError, uv};

pub struct Versions {
    package: String,
    versions: Vec<String>,
    base: Setting,
}

impl Versions {
    /// `versions` runs from the good one to the bad one.
    pub fn listed(package: &str, versions: Vec<String>, base: Setting) -> Result<Self, Error> {
        if versions.len() < 2 || versions.first() == versions.last() {
            return Err(Halt::CannotRun("it takes a good version and another that is bad".into()).into());
        }
        Ok(Self { package: package.into(), versions, base })
    }

    /// Every release from `good` to `bad`, which may be the older one.
    pub fn between(
        package: &str,
        [good, bad]: [&str; 2],
        base: Setting,
        subject: &Subject,
    ) -> Result<Self, Error> {
        let ends = Self::listed(package, vec![good.into(), bad.into()], base)?;
        let python = subject.interpreter(&ends.setting(1))?;
        let list = |low, high| {
            uv::versions_between(package, low, high, &python)
                .map_err(|error| StoreError::from(TargetError::from(error)))
        };
        let between = list(good, bad)?.into_iter().chain(list(bad, good)?.into_iter().rev());
        Ok(Self { versions: [good.into()].into_iter().chain(between).chain([bad.into()]).collect(), ..ends })
    }

    fn setting(&self, at: usize) -> Setting {
        let mut setting = self.base.clone();
        setting.with.push(format!("{}=={}", self.package, self.versions[at]));
        setting
    }
}

impl History for Versions {
    fn revisions(&self) -> Vec<Revision> {
        let revision = |version: &String| Revision {
            id: version.clone(),
            title: format!("{} {version}", self.package),
            ..Revision::default()
        };
        self.versions.iter().map(revision).collect()
    }

    fn prepare(&mut self, at: usize, _: &dyn Fn() -> bool) -> Result<Result<Setting, String>, Error> {
        Ok(Ok(self.setting(at)))
    }
}
