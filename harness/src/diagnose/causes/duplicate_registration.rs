//! Two libraries enter one name in a registry that the whole process shares.

use super::Found;
use crate::diagnose::linking::Module;
use crate::diagnose::phrases::{dying_words, listed, pattern};
use crate::diagnose::{Cause, CauseKind, Inquiry};
use regex::Regex;
use std::sync::LazyLock;

pattern!(TYPE, r#"type ["']([^"']+)["'] (?:is|was) already registered"#);
pattern!(DESCRIPTOR, r#"(?:File already exists in database: |duplicate file name \(?)([^\s"')]+)"#);
pattern!(FLAG, r"(?:[Ff]lag|Option) '([^']+)' (?:was defined|registered) more than once");

struct Registry {
    /// Its first group is the name.
    refusal: &'static LazyLock<Regex>,
    holds: &'static str,
    /// What follows the name in a library that registers it.
    ending: &'static str,
    advice: &'static str,
}

static REGISTRIES: [Registry; 3] = [
    Registry {
        refusal: &TYPE,
        holds: "the type",
        ending: "\0",
        advice: "bind the type in one module and import that from the other, or mark it py::module_local()",
    },
    Registry {
        refusal: &DESCRIPTOR,
        holds: "the protobuf file",
        ending: "",
        advice: "compile the file into one shared library that both use, or give each its own path and package",
    },
    Registry {
        refusal: &FLAG,
        holds: "the flag",
        ending: "\0",
        advice: "link the code that defines it into one shared library, or hide each copy's symbols",
    },
];

pub fn explain(inquiry: &mut Inquiry) -> Found {
    let failure = &inquiry.subject.failure;
    let said = dying_words(failure);
    let refused = REGISTRIES.iter().find_map(|registry| Some((registry, registry.refusal.captures(&said)?)));
    let Some((registry, refusal)) = refused else { return Ok(None) };
    let (links, name) = (inquiry.links()?, &refusal[1]);
    let text = format!("{name}{}", registry.ending);
    let holds_name = |module: &&Module| {
        let bytes = module.library.as_ref().map_or(&[][..], |library| library.bytes());
        // The name of a type is often the end of a longer one.
        let is_whole = |at: usize| {
            bytes[..at].last().is_none_or(|byte| !byte.is_ascii_alphanumeric()) || registry.ending.is_empty()
        };
        !module.is_system() && memchr::memmem::find_iter(bytes, text.as_bytes()).any(is_whole)
    };
    let mut holders: Vec<_> = links.modules.iter().filter(holds_name).collect();
    if std::ptr::eq(registry.refusal, &TYPE)
        && holders.iter().filter(|module| module.is_extension()).count() > 1
    {
        holders.retain(|module| module.is_extension());
    }
    let labels = listed(holders.iter().rev().map(|module| inquiry.owners.label(&module.path)));
    let what = format!("{} {name} is registered twice", registry.holds);
    let summary = match (holders.len(), failure.python().first()) {
        (2, _) => format!("{what}, by {labels}"),
        (3.., _) => format!("{what}; its name is in {labels}"),
        (1, _) => format!("{what}; of the loaded libraries, only {labels} holds its name"),
        (_, Some(frame)) => {
            format!("{what}, the second time from {}", inquiry.owners.label(frame.file.as_ref()))
        }
        (_, None) => what,
    };
    let cause =
        Cause::suspected(CauseKind::DuplicateRegistration, summary, registry.advice).between([name.into()]);
    let only = (holders.len() == 2).then(|| "no other loaded library holds that name".into());
    Ok(Some(cause.confirmed_if(true).with([format!("the registry said: {}", &refusal[0])]).with(only)))
}
