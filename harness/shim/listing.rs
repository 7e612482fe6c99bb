//! Gives the entries of a directory in a seeded order. POSIX promises none, not even for `.` and `..`.
//!
//! An entry's place depends only on its name and the seed, so an order replays on any file system.

use crate::control::{self, mix};
use crate::{export, focus, next, scout, state, sys};
use core::ffi::CStr;
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

/// A larger directory is reordered in batches of this many entries, or of this many bytes.
const MAX_ENTRIES: usize = 2048;
const MAX_BYTES: usize = 128 << 10;
/// The size of `struct dirent`, and where its length and its name lie.
const ENTRY_BYTES: usize = 280;
const LEN_AT: usize = 16;
const NAME_AT: usize = 19;
/// procfs, sysfs and devpts, whose order programs have reason to count on.
const ORDERLY: [u64; 3] = [0x9fa0, 0x6265_6572, 0x1cd1];

/// Entries that have been read ahead.
#[repr(C)]
struct Batch {
    is_orderly: bool,
    len: usize,
    given: usize,
    /// Each entry's rank, and its offset in `bytes`.
    order: [(u64, usize); MAX_ENTRIES],
    bytes: [u8; MAX_BYTES],
}

/// One open directory stream. A stream that finds no free slot is left alone.
struct Slot {
    stream: AtomicUsize,
    /// The address of its batch, which is mapped on first use and then kept.
    batch: AtomicUsize,
    is_busy: AtomicBool,
}

static SLOTS: [Slot; 32] = [const {
    Slot { stream: AtomicUsize::new(0), batch: AtomicUsize::new(0), is_busy: AtomicBool::new(false) }
}; 32];

fn slot_of(stream: usize) -> Option<&'static Slot> {
    SLOTS.iter().find(|slot| stream != 0 && slot.stream.load(Ordering::Acquire) == stream)
}

fn descriptor(stream: usize) -> usize {
    // SAFETY: the target has passed the stream to `readdir`.
    unsafe { sys::dirfd(stream) as usize }
}

fn claim(stream: usize) -> Option<&'static Slot> {
    state::control_after_onset()?;
    let take =
        |slot: &&Slot| slot.stream.compare_exchange(0, stream, Ordering::AcqRel, Ordering::Relaxed).is_ok();
    let slot = SLOTS.iter().find(take)?;
    // SAFETY: the kernel picks the place.
    let map = || unsafe {
        sys::map(0, size_of::<Batch>() as u64, sys::PROT_READ_WRITE, sys::MAP_SCRATCH, usize::MAX)
    };
    let Some(batch) = Some(slot.batch.load(Ordering::Relaxed) as u64).filter(|&it| it != 0).or_else(map)
    else {
        slot.stream.store(0, Ordering::Release);
        return None;
    };
    slot.batch.store(batch as usize, Ordering::Relaxed);
    // SAFETY: the mapping belongs to the slot, and zeroes are a valid batch.
    let batch = unsafe { &mut *(batch as *mut Batch) };
    (batch.is_orderly, batch.len, batch.given) =
        (ORDERLY.contains(&sys::file_system(descriptor(stream))), 0, 0);
    Some(slot)
}

fn read_entry(stream: usize) -> usize {
    // SAFETY: the target has passed the stream to `readdir`.
    unsafe { next::readdir64.call(stream, 0, 0, 0) }
}

impl Batch {
    fn next(&mut self, stream: usize) -> usize {
        if self.is_orderly {
            return read_entry(stream);
        } else if self.given == self.len {
            self.refill(stream);
        }
        let Some(&(_, at)) = self.order[..self.len].get(self.given) else { return 0 };
        self.given += 1;
        &raw const self.bytes[at] as usize
    }

    fn refill(&mut self, stream: usize) {
        let (seed, mut used) = (mix(state::settings().io.listing.into()), 0);
        (self.len, self.given) = (0, 0);
        while self.len < MAX_ENTRIES && used + 2 * ENTRY_BYTES <= MAX_BYTES {
            let entry @ 1.. = read_entry(stream) else { break };
            // SAFETY: `readdir` has returned a whole entry, which says how long it is.
            let (bytes, name) = unsafe {
                let len = usize::from(((entry + LEN_AT) as *const u16).read());
                (
                    core::slice::from_raw_parts(entry as *const u8, len),
                    CStr::from_ptr((entry + NAME_AT) as *const _),
                )
            };
            self.bytes[used..][..bytes.len()].copy_from_slice(bytes);
            self.order[self.len] = (mix(seed ^ control::name_hash(name.to_bytes())), used);
            (self.len, used) = (self.len + 1, used + bytes.len().next_multiple_of(8));
        }
        if self.len > 2 && focus::admits(control::TOPIC_LISTING) {
            self.order[..self.len].sort_unstable();
            focus::show(control::TOPIC_LISTING, [self.len, 0], Some(descriptor(stream)));
        }
    }
}

export!(readdir => next_entry);
export!(readdir64 => next_entry);

extern "C" fn next_entry(stream: usize, _: usize, _: usize, _: usize, from: usize) -> usize {
    state::start();
    scout::notice_listing(from);
    let is_wanted = state::settings().io.listing != 0;
    let Some(slot) = is_wanted.then(|| slot_of(stream).or_else(|| claim(stream))).flatten() else {
        return read_entry(stream);
    };
    // glibc lets threads share a stream.
    if slot.is_busy.swap(true, Ordering::Acquire) {
        state::raise_flag(control::FLAG_INCONSISTENT);
        return read_entry(stream);
    }
    // SAFETY: the batch was mapped when the slot was claimed, and no other thread is using it.
    let batch = unsafe { (slot.batch.load(Ordering::Relaxed) as *mut Batch).as_mut() };
    let entry = batch.map_or_else(|| read_entry(stream), |batch| batch.next(stream));
    slot.is_busy.store(false, Ordering::Release);
    entry
}

macro_rules! forgetting {
    ($($name:ident),*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name(stream: usize, position: usize) -> usize {
            state::start();
            slot_of(stream).inspect(|slot| slot.stream.store(0, Ordering::Release));
            // SAFETY: these are the caller's own arguments.
            unsafe { next::$name.call(stream, position, 0, 0) }
        }
    )*};
}

forgetting!(closedir, rewinddir, seekdir);

/// The stream has been read ahead, so its position means nothing.
#[unsafe(no_mangle)]
extern "C" fn telldir(stream: usize) -> usize {
    state::start();
    if state::settings().io.listing != 0 {
        state::raise_flag(control::FLAG_INCONSISTENT);
    }
    // SAFETY: this is the caller's own argument.
    unsafe { next::telldir.call(stream, 0, 0, 0) }
}
