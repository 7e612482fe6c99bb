//! The `env` factor: the values that the user listed for environment variables.

use super::{Definition, Domain, Plan, Rng};
use crate::target::Step;
use rand::seq::IndexedRandom;

/// Each variable's value. An empty one unsets it.
pub type Env = std::collections::BTreeMap<String, String>;

pub struct EnvFactor;

impl Definition for EnvFactor {
    fn weight(&self, domain: &Domain) -> f64 {
        if domain.choices.env.is_empty() { 0.0 } else { 0.8 }
    }

    fn sample(&self, plan: &mut Plan, domain: &Domain, rng: &mut Rng) {
        for (name, values) in &domain.choices.env {
            plan.env.extend(values.choose(rng).map(|value| (name.clone(), value.clone())));
        }
    }

    fn simpler(&self, plan: &Plan) -> Vec<Plan> {
        plan.env.keys().map(|name| plan.changed(|plan| drop(plan.env.remove(name)))).collect()
    }

    fn variables(&self, plan: &Plan) -> Vec<(String, String)> {
        plan.env.clone().into_iter().collect()
    }

    fn validate(&self, plan: &Plan, _: &[Step]) -> Result<(), String> {
        let is_unusable = |(name, value): &(&String, &String)| {
            name.is_empty() || name.contains(['=', '\0']) || value.contains('\0')
        };
        match plan.env.iter().find(is_unusable) {
            Some((name, _)) => Err(format!("the plan's variable `{name}` cannot be put in an environment")),
            None => Ok(()),
        }
    }

    fn describe(&self, plan: &Plan, _: &Domain) -> Vec<String> {
        let phrase = |(name, value): (&String, &String)| match value.as_str() {
            "" => format!("{name} unset"),
            _ => format!("{name}={value}"),
        };
        plan.env.iter().map(phrase).collect()
    }
}
