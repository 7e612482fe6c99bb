//! Progress on standard error: a live bar on a terminal, and sparse lines anywhere else.

use crate::report::printable;
use crate::search::{Observer, Trial};
use indicatif::{ProgressBar, ProgressStyle};
use signal_hook::consts::{SIGINT, SIGTERM};
use std::cell::{Cell, RefCell};
use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

const REDRAW: Duration = Duration::from_millis(100);
const LINE_EVERY: Duration = Duration::from_secs(15);
const BAR_STEPS: u64 = 1000;

pub struct Progress {
    interrupted: Arc<AtomicBool>,
    bar: ProgressBar,
    shows_notes: bool,
    /// The limits of the first phase. Later ones have none to show.
    limits: Cell<(Option<u64>, Option<Duration>)>,
    phase: RefCell<String>,
    trials: Cell<u64>,
    failures: Cell<u64>,
    began: Instant,
    shown: Cell<Instant>,
}

const HUNTING: &str = "hunting";

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("a valid template").progress_chars("=> ")
}

impl Progress {
    /// Also makes the first Ctrl-C end the search in good order, and the second end it at once.
    pub fn start(iters: Option<u64>, time: Option<Duration>) -> io::Result<Self> {
        let interrupted = Arc::new(AtomicBool::new(false));
        for signal in [SIGINT, SIGTERM] {
            signal_hook::flag::register_conditional_shutdown(
                signal,
                super::Exit::Interrupted as i32,
                interrupted.clone(),
            )?;
            signal_hook::flag::register(signal, interrupted.clone())?;
        }
        let bar = ProgressBar::new(BAR_STEPS)
            .with_style(style("{elapsed:>4} [{bar:24}] {wide_msg}"))
            .with_message(HUNTING);
        if !bar.is_hidden() {
            bar.enable_steady_tick(REDRAW);
        }
        let began = Instant::now();
        Ok(Self {
            interrupted,
            bar,
            shows_notes: true,
            limits: Cell::new((iters, time)),
            phase: RefCell::new(HUNTING.into()),
            trials: Cell::new(0),
            failures: Cell::new(0),
            began,
            shown: Cell::new(began),
        })
    }

    /// For a command that puts each note with the result that it belongs to.
    pub fn without_notes(mut self) -> Self {
        self.shows_notes = false;
        self
    }

    /// Takes the bar away while something else is printed.
    pub fn aside(&self, print: impl FnOnce()) {
        self.bar.suspend(print);
    }

    fn say(&self, text: &str) {
        self.bar.suspend(|| {
            _ = writeln!(io::stderr(), "[{:>4} s] {}", self.began.elapsed().as_secs(), printable(text))
        });
    }

    /// For trials that are counted elsewhere.
    pub fn count(&self, trials: u64, failures: u64) {
        self.trials.set(trials);
        self.failures.set(failures);
        self.show_if_due();
    }

    fn show_if_due(&self) {
        if self.shown.get().elapsed() >= if self.bar.is_hidden() { LINE_EVERY } else { REDRAW } {
            self.shown.set(Instant::now());
            self.show();
        }
    }

    fn show(&self) {
        let status =
            format!("{}: {} trials, {} failed", self.phase.borrow(), self.trials.get(), self.failures.get());
        if self.bar.is_hidden() {
            return self.say(&status);
        }
        let (iters, time) = self.limits.get();
        let by_count = iters.map_or(0.0, |iters| self.trials.get() as f64 / iters as f64);
        let by_time = time.map_or(0.0, |time| self.began.elapsed().div_duration_f64(time));
        self.bar.set_position((by_count.max(by_time) * BAR_STEPS as f64) as u64);
        self.bar.set_message(status);
    }
}

impl Observer for Progress {
    fn is_interrupted(&self) -> bool {
        self.interrupted.load(Ordering::Relaxed)
    }

    fn trial(&self, trial: &Trial) -> io::Result<()> {
        if trial.purpose.is_hunt() || *self.phase.borrow() != HUNTING {
            self.trials.set(self.trials.get() + 1);
            self.failures.set(self.failures.get() + u64::from(trial.failure().is_some()));
        }
        self.show_if_due();
        Ok(())
    }

    fn phase(&self, text: &str) {
        self.phase.replace(text.into());
        self.trials.set(0);
        self.failures.set(0);
        self.bar.set_style(style("{elapsed:>4} {spinner} {wide_msg}"));
        self.bar.set_message(text.to_owned());
    }

    fn note(&self, text: &str) {
        if self.shows_notes {
            self.say(text);
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
