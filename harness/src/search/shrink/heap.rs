//! Traces a failure that depends on the heap to one kind of block, and catches its misuse in the act.
//!
//! Halving the watched blocks keeps the same failure at every step. So what a guard page then finds
//! on those blocks is this bug, and not a bystander.

use super::Shrinker;
use crate::exec::{HeapFault, Misuse, Request};
use crate::plan::alloc::{Alloc, PythonMalloc};
use crate::plan::heap::{Guard, Heap, Sample};
use crate::plan::{Factor, Family, Plan};
use crate::search::Halt;
use crate::triage::{Failure, telling_frames};

/// A site's key has no more bits than an offset within a page.
const SITE_BITS: u8 = 12;
const SIZE_BITS: u8 = 8;
const SCRUB: u8 = 0xa5;
const DEEP_QUARANTINE: u32 = 4096;

impl Shrinker<'_, '_> {
    /// A failure that names the block. Unless the block was only never written, it also names the
    /// access. The shrinker's own plan stays as it is.
    pub fn heap_evidence(&mut self) -> Result<Option<Failure>, Halt> {
        let has_stacks = |failure: &Failure| {
            failure.heap.as_ref().is_some_and(|heap| heap.exact && heap.block.allocated.len() > 1)
        };
        if has_stacks(&self.example) {
            return Ok(Some(self.example.clone()));
        }
        if !self.lab.space.can_watch_heap()
            || !self.lab.space.can_trace
            || self.lab.affordable(self.deadline) < 20.0
        {
            return Ok(None);
        }
        let (plan, example) = (self.plan.clone(), self.example.clone());
        let mut found = self.locate(plan.clone(), example.clone())?;
        // A canary's report leads on to the guilty write.
        if let Some((plan, failure)) =
            found.clone().filter(|(_, failure)| failure.heap.is_some() && !has_stacks(failure))
        {
            found = self.guard_reported(&plan, &failure)?.or(found);
        }
        Ok(found.map(|(_, failure)| failure))
    }

    fn locate(&mut self, plan: Plan, example: Failure) -> Result<Option<(Plan, Failure)>, Halt> {
        if example.heap.is_some() {
            return Ok(Some((plan, example)));
        }
        // glibc's complaint names no block, and a fault in the same function is the same fault.
        let guilty = telling_frames(example.frames()).next().map(|frame| frame.name());
        let is_same = |failure: &Failure| {
            let at = telling_frames(failure.frames()).next().map(|frame| frame.name());
            failure.heap.as_ref().is_some_and(|heap| {
                example.is_heap_damage() || heap.exact && at == guilty && guilty.is_some()
            })
        };
        let padded = Heap { scrub: SCRUB, quarantine: DEEP_QUARANTINE, padding: 16, ..Heap::default() };
        for heap in [Guard::After, Guard::Before]
            .map(|guard| Heap { guard: Some(guard), ..Heap::default() })
            .into_iter()
            .chain([padded])
        {
            let watched = self.with_heap(&plan, heap);
            if example.signal.is_some()
                && let Some(failure) = self.look(&watched, is_same)?
            {
                return Ok(Some((watched, failure)));
            }
        }
        if !plan.has(Factor::Alloc) {
            return Ok(None);
        }
        let is_it = |failure: &Failure| failure.signature.matches(&example.signature);
        let fills = [SCRUB, 0x5a, 0xdd, 0xcd].into_iter().flat_map(|byte| {
            [
                Heap { scrub: byte, quarantine: DEEP_QUARANTINE, ..Heap::default() },
                Heap { junk: byte, ..Heap::default() },
            ]
        });
        let mut candidates: Vec<_> = fills
            .chain([Heap { padding: 16, ..Heap::default() }])
            .map(|heap| self.with_heap(&plan, heap))
            .collect();
        candidates.splice(0..0, plan.alloc.heap.map(|_| plan.clone()));
        for candidate in candidates {
            if let Some(failure) = self.look(&candidate, is_it)? {
                return self.narrow_and_guard(candidate, failure);
            }
        }
        Ok(None)
    }

    fn narrow_and_guard(
        &mut self,
        mut plan: Plan,
        mut failure: Failure,
    ) -> Result<Option<(Plan, Failure)>, Halt> {
        let signature = failure.signature.clone();
        let is_it = |failure: &Failure| failure.signature.matches(&signature);
        type Key = fn(&mut Heap) -> &mut Sample;
        let keys: [(Key, u8); 2] = [(|heap| &mut heap.sites, SITE_BITS), (|heap| &mut heap.sizes, SIZE_BITS)];
        let mut heap = plan.alloc.heap.unwrap_or_default();
        // The quick way, if a guard page catches a block straight away.
        if let Some((guarded, caught)) = self.guard(&plan, heap, false)?
            && let Some(fault) = &caught.heap
            && self.hinges_on(&plan, fault, is_it)?
        {
            return Ok(Some((guarded, caught)));
        }
        for (key, bits) in keys {
            'halving: while let Some(halves) = key(&mut heap).halves().filter(|_| key(&mut heap).bits < bits)
            {
                for half in halves {
                    let mut narrower = heap;
                    *key(&mut narrower) = half;
                    let candidate = plan.changed(|plan| plan.alloc.heap = Some(narrower));
                    if let Some(seen) = self.look(&candidate, is_it)? {
                        (plan, failure, heap) = (candidate, seen, narrower);
                        continue 'halving;
                    }
                }
                break;
            }
        }
        // If it fails with those blocks left alone too, the halving followed nothing.
        let elsewhere = Heap { sites: Sample { value: heap.sites.value ^ 1, ..heap.sites }, ..heap };
        if heap.sites.bits < SITE_BITS / 2
            || self.look(&plan.changed(|plan| plan.alloc.heap = Some(elsewhere)), is_it)?.is_some()
        {
            return Ok(None);
        }
        let guarded = self.guard(&plan, heap, heap.padding != 0)?;
        Ok(guarded.or((heap.junk != 0).then_some((plan, failure))))
    }

    /// Whether the failure comes and goes with what is done to blocks of the fault's size alone.
    fn hinges_on(
        &mut self,
        plan: &Plan,
        fault: &HeapFault,
        is_it: impl Fn(&Failure) -> bool,
    ) -> Result<bool, Halt> {
        let sizes = Sample::only(crate::control::size_key(fault.block.size));
        let suspects = Heap { sizes, ..plan.alloc.heap.unwrap_or_default() };
        let mut fails = |heap| {
            let seen = self.look(&plan.changed(|plan| plan.alloc.heap = Some(heap)), &is_it)?;
            Ok::<_, Halt>(seen.is_some())
        };
        let others = Heap { sizes: Sample { value: sizes.value ^ 1, ..sizes }, ..suspects };
        if fails(suspects)? && !fails(others)? {
            return Ok(true);
        }
        // The allocator's own `free` may spoil a block that is left to it. One that is held back stays whole.
        let whole = Heap { scrub: 0, quarantine: DEEP_QUARANTINE, ..suspects };
        let spoiled = Heap { scrub: if suspects.scrub == 0 { SCRUB } else { suspects.scrub }, ..whole };
        Ok(fault.misuse == Misuse::UseAfterFree && fails(spoiled)? && !fails(whole)?)
    }

    fn guard_reported(&mut self, plan: &Plan, failure: &Failure) -> Result<Option<(Plan, Failure)>, Halt> {
        let Some(report) = &failure.heap else { return Ok(None) };
        let heap = Heap {
            sizes: Sample::only(crate::control::size_key(report.block.size)),
            ..plan.alloc.heap.unwrap_or_default()
        };
        let guarded = self.guard(plan, heap, report.misuse == Misuse::HeapOverflow)?;
        Ok(guarded.filter(|(_, seen)| seen.heap.as_ref().is_some_and(|seen| seen.misuse == report.misuse)))
    }

    /// Puts guard pages on the blocks that `heap` watches.
    fn guard(&mut self, plan: &Plan, heap: Heap, may_overrun: bool) -> Result<Option<(Plan, Failure)>, Halt> {
        for guard in [Guard::After, Guard::Before].into_iter().chain(may_overrun.then_some(Guard::Flush)) {
            let heap = Heap { guard: Some(guard), sites: heap.sites, sizes: heap.sizes, ..Heap::default() };
            let onset = plan.onset.or(self.first_step(plan));
            let guarded = plan.changed(|plan| (plan.alloc.heap, plan.onset) = (Some(heap), onset));
            if let Some(failure) =
                self.look(&guarded, |failure| failure.heap.as_ref().is_some_and(|heap| heap.exact))?
            {
                return Ok(Some((guarded, failure)));
            }
        }
        Ok(None)
    }

    /// Where watching begins, since the interpreter's own start would use up the guard pages.
    fn first_step(&self, plan: &Plan) -> Option<usize> {
        plan.sequence(self.lab.space.steps.len()).first().copied().filter(|_| self.lab.space.has_agent())
    }

    fn with_heap(&self, plan: &Plan, heap: Heap) -> Plan {
        let python = (self.lab.space.family != Family::Libraries).then_some(PythonMalloc::Malloc);
        let first = self.first_step(plan);
        plan.changed(|plan| {
            plan.alloc = Alloc { python, heap: Some(heap), ..Alloc::default() };
            plan.onset = first;
        })
    }

    /// Runs a plan often enough to see a failure that comes at the shrinker's rate.
    fn look(&mut self, plan: &Plan, is_wanted: impl Fn(&Failure) -> bool) -> Result<Option<Failure>, Halt> {
        let runs =
            if self.rate() > 0.97 && !plan.has(Factor::Timing) { 2.0 } else { 5.0 / self.rate().max(0.02) };
        if !self.has_time() {
            return Ok(None);
        }
        self.lab.find(
            self.batch(runs as u64),
            |_, _, _| Request::start(plan.clone()),
            |trial| trial.failure().filter(|failure| is_wanted(failure)).cloned(),
        )
    }
}
