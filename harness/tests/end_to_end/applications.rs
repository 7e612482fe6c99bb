//! Scripts that are written as applications are shrink to at most twice the lines of an expert's repro.

use crate::support::{Sandbox, repository, text};

fn lines(text: &str) -> usize {
    text.lines().filter(|line| !line.trim().is_empty()).count()
}

fn assert_shrinks(name: &str) {
    let sandbox = Sandbox::new().with_files_of(&repository().join("corpora/applications").join(name));
    let summary = sandbox.hunt("--time 4m --max-failures 1", &["app.py"]).exits(1).json();
    let minimal = &summary["findings"][0]["minimal"];
    let modules = minimal["modules"].as_object().into_iter().flat_map(|modules| modules.values());
    let shrunk: usize = modules.chain([&minimal["repro"]]).map(|source| lines(text(source))).sum();
    let expert = lines(&sandbox.read("expert.py"));
    println!("{name}: {shrunk} lines, against {expert}");
    assert!(0 < shrunk && shrunk <= 2 * expert, "{name}: {minimal:#}");

    let check = ["check", text(&minimal["case"]), "--iters", "50"];
    sandbox.stressrun(&check).exits(1);
    if sandbox.path().join("fixed.py").exists() {
        let fixed = sandbox.read("fixed.py");
        sandbox.with("app.py", fixed).stressrun(&check).exits(0);
    }
}

#[test]
#[ignore = "takes half a minute"]
fn a_crash_that_comes_every_time() {
    assert_shrinks("sensor_dump");
}

#[test]
fn a_crash_inside_a_local_module() {
    assert_shrinks("top_scores");
}

#[test]
#[ignore = "takes minutes"]
fn the_other_applications() {
    let others =
        ["thumbnail_cache", "ticket_office", "ledger_transfer", "log_search", "mail_spool", "invoice_export"];
    others.into_iter().for_each(assert_shrinks);
}
