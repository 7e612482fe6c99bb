//! Targets that misbehave get the right verdict, and leave nothing behind.

use crate::support::{self, Sandbox, items, text};
use serde_json::Value;

/// Runs C statements, after noting the process in `pids`. Nothing that is noted may be left.
fn verdict(flags: &str, statements: &str) -> Vec<Value> {
    let headers = ["fcntl", "pthread", "signal", "stdio", "stdlib", "string", "unistd", "sys/wait"];
    let source = headers.map(|name| format!("#include <{name}.h>\n")).concat()
        + r#"void note(void) { FILE *f = fopen("pids", "a"); fprintf(f, "%d\n", getpid()); fclose(f); }
           void linger(void) { note(); sleep(300); _exit(0); }
           void *nap(void *unused) { usleep(1000); return 0; }
           int deeper(int n) { volatile char pad[512] = {n}; return deeper(n + 1) + pad[0]; }
           void handler(int signal) { *(volatile int *)8 = 1; }
           int main(int argc, char **argv) { note();"#
        + statements
        + "}";
    let sandbox = Sandbox::new().with_program(&source);
    let ran = sandbox.hunt(&format!("--no-shrink {flags}"), &["--", "./main"]);
    let findings = items(&ran.json()["findings"]).to_vec();
    ran.exits((!findings.is_empty()).into());
    assert!(!sandbox.read("pids").lines().any(support::is_alive), "{statements}");
    findings
}

fn titles(flags: &str, statements: &str) -> Vec<String> {
    verdict(flags, statements).iter().map(|finding| text(&finding["title"]).into()).collect()
}

#[test]
fn rude_but_correct_targets_pass() {
    for statements in [
        "if (!fork()) { setsid(); if (!fork()) linger(); }",
        "if (!fork()) linger();",
        "kill(getppid(), SIGTERM);",
        "kill(getppid(), SIGSTOP);",
        "if (!fork()) { setsid(); linger(); } usleep(2000); kill(getppid(), SIGKILL); usleep(2000);",
        "for (int fd = 0; fd < 1024; fd++) close(fd);",
        r#"execlp("true", "true", NULL); return 1;"#,
        r#"return getchar() != EOF || open("/dev/tty", O_RDONLY) >= 0;"#,
        "pthread_t t[200]; for (int i = 0; i < 200; i++) pthread_create(t + i, 0, nap, 0);
         for (int i = 0; i < 200; i++) pthread_join(t[i], 0);",
    ] {
        assert_eq!(titles("--iters 120", statements), [""; 0], "{statements}");
    }
    let family = "for (int i = 0; i < 200; i++) if (!fork()) linger();";
    assert_eq!(titles("--iters 6", family), [""; 0]);
}

#[test]
fn targets_that_never_end_are_hangs() {
    for statements in [r#"for (;;) puts("more");"#, "signal(SIGTERM, SIG_IGN); for (;;) sleep(1);"] {
        assert_eq!(titles("--iters 2 --timeout 0.3s", statements), ["timeout"], "{statements}");
    }
    assert_eq!(titles("--iters 2 --timeout 1h", "raise(SIGSTOP);"), ["deadlock"]);
}

#[test]
fn awkward_deaths_are_told_as_they_were() {
    for (statements, title) in [
        ("kill(0, SIGKILL);", "SIGKILL"),
        ("deeper(0);", "SIGSEGV"),
        ("signal(SIGSEGV, handler); handler(0);", "SIGSEGV"),
        ("char *volatile p = malloc(5000); free(p); free(p);", "SIGABRT"),
    ] {
        assert_eq!(titles("--iters 4 --vary none", statements), [title], "{statements}");
    }
}

#[test]
fn memory_is_capped_and_running_out_is_reported_as_that() {
    let eat = "for (int i = 0; i < 300; i++) memset(malloc(1 << 20), 1, 1 << 20); sleep(100);";
    let findings = verdict("--iters 4 --memory 100M", eat);
    assert_eq!(
        (text(&findings[0]["title"]), text(&findings[0]["kind"]), findings.len()),
        ("out of memory", "crash", 1)
    );
    let reserve = "void *volatile p = malloc(1 << 30); usleep(20000);";
    assert_eq!(titles("--iters 20 --memory 100M", reserve), [""; 0]);
}
