//! Takes what was redirected to stressrun's standard input, for each trial to read.
//!
//! It leaves the bytes in place where it can, since a shell loop around stressrun may be reading them too.

use super::Error;
use crate::exec::system::{InputStream, Native, System};
use crate::target::Input;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, FileTypeExt};
use std::time::{Duration, Instant};

/// It is kept in the run's files and sent to every job.
const MAX_BYTES: usize = 8 << 20;
/// How long a pipe may be silent if nothing has come and nobody is about to write. Many CI systems leave one open.
const IDLE_WAIT: Duration = Duration::from_millis(250);
/// And how long otherwise.
const WAIT: Duration = Duration::from_secs(5);
/// For a pipe that trickles for ever.
const LONGEST_WAIT: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(5);

#[derive(Default)]
pub struct Taken {
    /// Nothing for a terminal, and where nothing came.
    pub input: Option<Input>,
    /// Says that more might have come. It has been printed.
    pub note: Option<String>,
}

pub fn take() -> Result<Taken, Error> {
    let (bytes, is_whole) = read().map_err(|error| format!("cannot read standard input: {error}"))?;
    if bytes.len() > MAX_BYTES {
        let limit = MAX_BYTES >> 20;
        return Err(format!(
            "standard input holds more than {limit} MB; have the target open a file instead"
        )
        .into());
    }
    let given = if bytes.is_empty() { "nothing".into() } else { format!("its first {} bytes", bytes.len()) };
    let note = (!is_whole)
        .then(|| format!("standard input is a pipe that was not closed in time, so trials read {given}"));
    note.iter().for_each(|note| _ = writeln!(io::stderr(), "note: {note}"));
    Ok(Taken { input: (!bytes.is_empty()).then(|| bytes.into()), note })
}

/// Also says whether that was all. It stops soon after the limit.
fn read() -> io::Result<(Vec<u8>, bool)> {
    let mut input = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let about = input.metadata()?;
    if about.file_type().is_fifo() || about.file_type().is_socket() {
        return read_stream(<Native as System>::Stream::new(input)?);
    } else if !about.is_file() {
        return Ok((Vec::new(), true));
    }
    let offset = io::Seek::stream_position(&mut input)?;
    let mut bytes = vec![0; about.len().saturating_sub(offset).min(MAX_BYTES as u64 + 1) as usize];
    input.read_exact_at(&mut bytes, offset).map(|()| (bytes, true))
}

fn read_stream(mut stream: impl InputStream) -> io::Result<(Vec<u8>, bool)> {
    let (began, mut bytes) = (Instant::now(), Vec::new());
    let (mut heard, mut has_writer) = (began, None);
    loop {
        let before = bytes.len();
        if stream.gather(&mut bytes, POLL)? {
            return Ok((bytes, true));
        } else if bytes.len() > before {
            heard = Instant::now();
        }
        let silence = heard.elapsed();
        let is_idle = bytes.is_empty()
            && silence > IDLE_WAIT
            && !*has_writer.get_or_insert_with(|| stream.is_in_pipeline());
        if is_idle || silence > WAIT || began.elapsed() > LONGEST_WAIT || bytes.len() > MAX_BYTES {
            return Ok((bytes, false));
        }
    }
}
