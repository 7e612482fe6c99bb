//! How often a finding showed with one step before another.
//!
//! Only fresh starts whose factors were drawn independently count: forks share their parent's luck,
//! and the other starts were chosen for being near a failure.

use crate::engine::Purpose;
use crate::results::summary::Summary;
use crate::stats::Tally;
use crate::store::history::{self, Signatures};
use crate::store::{RunFolder, StoreError};

/// Pairs are counted among this many steps, imports first, and shown for the most telling few.
const MAX_COUNTED: usize = 48;
const MAX_SHOWN: usize = 8;

#[derive(Default)]
pub struct Grid {
    /// In their written order. Empty where no order was varied.
    pub steps: Vec<usize>,
    /// `cells[a][b]` is of the starts that ran `steps[a]` before `steps[b]`. It is empty where
    /// they never ran the other way round.
    pub cells: Vec<Vec<Cell>>,
}

#[derive(Clone, Copy)]
pub struct Cell {
    pub tally: Tally,
    /// Whether it has the clearest lead over its opposite order. With no real lead, under 1% of grids
    /// have such a cell. Lesser leads are not marked, since steps that move together share the blame.
    pub stands_out: bool,
}

/// One for each finding.
pub fn grids(
    folder: &RunFolder,
    summary: &Summary,
    signatures: &Signatures,
) -> Result<Vec<Grid>, StoreError> {
    let mut counted: Vec<_> = (0..summary.steps.len()).collect();
    let is_import =
        |step: usize| ["import ", "from "].iter().any(|it| summary.steps[step].source.starts_with(it));
    counted.sort_by_key(|&step| !is_import(step));
    counted.truncate(MAX_COUNTED);
    counted.sort_unstable();
    let blank = vec![vec![0_u64; counted.len()]; counted.len()];
    let (mut starts, mut failures) = (blank.clone(), vec![blank; summary.findings.len()]);
    if counted.len() > 1 && !failures.is_empty() {
        history::read::<StoreError>(folder, |trial| {
            if trial.purpose == Purpose::Random {
                let order = trial.plan.sequence(summary.steps.len());
                let order: Vec<_> =
                    order.iter().filter_map(|step| counted.binary_search(step).ok()).collect();
                add(&mut starts, &order);
                let finding = |id| summary.findings.iter().position(|it| it.ids().any(|known| known == id));
                signatures
                    .id_of(&trial)
                    .and_then(finding)
                    .into_iter()
                    .for_each(|at| add(&mut failures[at], &order));
            }
            Ok(())
        })?;
    }
    Ok(failures.iter().map(|failures| grid(&counted, &starts, failures)).collect())
}

fn add(counts: &mut [Vec<u64>], order: &[usize]) {
    for (at, &early) in order.iter().enumerate() {
        order[at + 1..].iter().for_each(|&late| counts[early][late] += 1);
    }
}

fn grid(counted: &[usize], starts: &[Vec<u64>], failures: &[Vec<u64>]) -> Grid {
    let tally = |a: usize, b: usize| Tally { trials: starts[a][b], failures: failures[a][b] };
    let chance = |a, b| tally(a, b).chance_of_lead_over(tally(b, a));
    let all = (0..counted.len()).flat_map(|a| (0..counted.len()).map(move |b| (a, b)));
    let swapped = all.filter(|&(a, b)| starts[a][b] > 0 && starts[b][a] > 0);
    let mut pairs: Vec<_> = swapped.map(|(a, b)| (chance(a, b), [a, b])).collect();
    pairs.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut shown = Vec::new();
    for step in pairs.iter().flat_map(|(_, pair)| *pair) {
        if shown.len() < MAX_SHOWN && !shown.contains(&step) {
            shown.push(step);
        }
    }
    shown.sort_unstable();
    if failures.iter().flatten().all(|&count| count == 0) {
        return Grid::default();
    }
    let clearest = pairs.first().map(|(chance, _)| *chance).filter(|&it| it < 0.01 / pairs.len() as f64);
    let cell = |a: usize, b: usize| Cell {
        tally: if starts[b][a] > 0 { tally(a, b) } else { Tally::default() },
        stands_out: Some(chance(a, b)) == clearest,
    };
    Grid {
        cells: shown.iter().map(|&a| shown.iter().map(|&b| cell(a, b)).collect()).collect(),
        steps: shown.iter().map(|&at| counted[at]).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_guilty_order_stands_out_and_a_fixed_step_is_left_off() {
        let (mut starts, mut failures) = (vec![vec![0; 4]; 4], vec![vec![0; 4]; 4]);
        for order in
            [[0, 1, 2, 3], [0, 2, 1, 3], [1, 0, 2, 3], [1, 2, 0, 3], [2, 0, 1, 3], [2, 1, 0, 3]].repeat(3)
        {
            add(&mut starts, &order);
            if order.iter().position(|&step| step == 2) < order.iter().position(|&step| step == 0) {
                add(&mut failures, &order);
            }
        }
        let grid = grid(&[10, 11, 12, 13], &starts, &failures);
        assert_eq!(grid.steps, [10, 11, 12]);
        assert_eq!([grid.cells[2][0].tally.to_string(), grid.cells[0][2].tally.to_string()], ["9/9", "0/9"]);
        assert!(grid.cells[2][0].stands_out);
        assert_eq!(grid.cells.iter().flatten().filter(|cell| cell.stands_out).count(), 1);
    }
}
