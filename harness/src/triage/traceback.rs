//! Reads an uncaught Python exception from standard error.
//!
//! Reading the text, and not hooking the interpreter, lets a run as written stay untouched.

use super::last_words::without_particulars;
use crate::exec::inspect::PythonFrame;

#[derive(Debug, PartialEq)]
pub struct Raised {
    pub name: String,
    pub message: String,
    /// Innermost first.
    pub frames: Vec<PythonFrame>,
    /// The first line of source that is quoted for the innermost frame.
    pub source: Option<String>,
}

const HEADER: &str = "Traceback (most recent call last):";

/// The last traceback of the main thread.
pub fn last(stderr: &str) -> Option<Raised> {
    let lines: Vec<_> = stderr.lines().collect();
    let mut found = None;
    // Tracebacks that are chained to another thread's, or to an ignored one, are theirs too.
    let mut is_aside = false;
    for (at, line) in
        lines.iter().enumerate().filter(|(_, line)| line.ends_with(HEADER) && !line.starts_with("    "))
    {
        let before = |back: usize| at.checked_sub(back).map_or("", |at| lines[at]);
        if !before(2).contains("above exception") {
            let asides = ["Exception in thread", "Exception ignored", "Error in atexit"];
            is_aside = asides.iter().any(|aside| before(1).starts_with(aside));
        }
        if !is_aside {
            let margin = if line.contains("Exception Group") { "  | " } else { "" };
            found =
                parse(lines[at + 1..].iter().map(|line| line.strip_prefix(margin).unwrap_or(line))).or(found);
        }
    }
    found
}

fn parse<'a>(mut lines: impl Iterator<Item = &'a str>) -> Option<Raised> {
    let (mut frames, mut source) = (Vec::new(), None);
    let last = lines.find(|line| {
        if let Some(frame) = parse_frame(line) {
            frames.push(frame);
            source = None;
        } else if source.is_none() {
            source = line.strip_prefix("    ").map(String::from);
        }
        !line.is_empty() && !line.starts_with(' ')
    })?;
    frames.reverse();
    let (name, message) = last.split_once(": ").unwrap_or((last.trim_end_matches(':'), ""));
    let is_name = name.chars().all(|letter| letter.is_alphanumeric() || "_.<>".contains(letter));
    let message = match message {
        "" => lines.find(|line| !line.is_empty()).filter(|_| last.ends_with(": ")).unwrap_or_default(),
        _ => message,
    };
    is_name.then(|| Raised { name: name.into(), message: message.into(), frames, source })
}

fn parse_frame(line: &str) -> Option<PythonFrame> {
    let (file, rest) = line.strip_prefix("  File \"")?.rsplit_once("\", line ")?;
    let (number, function) = rest.split_once(", in ")?;
    Some(PythonFrame { file: file.into(), line: number.parse().ok()?, function: function.into() })
}

impl Raised {
    pub fn text(&self) -> String {
        if self.message.is_empty() { self.name.clone() } else { format!("{}: {}", self.name, self.message) }
    }

    /// Whether the line that raised it is the same each time. A limit can be reached on any line, a signal
    /// can arrive on any, and a library fails to load from whichever line imports it first.
    pub fn belongs_to_its_line(&self) -> bool {
        !self.is_failed_import()
            && !["RecursionError", "MemoryError", "KeyboardInterrupt"].contains(&&*self.name)
    }

    fn is_failed_import(&self) -> bool {
        self.name.ends_with("ImportError") || self.name == "ModuleNotFoundError"
    }

    /// For a signature. `script_line` gives the text of a frame that is in the script.
    pub fn place(&self, script_line: impl Fn(&PythonFrame) -> Option<String>) -> String {
        let place = match self.frames.first() {
            // The same library fails to load from whichever module imports it.
            _ if self.is_failed_import() => without_particulars(&self.message),
            None => String::new(),
            Some(_) if self.name == "RecursionError" => String::new(),
            Some(frame) => script_line(frame).unwrap_or_else(|| {
                format!("{} in {}", frame.function, frame.file.rsplit('/').next().unwrap_or_default())
            }),
        };
        format!("{}: {place}", self.name)
    }
}
