//! Makes a run's text fit for the public: no home folder, no user name, no control character.

use super::printable;
use crate::results::summary::Summary;
use regex::{Captures, Regex};
use serde_json::Value;
use std::collections::BTreeSet;
use std::sync::LazyLock;

/// It is a name in any language, so that a script still parses.
const USER: &str = "USER";
/// These name nobody, and are common words in programs.
const SHARED_ACCOUNTS: [&str; 16] = [
    "admin", "app", "build", "ci", "debian", "dev", "docker", "home", "node", "nobody", "root", "runner",
    "test", "tmp", "ubuntu", "user",
];

/// The run may come from another machine, so any home in the usual place counts.
static USUAL_HOME: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(^|\W)(?:/(?:home|Users)/([\w@-]+(?:\.[\w@-]+)*)|/root\b)").expect("a valid pattern")
});

pub struct Scrubber {
    homes: Vec<String>,
    names: Vec<Regex>,
}

impl Scrubber {
    /// For this user, and for those whose homes `summary` shows.
    pub fn of(summary: &Summary) -> Self {
        let account = nix::unistd::User::from_uid(nix::unistd::geteuid()).ok().flatten();
        let (home, name) = account.map(|it| (it.dir.to_string_lossy().into_owned(), it.name)).unzip();
        let variable = |name: &str| std::env::var(name).ok();
        let homes: Vec<_> = [variable("HOME"), home].into_iter().flatten().collect();
        // The paths of loaded files have their links resolved.
        let real =
            homes.iter().filter_map(|home| Some(std::fs::canonicalize(home).ok()?.to_str()?.to_owned()));
        let homes = real.chain(homes.clone()).collect();
        let names = ["USER", "LOGNAME", "SUDO_USER"].map(variable).into_iter().chain([name]).flatten();
        let mut texts = String::new();
        each_text(&mut serde_json::to_value(summary).unwrap_or_default(), &mut |text| {
            texts.extend([text, "\n"]);
        });
        Self::new(homes, names.collect(), &texts)
    }

    fn new(homes: Vec<String>, mut names: BTreeSet<String>, sample: &str) -> Self {
        let homes = homes.iter().map(|home| home.trim_end_matches('/').to_owned());
        // A service's home may be a folder that is everyone's.
        let mut homes: Vec<_> = homes.filter(|home| home.starts_with('/') && home != "/tmp").collect();
        homes.sort_by_key(|home| std::cmp::Reverse(home.len()));
        let owners = USUAL_HOME.captures_iter(sample).filter_map(|found| found.get(2));
        names.extend(owners.map(|name| name.as_str().to_owned()));
        names.retain(|name| name.len() > 1 && !SHARED_ACCOUNTS.contains(&name.to_lowercase().as_str()));
        // Backwards, so that "ann.lee" goes before "ann".
        let names =
            names.iter().rev().filter_map(|name| Regex::new(&format!("(?i){}", regex::escape(name))).ok());
        Self { homes, names: names.collect() }
    }

    pub fn text(&self, text: &str) -> String {
        let mut text = text.to_owned();
        for home in &self.homes {
            let places = text.match_indices(home).map(|(at, found)| at..at + found.len());
            text = replace_words(&text, places, "~");
        }
        text = USUAL_HOME.replace_all(&text, |found: &Captures| format!("{}~", &found[1])).into_owned();
        for name in &self.names {
            text = replace_words(&text, name.find_iter(&text).map(|found| found.range()), USER);
        }
        printable(&text)
    }

    /// Every text in it is scrubbed, whatever fields it gains.
    pub fn summary(&self, summary: &Summary) -> serde_json::Result<Summary> {
        let scrubbed = |is_spared: fn(&str) -> bool| {
            let mut value = serde_json::to_value(summary)?;
            each_text(&mut value, &mut |text| {
                if !is_spared(text) {
                    *text = self.text(text);
                }
            });
            serde_json::from_value(value)
        };
        // A user may be called "crash" or "hash", as the values of an enum are.
        scrubbed(|_| false)
            .or_else(|_| scrubbed(|text| text.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'-')))
    }
}

/// Replaces those of `places` that are not part of a longer word.
fn replace_words(text: &str, places: impl Iterator<Item = std::ops::Range<usize>>, with: &str) -> String {
    static COLOUR: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\x1b\[[\d;]*m$").expect("a valid pattern"));
    let (mut result, mut done) = (String::new(), 0);
    for place in places {
        let (before, after) = (&text[..place.start], &text[place.end..]);
        let begins = !before.ends_with(char::is_alphanumeric) || COLOUR.is_match(before);
        if begins && !after.starts_with(char::is_alphanumeric) {
            result.extend([&text[done..place.start], with]);
            done = place.end;
        }
    }
    result + &text[done..]
}

fn each_text(value: &mut Value, change: &mut impl FnMut(&mut String)) {
    match value {
        Value::String(text) => change(text),
        Value::Array(items) => items.iter_mut().for_each(|item| each_text(item, change)),
        Value::Object(fields) => {
            for (mut key, mut item) in std::mem::take(fields) {
                // A key is either a field's name, which must stay, or a file's.
                if key.contains(['.', '/']) {
                    change(&mut key);
                }
                each_text(&mut item, change);
                fields.insert(key, item);
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::results::summary::FindingSummary;

    fn scrubber(home: &str, name: &str, sample: &str) -> Scrubber {
        Scrubber::new(vec![home.into()], [name.into()].into(), sample)
    }

    #[test]
    fn homes_and_names_go_and_longer_words_stay() {
        let scrubber = scrubber("/nfs/u/ann/", "ann", "at /home/bob.k/app.py");
        for (text, public) in [
            ("/nfs/u/ann/.venv/lib.so", "~/.venv/lib.so"),
            ("/nfs/u/anna/x planned", "/nfs/u/anna/x planned"),
            ("/tmp/pytest-of-ann/ann_env Ann@box", "/tmp/pytest-of-USER/USER_env USER@box"),
            ("'/home/bob.k/a.py', /scratch/bob.k", "'~/a.py', /scratch/USER"),
            ("/root/.pyenv /rootfs /srv/home/page", "~/.pyenv /rootfs /srv/home/page"),
            ("\x1b[1mann\x1b[0m \x1b[1m/nfs/u/ann/x", "\\u{1b}[1mUSER\\u{1b}[0m \\u{1b}[1m~/x"),
        ] {
            assert_eq!(scrubber.text(text), public);
        }
    }

    #[test]
    fn an_account_that_names_nobody_leaves_programs_alone() {
        assert_eq!(scrubber("/", "root", "").text("root = parse('/a/b')"), "root = parse('/a/b')");
    }

    #[test]
    fn a_user_named_like_a_kind_of_finding_gets_a_report() {
        let finding = FindingSummary { stderr: "hello, crash".into(), ..FindingSummary::default() };
        let summary = Summary { findings: vec![finding], ..Summary::default() };
        let public = scrubber("/", "crash", "").summary(&summary).unwrap();
        assert_eq!(public.findings[0].stderr, "hello, USER");
    }
}
