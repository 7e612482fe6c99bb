//! Without `--memory`, the cap on a trial's memory comes from the cgroup.

use crate::support::{BINARY, Sandbox, text};

/// In a mount namespace of its own, covers every cgroup hierarchy with files that state a limit of 40 MB.
/// No real cgroup changes, so only stressrun's own cap can stop the target.
const PRETEND: &str = r#"
for hierarchy in $(findmnt -nro TARGET -t cgroup,cgroup2); do
    mount -t tmpfs pretend "$hierarchy"
    for file in max limit_in_bytes memsw.limit_in_bytes; do echo 40000000 >"$hierarchy/memory.$file"; done
    echo 0 >"$hierarchy/memory.swap.max"
done
exec "$@""#;

const FILL_60_MB: &str = "
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
int main(void) { for (int i = 0; i < 60; i++) memset(malloc(1 << 20), 1, 1 << 20); sleep(20); }";

#[test]
fn a_trial_may_not_hold_more_than_the_cgroup_allows() {
    let sandbox = Sandbox::new().with_program(FILL_60_MB);
    let mut words = vec!["-Urm", "sh", "-ec", PRETEND, "sh", BINARY];
    words.extend("--json --iters 1 --jobs 1 --vary none --no-shrink -- ./main".split(' '));
    let summary = sandbox.program("unshare", &words).exits(1).json();
    assert_eq!(text(&summary["findings"][0]["title"]), "out of memory");
}
