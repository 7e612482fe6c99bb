//! The scheduler opens any window on purpose, replays it, and never makes a correct program fail.

use crate::support::{Sandbox, Specimen, Twin, items, number, repository, text};
use serde_json::Value;

const UNTIL_FOUND: &str = "--vary timing --time 4m --max-failures 1";

fn answer(specimen: &Specimen) -> Value {
    specimen.hunt(UNTIL_FOUND).exits(1).json()["findings"][0].clone()
}

fn story(finding: &Value) -> Vec<&str> {
    items(&finding["race"]["story"]).iter().map(|turn| text(&turn["text"])).collect()
}

fn scheduled_trials(sandbox: &Sandbox) -> usize {
    sandbox.read("run/trials.jsonl").lines().filter(|line| line.contains("\"schedule\"")).count()
}

#[test]
fn a_window_of_one_instruction_is_opened_told_and_guarded() {
    let specimen = Specimen::new("lost_increment", Twin::Buggy);
    let (finding, sandbox) = (answer(&specimen), &specimen.sandbox);
    assert_eq!(finding["race"]["variable"], "meter::served", "{finding:#}");
    let accesses = items(&finding["race"]["accesses"]);
    assert_eq!(accesses.iter().map(|it| &it["write"]).collect::<Vec<_>>(), [false, true, true]);
    assert!(accesses[0]["thread"] == accesses[2]["thread"] && accesses[0]["thread"] != accesses[1]["thread"]);
    assert!(accesses.iter().all(|it| it["frames"][0]["line"] == 16), "{finding:#}");

    let case = text(&finding["minimal"]["case"]);
    let replay = sandbox.stressrun(&["replay", case, "--json", "-n", "40"]).exits(1).json();
    assert_eq!(number(&replay["matching"]), 40);
    let page = sandbox.stressrun(&["report", case, "--format", "html"]).exits(0).stdout;
    assert!(page.contains("The threads side by side"));

    let targets = repository().join("targets");
    let (include, source) = (format!("-I{}", targets.display()), targets.join("lost_increment/main.c"));
    for (flag, status) in [("-O0", 1), ("-DFIXED", 0)] {
        sandbox
            .program("cc", &["-g", "-pthread", flag, &include, source.to_str().unwrap(), "-o", "main"])
            .exits(0);
        sandbox.stressrun(&["check", case]).exits(status);
    }
}

#[test]
fn a_lost_wake_up_is_told_with_the_notification_that_came_too_early() {
    let finding = answer(&Specimen::new("lost_wakeup", Twin::Buggy));
    let place = |words: &str| story(&finding).iter().position(|step| step.starts_with(words));
    let (notice, wait) = (place("calls pthread_cond_signal"), place("calls pthread_cond_wait"));
    assert!(notice.is_some() && notice < wait, "{finding:#}");
}

const LIBRARY: &str = "
static int taken;
void take(void) { taken++; }
int count(void) { return taken; }";
const CALLS_LIBRARY_ONCE: &str = "
#include <assert.h>
#include <pthread.h>
void take(void);
int count(void);
static void *work(void *unused) { take(); return unused; }
int main(void) {
    pthread_t worker;
    pthread_create(&worker, 0, work, 0);
    take();
    pthread_join(worker, 0);
    assert(count() == 2);
}";

#[test]
fn a_race_in_the_first_call_of_a_lazily_bound_function_is_told_with_both_callers() {
    let sandbox = Sandbox::new().with("count.c", LIBRARY).with("main.c", CALLS_LIBRARY_ONCE);
    sandbox.program("cc", &["-O2", "-shared", "-fPIC", "count.c", "-o", "libcount.so"]).exits(0);
    let link = ["-g", "-pthread", "main.c", "-L.", "-lcount", "-Wl,-z,lazy,-rpath,$ORIGIN", "-o", "main"];
    sandbox.program("cc", &link).exits(0);
    let summary = sandbox.hunt(UNTIL_FOUND, &["--", "./main"]).exits(1).json();
    let story = story(&summary["findings"][0]);
    for caller in ["work (main.c:6)", "main (main.c:10)"] {
        let side = format!("in take (libcount.so) under {caller}");
        assert!(story.iter().any(|step| step.ends_with(&side)), "{summary:#}");
    }
}

/// The recursion uses up a survey's steps, so only the crash itself tells where the window is.
const FAR_IN: &str = "
#include <pthread.h>
#include <unistd.h>
static int value, *volatile shared = &value;
static int prelude(int depth) { return depth ? prelude(depth - 1) + prelude(depth - 1) : 0; }
static void *work(void *unused) {
    prelude(16);
    while (shared) *shared += 1;
    return unused;
}
int main(void) {
    pthread_t worker;
    pthread_create(&worker, 0, work, 0);
    usleep(3000);
    shared = 0;
    return pthread_join(worker, 0);
}";

#[test]
fn a_window_that_no_survey_reaches_is_found_from_the_crash() {
    let sandbox = Sandbox::new().with_program(FAR_IN);
    let summary = sandbox.hunt(UNTIL_FOUND, &["--", "./main"]).exits(1).json();
    assert_eq!(summary["findings"][0]["race"]["variable"], "shared", "{summary:#}");
}

#[test]
fn a_long_hunt_turns_to_guided_searches_and_a_correct_program_passes_them() {
    let specimen = Specimen::new("lost_increment", Twin::Fixed);
    specimen.hunt("--vary timing --iters 1200 --out run").exits(0);
    let log = specimen.sandbox.read("run/trials.jsonl");
    assert!(log.lines().any(|line| line.contains("\"guided\"") && line.contains("\"switches\"")));
}

#[test]
fn threads_that_spin_poll_block_fork_and_take_signals_pass() {
    let specimen = Specimen::new("unruly_threads", Twin::Fixed);
    let summary = specimen.hunt("--vary timing --iters 150 --out run").exits(0).json();
    assert_eq!(items(&summary["artefacts"]), [] as [Value; 0]);
    assert!(scheduled_trials(&specimen.sandbox) > 0);
}

/// A case may be replayed on another build, in which its offsets lie anywhere.
#[test]
fn a_point_at_every_byte_of_the_code_does_no_harm() {
    let sandbox = Specimen::new("unruly_threads", Twin::Fixed).sandbox;
    let offsets: Vec<_> = (0x1000..0x2000).collect();
    let case = format!(
        "format = 1\n[target]\ncommand = [{:?}]\n[plan.timing.schedule]\n\
         search = {{ seed = 1, strategy = \"pos\" }}\naccesses.main = {offsets:?}\n",
        sandbox.path().join("main")
    );
    let replay = sandbox.with("case/case.toml", case);
    assert_eq!(
        number(&replay.stressrun(&["replay", "case", "--json", "-n", "3"]).exits(0).json()["trials"]),
        3
    );
}

/// The worker does its work in a few milliseconds, but makes so many calls that tracing them takes far longer.
const DEADLINE: &str = "
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>
static atomic_int is_done;
static void *work(void *unused) {
    for (int i = 0; i < 40000; i++) getpid();
    is_done = 1;
    return unused;
}
int main(void) {
    pthread_t worker;
    pthread_create(&worker, 0, work, 0);
    for (int waited = 0; !is_done; waited++) {
        if (waited == 3000) return 1;
        usleep(1000);
    }
    return pthread_join(worker, 0);
}";

#[test]
fn a_program_that_is_too_long_for_the_scheduler_gets_pauses_and_a_note() {
    let sandbox = Sandbox::new().with_program(DEADLINE);
    let summary = sandbox.hunt("--vary timing --iters 400 --out run", &["--", "./main"]).exits(0).json();
    let is_noted = items(&summary["notes"]).iter().any(|note| text(note).contains("one thread at a time"));
    assert!(is_noted, "{summary:#}");
    assert!(scheduled_trials(&sandbox) < 10);
}
