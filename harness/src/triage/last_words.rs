//! Finds a dying program's last words in its output.

use super::pattern::pattern;
use crate::exec::Output;
use crate::exec::inspect::Frame;

pattern!(
    HEAP_DAMAGE,
    r"^(?:(?:malloc|free|realloc|munmap_chunk|mremap_chunk|malloc_consolidate|tcache_thread_shutdown|_int_memalign)\(\): ",
    r"|double free or corruption|corrupted (?:size|double-linked)|invalid fastbin|malloc_check_get_size",
    r"|Fatal glibc error: malloc|.*malloc\.c:[0-9]+: )"
);
pattern!(
    DYING,
    r"Assertion .*failed|assertion fail|Fatal (?:Python|glibc) error|FATAL|\*\*\* .* \*\*\*|terminate called|what\(\):",
    r"|pure virtual|fatal runtime error|memory allocation of|Check failed|OMP: Error"
);
pattern!(PANIC, r"panicked at (?:'.*', )?([^ \n]+?):[0-9]+:[0-9]+:?(?:\n(.*))?");
pattern!(LOADER, r"(?m)^(?:dlopen: |.*(?:symbol lookup error|error while loading shared libraries): )(.*)");
pattern!(SANITIZER, r"(?m)^SUMMARY: ([A-Za-z]+Sanitizer): (.*)");
pattern!(SANITIZER_FRAME, r"^ +#[0-9]+ (?:0x[0-9a-f]+ in )?(.+?) (?:([^ ]+?):([0-9]+)|\(([^ ]+)\+0x)");
pattern!(PARTICULARS, r"/[^ :'`]*/|0x[0-9a-fA-F]+");
pattern!(
    CLASH,
    r"undefined symbol|version .* not found|static TLS|already registered|already exists in database",
    r"|already initialized|duplicate (?:file name|symbol)|Duplicate registration"
);

/// Without folders and addresses.
pub fn without_particulars(text: &str) -> String {
    PARTICULARS.replace_all(text, "").into_owned()
}

pub fn is_heap_damage(line: &str) -> bool {
    HEAP_DAMAGE.is_match(line)
}

/// Whether an error is of the kind that two libraries cause each other.
pub fn is_clash(message: &str) -> bool {
    CLASH.is_match(message)
}

fn clipped(line: &str) -> String {
    line.trim().chars().take(400).collect()
}

pub fn last_line(output: &Output) -> Option<String> {
    [&output.stderr, &output.stdout]
        .into_iter()
        .find_map(|text| text.lines().rfind(|line| !line.trim().is_empty()))
        .map(clipped)
}

pub fn before_crash(output: &Output) -> Option<String> {
    if let Some(report) = sanitizer_report(&output.stderr) {
        return Some(report.summary);
    }
    let lines: Vec<_> = output.stderr.lines().collect();
    let known =
        lines.iter().rposition(|line| is_heap_damage(line) || DYING.is_match(line)).map(|at| match at {
            1.. if lines[at].contains("what():") => {
                format!("{}; {}", clipped(lines[at - 1]), clipped(lines[at]))
            }
            _ => clipped(lines[at]),
        });
    known
        .or_else(|| Some(known_exit(output)?.1))
        .or_else(|| lines.iter().rfind(|line| !line.trim().is_empty()).copied().map(clipped))
}

/// The place and the message of a Rust panic or of the loader's refusal.
pub fn known_exit(output: &Output) -> Option<(String, String)> {
    // The first panic is the cause of the later ones. A test harness prints them on standard output.
    if let Some(panic) = PANIC.captures(&output.stderr).or_else(|| PANIC.captures(&output.stdout)) {
        let location = panic[0].lines().next().unwrap_or_default();
        return Some((without_particulars(location), clipped(&panic[0].replace('\n', " "))));
    }
    let refusal = LOADER.captures(&output.stderr)?;
    Some((without_particulars(&refusal[1]), clipped(&refusal[0])))
}

pub struct SanitizerReport {
    /// Such as "AddressSanitizer: heap-use-after-free".
    pub title: String,
    pub place: String,
    pub summary: String,
    pub frames: Vec<Frame>,
}

pub fn sanitizer_report(stderr: &str) -> Option<SanitizerReport> {
    let summary = SANITIZER.captures(stderr)?;
    let error = match &summary[2] {
        text if text.contains("leaked in") => "leak",
        text if text.starts_with("data race") => "data race",
        text => text.split(' ').next().unwrap_or_default(),
    };
    let lines = stderr.lines().map(|line| SANITIZER_FRAME.captures(line)).skip_while(Option::is_none);
    let frames = lines.map_while(|frame| {
        let text = |group| frame.as_ref()?.get(group).map(|text| text.as_str().to_owned());
        let path = text(4).unwrap_or_default();
        let module = path.rsplit('/').next().unwrap_or_default().into();
        Some(Frame {
            function: Some(text(1)?),
            file: text(2),
            line: text(3).and_then(|line| line.parse().ok()),
            module,
            path,
            ..Frame::default()
        })
    });
    let frames: Vec<_> = frames.filter(|frame| !frame.name().starts_with("__interceptor_")).collect();
    let title = format!("{}: {error}", &summary[1]);
    let place =
        format!("{title} in {}", super::telling_frames(&frames).next().map(Frame::name).unwrap_or_default());
    Some(SanitizerReport { title, place, summary: clipped(&summary[0]), frames })
}
