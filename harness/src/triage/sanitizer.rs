//! Reads the reports of AddressSanitizer, LeakSanitizer, ThreadSanitizer and their relatives.
//!
//! A report is a list of stacks, each under a line that says what it shows, and then a summary line.

use super::last_words::clipped;
use super::pattern::pattern;
use super::stack;
use crate::exec::inspect::Frame;
use crate::exec::{BlockOrigin, HeapFault, Misuse};
use serde::{Deserialize, Serialize};

pattern!(SUMMARY, r"^SUMMARY: ([A-Za-z]+Sanitizer): (.*)");
pattern!(FIRST_LINE, r"(?:ERROR|WARNING): [A-Za-z]+Sanitizer: ");
pattern!(
    /// UndefinedBehaviorSanitizer prints only this line, unless it is asked for a stack or a summary.
    RUNTIME_ERROR,
    r"^(.+?):([0-9]+):[0-9]+: runtime error: (.*)"
);
pattern!(
    /// The function, the source location and the module of a frame. Any of them may be unknown.
    FRAME,
    r"^ +#[0-9]+ +(?:0x[0-9a-f]+ +(?:in )?)?(.*?)(?: <null>| ([^ ]+?):([0-9]+)(?::[0-9]+)?| (/[^ ]+))?",
    r"(?: ?\(([^ ()]+)\+0x([0-9a-f]+)\))?(?: \(BuildId: [0-9a-f]+\))?$"
);
pattern!(
    REGION,
    r"is located ([0-9]+) bytes (inside of|to the right of|after|to the left of|before) ([0-9]+)-byte"
);
pattern!(
    /// The heading of each of the two accesses of a data race.
    ACCESS,
    r"(?i)^(?:previous )?(?:atomic )?(?:read|write) of size "
);

/// The title, and also the place, of every data race.
pub const DATA_RACE: &str = "ThreadSanitizer: data race";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SanitizerReport {
    /// Such as "AddressSanitizer: heap-use-after-free".
    pub title: String,
    /// The report's own summary line.
    pub summary: String,
    /// In the order of the report. The first is where the error was found.
    pub stacks: Vec<SanitizerStack>,
    /// What the report says of the memory, such as "Location is global 'hits' of size 4".
    pub location: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SanitizerStack {
    /// Such as "Previous read of size 8 at 0x7b10 by thread T1" or "freed by thread T0 here".
    pub heading: String,
    /// Innermost first.
    pub frames: Vec<Frame>,
}

impl SanitizerReport {
    /// The first report that has a summary line. Later ones often follow from it.
    pub(super) fn find(stderr: &str) -> Option<Self> {
        stderr.contains("Sanitizer: ").then_some(())?;
        let lines: Vec<_> = stderr.lines().collect();
        let (end, summary) =
            lines.iter().enumerate().find_map(|(at, line)| Some((at, SUMMARY.captures(line)?)))?;
        let begins = |line: &&str| FIRST_LINE.is_match(line) || RUNTIME_ERROR.is_match(line);
        let body = &lines[lines[..end].iter().rposition(begins).unwrap_or(0)..end];
        let error = match &summary[2] {
            text if text.contains("leaked in") => "leak",
            text if text.starts_with("data race") => "data race",
            text => text.split(' ').next().unwrap_or_default(),
        };
        Some(Self::new(format!("{}: {error}", &summary[1]), &summary[0], body))
    }

    /// A report of undefined behaviour without a summary, if nothing else was printed after it. By default
    /// a program goes on after such a report, so an earlier one is not why it ended.
    pub(super) fn find_unsummarized(stderr: &str) -> Option<Self> {
        stderr.contains("runtime error: ").then_some(())?;
        let lines: Vec<_> = stderr.lines().collect();
        let start = lines.iter().rposition(|line| RUNTIME_ERROR.is_match(line))?;
        let belongs =
            |line: &&str| line.is_empty() || line.starts_with([' ', '<']) || line.contains(": note: ");
        let title = "UndefinedBehaviorSanitizer: undefined-behavior".into();
        lines[start + 1..].iter().all(belongs).then(|| Self::new(title, lines[start], &lines[start..]))
    }

    fn new(title: String, summary: &str, body: &[&str]) -> Self {
        let (mut stacks, mut heading) = (Vec::<SanitizerStack>::new(), None);
        for line in body.iter().filter(|line| !line.trim().is_empty()) {
            let Some(frame) = parse_frame(line) else {
                heading = Some(line.trim().trim_end_matches(':'));
                continue;
            };
            if heading.is_some() || stacks.is_empty() {
                let heading = clipped(heading.take().unwrap_or_default());
                stacks.push(SanitizerStack { heading, frames: Vec::new() });
            }
            // An interceptor is the sanitizer's stand-in for a function of libc.
            if let Some(stack) = stacks.last_mut().filter(|_| !frame.name().starts_with("__interceptor_")) {
                stack.frames.push(frame);
            }
        }
        let runtime_error = body.first().and_then(|line| RUNTIME_ERROR.captures(line));
        if let Some(error) = runtime_error.as_ref().filter(|_| stacks.is_empty()) {
            let frame =
                Frame { file: Some(error[1].into()), line: error[2].parse().ok(), ..Frame::default() };
            stacks.push(SanitizerStack { heading: clipped(&error[3]), frames: vec![frame] });
        }
        let location =
            body.iter().find(|line| line.contains(" is located ") || line.contains("Location is "));
        Self {
            title,
            // The summary of undefined behaviour does not say what happened, but its first line does.
            summary: clipped(runtime_error.as_ref().map_or(summary, |error| &error[0])),
            stacks,
            location: location.copied().map(clipped),
        }
    }

    /// The stack of the access that was refused, or both stacks of a data race.
    pub fn accesses(&self) -> impl Iterator<Item = &SanitizerStack> {
        let is_access = |(at, stack): &(usize, &SanitizerStack)| *at == 0 || ACCESS.is_match(&stack.heading);
        self.stacks.iter().enumerate().filter(is_access).map(|(_, stack)| stack)
    }

    /// The place for a signature.
    pub(super) fn place(&self) -> String {
        if self.title == DATA_RACE {
            return DATA_RACE.into();
        }
        let frames = self.stacks.first().map_or(&[][..], |stack| &stack.frames);
        // Only a frame with a function says anything that survives a rebuild.
        let first = stack::signature_frames(frames).find_map(|frame| frame.function.as_deref());
        format!("{} in {}", self.title, first.unwrap_or_default())
    }

    /// The detail for a signature. That of a data race is the user's function on each side, sorted,
    /// because either access may come first. That of undefined behaviour is the file and the kind of error.
    pub(super) fn detail(&self) -> Option<String> {
        if let Some(error) = RUNTIME_ERROR.captures(&self.summary) {
            let words = error[3].split(' ').take_while(|word| !word.contains(|c: char| c.is_ascii_digit()));
            let words: Vec<_> = words.collect();
            return Some(format!("{}: {}", error[1].rsplit('/').next()?, words.join(" ")));
        }
        let side = |access: &SanitizerStack| Some(stack::telling_frames(&access.frames).next()?.name());
        let mut sides = self.accesses().map(side).collect::<Option<Vec<_>>>()?;
        sides.sort();
        (self.title == DATA_RACE && sides.len() == 2).then(|| sides.join(" and "))
    }

    /// The history of the block, if the report is of a misused heap block.
    pub(super) fn heap_fault(&self) -> Option<HeapFault> {
        let misuse = match self.title.rsplit(' ').next()? {
            "heap-use-after-free" => Misuse::UseAfterFree,
            "heap-buffer-overflow" => Misuse::HeapOverflow,
            "double-free" => Misuse::DoubleFree,
            _ => return None,
        };
        let region = REGION.captures(self.location.as_ref()?)?;
        let (distance, size) = (region[1].parse::<i64>().ok()?, region[3].parse::<u64>().ok()?);
        let offset = match &region[2] {
            "inside of" => distance,
            "to the left of" | "before" => -distance,
            _ => distance.checked_add_unsigned(size)?,
        };
        let frames = |words: &str| {
            let stack = self.stacks.iter().find(|stack| stack.heading.contains(words));
            stack.map(|stack| stack.frames.clone()).unwrap_or_default()
        };
        let block = BlockOrigin { size, allocated: frames("allocated by") };
        Some(HeapFault { misuse, exact: true, offset, block, freed: frames("freed by") })
    }
}

fn parse_frame(line: &str) -> Option<Frame> {
    let parts = FRAME.captures(line)?;
    let text = |group| parts.get(group).map(|text| text.as_str().to_owned());
    let path = text(5).unwrap_or_default();
    Some(Frame {
        function: text(1).filter(|name| !name.is_empty() && name != "<null>"),
        file: text(2).or_else(|| text(4)),
        line: text(3).and_then(|line| line.parse().ok()),
        module: path.rsplit('/').next().unwrap_or_default().into(),
        offset: text(6).and_then(|offset| u64::from_str_radix(&offset, 16).ok()).unwrap_or(0),
        path,
        ..Frame::default()
    })
}
