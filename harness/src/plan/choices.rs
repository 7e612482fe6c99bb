//! What the user lets plans vary.

use super::Factor;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Choices {
    pub vary: Vec<Factor>,
    /// Variables, each with the values to try.
    pub env: Vec<(String, Vec<String>)>,
    /// The CPU models to emulate.
    pub cpus: Vec<String>,
}

impl Default for Choices {
    fn default() -> Self {
        Self::of(&Factor::ALL)
    }
}

impl Choices {
    pub fn of(vary: &[Factor]) -> Self {
        Self { vary: vary.into(), env: Vec::new(), cpus: Vec::new() }
    }

    /// A factor that was given values, and yet is not varied.
    pub fn wasted(&self) -> Option<Factor> {
        let given = [(Factor::Env, self.env.len()), (Factor::Cpu, self.cpus.len())];
        given.into_iter().find(|(factor, values)| *values > 0 && !self.vary.contains(factor)).map(|it| it.0)
    }
}
