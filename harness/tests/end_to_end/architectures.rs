//! What is particular to an architecture, and cases that travel between them.

use crate::support::{IS_ARM, Sandbox, items, text};

#[test]
fn a_case_from_the_other_architecture_runs_and_says_what_is_lost() {
    let (other, model) = if IS_ARM { ("x86-64", "Nehalem") } else { ("aarch64", "cortex-a53") };
    let case = format!(
        "format = 1
architecture = '{other}'
target.command = ['false']
plan.cpu = '{model}'
plan.layout.stack = 64
"
    );
    let replay = Sandbox::new()
        .with("case.toml", case)
        .stressrun(&["replay", "--json", "-n", "2", "."])
        .exits(1)
        .json();
    let note = items(&replay["notes"]).iter().map(text).find(|note| note.contains(other)).unwrap();
    assert!(note.contains(model) && note.contains("its memory layout"), "{note}");
}

/// Each atomic operation is a load-exclusive and a store-exclusive on ARM, with no helper function in between.
const TICKETS: &str = "
#include <assert.h>
#include <pthread.h>
#include <stdatomic.h>
static atomic_int left = 1, sold;
static void *sell(void *unused) {
    if (atomic_fetch_add(&left, 0) > 0) {
        atomic_fetch_sub(&left, 1);
        atomic_fetch_add(&sold, 1);
    }
    return unused;
}
int main(void) {
    pthread_t a, b;
    pthread_create(&a, 0, sell, 0);
    pthread_create(&b, 0, sell, 0);
    pthread_join(a, 0);
    pthread_join(b, 0);
    assert(sold == 1);
}";

#[test]
fn a_race_between_atomic_operations_is_told() {
    let sandbox = Sandbox::new().with("main.c", TICKETS);
    let helpers: &[_] = if IS_ARM { &["-mno-outline-atomics", "-moutline-atomics"] } else { &["-O2"] };
    for flag in helpers {
        sandbox.program("cc", &["-g", "-O2", flag, "-pthread", "-o", "main", "main.c"]).exits(0);
        let summary =
            sandbox.hunt("--vary timing --time 4m --max-failures 1 --", &["./main"]).exits(1).json();
        assert_eq!(summary["findings"][0]["race"]["variable"], "left", "{flag}: {summary:#}");
    }
}
