//! A user namespace neither takes rights from a target nor gives it any.

use crate::support::{BINARY, Ran, Sandbox, items};
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};

/// Fails unless the target can change the private file, and the supervisor's own files reach it.
const CHECK: &str = "echo more >>private && test -r ${STRESSRUN_CONTROL:-private}";

/// Runs under `--no-network` without these capabilities. As root, the private file is another user's.
/// Anyone else has no capabilities to lose, and keeps the file.
fn hunt_without(capabilities: &str, check: &str) -> Ran {
    let sandbox = Sandbox::new().with("private", "text");
    let private = sandbox.path().join("private");
    fs::set_permissions(&private, Permissions::from_mode(0o600)).unwrap();
    let mut words = vec![BINARY, "--json", "--no-network", "--iters", "40", "--", "sh", "-c", check];
    if nix::unistd::geteuid().is_root() {
        chown(&private, Some(12345), Some(12345)).unwrap();
        words.splice(0..0, ["setpriv", "--bounding-set", capabilities]);
    }
    sandbox.program(words[0], &words[1..])
}

#[test]
fn leaving_the_network_keeps_the_rights_over_files() {
    let summary = hunt_without("-sys_admin", CHECK).exits(0).json();
    assert_eq!((summary["trials"].as_u64(), items(&summary["artefacts"])), (Some(40), &[][..]));
}

#[test]
fn leaving_the_network_grants_no_capability() {
    hunt_without("-sys_admin,-chown", "! chown 54321 private").exits(0);
}
