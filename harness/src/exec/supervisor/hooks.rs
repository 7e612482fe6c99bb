//! Chooses the agent's hooks for a trial, and tells each what to do.

use crate::exec::{Probe, Request, Topic};
use crate::plan::after_imports;
use crate::plan::site::{Point, Role, Site};
use crate::plan::timing::{MAX_MICROS, Scatter, TASK_POINTS};
use crate::target::Target;
use serde_json::{Value, json};

macro_rules! modules {
    ($($name:literal),*) => {
        json!({ $(concat!("stressrun_", $name): include_str!(concat!("../../../agent/stressrun_", $name, ".py"))),* })
    };
}

/// The text of each module, by its name.
pub fn texts() -> Value {
    modules!("sites", "lines", "accesses", "record", "collector", "signals", "tasks", "foreign", "scout")
}

fn listed(site: &Site, visit: Option<u32>, amount: u32) -> Value {
    json!([site.module, site.offset, site.thread == Role::Main, visit, amount])
}

/// For each hook: the steps that run before it is installed, the modules that it needs, and its orders.
pub fn orders(target: &Target, request: &Request) -> Vec<Value> {
    let (plan, timing, steps) = (&request.plan, &request.plan.timing, target.steps.len());
    let (onset, mut hooks) = (plan.steps_before_onset(steps).unwrap_or(0), Vec::new());
    let mut add = |at: usize, modules: &[&str], orders: Value| {
        hooks.push(json!([at, Vec::from_iter(modules.iter().map(|it| format!("stressrun_{it}"))), orders]))
    };
    let pauses = |point: Point, scatter: Option<Scatter>| {
        let delays = Vec::from_iter(timing.delays_at(point).map(|it| listed(&it.site, it.visit, it.micros)));
        json!({
            "point": point,
            "scatter": scatter,
            "delays": delays,
            "budget": timing.budget_micros(),
            "records": request.probe == Probe::Trace,
            "observes": request.observes(Topic::Handler),
        })
    };
    if request.logs_imports() {
        let sequence = plan.sequence(steps);
        let marks = [after_imports(&sequence, &target.steps), sequence.len()];
        add(onset, &["scout"], json!({"steps": (request.probe == Probe::Sites).then_some(marks)}));
    }
    if request.probe == Probe::Trace {
        add(onset, &["sites", "accesses", "record", "lines"], pauses(Point::Line, timing.lines));
    } else if timing.pauses_at_lines() {
        add(onset, &["sites", "lines"], pauses(Point::Line, timing.lines));
    }
    if timing.awaits_signals() {
        add(onset, &["sites", "signals"], pauses(Point::Signal, timing.signals));
    }
    if timing.delays_tasks() {
        // Programs put timeouts around whole chains of awaits, so all delays together get the time of one pause.
        // A late loop would also undo what a late job or descriptor does, so a seed chooses one kind of point.
        let is_chosen =
            |scatter: &Scatter, point| TASK_POINTS[scatter.seed as usize % TASK_POINTS.len()] == point;
        let points = TASK_POINTS.map(|point| pauses(point, timing.tasks.filter(|it| is_chosen(it, point))));
        add(onset, &["sites", "tasks"], json!({"points": points, "budget": MAX_MICROS}));
    }
    if !crate::plan::is_default(&plan.gc) {
        let collections =
            plan.gc.collections.iter().map(|it| listed(&it.site, it.visit, it.generation.into()));
        let orders = json!({
            "thresholds": plan.gc.thresholds,
            "scatter": plan.gc.scatter,
            "listed": Vec::from_iter(collections),
            "frees_nothing": request.frees_nothing,
            "observes": request.observes(Topic::Collection),
        });
        add(onset, &["sites", "collector"], orders);
    }
    if request.observes(Topic::CutValue) {
        add(0, &["sites", "foreign"], Value::Null);
    }
    hooks
}
