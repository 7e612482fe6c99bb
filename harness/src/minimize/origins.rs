//! Where the lines of a shrunk program come from.

use crate::plan::Plan;
use crate::plan::site::Point;
use std::collections::BTreeMap;

/// For each file that has changed, the number that each of its lines had in an earlier text, or zero.
/// The script's name is empty, as in a site.
#[derive(Clone, Debug, Default)]
pub struct Origins(BTreeMap<String, Vec<u32>>);

impl Origins {
    pub fn of_script(numbers: Vec<u32>) -> Self {
        Self([(String::new(), numbers)].into())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn insert(&mut self, file: String, numbers: Vec<u32>) {
        self.0.insert(file, numbers);
    }

    /// The number that a line had.
    pub fn earlier(&self, file: &str, line: u32) -> u32 {
        let number = |numbers: &Vec<u32>| numbers.get(line.checked_sub(1)? as usize).copied();
        self.0.get(file).map_or(line, |numbers| number(numbers).unwrap_or(0))
    }

    /// The number that an earlier line has now, unless it was cut.
    pub fn later(&self, file: &str, line: u32) -> Option<u32> {
        let Some(numbers) = self.0.get(file) else { return Some(line) };
        numbers.iter().position(|&number| number == line).map(|at| at as u32 + 1)
    }

    /// Leads back through `older` too, which tells where the earlier text's lines come from.
    pub fn through(&self, older: &Self) -> Self {
        let mut all = older.clone();
        for (file, numbers) in &self.0 {
            all.insert(file.clone(), numbers.iter().map(|&line| older.earlier(file, line)).collect());
        }
        all
    }

    /// Moves a plan's pauses from the earlier lines to the present ones, and drops those at lines that were cut.
    pub fn move_pauses(&self, plan: &mut Plan) {
        plan.timing.delays.retain_mut(|delay| {
            let site = &mut delay.site;
            site.point != Point::Line
                || self
                    .later(&site.module, site.offset as u32)
                    .map(|line| site.offset = line.into())
                    .is_some()
        });
    }

    /// The other way.
    pub fn move_pauses_back(&self, plan: &mut Plan) {
        for delay in plan.timing.delays.iter_mut().filter(|delay| delay.site.point == Point::Line) {
            delay.site.offset = self.earlier(&delay.site.module, delay.site.offset as u32).into();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_traced_through_two_rewrites() {
        let (first, mut second) = (Origins::of_script(vec![3, 7, 9]), Origins::of_script(vec![3, 0, 1]));
        second.insert("helper.py".into(), vec![5]);
        let both = second.through(&first);
        assert_eq!([1, 2, 3, 4].map(|line| both.earlier("", line)), [9, 0, 3, 0]);
        assert_eq!([9, 7].map(|line| both.later("", line)), [Some(1), None]);
        assert_eq!((both.earlier("helper.py", 1), both.earlier("other.py", 8)), (5, 8));
    }
}
