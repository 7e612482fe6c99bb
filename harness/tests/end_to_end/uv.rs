//! A script gets the versions that `uv run` would give it.

use crate::support::{BINARY, Ran, Sandbox};

/// Two releases of `tiny`, in an index that states when each was uploaded, and a script that needs the older.
fn sandbox(settings: &str) -> Sandbox {
    let link = |version| {
        let file = format!("tiny-{version}-py3-none-any.whl");
        format!(r#"<a href="../../wheels/{file}" data-upload-time="202{version}-01-01T00:00:00Z">{file}</a>"#)
    };
    let header = format!("# /// script\n# dependencies = ['tiny']\n{settings}# ///\n");
    Sandbox::new()
        .with_wheel("tiny", "1", "")
        .with_wheel("tiny", "2", "raise SystemExit(3)")
        .with("index/tiny/index.html", link(1) + &link(2))
        .with("app.py", header + "import tiny\n")
}

fn offline(sandbox: &Sandbox, program: &str, args: &str) -> Ran {
    let mut command = sandbox.command(program, &args.split(' ').collect::<Vec<_>>());
    command.env("XDG_CACHE_HOME", sandbox.path().join(".cache")).env("UV_OFFLINE", "1");
    command.env("UV_DEFAULT_INDEX", format!("file://{}/index", sandbox.path().display()));
    command.output().unwrap().into()
}

const RUN: &str = "--iters 1 --vary none --no-shrink app.py";

#[test]
fn a_headers_settings_choose_the_versions() {
    for setting in [
        "exclude-newer = '2021-06-01T00:00:00Z'",
        "exclude-newer-package = { tiny = '2021-06-01' }",
        "resolution = 'lowest-direct'",
    ] {
        offline(&sandbox(&format!("# [tool.uv]\n# {setting}\n")), BINARY, RUN).exits(0);
    }
}

#[test]
fn a_lock_file_decides_the_versions_and_is_never_rewritten() {
    let sandbox = sandbox("");
    offline(&sandbox, "uv", "lock --script app.py --upgrade-package tiny==1").exits(0);
    offline(&sandbox, BINARY, RUN).exits(0);

    let (lock, script) = (sandbox.read("app.py.lock"), sandbox.read("app.py"));
    let sandbox = sandbox.with("app.py", script.replace("'tiny'", "'tiny>1'"));
    let stale = offline(&sandbox, BINARY, RUN).exits(2);
    assert!(stale.stderr.contains("app.py.lock"), "{}", stale.stderr);
    assert_eq!(sandbox.read("app.py.lock"), lock);
}

#[test]
#[ignore = "takes half a minute"]
fn a_saved_case_sees_a_fix_that_changed_only_the_lock_file() {
    let sandbox = sandbox("").with_wheel("tiny", "1", "import os; os.abort()").with_wheel("tiny", "2", "");
    offline(&sandbox, "uv", "lock --script app.py --upgrade-package tiny==1").exits(0);
    offline(&sandbox, BINARY, "--iters 3 --vary none --out run app.py").exits(1);
    offline(&sandbox, BINARY, "check run/cases").exits(1);
    offline(&sandbox, "uv", "lock --script app.py --upgrade").exits(0);
    offline(&sandbox, BINARY, "check run/cases").exits(0);
}
