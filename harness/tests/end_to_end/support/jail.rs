//! A sandbox like a strict container's, in which ptrace, personality and unshare are refused.

use super::{BINARY, Sandbox};
use std::process::Command;

/// It runs its arguments. `REFUSAL` is what the filter does with those calls.
const JAIL: &str = r#"
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>
#define REFUSE(call) BPF_JUMP(BPF_JMP | BPF_JEQ, call, 0, 1), BPF_STMT(BPF_RET, REFUSAL)
int main(int argc, char **argv) {
    struct sock_filter rules[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), REFUSE(SYS_ptrace),
        REFUSE(SYS_personality), REFUSE(SYS_unshare), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)};
    struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter)) return 99;
    return execv(argv[1], argv + 1);
}
"#;

#[derive(Clone, Copy)]
pub enum Refusal {
    Error,
    Death,
}

impl Sandbox {
    pub fn jailed(&self, refusal: Refusal, args: &[&str]) -> Command {
        let action = match refusal {
            Refusal::Error => "-DREFUSAL=SECCOMP_RET_ERRNO|EPERM",
            Refusal::Death => "-DREFUSAL=SECCOMP_RET_KILL_PROCESS",
        };
        std::fs::write(self.path().join("jail.c"), JAIL).unwrap();
        self.program("cc", &[action, "-o", "jail", "jail.c"]).exits(0);
        self.command(self.path().join("jail"), &[&[BINARY], args].concat())
    }
}
