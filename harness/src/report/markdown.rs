//! A finding as Markdown, to be pasted into a bug tracker.
//!
//! Foreign text appears only in code spans and fenced blocks, or as words that no dialect takes for
//! markup. Backslashes would not do: a tracker still links `\@name` and `\#12`.

use super::facts::{self, Layer, Stack};
use super::format::{count, counted, interval};
use super::machines;
use crate::results::summary::{FindingSummary, Summary};
use regex::Regex;
use std::sync::LazyLock;

/// Trackers refuse a comment of more than about 65,000 characters.
const MAX_BLOCK: usize = 12_000;

fn fence(text: &str, least: usize) -> String {
    let longest = text.split(|letter| letter != '`').map(str::len).max().unwrap_or(0);
    "`".repeat(least.max(longest + 1))
}

fn code(text: &str) -> String {
    let (fence, padding) = (fence(text, 1), if text.contains('`') { " " } else { "" });
    format!("{fence}{padding}{}{padding}{fence}", text.replace('\n', " "))
}

/// One line. What stressrun itself put between backticks stays code.
fn prose(text: &str) -> String {
    static WORD: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?:`[^`]+`|\S)+").expect("a valid pattern"));
    static PARTS: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?s)^(\(*)(.+?)([),.;:]*)$").expect("a valid pattern"));
    let word = |word: &str| {
        let Some((_, [before, core, after])) = PARTS.captures(word).map(|found| found.extract()) else {
            return code(word);
        };
        let is_plain = core.chars().all(|letter| letter.is_alphanumeric() || "-+,./%'\"()".contains(letter));
        let quoted = core.strip_prefix('`').and_then(|rest| rest.strip_suffix('`'));
        match quoted.filter(|inner| !inner.is_empty() && !inner.contains('`')) {
            Some(inner) => format!("{before}{}{after}", code(inner)),
            None if is_plain && !core.to_lowercase().contains("www.") => word.into(),
            None => format!("{before}{}{after}", code(core)),
        }
    };
    WORD.find_iter(text).map(|found| word(found.as_str())).collect::<Vec<_>>().join(" ")
}

#[derive(Default)]
struct Page(String);

impl Page {
    fn raw(&mut self, markdown: &str) {
        self.0.extend([markdown, "\n\n"]);
    }

    fn heading(&mut self, level: usize, text: &str) {
        self.raw(&format!("{} {}", "#".repeat(level), prose(text)));
    }

    fn paragraph(&mut self, text: &str) {
        self.raw(&prose(text));
    }

    fn list(&mut self, items: impl IntoIterator<Item = String>) {
        let items: Vec<_> = items.into_iter().map(|item| format!("- {}", prose(&item))).collect();
        if !items.is_empty() {
            self.raw(&items.join("\n"));
        }
    }

    fn block(&mut self, language: &str, text: &str) {
        let text = facts::clipped(text.trim_end(), MAX_BLOCK);
        let fence = fence(&text, 3);
        self.raw(&format!("{fence}{language}\n{text}\n{fence}"));
    }

    fn finish(mut self, summary: &Summary) -> String {
        self.heading(2, "Environment");
        let fingerprints = facts::fingerprints(summary);
        if fingerprints.is_empty() {
            self.paragraph("The run recorded none.");
        }
        for (hosts, fingerprint) in fingerprints {
            hosts.iter().for_each(|hosts| self.paragraph(&format!("On {hosts}:")));
            let row = |(label, value): (&str, String)| format!("{label:<16} {value}\n");
            self.block("text", &facts::environment(fingerprint).into_iter().map(row).collect::<String>());
        }
        self.heading(2, "The run");
        self.list([facts::extent(summary)].into_iter().chain(facts::remarks(summary)));
        self.0
            + concat!("Reported by stressrun ", env!("CARGO_PKG_VERSION"))
            + ". Home folders are shown as `~`, and user names as `USER`.\n"
    }
}

/// `summary` must have been scrubbed.
pub fn finding(finding: &FindingSummary, summary: &Summary) -> String {
    let mut page = Page::default();
    describe(&mut page, finding, summary);
    page.finish(summary)
}

/// Every finding, or the bound on the rate where there is none.
pub fn run(summary: &Summary) -> String {
    let mut page = Page::default();
    if summary.findings.is_empty() {
        page.raw(&format!("# No finding in {}", code(&summary.target)));
        page.list(machines::as_written(summary).iter().map(|rate| format!("As written: {rate}")));
    }
    summary.findings.iter().for_each(|finding| describe(&mut page, finding, summary));
    page.finish(summary)
}

fn describe(page: &mut Page, finding: &FindingSummary, summary: &Summary) {
    page.heading(1, &facts::headline(finding));
    page.raw(&format!("Finding {} of {}.", code(&finding.id), code(&facts::line(&summary.target))));
    facts::caveats(finding).for_each(|[_, caveat]| page.paragraph(caveat));
    finding.last_words.iter().for_each(|words| page.block("text", words));
    repro(page, finding, summary);
    rates(page, finding, summary);
    evidence(page, finding);
    advice(page, finding);
}

fn repro(page: &mut Page, finding: &FindingSummary, summary: &Summary) {
    page.heading(2, "Repro");
    let Some(minimal) = &finding.minimal else {
        page.block("sh", &summary.target);
        return page.paragraph("It was not shrunk.");
    };
    match &facts::repro(minimal) {
        Some(repro) => page.block("python", repro),
        None => page.block("sh", &summary.target),
    }
    page.list(minimal.conditions.iter().map(facts::condition).map(|(label, text)| format!("{label} {text}")));
    page.paragraph("With the saved case:");
    page.block("sh", &facts::replay_command(minimal));
}

fn rates(page: &mut Page, finding: &FindingSummary, summary: &Summary) {
    page.heading(2, "Rate");
    let saved = finding.minimal.iter().filter(|minimal| minimal.rate.trials > 0);
    let saved = saved.map(|minimal| ("The repro".to_owned(), minimal.rate.clone()));
    let written = facts::as_written(finding, summary).into_iter();
    let rates = saved.chain(written.map(|(label, rate)| (format!("The original, {label}"), rate)));
    let rates = rates
        .map(|(label, rate)| format!("{label}: {} fresh runs failed; {}", rate.tally(), interval(&rate)));
    let stressed = format!(
        "The whole hunt: {} of {}, which is no rate, since a hunt seeks failures out",
        count(finding.count),
        counted(summary.trials, "trial")
    );
    let verdict = machines::spread(finding, machines::apart(summary)).into_iter().take(1);
    page.list(rates.chain([stressed]).chain(verdict.map(|verdict| format!("Machines: {verdict}"))));
}

fn stack(stack: &Stack) -> String {
    let row = |row: &facts::Row| {
        let layer = match row.layer {
            Layer::Python => "python",
            Layer::Native | Layer::Runtime => "native",
            Layer::Remark => "…",
        };
        format!("{layer:<6}  {}   {}", row.function, row.place).trim_end().to_owned()
    };
    stack.rows.iter().map(row).collect::<Vec<_>>().join("\n")
}

fn evidence(page: &mut Page, finding: &FindingSummary) {
    page.heading(2, "Stack");
    let stacks = facts::stacks(finding);
    if stacks.is_empty() {
        page.paragraph("None was captured.");
    }
    for one in &stacks {
        page.paragraph(&format!("{}, innermost first:", one.title));
        page.block("text", &stack(one));
    }
    page.list(facts::faces(finding).map(|face| format!("Also seen as {face}")));
    for (name, text) in [("Standard error", &finding.stderr), ("Standard output", &finding.stdout)] {
        if !text.trim().is_empty() {
            page.raw(&format!("<details><summary>{name}</summary>"));
            page.block("text", text);
            page.raw("</details>");
        }
    }
}

fn advice(page: &mut Page, finding: &FindingSummary) {
    page.heading(2, "Cause");
    if finding.causes.is_empty() {
        page.paragraph("No cause was found.");
    }
    for cause in &finding.causes {
        let standing = if cause.confirmed { "Confirmed" } else { "Suspected" };
        page.raw(&format!("**{standing}, {}:** {}", cause.kind, prose(&cause.summary)));
        page.list(cause.evidence.iter().cloned());
        if !cause.advice.is_empty() {
            page.paragraph(&format!("Fix: {}", cause.advice));
        }
    }
    page.heading(2, "Workaround");
    if finding.avoids.is_empty() {
        page.paragraph("None was found.");
    }
    page.list(facts::workarounds(finding));
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

    fn markup() -> impl Strategy<Value = String> {
        let pieces = [
            "`",
            "``",
            "```",
            "~~~",
            "\n",
            " ",
            "    ",
            "<b>",
            "</details>",
            "[a](b)",
            "![",
            "*",
            "_",
            "#",
            "|",
            "\\",
            "&amp;",
            "$",
            "a",
            "é",
            "(",
            ")",
            ".",
            "-",
            "<!--",
            "@ann",
            "https://a.b",
        ];
        prop::collection::vec(prop::sample::select(pieces.to_vec()), 1..12).prop_map(|pieces| pieces.concat())
    }

    fn events(markdown: &str) -> Vec<Event<'_>> {
        Parser::new_ext(markdown, Options::all() - Options::ENABLE_SMART_PUNCTUATION).collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 2000,
            rng_seed: prop::test_runner::RngSeed::Fixed(7),
            ..Default::default()
        })]

        #[test]
        fn a_line_of_foreign_text_stays_text(text in markup()) {
            let (markdown, mut shown) = (format!("Said {}", prose(&text)), String::new());
            for event in events(&markdown) {
                match event {
                    Event::Text(plain) if !plain.contains(['@', '#']) && !plain.contains("://") => shown += &plain,
                    Event::Code(code) => shown += &code,
                    Event::Start(Tag::Paragraph) | Event::End(TagEnd::Paragraph) => {}
                    other => prop_assert!(false, "{other:?} in {markdown}"),
                }
            }
            let letters = |text: &str| text.replace([' ', '\n', '`'], "");
            prop_assert_eq!(letters(&shown), format!("Said{}", letters(&text)));
        }

        #[test]
        fn nothing_breaks_out_of_a_block(text in markup()) {
            let mut page = Page::default();
            page.block("text", &text);
            let events = events(&page.0);
            let inside = events[1..events.len() - 1].iter().map(|event| match event {
                Event::Text(text) => Some(text.to_string()),
                _ => None,
            });
            prop_assert_eq!(inside.collect::<Option<String>>(), Some(format!("{}\n", text.trim_end())));
        }
    }

    #[test]
    fn ordinary_sentences_stay_readable() {
        let text = "needs `import a` before `import b`, as a::b<T> is shared (0/30 without).";
        assert_eq!(prose(text), text.replace("a::b<T>", "`a::b<T>`"));
    }
}
