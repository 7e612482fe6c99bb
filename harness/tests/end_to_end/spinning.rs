//! A loop that can never end is recognized without a timeout, and one that can is left alone.

use crate::support::{Sandbox, items, text};

#[test]
fn a_program_that_always_spins_ends_with_its_loop_named() {
    for body in ["", "sched_yield();"] {
        let source = format!(
            "#include <pthread.h>\n#include <sched.h>\nvolatile int is_ready;\n\
             void *await(void *unused) {{ while (!is_ready) {{ {body} }} return unused; }}\n\
             int main(void) {{ pthread_t it; pthread_create(&it, 0, await, 0); pthread_join(it, 0); is_ready = 1; }}"
        );
        let sandbox = Sandbox::new().with_program(&source);
        let summary =
            sandbox.hunt("-n 2 --vary none --no-shrink --budget 4m --", &["./main"]).exits(1).json();
        let finding = &summary["findings"][0];
        assert_eq!(
            (text(&finding["kind"]), text(&finding["title"])),
            ("hang", "endless loop"),
            "{summary:#}"
        );
        let cause = &finding["causes"][0];
        assert!(
            cause["confirmed"] == true && text(&cause["summary"]).contains("spins in await"),
            "{cause:#}"
        );
    }
}

#[test]
#[ignore = "takes half a minute"]
fn an_event_loop_that_nothing_can_wake_is_deadlocked_and_one_that_listens_is_not() {
    let script = "import asyncio, sys\nasync def main():\n    if sys.argv[1:]:\n        server = await asyncio.start_server(print, '127.0.0.1')\n    await asyncio.Event().wait()\nasyncio.run(main())\n";
    let sandbox = Sandbox::new().with("idle.py", script);
    for (target, timeout, title) in
        [(&["idle.py"][..], "1h", "deadlock"), (&["idle.py", "listen"], "2s", "timeout")]
    {
        let summary = sandbox
            .hunt(&format!("-n 1 --vary none --no-shrink --timeout {timeout}"), target)
            .exits(1)
            .json();
        assert_eq!(summary["findings"][0]["title"], title);
    }
}

/// Each loop leaves the general registers as they were, for long enough to be tested.
const LOOPS: &str = r#"
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>
volatile sig_atomic_t is_done;
volatile long count;
void finish(int unused) { is_done = 1; }
void *sleeper(void *unused) { usleep(700000); is_done = 1; return unused; }
int main(int argc, char **argv) {
    pthread_t thread;
    switch (argv[1][0]) {
#ifdef __aarch64__
    case 'm': while (++count < 400000000) {} break;
    case 'f': for (double it = 0; it < 1e8; it++) __asm__ volatile("" : "+w"(it)); break;
#else
    case 'm': while (1) __asm__ goto("incq %0; cmpq $400000000, %0; je %l[counted]" : "+m"(count) : : "cc" : counted); counted: break;
    case 'f': for (double it = 0; it < 6e8; it++) __asm__ volatile("" : "+x"(it)); break;
#endif
    case 'c': for (time_t end = time(0) + 2; time(0) < end;) {} break;
    case 't': signal(SIGVTALRM, finish); setitimer(ITIMER_VIRTUAL, &(struct itimerval){.it_value.tv_usec = 700000}, 0); while (!is_done) {} break;
    case 'a': if (!fork()) for (ualarm(700000, 0);;) {} wait(0); break;
    case 'w': if (!fork()) { ualarm(700000, 0); sem_wait(&(sem_t){}); } wait(0); break;
    case 's': pthread_create(&thread, 0, sleeper, 0); while (!is_done) {}
    }
}"#;

#[test]
fn a_loop_that_counts_or_waits_for_a_clock_a_timer_or_a_sleeper_ends() {
    let sandbox = Sandbox::new().with("main.c", LOOPS);
    sandbox.program("cc", &["-O2", "-pthread", "-o", "main", "main.c"]).exits(0);
    for way in ["memory", "float", "clock", "timer", "alarm", "waiting-for-alarm", "sleeper"] {
        let summary = sandbox.hunt("-n 1 --jobs 1 --vary none --", &["./main", way]).exits(0).json();
        assert!(items(&summary["artefacts"]).is_empty(), "{way}: {summary:#}");
    }
}
