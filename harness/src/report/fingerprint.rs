//! Fingerprints and their differences, on a terminal.

use super::printable;
use crate::fingerprint::Difference;
use crate::store::fingerprint::FingerprintFile;

/// It is TOML with a line for each library, so that `stressrun env --diff` can read it back.
pub fn text(file: &FingerprintFile) -> String {
    const ORDER: [&str; 10] = [
        "format",
        "system",
        "kernel",
        "glibc",
        "architecture",
        "cpu",
        "cpus",
        "cpu_features",
        "emulation",
        "python",
    ];
    let whole = toml::Table::try_from(file).unwrap_or_default();
    let mut lines: Vec<_> =
        ORDER.iter().filter_map(|key| Some(format!("{key} = {}", whole.get(*key)?))).collect();
    for name in ["variables", "libraries"] {
        let Some(table) = whole.get(name).and_then(toml::Value::as_table).filter(|it| !it.is_empty()) else {
            continue;
        };
        lines.push(format!("\n[{name}]"));
        lines.extend(table.iter().map(|(key, value)| format!("{} = {}", quoted(key), inline(value))));
    }
    printable(&(lines.join("\n") + "\n"))
}

/// JSON's strings are TOML's too, and unlike those never span lines.
fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

fn inline(value: &toml::Value) -> String {
    let Some(table) = value.as_table() else { return quoted(value.as_str().unwrap_or_default()) };
    let field = |key: &&str| Some(format!("{key} = {}", inline(table.get(*key)?)));
    let fields: Vec<_> = ["package", "version", "build_id", "sha256"].iter().filter_map(field).collect();
    format!("{{ {} }}", fields.join(", "))
}

pub fn differences(differences: &[Difference], names: [&str; 2]) -> String {
    if differences.is_empty() {
        return "no difference in what a fingerprint records\n".into();
    }
    let mut text = format!("A is {}, and B is {}. The likeliest to matter come first.\n", names[0], names[1]);
    for Difference { what, a, b, .. } in differences {
        text += &format!("\n{what}\n  A  {a}\n  B  {b}\n");
    }
    printable(&text)
}
