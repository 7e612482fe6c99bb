//! The PLT and GOT: where they are, and which slots lead back into the same file.

use std::collections::HashMap;
use std::ops::Range;

use object::{Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, RelocationTarget};

use super::Elf;

#[derive(Default)]
pub struct Linkage {
    plt: Vec<Range<u64>>,
    got: Vec<Range<u64>>,
    /// What each GOT slot holds, unless another library interposes.
    definitions: HashMap<u64, u64>,
}

impl Linkage {
    pub fn read(elf: &Elf) -> Option<Self> {
        let object = elf.object()?;
        let sections = |prefix| {
            object
                .sections()
                .filter(|section| section.name().is_ok_and(|name| name.starts_with(prefix)))
                .map(|section| section.address()..section.address().saturating_add(section.size()))
                .collect()
        };
        let mut linkage = Self {
            plt: sections(".plt"),
            got: sections(".got"),
            definitions: HashMap::new(),
        };
        let symbols = object.dynamic_symbol_table();
        let relocations = object.dynamic_relocations().into_iter().flatten();
        linkage.definitions = relocations
            .filter(|&(slot, _)| linkage.is_got(slot))
            .filter_map(|(slot, relocation)| match relocation.target() {
                RelocationTarget::Symbol(index) => {
                    let symbol = symbols.as_ref()?.symbol_by_index(index).ok()?;
                    symbol.is_definition().then(|| (slot, symbol.address()))
                }
                _ => Some((slot, relocation.addend() as u64)),
            })
            .collect();
        Some(linkage)
    }

    pub fn is_plt(&self, address: u64) -> bool {
        self.plt.iter().any(|range| range.contains(&address))
    }

    pub fn is_got(&self, address: u64) -> bool {
        self.got.iter().any(|range| range.contains(&address))
    }

    pub fn definition(&self, slot: u64) -> Option<u64> {
        self.definitions.get(&slot).copied()
    }
}
