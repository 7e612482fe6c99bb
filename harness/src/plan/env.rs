//! The `env` factor: the values that the user listed for environment variables.

use super::{Knob, Plan, Rng, Space};
use rand::seq::IndexedRandom;

pub struct EnvKnob;

impl Knob for EnvKnob {
    fn name(&self) -> &'static str {
        "env"
    }

    fn weight(&self, space: &Space) -> f64 {
        if space.env.is_empty() { 0.0 } else { 0.8 }
    }

    fn is_on(&self, plan: &Plan) -> bool {
        !plan.env.is_empty()
    }

    fn clear(&self, plan: &mut Plan) {
        plan.env.clear();
    }

    fn sample(&self, plan: &mut Plan, space: &Space, rng: &mut Rng) {
        for (name, values) in &space.env {
            plan.env.extend(values.choose(rng).map(|value| (name.clone(), value.clone())));
        }
    }

    fn simpler(&self, plan: &Plan) -> Vec<Plan> {
        plan.env.keys().map(|name| plan.changed(|plan| drop(plan.env.remove(name)))).collect()
    }

    fn describe(&self, plan: &Plan, _: &Space) -> Vec<String> {
        let phrase = |(name, value): (&String, &String)| match value.as_str() {
            "" => format!("{name} unset"),
            _ => format!("{name}={value}"),
        };
        plan.env.iter().map(phrase).collect()
    }
}
