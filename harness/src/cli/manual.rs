//! `stressrun completions` and `stressrun man`, both made from the definition of the command line.

use super::{Cli, Error, Exit};
use clap::{Arg, Args, Command, CommandFactory};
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
        // zsh would take a command's name for the script's, so there the first word is made to be either.
        let is_zsh = self.shell == clap_complete::Shell::Zsh;
        let root = with_only(Cli::command(), |arg| !(arg.is_hide_set() || is_zsh && arg.is_positional()));
        let root = root.mut_subcommand("run", |run| with_only(run, |arg| !arg.is_hide_set()));
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut offering_files(root), "stressrun", &mut script);
        let script =
            String::from_utf8_lossy(&script).replace(ZSH_COMMANDS, &format!("{ZSH_COMMANDS}; _files"));
        super::show(&script).map(|()| Exit::Passed)
    }
}

const ZSH_COMMANDS: &str = r#"_describe -t commands 'stressrun commands' commands "$@""#;

/// The generators offer hidden flags too.
fn with_only(command: Command, is_kept: impl Fn(&Arg) -> bool) -> Command {
    let name = if command.has_subcommands() { "stressrun" } else { "run" };
    Command::new(name)
        .about(command.get_about().cloned().unwrap_or_default())
        .args(command.get_arguments().filter(|arg| is_kept(arg)))
        .subcommands(command.get_subcommands())
}

fn offering_files(command: Command) -> Command {
    let offering = |arg: Arg| match arg.is_positional() && arg.get_possible_values().is_empty() {
        true => arg.value_name("PATH").value_hint(clap::ValueHint::AnyPath),
        false => arg,
    };
    command.mut_args(offering).mut_subcommands(offering_files)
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
