//! `stressrun report`. What a browser makes of the page is tested in `python/tests`.

use crate::support::{BINARY, Ran, Sandbox, number, text};
use pulldown_cmark::{Event, Parser, Tag};
use serde_json::Value;

/// Markup, escapes, a formula and bytes that are no UTF-8, in the output, the message and the place.
const HOSTILE: &str = r#"import os, sys
said = b"<img src=x onerror=alert(1)>\n```\n# no heading\n</details>\x1b]0;t\x07\x1b[2J\xc2\x9b\xff\xfe\n"
os.write(2, said + os.environ["HOME"].encode() + b"/key of " + os.environ["USER"].encode() + b"\n")
def fail(): raise ValueError("<script>`x` [a](http://b) \x1b[31m")
fail.__code__ = fail.__code__.replace(co_name="f;=1+1", co_filename=os.environ["HOME"] + "/<b>.py")
fail()
"#;

fn as_marisol(sandbox: &Sandbox, args: &[&str]) -> Ran {
    let mut command = sandbox.command(BINARY, args);
    let output = command.env("HOME", sandbox.path()).env("USER", "marisol").output().unwrap();
    assert!(str::from_utf8(&output.stdout).is_ok() && str::from_utf8(&output.stderr).is_ok());
    output.into()
}

#[test]
fn hostile_output_stays_text_and_the_user_stays_unnamed() {
    let sandbox = Sandbox::new().with("app.py", HOSTILE);
    let python = sandbox.program("python3", &["-c", "import sys; print(end=sys.executable)"]).stdout;
    let flags =
        ["--iters", "4", "--vary", "none", "--shrink-time", "3s", "--python", &python, "--out", "run"];
    let ran = as_marisol(&sandbox, &[&flags[..], &["app.py"]].concat()).exits(1);
    let summary: Value = sandbox.read("run/summary.json").parse().unwrap();
    let case = text(&summary["findings"][0]["minimal"]["case"]);
    let json = as_marisol(&sandbox, &["merge", "run", "--json"]).exits(1);
    assert!(text(&json.json()["findings"][0]["stderr"]).contains("\u{9b}\u{fffd}"), "JSON loses nothing");

    let listed = as_marisol(&sandbox, &["report", "run"]).exits(0).stdout;
    let paths = [&format!("{case}/report.md"), "run/report.md", "run/report.html", "run/trials.csv"];
    assert_eq!(listed.lines().collect::<Vec<_>>(), paths);
    let [markdown, _, page, table] = paths.map(|path| sandbox.read(path));
    for shown in [&ran.stdout, &ran.stderr, &json.stdout, &markdown, &page, &table] {
        assert!(!shown.contains(|letter: char| letter.is_control() && letter != '\n'), "{shown:?}");
    }
    for public in [&markdown, &page, &table] {
        assert!(
            !public.contains("marisol") && !public.contains(sandbox.path().to_str().unwrap()),
            "{public}"
        );
    }
    assert!(markdown.contains("~/key of USER") && page.contains("~/key of USER"));
    assert!(page.contains("&lt;img src=x") && !page.contains("<img") && !page.contains("<script"));
    assert!(table.contains("f;'=1+1"), "{table}");

    let mut headings = Vec::new();
    for pair in Parser::new(&markdown).collect::<Vec<_>>().windows(2) {
        match pair {
            [Event::Start(Tag::Heading { .. }), Event::Text(heading)] => headings.push(heading.to_string()),
            [Event::Html(html), _] => {
                assert!(html.starts_with("<details><summary>St") || &**html == "</details>\n")
            }
            [Event::InlineHtml(_) | Event::Start(Tag::Link { .. } | Tag::Image { .. }), _] => {
                panic!("{pair:?}")
            }
            _ => {}
        }
    }
    assert_eq!(headings[1..], ["Repro", "Rate", "Stack", "Cause", "Workaround", "Environment", "The run"]);
    assert_eq!(as_marisol(&sandbox, &["report", case, "--format", "md"]).exits(0).stdout, markdown);
}

#[test]
fn the_table_has_a_row_for_each_trial_and_names_its_finding() {
    let sandbox = Sandbox::new();
    let script = "[ $(od -An -N1 -tu1 /dev/urandom) -gt 85 ] || kill -ABRT $$";
    let summary = sandbox.hunt("--iters 90 --cold --no-shrink --out run", &["--", "sh", "-c", script]).json();
    let table = sandbox.stressrun(&["report", "run", "--format", "csv"]).exits(0).stdout;
    let rows: Vec<_> =
        csv::Reader::from_reader(table.as_bytes()).into_records().map(Result::unwrap).collect();
    assert_eq!(rows.len(), sandbox.read("run/trials.jsonl").lines().count());
    let hunt: Vec<_> = rows.iter().filter(|row| &row[3] == "1").collect();
    assert_eq!(hunt.len(), 90);
    let finding = &summary["findings"][0];
    let named = hunt.iter().filter(|row| (&row[5], &row[6]) == ("1", text(&finding["id"])));
    assert_eq!(named.count() as u64, number(&finding["count"]));
    assert!(rows.iter().all(|row| row[10].parse::<Value>().is_ok_and(|plan| plan.is_object())));
}

#[test]
fn a_run_with_no_finding_reports_its_bound_and_bad_folders_their_fault() {
    let sandbox = Sandbox::new().with("killed/trials.jsonl", "").with("odd/summary.json", "{\"format\": 99}");
    sandbox.hunt("--iters 96 --vary none --out run", &["--", "true"]).exits(0);
    // The last line of a killed run's log may be cut short.
    let log = sandbox.read("run/trials.jsonl") + "{\"format\":1,\"pur";
    let sandbox = sandbox.with("run/trials.jsonl", log);
    sandbox.stressrun(&["report", "run", "--out", "public"]).exits(0);
    let markdown = sandbox.read("public/report.md");
    assert!(markdown.starts_with("# No finding in `true`") && markdown.contains("below 3.8%"), "{markdown}");
    assert_eq!(sandbox.read("public/trials.csv").lines().count(), 97);
    for (path, cause) in
        [("nowhere", "cannot read"), (".", "neither a run"), ("killed", "not finished"), ("odd", "upgrade")]
    {
        let said = sandbox.stressrun(&["report", path]).exits(2).stderr;
        assert!(said.contains(cause), "{said}");
    }
}
