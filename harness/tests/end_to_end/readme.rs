//! The README's commands work, and say what it shows. `.ci/installs` runs those that install.

use crate::support::{BINARY, Ran, Sandbox, repository};

fn readme() -> String {
    std::fs::read_to_string(repository().join("README.md")).unwrap()
}

#[test]
fn the_demo_and_the_session_after_it_find_shrink_and_replay_a_crash() {
    let (sandbox, readme) = (Sandbox::new(), readme());
    let mut demo =
        sandbox.command(repository().join("demo"), &["--time", "4m", "--max-failures", "1", "--no-shrink"]);
    Ran::from(demo.env("STRESSRUN", BINARY).output().unwrap()).exits(0);
    let mut said = String::new();
    for line in readme.lines().filter_map(|line| line.strip_prefix("$ stressrun ")) {
        let mut command = sandbox.command(BINARY, &line.split(' ').collect::<Vec<_>>());
        let ran = Ran::from(
            command
                .current_dir(sandbox.path().join("stressrun-out/demo/buggy/unique_symbol"))
                .output()
                .unwrap(),
        );
        said += &ran.exits((!line.starts_with("report")).into()).stdout;
    }
    // The lines that hold no count.
    let is_steady =
        |line: &&str| ["      import", "  cause", "  replay"].iter().any(|start| line.starts_with(start));
    let shown: Vec<_> = readme.lines().filter(is_steady).collect();
    assert_eq!(shown.len(), 4);
    shown.iter().for_each(|line| assert!(said.contains(line), "{line}\nis not in\n{said}"));
}

#[test]
fn every_page_is_linked_and_every_link_leads_somewhere() {
    let readme = readme();
    let links: Vec<_> = readme.split("](").skip(1).filter_map(|rest| rest.split([')', '#']).next()).collect();
    links.iter().for_each(|link| assert!(repository().join(link).exists(), "{link}"));
    for page in repository().join("docs").read_dir().unwrap().flatten() {
        assert!(links.contains(&&*format!("docs/{}", page.file_name().display())), "{page:?}");
    }
}
