//! Tells whether a file of the target's has changed, at a cost that does not grow with a binary's size.

use crate::exec::inspect::Library;
use crate::fingerprint::identify;
use std::path::Path;

/// Its build ID and size, or else its digest. Nothing if it cannot be read.
pub fn stamp(path: &Path) -> Option<String> {
    let size = path.metadata().ok().filter(|about| about.is_file())?.len();
    let build_id = Library::open(path).and_then(|library| library.build_id().map(hex::encode));
    build_id.map(|id| format!("{id}+{size}")).or_else(|| identify(path)?.sha256)
}
