//! Bug: the worker sees a job, prepares a buffer, and locks again to take the job. By then the
//! queue may have been cancelled.

use std::hint::black_box;
use std::sync::Mutex;
use std::thread;

static QUEUE: Mutex<Vec<u32>> = Mutex::new(Vec::new());

#[inline(never)]
fn drain() {
    while !QUEUE.lock().unwrap().is_empty() {
        let mut buffer: Vec<u32> = black_box((0..1024).collect());
        let job = QUEUE.lock().unwrap().pop();
        if cfg!(fixed) && job.is_none() {
            break;
        }
        buffer[0] = job.expect("the queue was not empty");
        black_box(buffer);
    }
}

/// Stands in for about a millisecond of real work.
fn compute() {
    let mut state = 1u64;
    for _ in 0..500_000 {
        state = black_box(state.wrapping_mul(6_364_136_223_846_793_005));
    }
}

fn main() {
    QUEUE.lock().unwrap().push(7);
    let worker = thread::spawn(drain);
    compute();
    QUEUE.lock().unwrap().clear();
    worker.join().unwrap();
}
