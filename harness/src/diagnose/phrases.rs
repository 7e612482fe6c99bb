//! Symbols, stacks and lists, as causes word them.

use crate::exec::Thread;
use crate::exec::inspect::{Frame, PythonFrame};
use crate::triage::{Failure, telling_frames};

pub fn demangled(symbol: &str) -> String {
    /// Beyond this, a function's parameters hide its name.
    const LONGEST: usize = 100;
    let cpp = || {
        let parsed = cpp_demangle::Symbol::new(symbol).ok()?;
        let brief = || parsed.demangle_with_options(&cpp_demangle::DemangleOptions::new().no_params()).ok();
        parsed.demangle().ok().filter(|whole| whole.len() <= LONGEST).or_else(brief)
    };
    match rustc_demangle::try_demangle(symbol) {
        Ok(rust) => format!("{rust:#}"),
        // Without the prefix, a C variable named `i` would parse as the type `int`.
        Err(_) => symbol.starts_with("_Z").then(cpp).flatten().unwrap_or_else(|| symbol.into()),
    }
}

/// Such as "a, b, c and 4 more".
pub fn listed(items: impl IntoIterator<Item = String>) -> String {
    const MOST: usize = 3;
    let mut items: Vec<_> = items.into_iter().collect();
    if items.len() > MOST + 1 {
        let more = items.drain(MOST..).count();
        items.push(format!("{more} more"));
    }
    match items.split_last() {
        Some((last, rest @ [_, ..])) => format!("{} and {last}", rest.join(", ")),
        _ => items.concat(),
    }
}

pub fn located(frame: &Frame) -> String {
    match (frame.source(), &frame.function) {
        (Some(source), _) => format!("{} ({source})", frame.name()),
        (None, Some(function)) if !frame.module.is_empty() => format!("{function} ({})", frame.module),
        _ => frame.name(),
    }
}

/// Up to where the interpreter's loop or the C runtime takes over.
fn own_frames(frames: &[Frame]) -> impl Iterator<Item = &Frame> {
    let frames = telling_frames(frames).filter(|frame| frame.function.as_deref() != Some("_start"));
    let is_loop =
        |frame: &Frame| frame.function.as_deref().is_some_and(|name| name.starts_with("_PyEval_Eval"));
    frames.enumerate().take_while(move |(at, frame)| *at == 0 || !is_loop(frame)).map(|(_, frame)| frame)
}

/// The innermost frame that is not the runtime's, nor a wrapper of the allocator such as `g_free`.
pub fn place(frames: &[Frame]) -> Option<String> {
    pattern!(
        WRAPPER,
        r"^(?:_?Py(?:Mem|Object)_|[[:alpha:]]{1,3}_(?:mem_)?|x)(?i:raw)?(?i:q?(?:m|c|re)?alloc|free|GC_Del)$"
    );
    let is_wrapper = |frame: &&Frame| frame.function.as_deref().is_some_and(|name| WRAPPER.is_match(name));
    own_frames(frames).find(|frame| !is_wrapper(frame)).or(own_frames(frames).next()).map(located)
}

pub fn stack(frames: &[Frame]) -> String {
    const MOST: usize = 6;
    own_frames(frames).take(MOST).map(located).collect::<Vec<_>>().join(" < ")
}

pub fn python_place(frame: &PythonFrame) -> String {
    let mut parts = frame.file.rsplit('/');
    let name = parts.next().unwrap_or_default();
    let package = parts.next().filter(|_| name == "__init__.py").map(|package| format!("{package}/"));
    format!("{} ({}{name}:{})", frame.function, package.unwrap_or_default(), frame.line)
}

/// Where a thread is: in the user's Python if it runs any, and otherwise in native code.
pub fn whereabouts(thread: &Thread) -> String {
    let is_plumbing = |file: &str| ["/threading.py", "/queue.py"].iter().any(|name| file.ends_with(name));
    match thread.python.iter().find(|frame| !is_plumbing(&frame.file)).or(thread.python.first()) {
        Some(frame) => python_place(frame),
        None => place(&thread.frames).unwrap_or_else(|| "system code".into()),
    }
}

pub fn thread_name(thread: &Thread) -> String {
    match thread.id {
        id if id == thread.process => "the main thread".into(),
        0 => "a spawned thread".into(),
        id => format!("thread {id}"),
    }
}

pub fn has_function(frames: &[Frame], names: &[&str]) -> bool {
    frames.iter().any(|frame| frame.function.as_deref().is_some_and(|name| names.contains(&name)))
}

/// What a failure said as it ended. An error that was printed earlier, and survived, is left out.
pub fn dying_words(failure: &Failure) -> String {
    const LINES_BEFORE_ABORT: usize = 6;
    let aborted = failure.signal.as_deref() == Some("SIGABRT");
    // A package often catches the loader's error, and raises its own with that text inside or before.
    let lines = if aborted { LINES_BEFORE_ABORT } else { 0 };
    let said = match failure.stderr.rfind("Traceback (most recent call last)") {
        Some(at) if failure.kind() == crate::triage::Kind::Exception => {
            let before = failure.stderr[..at].trim_end();
            let cause =
                before.strip_suffix("The above exception was the direct cause of the following exception:");
            let cause = cause.and_then(|before| before.trim_end().lines().last()).unwrap_or_default();
            format!("{cause}\n{}", &failure.stderr[at..])
        }
        _ => failure.stderr.lines().rev().take(lines).collect::<Vec<_>>().join("\n"),
    };
    let is_own = aborted || failure.signal.is_none();
    format!("{}\n{said}", failure.last_words.as_deref().filter(|_| is_own).unwrap_or_default())
}

/// A pattern that is compiled once.
macro_rules! pattern {
    ($name:ident, $($part:literal),+) => {
        static $name: std::sync::LazyLock<regex::Regex> =
            std::sync::LazyLock::new(|| regex::Regex::new(concat!($($part),+)).expect("a valid pattern"));
    };
}
pub(super) use pattern;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_lists_are_cut() {
        let of = |len: usize| listed((1..=len).map(|number| number.to_string()));
        assert_eq!([0, 1, 2, 4, 6].map(of), ["", "1", "1 and 2", "1, 2, 3 and 4", "1, 2, 3 and 3 more"]);
    }

    #[test]
    fn an_error_that_was_survived_is_not_among_the_dying_words() {
        let stderr = "warning: x.so: undefined symbol: f\n".to_owned();
        let last_words = Some(stderr.clone());
        let crash = Failure { signal: Some("SIGSEGV".into()), stderr, last_words, ..Failure::default() };
        assert_eq!(dying_words(&crash).trim(), "");
    }
}
