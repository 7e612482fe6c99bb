//! The program that runs when the target is a list of libraries. It opens them in the given order, and
//! closes them in reverse.

use serde::{Deserialize, Serialize};
use std::ffi::{CStr, CString};
use std::fs::{self, OpenOptions};
use std::io::Write;

/// The environment variable with the path of the file that holds the [`Orders`]. The file is read after
/// forking, so each fork finds its own.
pub const ORDERS_VARIABLE: &str = "STRESSRUN_ORDERS";

#[derive(Serialize, Deserialize)]
pub struct Orders {
    /// The path of each library, and the `RTLD_` flags to open it with.
    pub libraries: Vec<(String, i32)>,
    /// The path of the control block, in whose first word the loader counts the steps that have begun.
    pub control: String,
}

pub fn main() -> i32 {
    match open_and_close() {
        Ok(()) => 0,
        Err(message) => {
            eprintln!("dlopen: {message}");
            1
        }
    }
}

fn open_and_close() -> Result<(), Box<dyn std::error::Error>> {
    let orders: Orders = serde_json::from_slice(&fs::read(std::env::var(ORDERS_VARIABLE)?)?)?;
    let begin = |step: usize| {
        let mut control = OpenOptions::new().write(true).open(&orders.control)?;
        control.write_all(&(step as u32 + 1).to_le_bytes())
    };
    let mut handles = Vec::new();
    for (path, flags) in &orders.libraries {
        begin(handles.len())?;
        let path = CString::new(path.as_str())?;
        // SAFETY: the path is a C string. Whatever the library does is what is being tested.
        let handle = unsafe { libc::dlopen(path.as_ptr(), *flags) };
        if handle.is_null() {
            // SAFETY: after a failure, `dlerror` gives a C string.
            return Err(unsafe { CStr::from_ptr(libc::dlerror()) }.to_string_lossy().into());
        }
        handles.push(handle);
    }
    begin(handles.len())?;
    for handle in handles.into_iter().rev() {
        // SAFETY: each handle is open, and is closed once.
        unsafe { libc::dlclose(handle) };
    }
    Ok(())
}
