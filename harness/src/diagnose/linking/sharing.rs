//! Finds the symbols that a module defines and yet takes from another, and ranks them.
//!
//! Sharing alone proves nothing, and the guilty symbol can be of any kind. So this ranks, and leaves
//! out only what is shared by design.

use super::{Links, Module};
use crate::diagnose::phrases::demangled;
use crate::exec::inspect::{Definition, Frame, Linkage, Storage};
use crate::fingerprint::Owners;
use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};

#[derive(Clone)]
pub struct Shared {
    pub symbol: String,
    /// The module whose own definition goes unused.
    pub user: usize,
    pub provider: usize,
    pub unused: Definition,
    pub used: Definition,
    /// The variable that says whether it has been constructed. The two are shared, or not, together.
    pub guard: Option<Definition>,
    pub score: u32,
}

/// What one module takes from another, the likeliest first.
pub struct Pair {
    pub user: usize,
    pub provider: usize,
    /// Neither needs the other, and they are not of one package.
    pub are_strangers: bool,
    pub shared: Vec<Shared>,
}

/// What is known of the failure.
#[derive(Default)]
pub struct Clues<'c> {
    pub stack: &'c [Frame],
    /// From a run in another order, which passed.
    pub passing: Option<&'c Links>,
}

impl Shared {
    pub fn is_variable(&self) -> bool {
        self.unused.storage == Storage::Variable
    }

    /// Whether the two definitions of an object disagree. Those of a function differ with every flag.
    pub fn sizes_differ(&self) -> bool {
        self.unused.size != self.used.size && self.unused.storage != Storage::Code
    }

    /// Taking away an allocator or the override of a weak default takes its bugs away too, and
    /// those are no clash. Between strangers, a C++ function is weak for being inline.
    fn is_meant_to_be_replaced(&self, are_strangers: bool) -> bool {
        const ALLOCATOR: [&str; 9] = [
            "malloc",
            "free",
            "calloc",
            "realloc",
            "memalign",
            "posix_memalign",
            "aligned_alloc",
            "valloc",
            "malloc_usable_size",
        ];
        let is_override = (self.unused.linkage, self.used.linkage) == (Linkage::Weak, Linkage::Strong);
        is_override && !(are_strangers && self.symbol.starts_with("_Z"))
            || ALLOCATOR.contains(&self.symbol.as_str())
            || ["_Znw", "_Zna", "_Zdl", "_Zda"].iter().any(|operator| self.symbol.starts_with(operator))
    }

    pub fn is_standard(&self) -> bool {
        let name = self.symbol.trim_start_matches(['_', 'Z', 'N', 'K', 'T', 'V', 'I', 'G']);
        self.symbol.starts_with("_Z")
            && ["St", "Ss", "SSt", "9__gnu_cxx"].iter().any(|it| name.starts_with(it))
    }
}

/// The likeliest first.
pub fn pairs(links: &Links, owners: &Owners) -> Vec<Pair> {
    let mut wanted = vec![HashSet::new(); links.modules.len()];
    let bindings = links.bindings.iter().filter(|binding| may_clash(&links.modules[binding.user]));
    bindings.clone().for_each(|binding| _ = wanted[binding.user].insert(binding.symbol.as_bytes()));
    let own = definitions(links, &wanted);
    let overridden: Vec<_> =
        bindings.filter(|binding| own[binding.user].contains_key(&binding.symbol)).collect();
    wanted.iter_mut().for_each(HashSet::clear);
    overridden.iter().for_each(|binding| _ = wanted[binding.provider].insert(binding.symbol.as_bytes()));
    let provided = definitions(links, &wanted);

    let mut by_pair = BTreeMap::<_, Vec<_>>::new();
    for binding in overridden {
        let (user, provider, symbol) = (binding.user, binding.provider, &binding.symbol);
        let (unused, Some(&used)) = (own[user][symbol], provided[provider].get(symbol)) else { continue };
        let is_guard =
            symbol.strip_prefix("_ZGV").is_some_and(|of| own[user].contains_key(&format!("_Z{of}")));
        if !unused.is_copy && !used.is_copy && !is_guard {
            let guard =
                symbol.strip_prefix("_Z").and_then(|name| own[user].get(&format!("_ZGV{name}"))).copied();
            let shared = Shared { symbol: symbol.clone(), user, provider, unused, used, guard, score: 0 };
            by_pair.entry((user, provider)).or_default().push(shared);
        }
    }
    let pair = |((user, provider), mut shared): ((usize, usize), Vec<Shared>)| {
        let packages = [user, provider].map(|module| owners.of(&links.modules[module].path));
        let are_kin = packages[0].is_some() && packages[0] == packages[1];
        let are_strangers =
            !are_kin && !links.depends_on(user, provider) && !links.depends_on(provider, user);
        // Inline functions and their statics are meant to be one in all that is built together.
        shared.retain(|it| {
            are_strangers || it.unused.linkage == Linkage::Strong || it.unused.size != it.used.size
        });
        shared.retain(|it| !it.is_meant_to_be_replaced(are_strangers));
        (!shared.is_empty()).then_some(Pair { user, provider, are_strangers, shared })
    };
    let mut pairs: Vec<_> = by_pair.into_iter().filter_map(pair).collect();
    rank(&mut pairs, links, &Clues::default());
    pairs
}

/// glibc is built to have its functions replaced.
fn may_clash(user: &Module) -> bool {
    !user.is_system() || user.file_name().starts_with("libstdc++")
}

fn definitions(links: &Links, wanted: &[HashSet<&[u8]>]) -> Vec<HashMap<String, Definition>> {
    let of = |(module, names): (&Module, &HashSet<&[u8]>)| match &module.library {
        Some(library) if !names.is_empty() => {
            library.definitions(|name| names.contains(name)).into_iter().collect()
        }
        _ => HashMap::new(),
    };
    links.modules.iter().zip(wanted).map(of).collect()
}

pub fn rank(pairs: &mut [Pair], links: &Links, clues: &Clues) {
    let functions: Vec<_> = clues.stack.iter().filter_map(|frame| frame.function.as_deref()).collect();
    for pair in pairs.iter_mut() {
        let (user, provider) = (&links.modules[pair.user], &links.modules[pair.provider]);
        let harmless = clues.passing.map(|passing| {
            let is_same = |at: usize, module: &Module| passing.modules[at].path == module.path;
            let same =
                passing.bindings.iter().filter(|it| is_same(it.user, user) && is_same(it.provider, provider));
            same.map(|binding| binding.symbol.as_str()).collect::<HashSet<_>>()
        });
        let (user_failed, provider_failed) = (user.is_in(clues.stack), provider.is_in(clues.stack));
        for shared in &mut pair.shared {
            let name = if user_failed || provider_failed { demangled(&shared.symbol) } else { String::new() };
            let signs = [
                (40, shared.is_variable()),
                (30, pair.are_strangers),
                (25, shared.sizes_differ()),
                (25, user_failed),
                (20, harmless.as_ref().is_some_and(|harmless| !harmless.contains(shared.symbol.as_str()))),
                (20, provider_failed && functions.iter().any(|function| is_function(&name, function))),
                (15, !shared.is_standard()),
                (10, functions.iter().any(|function| are_neighbours(&name, function))),
                (5, provider_failed),
                (5, shared.unused.linkage == Linkage::Unique),
                (2, shared.unused.storage == Storage::Code),
            ];
            shared.score = signs.iter().filter(|(_, applies)| *applies).map(|(weight, _)| weight).sum();
        }
        pair.shared.sort_by_key(|shared| Reverse(shared.score));
    }
    pairs.sort_by_key(|pair| Reverse(pair.shared[0].score));
}

fn is_function(symbol: &str, function: &str) -> bool {
    symbol.strip_prefix(function).is_some_and(|rest| rest.is_empty() || rest.starts_with('('))
}

/// Whether both lie in one namespace or class, other than `std` itself.
fn are_neighbours(symbol: &str, function: &str) -> bool {
    let depth = if symbol.starts_with("std::") { 2 } else { 1 };
    let scope = symbol.match_indices("::").nth(depth - 1).map(|(at, _)| &symbol[..at + 2]);
    scope.is_some_and(|scope| function.starts_with(scope))
}
