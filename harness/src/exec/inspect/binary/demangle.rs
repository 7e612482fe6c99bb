//! Turns a symbol into a function name that stays the same from one build to the next.

use cpp_demangle::{DemangleOptions, Symbol};
use regex::Regex;
use std::sync::LazyLock;

/// What compilers append, after a dot, to the pieces and copies that they make of a function.
const CLONES: &[&str] = &[
    "cold",
    "part",
    "isra",
    "constprop",
    "lto_priv",
    "localalias",
    "llvm",
    "specialized",
    "__part",
    "__uniq",
];

pub fn function_name(symbol: &str) -> String {
    let symbol = without_clone_suffixes(symbol);
    if let Ok(rust) = rustc_demangle::try_demangle(symbol) {
        return format!("{rust:#}");
    }
    cpp(symbol).unwrap_or_else(|| symbol.to_owned())
}

/// Debug information calls every C++ lambda `operator()`, but the function around it says which it is.
pub fn inlined_name(name: &str, within: Option<&str>) -> String {
    static LAMBDA: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"[\w:]+(\([^()]*\))?::\{lambda[^{}]*\}").expect("a valid pattern"));
    let mut lambdas = LAMBDA.find_iter(within.filter(|_| name.starts_with("operator()")).unwrap_or_default());
    lambdas.next().map_or_else(|| function_name(name), |lambda| lambda.as_str().into())
}

fn cpp(symbol: &str) -> Option<String> {
    // Without the prefix, a C function named `f` would parse as the type `float`.
    let parsed = symbol.starts_with("_Z").then(|| Symbol::new(symbol))?.ok()?;
    let options = DemangleOptions::new().no_params().no_return_type();
    parsed.demangle_with_options(&options).ok()
}

fn without_clone_suffixes(mut symbol: &str) -> &str {
    while let Some((stem, suffix)) = symbol.rsplit_once('.')
        && !stem.is_empty()
        && (CLONES.contains(&suffix) || suffix.bytes().all(|byte| byte.is_ascii_digit()))
    {
        symbol = stem;
    }
    symbol
}

#[cfg(test)]
mod tests {
    use super::function_name;

    #[test]
    fn names_lose_what_varies_between_builds() {
        for (symbol, name) in [
            ("f", "f"),
            ("parse.isra.0.cold", "parse"),
            ("runtime.main", "runtime.main"),
            ("_ZN5vocab5Model4loadEPKc.part.0", "vocab::Model::load"),
            ("_ZNK5vocab5Model4sizeEv", "vocab::Model::size"),
            ("_Z3maxIiET_S0_S0_", "max<int>"),
            ("_ZN3app3run17h0123456789abcdefE.llvm.42", "app::run"),
            ("_RNvCs1234_3app3run", "app::run"),
            ("_Znot_mangled", "_Znot_mangled"),
        ] {
            assert_eq!(function_name(symbol), name);
        }
    }
}
