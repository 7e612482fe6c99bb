//! Pauses a command before `main` and forks it once for each trial.
//!
//! The server replies with 32-bit integers: zero when it is ready, then for each byte that it
//! reads, the child's process ID and its wait status. The agent speaks the same protocol, and
//! refuses with another number than zero.

use crate::{next, state, sys};
use core::sync::atomic::Ordering::Relaxed;

/// Returns at once in an ordinary start, and otherwise only in each fork.
pub fn serve_if_asked() {
    let Some(board) = state::board() else { return };
    if board.server.compare_exchange(sys::pid(), 0, Relaxed, Relaxed).is_err() {
        return;
    }
    let orders = sys::open(board.server_orders.as_ptr().cast());
    let replies = sys::open(board.server_replies.as_ptr().cast());
    let (Some(orders), Some(replies)) = (orders, replies) else { return };
    let reply = |value: i32| {
        // SAFETY: the kernel reads the four bytes of `value`.
        unsafe { sys::call(sys::WRITE, [replies, &raw const value as usize, 4]) };
    };
    reply(0);
    let mut word = 0_i32;
    let word_at = &raw mut word as usize;
    // SAFETY: the kernel writes at most four bytes into `word`, and `fork` takes no arguments.
    unsafe {
        while retry(|| sys::call(sys::READ, [orders, word_at, 1])) == 1 {
            let child = next::fork.call(0, 0, 0, 0) as i32;
            if child == 0 {
                sys::close(orders);
                sys::close(replies);
                sys::call(sys::SETPGID, [0, 0]);
                return;
            }
            reply(child);
            if child < 0 || retry(|| sys::call(sys::WAIT4, [child as usize, word_at])) < 0 {
                break;
            }
            reply(word);
        }
        sys::call(sys::EXIT_GROUP, [0]);
    }
}

fn retry(call: impl Fn() -> isize) -> isize {
    loop {
        match call() {
            sys::EINTR => {}
            result => return result,
        }
    }
}
