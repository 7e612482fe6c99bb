//! `stressrun completions` and `stressrun man`, both made from the definition of the command line.

use super::{Cli, Error, Exit};
use clap::{Args, Command, CommandFactory};
use clap_mangen::Man;
use std::io;

#[derive(Args)]
#[command(after_help = "\
Examples:
  stressrun completions bash > ~/.local/share/bash-completion/completions/stressrun
  stressrun completions fish > ~/.config/fish/completions/stressrun.fish")]
pub struct Completions {
    /// The shell that will read them
    shell: clap_complete::Shell,
}

impl Completions {
    pub fn execute(self) -> Result<Exit, Error> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut for_completion(Cli::command()), "stressrun", &mut script);
        super::show(&String::from_utf8_lossy(&script)).map(|()| Exit::Passed)
    }
}

/// The generators put a positional's name and help into the script unquoted, and offer files only
/// where they are told to.
fn for_completion(command: Command) -> Command {
    let takes_files = |arg: &clap::Arg| arg.is_positional() && arg.get_possible_values().is_empty();
    let plain = |arg: clap::Arg| match takes_files(&arg) {
        true => arg.value_name("PATH").value_hint(clap::ValueHint::AnyPath),
        false => arg,
    };
    command.mut_args(plain).mut_subcommands(for_completion)
}

/// One page for all commands, so that installing it is one redirection.
pub fn man() -> Result<Exit, Error> {
    let mut root = Cli::command().disable_help_subcommand(true);
    root.build();
    let page = Man::new(root.clone());
    let mut text = section(&page, Man::render_title)?;
    text += &section(&page, Man::render_name_section)?;
    text += &usage(&root)?;
    for command in root.get_subcommands().filter(|command| command.get_name() != "run") {
        let about = command.get_about().map(ToString::to_string).unwrap_or_default();
        text += &format!(".SH \"STRESSRUN {}\"\n{}.\n", command.get_name().to_uppercase(), escaped(&about));
        text += &usage(command)?.replace("\n.SH ", "\n.SS ").replacen(".SH ", ".SS ", 1);
    }
    super::show(&text).map(|()| Exit::Passed)
}

fn section(page: &Man, render: fn(&Man, &mut dyn io::Write) -> io::Result<()>) -> io::Result<String> {
    let mut bytes = Vec::new();
    render(page, &mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

fn usage(command: &Command) -> io::Result<String> {
    let verbatim = |heading: &str, text: &str| format!(".SH {heading}\n.nf\n{}\n.fi\n", escaped(text));
    let synopsis = command.clone().render_usage().to_string();
    let synopsis: Vec<_> = synopsis.trim_start_matches("Usage:").lines().map(str::trim).collect();
    let examples = command.get_after_help().map(ToString::to_string);
    let examples = examples.map(|text| verbatim("EXAMPLES", text.trim_start_matches("Examples:\n")));
    Ok(verbatim("SYNOPSIS", &synopsis.join("\n"))
        + &section(&Man::new(command.clone()), Man::render_options_section)?
        + &examples.unwrap_or_default())
}

fn escaped(text: &str) -> String {
    let line =
        |line: &str| format!("\\&{}", line.replace('\\', "\\e").replace('-', "\\-").replace('\'', "\\(aq"));
    text.lines().map(line).collect::<Vec<_>>().join("\n")
}
