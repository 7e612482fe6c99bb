//! The part of the `order` factor that moves an import within a function or another block.

use crate::plan::Rng;
use crate::target::Step;
use crate::target::outline::Nested;
use rand::seq::IteratorRandom;
use serde::{Deserialize, Serialize};

/// One move can put any two statements of a block in the other order. Lines count from the step's
/// first, which is 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Move {
    pub step: usize,
    pub first: u32,
    pub last: u32,
    /// The line that the import goes in front of.
    pub to: u32,
}

/// The places that import `at` of a block can go without passing what it is tied to.
fn places(block: &[Nested], at: usize) -> impl Iterator<Item = u32> {
    let earlier =
        (0..at).rev().take_while(move |other| !block[at].after.contains(other) && !block[*other].keep);
    let later = (at + 1..block.len())
        .take_while(move |&other| !block[other].after.contains(&at) && !block[other].keep);
    earlier.map(|other| block[other].first).chain(later.map(|other| block[other].last + 1))
}

fn moves(steps: &[Step]) -> impl Iterator<Item = Move> {
    let blocks = steps
        .iter()
        .enumerate()
        .flat_map(|(step, of)| of.blocks.iter().map(move |block| (step, &block.statements)));
    blocks.flat_map(|(step, block)| {
        let imports = block.iter().enumerate().filter(|(_, statement)| statement.import && !statement.keep);
        imports.flat_map(move |(at, &Nested { first, last, .. })| {
            places(block, at).map(move |to| Move { step, first, last, to })
        })
    })
}

impl Move {
    pub fn is_possible(steps: &[Step]) -> bool {
        moves(steps).next().is_some()
    }

    pub fn sample(steps: &[Step], rng: &mut Rng) -> Option<Self> {
        moves(steps).choose(rng)
    }

    /// Moves the items that stand for the step's lines.
    pub fn apply<T>(self, mut lines: Vec<T>) -> Vec<T> {
        let (first, end, to) = (self.first as usize, self.last as usize + 1, self.to as usize);
        if first < end
            && let Some(span) = lines.get_mut(first.min(to)..end.max(to))
        {
            if to < first { span.rotate_right(end - first) } else { span.rotate_left(end - first) }
        }
        lines
    }

    /// Rules out this move and those beyond it.
    pub fn forbid(self, steps: &mut [Step]) {
        for block in steps[self.step].blocks.iter_mut().map(|block| &mut block.statements) {
            let moved = block
                .iter()
                .position(|statement| (statement.first, statement.last) == (self.first, self.last));
            let is_passed = |other: &Nested| {
                if self.to < self.first { other.first == self.to } else { other.last + 1 == self.to }
            };
            if let (Some(moved), Some(passed)) = (moved, block.iter().position(is_passed)) {
                block[moved.max(passed)].after.push(moved.min(passed));
            }
        }
    }

    pub fn describe(self, steps: &[Step]) -> String {
        let step = &steps[self.step];
        let import = step.source.lines().nth(self.first as usize).unwrap_or_default().trim();
        match self.to < self.first {
            true => format!("`{import}` before line {}", step.line + self.to),
            false => format!("`{import}` after line {}", step.line + self.to - 1),
        }
    }
}
