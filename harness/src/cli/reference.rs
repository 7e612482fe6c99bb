//! Keeps `docs/commands.md` equal to the definition of the command line.

use super::Cli;
use clap::{Arg, Command, CommandFactory};
use std::fs;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/commands.md");
const MARK: &str = "<!-- The rest is generated: UPDATE_DOCS=1 cargo test --lib cli::reference -->\n";

fn row(arg: &Arg) -> String {
    let short = arg.get_short().filter(|_| arg.get_long().is_some()).map(|short| format!("-{short}, "));
    let mut help = arg.get_help().map(ToString::to_string).unwrap_or_default();
    if arg.get_action().takes_values() {
        let values: Vec<_> =
            arg.get_possible_values().iter().map(|it| format!("`{}`", it.get_name())).collect();
        help.extend((!values.is_empty()).then(|| format!(" [one of {}]", values.join(", "))));
        help.extend(arg.get_default_values().iter().map(|value| format!(" [default: {}]", value.display())));
    }
    let cells = [format!("`{}{arg}`", short.unwrap_or_default()), help].map(|cell| cell.replace('|', r"\|"));
    format!("| {} |\n", cells.join(" | "))
}

fn section(command: &Command) -> String {
    let about = command.get_about().map(ToString::to_string).unwrap_or_default();
    let usage = command.clone().render_usage().to_string().replace("Usage: ", "");
    let shown = command.get_arguments().filter(|arg| !arg.is_hide_set() && arg.get_id() != "help");
    let rows: String = shown.map(row).collect();
    let head = if rows.is_empty() { "" } else { "| Argument | Meaning |\n|---|---|\n" };
    let more = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    let examples: String =
        more.lines().filter_map(|line| Some(format!("{}\n", line.strip_prefix("  ")?))).collect();
    let name = command.get_name();
    format!("\n## {name}\n\n{about}.\n\n`{usage}`\n\n{head}{rows}\n```sh\n{examples}```\n")
        .replace("\n\n\n", "\n\n")
}

#[test]
fn the_command_reference_is_up_to_date() {
    let mut root = Cli::command().disable_help_subcommand(true);
    root.build();
    let page = fs::read_to_string(PAGE).unwrap();
    let (written, _) = page.split_once(MARK).expect("the page has lost its mark");
    let expected = format!("{written}{MARK}{}", root.get_subcommands().map(section).collect::<String>());
    if std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(PAGE, expected).unwrap();
    } else {
        assert!(page == expected, "docs/commands.md is out of date; run this test with UPDATE_DOCS=1");
    }
}
