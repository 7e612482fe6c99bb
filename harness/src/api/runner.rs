//! Runs plans that the caller chooses, as a fuzzer or a property test does.

use super::{Error, Finding};
use crate::commands::PlanRunner;
use crate::findings;
use crate::plan::{self, FrozenDomain};
use std::cell::RefCell;
use std::fmt;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

const SHRINK_TIME: Duration = Duration::from_secs(30);

/// A target that is ready to run one plan at a time. Dropping it ends its processes.
///
/// ```
/// let runner = stressrun::Target::command(["true"]).runner()?;
/// let trial = runner.run(&runner.plan(b"any bytes"))?;
/// assert!(trial.failure().is_none());
/// # Ok::<(), stressrun::Error>(())
/// ```
pub struct Runner {
    inner: RefCell<PlanRunner>,
    domain: Rc<FrozenDomain>,
}

/// The setting of every factor for one trial. It shows as a list of its conditions.
#[derive(Clone)]
pub struct Plan {
    plan: plan::Plan,
    domain: Rc<FrozenDomain>,
}

/// One run of a plan.
#[derive(Debug)]
pub struct Trial {
    failure: Option<(findings::Finding, Finding)>,
    features: Vec<u64>,
}

impl Runner {
    pub(super) fn new(inner: PlanRunner) -> Self {
        Self { domain: Rc::new(inner.domain.clone()), inner: RefCell::new(inner) }
    }

    /// Any bytes give a valid plan, and none give the target as written. The first four draw a plan,
    /// and each four after them change one factor of it. Those past the 64th are ignored.
    pub fn plan(&self, bytes: &[u8]) -> Plan {
        Plan { plan: plan::Plan::from_bytes(bytes, &self.domain.get()), domain: self.domain.clone() }
    }

    /// Plans for a property test. They shrink by turning factors off.
    ///
    /// ```
    /// use proptest::prelude::*;
    ///
    /// let runner = stressrun::Target::command(["true"]).runner()?;
    /// proptest!(ProptestConfig::with_cases(20), |(plan in runner.plans())| {
    ///     let trial = runner.run(&plan)?;
    ///     prop_assert!(trial.failure().is_none(), "{}", trial.failure().unwrap());
    /// });
    /// # Ok::<(), stressrun::Error>(())
    /// ```
    #[cfg(feature = "proptest")]
    pub fn plans(&self) -> impl proptest::strategy::Strategy<Value = Plan> + use<> {
        use proptest::prelude::*;
        let domain = self.domain.clone();
        // Each starts as true, and may shrink to false.
        let kept = prop::collection::vec(prop::bool::weighted(1.0), plan::Factor::ALL.len());
        (any::<[u8; 4]>().no_shrink(), kept).prop_map(move |(bytes, kept)| {
            let dropped = plan::Factor::ALL.into_iter().zip(kept).filter(|(_, is_kept)| !is_kept);
            let plan = dropped.fold(plan::Plan::from_bytes(&bytes, &domain.get()), |plan, (factor, _)| {
                plan.without(factor)
            });
            Plan { plan, domain: domain.clone() }
        })
    }

    /// Starts the target afresh under one of this runner's plans. A new kind of failure takes more
    /// runs, which rule out that it comes from the harness or from an order that the script forbids.
    pub fn run(&self, plan: &Plan) -> Result<Trial, Error> {
        let result = self.inner.borrow_mut().run(&plan.plan).map_err(Error::new)?;
        let failure = result.failure.map(|(finding, summary)| (finding, Finding(summary)));
        Ok(Trial { failure, features: result.features })
    }

    /// Shrinks a trial that failed, for about half a minute at most, and saves it as a case. `folder`
    /// must be new, or a case to replace.
    pub fn save(&self, trial: &Trial, folder: impl AsRef<Path>) -> Result<(), Error> {
        let (finding, _) =
            trial.failure.as_ref().ok_or_else(|| Error::new("a trial that passed is no case"))?;
        self.inner.borrow_mut().save(finding, folder.as_ref(), SHRINK_TIME).map_err(Error::new)
    }
}

impl fmt::Debug for Runner {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Runner").finish_non_exhaustive()
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let phrases = self.plan.conditions(&self.domain.get());
        f.write_str(&crate::report::printable(&if phrases.is_empty() {
            "as written".into()
        } else {
            phrases.join("; ")
        }))
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Plan({self})")
    }
}

impl Trial {
    /// Nothing if the target passed, or failed through no fault of its own.
    pub fn failure(&self) -> Option<&Finding> {
        self.failure.as_ref().map(|(_, finding)| finding)
    }

    /// Coverage for a fuzzer: a hash for each pair of steps that ran out of order, each call site
    /// that was reached while pauses were on, and each pause that was made. Releases may differ in them.
    pub fn features(&self) -> &[u64] {
        &self.features
    }
}
