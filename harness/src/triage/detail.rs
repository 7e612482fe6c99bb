//! Computes [`Signature::detail`](super::Signature::detail), which tells apart failures in one place.
//!
//! Splitting one bug into many findings is worse than joining two bugs. So only messages of a known form
//! count, and only their parts that come from the program's source text.

use super::pattern::pattern;

pattern!(
    /// The message of `assert` in glibc, in libstdc++ and in musl.
    ASSERTION,
    r"Assertion [`'](.+)' failed|Assertion failed: (.+) \([^ ]+: .+: [0-9]+\)$"
);
pattern!(
    /// Which of glibc's own assertions fails depends on the garbage that it finds in a damaged object.
    GLIBC_ASSERTION,
    r"Fatal glibc error|\b(?:pthread_[a-z_]+|tpp|malloc)\.c:[0-9]+"
);
pattern!(
    UNCAUGHT,
    r"terminate called after throwing an instance of '(.+?)'|uncaught exception of type (.+?)(?:: |$)"
);
pattern!(
    /// A macro that prints its own source text, as in `CHECK(size > 0) failed`.
    MACRO_CALL,
    r"\b([A-Z_]*(?:CHECK|ASSERT|REQUIRE|VERIFY|ENSURE|EXPECT)[A-Z_]* ?\(.*[A-Za-z].*?\)) (?i:failed)"
);
pattern!(
    /// Any other failed check. Its condition comes before the word "failed" or after it.
    CHECK,
    r"(?i)(?:\b|_)(?:d?check|assert|assertion|require|requirement|verify|invariant)(?:_[a-z]+)?\b(.*?)\bfailed\b[:! ]*(.*)"
);
pattern!(
    /// Where a message usually goes on to values or to a source location.
    END_OF_CONDITION,
    r": |; | \([^()]* vs\.? |(?:^| )(?:at|in|on) (?:line |[^ ]+:[0-9])"
);
pattern!(
    /// Quoted text, paths, temporary names, and every word that has a digit in it.
    VALUE,
    r#"\B'[^']*'|"[^"]*"|[^ ]*/[^ ]+|\btmp\w{6,}|-?[\w.]*[0-9][\w.]*"#
);
pattern!(LOCATION, r"^(?:(?:at|in) )?[^ ]+:[0-9]+[:,]? ");
pattern!(OPERATOR, r"^(?:[-+*/%&|^<>=!]=?|&&|\|\||<<|>>)$");

/// The detail of a program that aborted with these last words.
pub fn of_abort(last_words: &str) -> Option<String> {
    if let Some(thrown) = UNCAUGHT.captures(last_words) {
        Some(format!("throw {}", thrown.get(1).or(thrown.get(2))?.as_str()))
    } else if last_words.contains("pure virtual") {
        Some("pure virtual call".into())
    } else {
        failed_check(last_words)
    }
}

/// The detail of a program that exited with an error, from the last failed check that it printed.
pub fn of_exit(stderr: &str, stdout: &str) -> Option<String> {
    [stderr, stdout].into_iter().find_map(|text| text.lines().rev().find_map(failed_check))
}

/// The detail of a Python exception, from the line that raised it. Shrinking may reformat that line or
/// take it out of an `if`, so spaces, the kind of quotes, a comment and a leading condition do not count.
pub fn of_python_line(line: &str) -> String {
    let code = line.split("  #").next().unwrap_or(line);
    let statement = code.rfind(": raise ").map_or(code, |at| &code[at + 1..]);
    statement.replace('"', "'").split_whitespace().collect()
}

fn failed_check(line: &str) -> Option<String> {
    if GLIBC_ASSERTION.is_match(line) {
        return None;
    }
    if let Some(assertion) = ASSERTION.captures(line) {
        return Some(format!("assert {}", assertion.get(1).or(assertion.get(2))?.as_str()));
    }
    if let Some(call) = MACRO_CALL.captures(line) {
        return Some(call[1].into());
    }
    let check = CHECK.captures(line)?;
    // Quotes around a whole condition do not make it a value.
    let before = check[1].trim_matches([' ', ':', '`', '\'', '"']);
    let after = LOCATION.replace(&check[2], "");
    let condition =
        [before, &after].into_iter().map(condition).find(|text| text.contains(char::is_alphabetic));
    Some(format!("check {}", condition?))
}

/// The start of `text`, as far as it states a condition, with each value replaced by `#`.
fn condition(text: &str) -> String {
    let text = END_OF_CONDITION.split(text).next().unwrap_or(text);
    let masked = VALUE.replace_all(text, "#");
    let words: Vec<_> = masked.split_whitespace().collect();
    let is_code = words.get(1).is_some_and(|word| OPERATOR.is_match(word))
        || words.first().is_some_and(|word| word.contains(['(', '!', '>', '.', '_']));
    if is_code {
        return words[..expression_length(&words)].join(" ");
    }
    // In prose, a bracket or a comma may begin a list of values of any length.
    words.join(" ").split(['(', '[', '{', ',', '=']).next().unwrap_or_default().trim_end().into()
}

/// How many of the words form an expression. A free-form message may follow it after a mere space.
fn expression_length(words: &[&str]) -> usize {
    let mut open_brackets = 0;
    let is_last = |at: &usize| {
        let word = words[*at];
        open_brackets += word.matches(['(', '[']).count();
        open_brackets = open_brackets.saturating_sub(word.matches([')', ']']).count());
        let goes_on =
            OPERATOR.is_match(word) || words.get(at + 1).is_some_and(|next| OPERATOR.is_match(next));
        open_brackets == 0 && !goes_on
    };
    (0..words.len()).find(is_last).map_or(words.len(), |last| last + 1)
}
