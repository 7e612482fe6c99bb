//! A script's inline metadata (PEP 723), and the requirements in it.

use pep508_rs::{PackageName, Requirement, VerbatimUrl};
use regex::Regex;
use serde::Deserialize;
use std::sync::LazyLock;

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Header {
    pub requires_python: Option<String>,
    pub dependencies: Vec<String>,
    pub tool: toml::Table,
}

impl Header {
    /// The TOML in the block, which is empty if there is none.
    pub fn text(source: &[u8]) -> String {
        static BLOCK: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"(?m)^# /// script\n((?:#(?: .*)?\n)*?)# ///$").expect("a valid pattern")
        });
        let source = String::from_utf8_lossy(source).replace("\r\n", "\n");
        let Some(block) = BLOCK.captures(source.trim_start_matches('\u{feff}')) else { return String::new() };
        block[1].lines().map(|line| format!("{}\n", line.get(2..).unwrap_or_default())).collect()
    }

    pub fn parse(text: &str) -> Result<Self, toml::de::Error> {
        toml::from_str(text)
    }

    /// The flags that give `uv pip` the header's `exclude-newer` settings, which it does not read itself.
    pub fn cutoff_flags(&self) -> Vec<String> {
        let setting = |name: &str| self.tool.get("uv")?.get(name);
        let text = |value: &toml::Value| value.as_str().map_or_else(|| value.to_string(), String::from);
        let all = setting("exclude-newer").map(|date| format!("--exclude-newer={}", text(date)));
        let packages = setting("exclude-newer-package").and_then(toml::Value::as_table).into_iter().flatten();
        let each = packages.map(|(name, date)| format!("--exclude-newer-package={name}={}", text(date)));
        all.into_iter().chain(each).collect()
    }

    pub fn asks_nothing(&self) -> bool {
        self.requires_python.is_none() && self.dependencies.is_empty()
    }
}

/// The package that a requirement or a wheel's path names, normalized as in PEP 503. Anything else that
/// uv accepts, such as a folder, has no name until it is built, and stands for itself.
pub fn package(requirement: &str) -> String {
    let requirement = requirement.trim();
    let wheel = || {
        let file =
            requirement.strip_suffix(".whl").filter(|_| !requirement.contains('@'))?.rsplit('/').next()?;
        file.split('-').next()?.parse::<PackageName>().ok()
    };
    let name = wheel().or_else(|| Some(parse(requirement)?.name));
    name.map_or_else(|| requirement.into(), |name| name.to_string())
}

fn parse(requirement: &str) -> Option<Requirement<VerbatimUrl>> {
    // The parser panics on some malformed names, such as one that ends in a hyphen, so the name and the
    // extras are checked first. Neither they nor versions can hold anything but ASCII.
    let head = requirement.split([';', '@']).next().filter(|head| head.is_ascii())?;
    let names = head.split(['<', '>', '=', '!', '~', '(']).next()?;
    let mut names = names.split(|letter: char| !letter.is_ascii_alphanumeric() && !"-_.".contains(letter));
    names.all(|name| name.is_empty() || name.parse::<PackageName>().is_ok()).then_some(())?;
    // A marker or a URL has no bearing on the name.
    head.parse().ok()
}

/// Splits a list such as `a>=1,<2,b[x,y]==3` at the commas that begin another package. PEP 508 has no
/// such lists, so no parser of requirements can do this.
pub fn requirements(list: &str) -> Vec<String> {
    let mut found: Vec<String> = Vec::new();
    for part in list.split(',') {
        let is_open = |last: &str| last.matches(['[', '(']).count() > last.matches([']', ')']).count();
        match found.last_mut() {
            Some(last) if is_open(last) || part.trim_start().starts_with(['<', '>', '=', '!', '~']) => {
                *last += &format!(",{part}")
            }
            _ if part.trim().is_empty() => {}
            _ => found.push(part.trim().into()),
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_header_is_read_as_windows_saves_it_too() {
        let source =
            "\u{feff}# /// script\r\n# dependencies = [\r\n#\r\n#   'six',\r\n# ]\r\n# ///\r\nimport six\r\n";
        assert_eq!(Header::parse(&Header::text(source.as_bytes())).unwrap().dependencies, ["six"]);
        assert_eq!(Header::text(b"# /// script\n# dependencies = []\nimport six\n# ///\n"), "");
    }

    #[test]
    fn requirements_are_told_apart_and_named() {
        let found = requirements("Ab_c>=1, <2, d[x,y]==3,dist/e_f-1.0-py3-none-any.whl,");
        assert_eq!(found, ["Ab_c>=1, <2", "d[x,y]==3", "dist/e_f-1.0-py3-none-any.whl"]);
        assert_eq!(found.iter().map(|one| package(one)).collect::<Vec<_>>(), ["ab-c", "d", "e-f"]);
        assert_eq!(package("G.h @ https://example.org/g-1.zip ; os_name == 'posix'"), "g-h");
    }

    #[test]
    fn a_malformed_requirement_stands_for_itself() {
        for text in ["a-", "a_>=1", "a[b-]", "a[é]", "./folder", ""] {
            assert_eq!(package(text), text);
        }
    }
}
