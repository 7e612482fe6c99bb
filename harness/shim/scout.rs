//! Notices what the target uses: what a factor could vary, and what none can.

use crate::{control, next, sites, state, sys};

/// `from` is the address that `readdir` returns to.
#[inline]
pub fn notice_listing(from: usize) {
    let is_python = || {
        let name = sites::module_of(from).and_then(|it| it.path().rsplit(|&byte| byte == b'/').next());
        name.is_some_and(|name| name.starts_with(b"python") || name.starts_with(b"libpython"))
    };
    match state::settings().scout {
        0 => {}
        control::SCOUT_BESIDE_AGENT if is_python() => {}
        _ => state::raise_flag(control::FLAG_USES_LISTINGS),
    }
}

#[unsafe(no_mangle)]
extern "C" fn connect(fd: usize, address: *const u8, len: u32) -> usize {
    const AF_INET: u8 = 2;
    const AF_INET6: u8 = 10;
    state::start();
    if state::settings().scout != 0 && !address.is_null() {
        // SAFETY: the caller passed an address of this length.
        let is_remote = match unsafe { core::slice::from_raw_parts(address, len as usize) } {
            [AF_INET, _, _, _, first, ..] => !matches!(first, 0 | 127),
            [AF_INET6, _, _, _, _, _, _, _, first, ..] => *first != 0,
            _ => false,
        };
        if is_remote {
            state::raise_flag(control::FLAG_USES_NETWORK);
        }
    }
    // SAFETY: these are the caller's own arguments.
    unsafe { next::connect.call(fd, address as usize, len as usize, 0) }
}

fn seed(function: &next::Next, seed: usize) {
    state::start();
    // SAFETY: the seed is the caller's own argument.
    unsafe {
        if state::settings().scout != 0 && (sys::seconds_since_epoch() as u32).abs_diff(seed as u32) <= 2 {
            state::raise_flag(control::FLAG_USES_CLOCK_SEED);
        }
        function.call(seed, 0, 0, 0);
    }
}

#[unsafe(no_mangle)]
extern "C" fn srand(value: usize) {
    seed(&next::srand, value);
}

#[unsafe(no_mangle)]
extern "C" fn srandom(value: usize) {
    seed(&next::srandom, value);
}
