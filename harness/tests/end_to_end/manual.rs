//! Help, completions and the manual page.

use crate::support::Sandbox;

fn commands(sandbox: &Sandbox) -> Vec<String> {
    let help = sandbox.stressrun(&["--help"]).exits(0).stdout;
    let list = help.lines().skip_while(|line| *line != "Commands:").take_while(|line| !line.is_empty());
    let names = list.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let names: Vec<_> = names.filter(|name| !["", "help"].contains(name)).map(String::from).collect();
    assert!(names.len() > 10, "{help}");
    names
}

#[test]
fn every_command_has_examples_and_a_section_of_the_manual() {
    let sandbox = Sandbox::new();
    let version = sandbox.stressrun(&["--version"]).exits(0).stdout;
    assert_eq!(version, format!("stressrun {}\n", env!("CARGO_PKG_VERSION")));
    let page = sandbox.stressrun(&["man"]).exits(0).stdout;
    assert!(page.contains(".TH stressrun 1") && page.contains(r"\-\-shard") && !page.contains("as\\-worker"));
    for name in commands(&sandbox) {
        let help = sandbox.stressrun(&[&name, "--help"]).exits(0).stdout;
        assert!(help.contains("Examples:\n  stressrun "), "{help}");
        assert!(name == "run" || page.contains(&format!("STRESSRUN {}", name.to_uppercase())), "{name}");
    }
}

#[test]
fn bash_completes_commands_and_flags_and_leaves_paths_to_itself() {
    let sandbox = Sandbox::new();
    let script = sandbox.stressrun(&["completions", "bash"]).exits(0).stdout;
    let sandbox = sandbox.with("completions", script);
    let complete = |line: &str| {
        let script = format!(
            r#". ./completions; COMP_WORDS=({line}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            _stressrun stressrun "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"; echo -n "${{COMPREPLY[*]}}""#
        );
        sandbox.program("bash", &["-c", &script]).exits(0).stdout
    };
    assert_eq!(complete("stressrun mer"), "merge");
    assert_eq!(complete("stressrun --shar"), "--shard");
    assert_eq!(complete("stressrun report --format h"), "html");
    assert_eq!(complete("stressrun app"), "");
    assert_eq!(complete("stressrun run --as"), "");
    let zsh = sandbox.stressrun(&["completions", "zsh"]).exits(0).stdout;
    assert!(zsh.contains(r#"commands "$@"; _files"#) && !zsh.contains("$line[2]"), "{zsh}");
}
