//! Pauses a command before `main` and forks it once for each trial.
//!
//! The protocol uses two pipes, and each reply is a 32-bit integer. The server replies zero when it is
//! ready, and then forks once for each byte that it reads. If the byte is zero, it replies with the child's
//! process ID and later with its wait status. Any other byte means that a tracer sees those anyway.
//!
//! The Python agent speaks the same protocol. It sends a first reply other than zero if it cannot fork.

use crate::{huge, next, state, sys};
use core::sync::atomic::Ordering::Relaxed;

/// Returns at once in an ordinary start, and otherwise only in each fork.
pub fn serve_if_asked() {
    let Some(control) = state::control() else { return };
    let parent = control.server_parent.load(Relaxed);
    if parent == 0 || parent != sys::parent() || control.server_parent.swap(0, Relaxed) == 0 {
        return;
    }
    let orders = sys::open(control.server_orders.as_ptr().cast(), sys::O_RDWR);
    let replies = sys::open(control.server_replies.as_ptr().cast(), sys::O_RDWR);
    let (Some(orders), Some(replies)) = (orders, replies) else { return };
    let reply = |value: i32| {
        // SAFETY: the kernel reads the four bytes of `value`.
        unsafe { sys::call(sys::WRITE, [replies, &raw const value as usize, 4]) };
    };
    // `SIGCHLD` is blocked in the server. Otherwise the end of each trial would run the target's handler,
    // and stop the server for the tracer.
    let mask = sys::block_child_signal();
    reply(0);
    let (mut order, mut status) = (0_u8, 0_i32);
    let (order_at, status_at) = (&raw mut order as usize, &raw mut status as usize);
    // SAFETY: the kernel writes only `order` and `status`, and `fork` takes no arguments.
    unsafe {
        while retry(|| sys::call(sys::READ, [orders, order_at, 1])) == 1 {
            huge::collapse_if_asked();
            let child = next::fork.call(0, 0, 0, 0) as i32;
            if child == 0 {
                sys::close(orders);
                sys::close(replies);
                sys::call(sys::SETPGID, [0, 0]);
                return sys::set_signal_mask(mask);
            }
            let tell = |value| (order == 0).then(|| reply(value));
            tell(child);
            if child < 0 || retry(|| sys::call(sys::WAIT4, [child as usize, status_at])) < 0 {
                break;
            }
            tell(status);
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
