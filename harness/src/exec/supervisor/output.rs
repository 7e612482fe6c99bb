//! Captures a target's output in bounded memory, and matches each line against the user's patterns.

use crate::exec::{Output, Probe, Request};
use crate::target::{Rules, Target};
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use regex::bytes::Regex;
use std::io::{self, PipeReader, PipeWriter, Read};

/// The bytes kept from the start of each stream, where a program says how it was set up.
const HEAD: usize = 4 << 10;
/// The bytes kept from the end of each stream. This part is larger, since tracebacks and crash reports come
/// last.
const TAIL: usize = 32 << 10;
/// A longer line is matched in pieces, so that output without newlines cannot fill the supervisor's memory.
const MAX_LINE: usize = 1 << 20;
/// Of standard output, where all of it is to be read. Beyond this, none of it is.
const MAX_WHOLE: usize = 64 << 20;

const THREAD_EXCEPTION: &str = "Exception in thread ";

pub struct Patterns {
    fail_on: Option<Regex>,
    ignore: Option<Regex>,
}

impl Patterns {
    pub fn new(rules: &Rules) -> io::Result<Self> {
        let compile = |pattern: &Option<String>| {
            pattern.as_deref().map(Regex::new).transpose().map_err(io::Error::other)
        };
        Ok(Self { fail_on: compile(&rules.fail_on)?, ignore: compile(&rules.ignore)? })
    }
}

/// The reading ends of standard output and standard error. Forks share their snapshot's.
pub struct Pipes(pub [PipeReader; 2]);

impl Pipes {
    pub fn new() -> io::Result<(Self, [PipeWriter; 2])> {
        let ((out, out_writer), (err, err_writer)) = (io::pipe()?, io::pipe()?);
        fcntl(&out, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        fcntl(&err, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        Ok((Self([out, err]), [out_writer, err_writer]))
    }

    pub fn inodes(&self) -> [u64; 2] {
        self.0.each_ref().map(|pipe| nix::sys::stat::fstat(pipe).map_or(0, |about| about.st_ino))
    }
}

#[derive(Default)]
struct Stream {
    head: Vec<u8>,
    /// From the first exception in a thread that would have been left out. Nothing else would tell of it.
    middle: Vec<u8>,
    tail: Vec<u8>,
    skipped: usize,
    /// The line that has not ended yet.
    line: Vec<u8>,
    closed: bool,
}

impl Stream {
    fn keep(&mut self, bytes: &[u8]) {
        let (head, tail) = bytes.split_at(bytes.len().min(HEAD - self.head.len()));
        self.head.extend_from_slice(head);
        self.tail.extend_from_slice(tail);
        if self.tail.len() > 2 * TAIL {
            let exception = memchr::memmem::find(&self.tail, THREAD_EXCEPTION.as_bytes());
            if let Some(at) = exception.filter(|&at| self.middle.is_empty() && at < self.tail.len() - TAIL) {
                self.middle = self.tail[at..at + TAIL].into();
            }
            self.skipped += self.tail.drain(..self.tail.len() - TAIL).len();
        }
    }

    fn text(&self) -> String {
        let gap =
            if self.skipped == 0 { String::new() } else { format!("\n[{} bytes left out]\n", self.skipped) };
        let middle = if self.middle.is_empty() {
            Vec::new()
        } else {
            ["\n[…]\n".as_bytes(), &self.middle[..]].concat()
        };
        String::from_utf8_lossy(&[&self.head, &middle, gap.as_bytes(), &self.tail].concat()).into_owned()
    }
}

#[derive(Default)]
pub struct Capture {
    streams: [Stream; 2],
    matched: Option<String>,
    ignored: bool,
    whole_stdout: Option<Vec<u8>>,
}

impl Capture {
    /// It keeps all of standard output if tests are to be listed from it, or their results read.
    pub fn of(request: &Request, target: &Target) -> Self {
        let keeps_whole_stdout =
            request.probe == Probe::Listing || target.as_suite().is_some() && !target.is_python();
        Self { whole_stdout: keeps_whole_stdout.then(Vec::new), ..Self::default() }
    }

    pub fn take_whole_stdout(&mut self) -> String {
        String::from_utf8_lossy(&self.whole_stdout.take().unwrap_or_default()).into_owned()
    }

    pub fn is_open(&self, stream: usize) -> bool {
        !self.streams[stream].closed
    }

    /// Reads once, so that a target that prints without end cannot keep the supervisor here.
    /// Returns whether there was anything.
    pub fn read(&mut self, stream: usize, pipes: &Pipes, patterns: &Patterns) -> bool {
        let mut buffer = [0; 16 << 10];
        let len = match (&pipes.0[stream]).read(&mut buffer) {
            Ok(len) => len,
            Err(_) => return false,
        };
        self.streams[stream].closed = len == 0;
        self.streams[stream].keep(&buffer[..len]);
        self.whole_stdout.iter_mut().filter(|_| stream == 0).for_each(|whole| whole.extend(&buffer[..len]));
        self.whole_stdout.take_if(|whole| whole.len() > MAX_WHOLE);
        if patterns.fail_on.is_some() || patterns.ignore.is_some() {
            for piece in buffer[..len].split_inclusive(|&byte| byte == b'\n') {
                self.streams[stream].line.extend_from_slice(piece);
                if piece.ends_with(b"\n") || self.streams[stream].line.len() > MAX_LINE {
                    self.end_line(stream, patterns);
                }
            }
        }
        len != 0
    }

    fn end_line(&mut self, stream: usize, patterns: &Patterns) {
        let line = std::mem::take(&mut self.streams[stream].line);
        let line = line.strip_suffix(b"\n").unwrap_or(&line);
        let line = line.strip_suffix(b"\r").unwrap_or(line);
        let matches =
            |pattern: &Option<Regex>| pattern.as_ref().is_some_and(|pattern| pattern.is_match(line));
        self.ignored |= matches(&patterns.ignore);
        if self.matched.is_none() && matches(&patterns.fail_on) {
            self.matched = Some(String::from_utf8_lossy(&line[..line.len().min(HEAD)]).into_owned());
        }
    }

    /// Reads what the ended processes left in the pipes.
    pub fn finish(&mut self, pipes: &Pipes, patterns: &Patterns) {
        /// These reads take 2 MB, twice the kernel's default limit on a pipe's size. The bound matters if a
        /// thread of a snapshot keeps writing.
        const MAX_READS: usize = 128;
        for stream in 0..2 {
            (0..MAX_READS).take_while(|_| self.is_open(stream) && self.read(stream, pipes, patterns)).count();
            if !self.streams[stream].line.is_empty() {
                self.end_line(stream, patterns);
            }
        }
    }

    pub fn has_match(&self) -> bool {
        self.matched.is_some()
    }

    /// Whether Python may have reported an exception that ended a thread, which does not change its exit status.
    pub fn has_thread_exception(&self) -> bool {
        self.stderr_contains(THREAD_EXCEPTION) || self.stderr_contains("Exception ignored in thread")
    }

    /// Whether Python may have reported an exception that it ignored, as it does those in `__del__`.
    pub fn has_unraisable_exception(&self) -> bool {
        self.stderr_contains("Exception ignored") || self.stderr_contains("Error in atexit")
    }

    fn stderr_contains(&self, text: &str) -> bool {
        self.count_in_stderr(text) > 0
    }

    pub fn count_in_stderr(&self, text: &str) -> usize {
        self.streams[1].text().matches(text).count()
    }

    pub fn into_output(self) -> Output {
        let [stdout, stderr] = self.streams.each_ref().map(Stream::text);
        Output { stdout, stderr, matched: self.matched, ignored: self.ignored }
    }
}
