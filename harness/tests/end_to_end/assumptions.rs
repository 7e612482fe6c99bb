//! Correct programs that lean on corners of glibc, the kernel and CPython pass under the instruments.

use crate::support::{Sandbox, items, number};

const GUARDS: &str = "[plan.alloc.heap]\nguard = 'after'";

/// Runs C source under a plan, as a case.
#[track_caller]
fn assert_passes(sandbox: Sandbox, source: &str, plan: &str) {
    let headers = ["dlfcn", "pthread", "stdlib", "string", "unistd", "sys/resource", "sys/wait"];
    let source = headers.map(|name| format!("#include <{name}.h>\n")).concat() + source;
    let case = format!("format = 1\ntimeout = 100\n[target]\ncommand = ['./main']\n{plan}\n");
    sandbox.with_program(&source).with("case.toml", case).stressrun(&["replay", ".", "-n", "2"]).exits(0);
}

#[test]
fn glibcs_allocator_is_not_left_to_be_set_up_in_a_cancelled_thread() {
    let source = "void *volatile block;
        void *work(void *unused) { pthread_cancel(pthread_self()); block = malloc(5 << 20); return 0; }
        int main() { pthread_t t; pthread_create(&t, 0, work, 0); pthread_join(t, 0); return !block; }";
    assert_passes(Sandbox::new(), source, GUARDS);
}

#[test]
fn a_block_may_be_freed_through_a_lookup_in_libc() {
    let script = "import ctypes\nlibc = ctypes.CDLL('libc.so.6')\nlibc.strdup.restype = ctypes.c_void_p\n\
        libc.free(ctypes.c_void_p(libc.strdup(b'text')))\n";
    for plan in [GUARDS, "[plan.alloc]\nallocator = 'checking'"] {
        let case = format!("format = 1\n[target]\nscript = 'app.py'\n{plan}\n");
        let sandbox = Sandbox::new().with("app.py", script).with("case.toml", case);
        sandbox.stressrun(&["replay", ".", "-n", "2"]).exits(0);
    }
}

#[test]
fn other_lookups_still_start_from_their_caller() {
    let source = r#"int main() { return dlsym((void *)-1, "free") != dlsym(0, "free") || dlsym(0, "absent") || !dlerror(); }"#;
    assert_passes(Sandbox::new(), source, GUARDS);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn condition_variables_of_the_oldest_symbol_version_work() {
    let versions = ["init", "timedwait", "destroy"]
        .map(|name| format!("__asm__(\".symver pthread_cond_{name},pthread_cond_{name}@GLIBC_2.2.5\");\n"));
    let main = "int main() { static pthread_cond_t c; static pthread_mutex_t m; struct timespec past = {1};
        pthread_cond_init(&c, 0); pthread_mutex_lock(&m); pthread_cond_timedwait(&c, &m, &past);
        return pthread_cond_destroy(&c); }";
    assert_passes(Sandbox::new(), &(versions.concat() + main), GUARDS);
}

#[test]
fn guard_pages_leave_room_under_a_limit_on_address_space() {
    let source = "void *volatile block;
        int main() { block = malloc(1); setrlimit(RLIMIT_AS, &(struct rlimit){1 << 30, 1 << 30});
            block = malloc(100 << 20); return !block; }";
    assert_passes(Sandbox::new(), source, GUARDS);
}

#[test]
fn a_fork_hook_that_is_older_than_the_shim_s_may_allocate() {
    let source = r#"void *volatile block;
        void churn(void) { void *volatile own = malloc(1); free(own); }
        void hook(void) { pthread_atfork(0, 0, churn); }
        __attribute__((section(".preinit_array"))) void (*early)(void) = hook;
        void *work(void *unused) { for (;;) churn(); }
        int main() { pthread_t t; pthread_create(&t, 0, work, 0);
            for (int i = 0; i < 20; i++) { if (!fork()) _exit(0); wait(0); }
            _exit(0); }"#;
    assert_passes(Sandbox::new(), source, GUARDS);
}

#[test]
fn a_target_may_raise_its_core_limit_and_still_leaves_no_core() {
    let sandbox = Sandbox::new();
    let hard = sandbox.program("sh", &["-c", "ulimit -H -c"]).stdout;
    let script = format!("[ $(ulimit -H -c) = {0} ] && ulimit -c {0} && kill -SEGV $$", hard.trim());
    let summary = sandbox.hunt("--iters 2 --no-shrink", &["--", "sh", "-c", &script]).exits(1).json();
    assert_eq!(summary["findings"][0]["signal"], "SIGSEGV");
    assert_eq!(sandbox.program("find", &[".", "-name", "core*"]).stdout, "");
}

#[test]
fn a_script_s_handler_hears_of_no_trial_and_its_forks_keep_its_signal_mask() {
    let script = "import signal\nheard = []\nsignal.signal(signal.SIGCHLD, lambda *_: heard.append(1))  # stressrun: keep\n\
        import time\nassert not heard and not signal.pthread_sigmask(signal.SIG_BLOCK, [])\n";
    let summary =
        Sandbox::new().with("app.py", script).hunt("--iters 130 --vary hash", &["app.py"]).exits(0).json();
    assert!(items(&summary["artefacts"]).is_empty() && number(&summary["starts"]) < 130, "{summary:#}");
}

#[test]
fn a_read_only_folder_and_a_noexec_temporary_one_do_no_harm() {
    const MOUNTS: &str =
        r#"mount -t tmpfs -o noexec none tmp && mount -o bind,ro work work && cd work && exec "$@""#;
    let sandbox = Sandbox::new().with("work/app.py", "import os\nx = 1\nos.abort()\n").with("tmp/empty", "");
    let in_mounts = |flags: &str| {
        let args = ["-Urm", "sh", "-c", MOUNTS, "sh", crate::support::BINARY, "--json"];
        let mut command = sandbox.command("unshare", &args);
        command.args(flags.split(' ')).env("TMPDIR", sandbox.path().join("tmp"));
        crate::support::Ran::from(command.env("XDG_CACHE_HOME", sandbox.path()).output().unwrap())
            .exits(1)
            .json()
    };
    let summary = in_mounts("--iters 4 --shrink-time 20s app.py");
    let minimal = &summary["findings"][0]["minimal"];
    assert_eq!(minimal["repro"], "import os\nos.abort()\n");
    assert!(
        std::path::Path::new(crate::support::text(&minimal["case"]))
            .starts_with(sandbox.path().join("stressrun/runs"))
    );
    assert_eq!(in_mounts("--resume"), summary);
}

#[test]
fn a_child_s_end_interrupts_no_call_even_if_another_thread_takes_the_signal() {
    // The main thread is slow to wake, and a change of mask makes the other one look for signals.
    let source = "#define _GNU_SOURCE
        #include <pthread.h>
        #include <sched.h>
        #include <signal.h>
        #include <stdlib.h>
        #include <sys/epoll.h>
        #include <unistd.h>
        void *take(void *unused) { sigset_t set; sigemptyset(&set); sigaddset(&set, SIGUSR1);
            for (int i = 0; i < 20000; i++) pthread_sigmask(i % 2 ? SIG_BLOCK : SIG_UNBLOCK, &set, 0);
            return 0; }
        int main(int count, char **words) {
            cpu_set_t one = {0}; CPU_SET(sched_getcpu(), &one); sched_setaffinity(0, sizeof one, &one);
            if (!fork()) { usleep(1000); _exit(0); }
            pthread_t t; pthread_create(&t, 0, take, 0);
            sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){0});
            struct epoll_event event;
            if (epoll_wait(epoll_create1(0), &event, 1, 10)) { if (count > 1) abort(); exit(1); } }";
    let sandbox = Sandbox::new().with_program(source);
    for command in [&["--", "./main"][..], &["--", "./main", "abort"]] {
        let summary = sandbox.hunt("--iters 20 --vary none", command).exits(0).json();
        assert!(items(&summary["artefacts"]).is_empty(), "{summary:#}");
    }
}
