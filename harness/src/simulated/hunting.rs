//! The hunt keeps honest books, and tells bugs from artefacts.

use super::{hunt, iters};
use crate::engine::simulation::{START, Scene, crash, crash_if, engine, pass, script};
use crate::exec::{End, Mode, Outcome};
use crate::findings::{Artefact, Status};
use crate::hunt::Limits;
use crate::plan::Factor;
use crate::plan::alloc::Allocator;
use crate::stats::Interval;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rand::RngExt;
use std::time::Duration;

/// The share of hunts whose interval holds the true rate. Crashes end ten times sooner than passes.
fn coverage(rate: f64, limits: Limits) -> f64 {
    const HUNTS: u64 = 150;
    let covers = |&seed: &u64| {
        let mut engine = engine(script(2), &[], 8, seed, |scene| crash_if(scene.rng.random_bool(rate)));
        let hunt = hunt(&mut engine, limits);
        let Interval { low, high, .. } = Interval::new(hunt.counts().as_written(), hunt.stopping());
        (low..=high).contains(&rate)
    };
    (0..HUNTS).filter(covers).count() as f64 / HUNTS as f64
}

fn statuses(vary: &[Factor], behave: impl FnMut(Scene) -> Outcome) -> Vec<Status> {
    let hunt = hunt(&mut engine(script(4), vary, 2, 1, behave), iters(2000));
    hunt.findings().iter().map(|finding| finding.status).collect()
}

#[test]
fn intervals_cover_the_true_rate_however_the_hunt_stops() {
    let by_clock = Limits { time: Some(START * 15 / 2), ..Limits::default() };
    let by_failures = Limits { max_failures: Some(2), ..iters(200) };
    for limits in [iters(40), by_clock, by_failures] {
        let coverages = [0.01, 0.1, 0.5, 0.9].map(|rate| coverage(rate, limits));
        // At a true 95%, one rate's 150 hunts fall below 84% less than once in a million.
        assert!(coverages.iter().all(|&coverage| coverage >= 0.84), "{coverages:?} with {limits:?}");
        assert!(coverages.iter().sum::<f64>() / 4.0 >= 0.95, "{coverages:?} with {limits:?}");
    }
}

#[test]
fn a_failure_of_forks_alone_is_an_artefact() {
    let is_fork = |scene: Scene| crash_if(matches!(scene.request.mode, Mode::Fork { .. }));
    assert_eq!(statuses(&Factor::ALL, is_fork), [Status::Dismissed(Artefact::Fork)]);
}

#[test]
fn a_failure_of_overlapping_runs_alone_is_an_artefact() {
    assert_eq!(statuses(&[], |scene| crash_if(scene.has_company)), [Status::Dismissed(Artefact::Overlap)]);
}

#[test]
fn every_face_of_a_collision_is_an_artefact_even_in_a_short_hunt_of_slow_trials() {
    for seed in 0..100 {
        let mut engine = engine(script(4), &[], 4, seed, |scene| {
            let face = if scene.rng.random_bool(0.1) { "rare" } else { "common" };
            let collides = scene.has_company && scene.rng.random_bool(0.7);
            Outcome { elapsed: Duration::from_secs(2), ..if collides { crash(face) } else { pass() } }
        });
        assert!(
            !hunt(&mut engine, iters(4)).findings().iter().any(|finding| finding.is_live()),
            "seed {seed}"
        );
    }
}

#[test]
fn a_collision_that_starts_seldom_have_is_shown_with_forks() {
    let collides = |scene: Scene| {
        let rate = if matches!(scene.request.mode, Mode::Fork { .. }) { 0.2 } else { 0.002 };
        crash_if(scene.has_company && scene.rng.random_bool(rate))
    };
    assert_eq!(statuses(&[Factor::Hash], collides), [Status::Dismissed(Artefact::Overlap)]);
}

#[test]
fn a_failure_of_another_allocator_alone_is_an_artefact() {
    let is_replaced =
        |scene: Scene| crash_if(scene.request.plan.alloc.allocator == Some(Allocator::Checking));
    assert_eq!(statuses(&Factor::ALL, is_replaced), [Status::Dismissed(Artefact::Allocator)]);
}

#[test]
fn an_instrument_that_the_target_objects_to_is_blamed_and_turned_off() {
    let mut engine = engine(script(4), &Factor::ALL, 2, 1, |scene| Outcome {
        end: End::Exit(scene.request.uses_shim().into()),
        watched: true,
        ..pass()
    });
    let statuses: Vec<_> =
        hunt(&mut engine, iters(500)).findings().iter().map(|finding| finding.status).collect();
    assert_eq!(statuses, [Status::Dismissed(Artefact::Instrument)]);
    assert!(!engine.domain().can.preload && engine.domain().can.trace);
}

#[test]
fn a_failure_that_needs_what_an_instrument_does_is_not_blamed_on_it() {
    let needs_heap = |scene: Scene| Outcome {
        end: End::Exit(scene.request.plan.alloc.heap.is_some().into()),
        watched: true,
        ..pass()
    };
    assert_eq!(statuses(&Factor::ALL, needs_heap), [Status::Confirmed]);
}

#[test]
fn an_exit_that_only_reordering_brings_is_learned_as_a_dependency() {
    let mut engine = engine(script(5), &[Factor::Order], 2, 1, |scene| {
        let order = scene.request.plan.sequence(5);
        let at = |step| order.iter().position(|&other| other == step);
        Outcome { end: End::Exit((at(3) < at(1)).into()), watched: true, ..pass() }
    });
    let hunt = hunt(&mut engine, iters(1000));
    assert!(hunt.findings().iter().all(|finding| !finding.is_live()));
    assert_eq!(engine.domain().steps[3].after, [1]);
}

#[test]
fn a_trial_that_is_only_slow_is_no_hang() {
    let slow = |scene: Scene| {
        let elapsed = if scene.request.plan.alloc.heap.is_some() { Duration::from_secs(20) } else { START };
        Outcome { elapsed, ..pass() }
    };
    assert_eq!(statuses(&[Factor::Alloc], slow), [Status::Dismissed(Artefact::Slow)]);
}

#[test]
fn a_failure_too_rare_to_confirm_stays_unconfirmed() {
    let mut trials = 0;
    let once = move |_: Scene| {
        trials += 1;
        crash_if(trials == 100)
    };
    assert_eq!(statuses(&[], once), [Status::Unconfirmed]);
}

#[test]
fn a_frequent_bug_does_not_hide_a_rare_one() {
    let two_bugs = |scene: Scene| match &scene.request.plan {
        plan if plan.hash.is_some() => crash("frequent"),
        plan if plan.alloc.heap.is_some_and(|heap| heap.junk == 0x7f) => crash("rare"),
        _ => pass(),
    };
    assert_eq!(statuses(&Factor::ALL, two_bugs), [Status::Confirmed; 2]);
}

#[test]
fn only_the_factor_that_matters_is_said_to_raise_the_rate() {
    let mut engine = engine(script(4), &Factor::ALL, 2, 1, |scene| {
        crash_if(scene.request.plan.has(Factor::Alloc) && scene.rng.random_bool(0.4))
    });
    let hunt = hunt(&mut engine, iters(3000));
    let effects = hunt.counts().effects(&hunt.findings()[0]).into_iter().filter(|effect| effect.raises());
    assert_eq!(effects.map(|effect| effect.factor).collect::<Vec<_>>(), [Factor::Alloc]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 40, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn forks_leave_room_for_fresh_starts(count in 1..600u64, jobs in 1..6usize, seed: u64) {
        let hunt = hunt(&mut engine(script(5), &Factor::ALL, jobs, seed, |_| pass()), iters(count));
        prop_assert_eq!(hunt.counts().trials, count);
        prop_assert!(hunt.counts().starts >= count.min(100));
        prop_assert!(hunt.counts().as_written().trials * 2 >= count.min(100));
        prop_assert!(hunt.findings().is_empty());
    }
}
