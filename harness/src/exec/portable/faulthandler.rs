//! Reads the stacks that Python's `faulthandler` prints at a fatal signal.

use crate::exec::Thread;
use crate::exec::inspect::PythonFrame;
use regex::{Captures, Regex};
use std::sync::LazyLock;

/// It turns the handler on before the script begins.
pub const VARIABLE: &str = "PYTHONFAULTHANDLER";

pub const HEADER: &str = "Fatal Python error: ";
const SIGNALS: [(&str, i32); 5] = [
    ("Segmentation fault", libc::SIGSEGV),
    ("Aborted", libc::SIGABRT),
    ("Bus error", libc::SIGBUS),
    ("Illegal instruction", libc::SIGILL),
    ("Floating", libc::SIGFPE),
];

static FRAME: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"^  File "(.*)", line (\d+|\?+) in (.*)$"#).expect("it is valid"));
/// It writes all but printable ASCII in this way.
static ESCAPE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\\x[[:xdigit:]]{2}|\\u[[:xdigit:]]{4}|\\U[[:xdigit:]]{8}").expect("it is valid")
});

pub struct Dump {
    pub signal: i32,
    /// The one that got the signal comes first.
    pub threads: Vec<Thread>,
    /// Where it begins, unless the interpreter has made it for a reason of its own, which the user should read.
    pub start: Option<usize>,
}

fn unescaped(text: &str) -> String {
    let character = |escape: &Captures| {
        let point = u32::from_str_radix(&escape[0][2..], 16).ok().and_then(char::from_u32);
        point.unwrap_or(char::REPLACEMENT_CHARACTER).to_string()
    };
    ESCAPE.replace_all(text, character).into_owned()
}

/// `boot` is the path of the agent, and `process` the ID of the process.
pub fn last_dump(stderr: &str, boot: &str, process: i32) -> Option<Dump> {
    let start = stderr.rfind(HEADER)?;
    let (mut threads, mut current) = (Vec::<Thread>::new(), None);
    for line in stderr[start..].lines() {
        if line.ends_with("(most recent call first):") && !line.contains("C stack trace") {
            current = if line.starts_with("Thread") { current } else { Some(threads.len()) };
            threads.push(Thread { process, ..Thread::default() });
        } else if let Some((thread, found)) = threads.last_mut().zip(FRAME.captures(line)) {
            let (file, function) = (unescaped(&found[1]), unescaped(&found[3]));
            let frame = PythonFrame { file, line: found[2].parse().unwrap_or(0), function };
            thread.python.extend(Some(frame).filter(|frame| !frame.is_agent(boot)));
        }
    }
    // The oldest thread is listed last, and only its ID is known.
    if let Some(main) = threads.last_mut() {
        main.id = process;
        match current {
            Some(current) => threads[..=current].rotate_right(1),
            // The signal came in a thread that Python does not know.
            None => threads.insert(0, Thread { process, ..Thread::default() }),
        }
    }
    let signal = SIGNALS.iter().find(|(words, _)| stderr[start + HEADER.len()..].starts_with(words));
    Some(Dump {
        signal: signal.map_or(libc::SIGABRT, |&(_, signal)| signal),
        threads,
        start: signal.map(|_| start),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_thread_that_crashed_comes_first_and_the_agent_is_left_out() {
        let stderr = String::from(
            "free(): invalid pointer
Fatal Python error: Aborted

Thread 0x00007f2 (most recent call first):
  File \"/lib/threading.py\", line 327 in wait

Current thread 0x00007f1 [python] (most recent call first):
  File \"/caf\\xe9/app.py\", line 3 in <module>
  File \"<stressrun>\", line 120 in run
  File \"/tmp/boot\", line 1 in <module>

Current thread's C stack trace (most recent call first):
  Binary file \"python\", at main+0x1 [0x1]
",
        );
        let Dump { signal, threads, start } = last_dump(&stderr, "/tmp/boot", 7).unwrap();
        let frame = PythonFrame { file: "/café/app.py".into(), line: 3, function: "<module>".into() };
        assert_eq!(
            (signal, &stderr[..start.unwrap()], threads.len()),
            (libc::SIGABRT, "free(): invalid pointer\n", 2)
        );
        assert_eq!((threads[0].id, &threads[0].python), (7, &vec![frame]));
    }

    #[test]
    fn a_crash_in_a_native_thread_is_not_laid_on_one_of_python_s() {
        let stderr = "Fatal Python error: Bus error\n\nThread 0x1 (most recent call first):\n  File \"a.py\", line 3 in idle\n";
        let threads = last_dump(stderr, "/tmp/boot", 7).unwrap().threads;
        assert_eq!(Vec::from_iter(threads.iter().map(|it| (it.id, it.python.len()))), [(0, 0), (7, 1)]);
    }
}
