//! Workflow commands, which GitHub Actions shows as annotations.

use super::{details, is_wrong};
use crate::commands::check::{Checked, Suite};
use crate::report::{plain, printable};
use crate::store::case::Case;
use std::path::{Path, PathBuf};

/// The lines to print before and after other output, so that a target's text cannot pass for a command.
pub fn fence() -> [String; 2] {
    let token = format!("{:032x}", rand::random::<u128>());
    [format!("::stop-commands::{token}\n"), format!("::{token}::\n")]
}

/// `workspace` is the folder that GitHub counts paths from.
pub fn annotations(suite: &Suite, workspace: Option<&Path>) -> String {
    let annotation = |checked: &Checked| {
        let file = Case::file_at(&checked.case);
        let within = |workspace: &Path| -> Option<PathBuf> {
            Some(file.canonicalize().ok()?.strip_prefix(workspace.canonicalize().ok()?).ok()?.into())
        };
        format!(
            "::error file={},title={}::{}\n",
            property(&workspace.and_then(within).as_ref().unwrap_or(&file).to_string_lossy()),
            property(&format!("stressrun check {}", checked.case.display())),
            data(plain(&details(checked)).trim_end())
        )
    };
    suite.cases.iter().filter(|checked| is_wrong(checked)).map(annotation).collect()
}

fn data(text: &str) -> String {
    text.replace('%', "%25").replace('\n', "%0A")
}

fn property(text: &str) -> String {
    data(&printable(text)).replace(':', "%3A").replace(',', "%2C")
}
