//! Where in a row of revisions a failure rate rose, given noisy counts at some of them.
//!
//! The model has one unknown rate before the change and a higher one from it on. Beforehand, no rise
//! at all is as likely as a rise, every place is as likely as any other, and rates are spread over
//! a grid of log-odds that leans toward neither end.

use super::Tally;
use std::sync::LazyLock;

/// Each rate's logarithm, that of its complement, and its prior weight.
static RATES: LazyLock<Vec<[f64; 3]>> = LazyLock::new(|| {
    let rate = |step: i32| 1.0 / (1.0 + (f64::from(-step) * 0.3).exp());
    let weight = |step: i32| (rate(step) * rate(-step)).powf(0.25);
    let total: f64 = (-38..=24).map(weight).sum();
    (-38..=24).map(|step| [rate(step).ln(), rate(-step).ln(), weight(step) / total]).collect()
});

/// For each revision, the probability that it is the first bad one. The first revision is known to
/// be good, so its place holds the probability that the rate never rose.
pub fn first_bad(tallies: &[Tally]) -> Vec<f64> {
    let mut total = Tally::default();
    tallies.iter().for_each(|&tally| total += tally);
    // Two rates are in rising order half the time, which the prior makes up for.
    let prior = (2.0 / (tallies.len() - 1) as f64).ln();
    let mut logs = vec![log_likelihoods(total).fold(f64::NEG_INFINITY, log_add)];
    let (mut before, mut rise) = (Tally::default(), None);
    for &tally in &tallies[..tallies.len() - 1] {
        before += tally;
        let after =
            Tally { trials: total.trials - before.trials, failures: total.failures - before.failures };
        rise = rise.filter(|_| tally.trials == 0).or_else(|| Some(log_rise(before, after) + prior));
        logs.extend(rise);
    }
    let sum = logs.iter().copied().fold(f64::NEG_INFINITY, log_add);
    logs.iter().map(|log| (log - sum).exp()).collect()
}

fn log_likelihoods(tally: Tally) -> impl Iterator<Item = f64> {
    let (failures, passes) = (tally.failures as f64, tally.passes() as f64);
    RATES.iter().map(move |[fail, pass, weight]| failures * fail + passes * pass + weight.ln())
}

/// Summed over every pair of a lower rate and a higher one.
fn log_rise(before: Tally, after: Tally) -> f64 {
    let (mut lower, mut sum) = (f64::NEG_INFINITY, f64::NEG_INFINITY);
    for (low, high) in log_likelihoods(before).zip(log_likelihoods(after)) {
        sum = log_add(sum, lower + high);
        lower = log_add(lower, low);
    }
    sum
}

fn log_add(a: f64, b: f64) -> f64 {
    let (small, large) = if a < b { (a, b) } else { (b, a) };
    if large - small < 40.0 { large + (small - large).exp().ln_1p() } else { large }
}
