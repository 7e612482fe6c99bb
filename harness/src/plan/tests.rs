//! Every way of drawing or simplifying a plan gives one that is safe to run and to store.

use super::order::{inversions, toward_written};
use super::{Rng, *};
use crate::target::{Program, Rules, Script, StepKind, Target};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rand::SeedableRng;

/// Steps with random dependencies on earlier ones. Statements keep their order among themselves.
fn steps() -> impl Strategy<Value = Vec<Step>> {
    let step = (any::<bool>(), prop::collection::vec(any::<prop::sample::Index>(), 0..3));
    prop::collection::vec(step, 1..25).prop_map(|drawn| {
        let mut steps: Vec<Step> = Vec::new();
        for (at, (is_import, picks)) in drawn.into_iter().enumerate() {
            let mut after: Vec<_> = picks.iter().filter(|_| at > 0).map(|pick| pick.index(at)).collect();
            let previous = steps.iter().rposition(|step| step.kind == StepKind::Statement);
            after.extend(previous.filter(|_| !is_import));
            let kind = if is_import { StepKind::Import } else { StepKind::Statement };
            steps.push(Step {
                line: at as u32 + 1,
                source: format!("s{at}"),
                kind,
                after,
                ..Step::default()
            });
        }
        steps
    })
}

fn domain(steps: Vec<Step>, vary: &[Factor]) -> FrozenDomain {
    let program = Program::Script(Script::default());
    let target = Target {
        program,
        steps,
        folder: "/".into(),
        rules: Rules::default(),
        obstacle: None,
        replaces_new: false,
        notes: Vec::new(),
    };
    let choices =
        Choices { env: vec![("MODE".into(), vec!["a".into(), String::new()])], ..Choices::of(vary) };
    let known = Knowledge { concurrent: true, ..Knowledge::default() };
    Domain::new(&target, &choices, &Capabilities::default(), &known).frozen()
}

/// A start, one near it, a parent and its fork, and the first one's simplifications.
fn plans(domain: &FrozenDomain, seed: u64) -> Vec<Plan> {
    let (domain, rng) = (&domain.get(), &mut Rng::seed_from_u64(seed));
    let (start, parent) = (Plan::sample(domain, rng), Plan::sample_parent(domain, rng));
    let fork = parent.sample_fork(domain.factors(), seed as usize % domain.steps.len(), domain, rng);
    let mut plans: Vec<_> =
        start.factors().iter().flat_map(|factor| factor.definition().simpler(&start)).collect();
    plans.extend([start.nudged(domain, rng), start, parent, fork]);
    plans
}

#[test]
fn every_order_of_free_imports_is_drawn() {
    let import = Step { kind: StepKind::Import, ..Step::default() };
    let (domain, rng) = (domain(vec![import; 4], &[Factor::Order]), &mut Rng::seed_from_u64(1));
    let orders: std::collections::HashSet<_> =
        (0..2000).map(|_| Plan::sample(&domain.get(), rng).sequence(4)).collect();
    assert_eq!(orders.len(), 24);
}

#[test]
fn tunables_keep_within_what_the_machine_bears() {
    let (domain, rng) = (domain(Vec::new(), &[Factor::Alloc]), &mut Rng::seed_from_u64(1));
    let mut drawn = |glibc| -> Vec<_> {
        let domain = Domain { can: &Capabilities { glibc, ..Capabilities::default() }, ..domain.get() };
        (0..2000).map(|_| Plan::sample(&domain, rng).alloc.tunables).collect()
    };
    let deepest =
        [28, 30].map(|glibc| drawn(glibc).iter().filter_map(|it| it.get("tcache_count").copied()).max());
    assert_eq!(deepest, [Some(127), Some(1000)]);
    assert!(drawn(36).iter().all(|it| it.contains_key("mmap_threshold") == it.contains_key("mmap_max")));
}

#[test]
fn a_stored_order_must_list_every_step_once() {
    let plan = Plan { order: order::Order { steps: vec![0, 0], ..Default::default() }, ..Plan::default() };
    assert!(plan.validate(&[Step::default(), Step::default()]).unwrap_err().contains("once"));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn reordering_respects_every_dependency(steps in steps(), seed: u64) {
        for plan in plans(&domain(steps.clone(), &Factor::ALL), seed) {
            prop_assert_eq!(plan.validate(&steps), Ok(()));
            let order = plan.sequence(steps.len());
            for (at, &step) in order.iter().enumerate() {
                prop_assert!(steps[step].after.iter().all(|earlier| order[..at].contains(earlier)));
            }
        }
    }

    #[test]
    fn a_fork_changes_nothing_that_has_already_happened(steps in steps(), seed: u64) {
        let (len, domain, rng) = (steps.len(), domain(steps, &Factor::ALL), &mut Rng::seed_from_u64(seed));
        let (parent, done) = (Plan::sample_parent(&domain.get(), rng), seed as usize % (len + 1));
        let fork = parent.sample_fork(domain.get().factors(), done, &domain.get(), rng);
        prop_assert_eq!(&fork.sequence(len)[..done], &parent.sequence(len)[..done]);
        prop_assert_eq!(fork.variables(), parent.variables());
        prop_assert_eq!((fork.layout, fork.alloc.tunables), (parent.layout, parent.alloc.tunables));
    }

    #[test]
    fn only_allowed_factors_are_drawn(
        steps in steps(),
        vary in prop::sample::subsequence(Factor::ALL.to_vec(), 0..=3),
        seed: u64,
    ) {
        for plan in plans(&domain(steps, &vary), seed) {
            prop_assert!(plan.factors().iter().all(|factor| vary.contains(factor)));
        }
    }

    #[test]
    fn the_seed_fixes_the_plans_and_they_survive_storage(steps in steps(), seed: u64) {
        let domain = domain(steps, &Factor::ALL);
        let stored = |plan: &Plan| toml::from_str::<Plan>(&toml::to_string(plan).unwrap()).unwrap();
        prop_assert_eq!(plans(&domain, seed).iter().map(stored).collect::<Vec<_>>(), plans(&domain, seed));
    }

    #[test]
    fn each_swap_toward_the_written_order_undoes_one_inversion(
        order in Just((0..12).collect::<Vec<usize>>()).prop_shuffle(),
        swaps in 0..70usize,
    ) {
        let left = inversions(&toward_written(&order, swaps)).len();
        prop_assert_eq!(left, inversions(&order).len().saturating_sub(swaps));
    }
}
