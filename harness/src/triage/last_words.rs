//! Finds a program's last words: the line of its output that says why it is ending.

use super::pattern::pattern;
use crate::exec::Output;
use std::borrow::Cow;

pattern!(
    /// What glibc's allocator prints when it finds its own records damaged.
    HEAP_DAMAGE,
    r"^(?:(?:malloc|free|realloc|munmap_chunk|mremap_chunk|malloc_consolidate|tcache_thread_shutdown|_int_memalign)\(\): ",
    r"|double free or corruption|corrupted (?:size|double-linked)|invalid fastbin|malloc_check_get_size",
    r"|Fatal glibc error: malloc|.*malloc\.c:[0-9]+: )"
);
pattern!(
    /// What common runtimes and libraries print just before they abort.
    FATAL,
    r"Assertion .*failed|assertion fail|Fatal (?:Python|glibc) error|FATAL|\*\*\* .* \*\*\*|terminate called|what\(\):",
    r"|pure virtual|fatal runtime error|memory allocation of|(?:Check|CHECK.*) failed|OMP: Error"
);
pattern!(
    /// Fatal messages that only say that the program is ending. The reason, if any, is in an earlier line.
    CONSEQUENCE,
    r"terminate called (?:without|recursively)|Fatal Python error: Aborted",
    r"|\*\*\* (?:Check failure stack trace|Aborted at|SIGABRT)"
);
pattern!(PANIC, r"panicked at (?:'.*', )?([^ \n]+?):[0-9]+:[0-9]+:?(?:\n(.*))?");
pattern!(LOADER, r"(?m)^(?:dlopen: |.*(?:symbol lookup error|error while loading shared libraries): )(.*)");
pattern!(FOLDER_OR_ADDRESS, r"/[^ :'`]*/|0x[0-9a-fA-F]+");
pattern!(
    CLASH,
    r"undefined symbol|version .* not found|static TLS|already registered|already exists in database",
    r"|already initialized|duplicate (?:file name|symbol)|Duplicate registration"
);
pattern!(
    /// The escape sequences with which a terminal is told to colour text.
    COLOUR,
    r"\x1b\[[0-9;]*[mK]"
);

/// Last words are shown in a summary, where this fills about four lines of a terminal.
const MAX_CHARACTERS: usize = 400;

/// Variables such as `FORCE_COLOR` make Python and the sanitizers colour their reports even in a pipe.
pub fn remove_colour(text: &mut String) {
    if text.contains('\x1b')
        && let Cow::Owned(plain) = COLOUR.replace_all(text, "")
    {
        *text = plain;
    }
}

pub fn without_folders_and_addresses(text: &str) -> String {
    FOLDER_OR_ADDRESS.replace_all(text, "").into_owned()
}

/// Whether an error is of the kind that two libraries cause each other.
pub fn is_clash(message: &str) -> bool {
    CLASH.is_match(message)
}

pub fn clipped(line: &str) -> String {
    line.trim().chars().take(MAX_CHARACTERS).collect()
}

fn is_fatal(line: &str) -> bool {
    HEAP_DAMAGE.is_match(line) || FATAL.is_match(line)
}

/// Whether the last fatal message is glibc's report of a damaged heap.
pub fn reports_heap_damage(stderr: &str) -> bool {
    stderr.lines().rfind(|line| is_fatal(line)).is_some_and(|line| HEAP_DAMAGE.is_match(line.trim()))
}

fn last_line(text: &str) -> Option<String> {
    text.lines().rfind(|line| !line.trim().is_empty()).map(clipped)
}

/// The last words of a program that exited with an error of no known form.
pub fn before_exit(output: &Output) -> Option<String> {
    last_line(&output.stderr).or_else(|| last_line(&output.stdout))
}

/// The last words of a program that died of a signal.
pub fn before_crash(output: &Output) -> Option<String> {
    let lines: Vec<_> = output.stderr.lines().collect();
    let reason = lines.iter().rposition(|line| is_fatal(line) && !CONSEQUENCE.is_match(line));
    let fatal = reason.or_else(|| lines.iter().position(|line| is_fatal(line))).map(|at| match at {
        // libstdc++ prints an exception's type on the line before its message.
        1.. if lines[at].contains("what():") => format!("{}; {}", clipped(lines[at - 1]), clipped(lines[at])),
        _ => clipped(lines[at]),
    });
    fatal.or_else(|| Some(panic_or_loader_error(output)?.1)).or_else(|| last_line(&output.stderr))
}

/// The place and the message of a Rust panic, or of the dynamic loader's refusal to load a library.
pub fn panic_or_loader_error(output: &Output) -> Option<(String, String)> {
    // The first panic is the cause of the later ones. A test harness prints them on standard output.
    if let Some(panic) = PANIC.captures(&output.stderr).or_else(|| PANIC.captures(&output.stdout)) {
        let location = panic[0].lines().next().unwrap_or_default();
        return Some((without_folders_and_addresses(location), clipped(&panic[0].replace('\n', " "))));
    }
    let refusal = LOADER.captures(&output.stderr)?;
    Some((without_folders_and_addresses(&refusal[1]), clipped(&refusal[0])))
}
