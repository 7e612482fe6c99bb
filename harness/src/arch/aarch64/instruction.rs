//! Decodes the branches, loads and stores of 64-bit ARM, from the fields that the architecture's manual names.
//!
//! Disassemblers give an operand's text, but not its address. SVE's accesses are not seen.

use crate::arch::conventions::Registers;
use crate::arch::instruction::{Decode, Effect, Flow, Operand};

/// The most instructions from a load-exclusive to its store-exclusive. The manual promises progress up to here.
const MAX_EXCLUSIVE: usize = 32;
const STACK_POINTER: usize = 31;

#[derive(Clone, Copy)]
struct Word(u32);

/// What is added to an access's base register.
#[derive(Clone, Copy)]
enum Offset {
    Fixed(i64),
    /// The index register of this instruction, extended and then shifted by so many bits.
    Index(u32),
    /// There is no base register, and this counts from the instruction.
    Literal(i64),
}

#[derive(Clone, Copy)]
struct Access {
    offset: Offset,
    size: u64,
    effect: Effect,
    is_atomic: bool,
    moves_base: bool,
}

impl Word {
    fn bits(self, high: u32, low: u32) -> u32 {
        self.0 << (31 - high) >> (31 - high + low)
    }

    fn signed(self, high: u32, low: u32) -> i64 {
        ((self.0 << (31 - high)) as i32 >> (31 - high + low)).into()
    }

    fn bit(self, at: u32) -> bool {
        self.bits(at, at) == 1
    }

    fn is(self, mask: u32, value: u32) -> bool {
        self.0 & mask == value
    }

    fn base(self) -> usize {
        self.bits(9, 5) as usize
    }

    /// Whether it loads, if it is a load-exclusive or a store-exclusive.
    fn exclusive(self) -> Option<bool> {
        (self.is(0x3f80_0000, 0x0800_0000) && (self.bit(31) || !self.bit(21))).then(|| self.bit(22))
    }

    fn flow(self, address: u64) -> Flow {
        let target = |high, low| address.wrapping_add_signed(4 * self.signed(high, low));
        match self.bits(31, 24) {
            0x14..=0x17 => Flow::Jump(target(25, 0)),
            0x94..=0x97 => Flow::Call,
            0x54 | 0x34 | 0x35 | 0xb4 | 0xb5 => Flow::Branch(target(23, 5)),
            0x36 | 0x37 | 0xb6 | 0xb7 => Flow::Branch(target(18, 5)),
            0xd6 | 0xd7 if self.bits(23, 21) == 1 => Flow::IndirectCall,
            0xd4 | 0xd6 | 0xd7 | 0x00 => Flow::Other,
            _ => Flow::Next,
        }
    }

    fn access(self) -> Option<Access> {
        let (size, is_vector) = (self.bits(31, 30), self.bit(26));
        let effect = if self.bit(22) { Effect::Read } else { Effect::Write };
        let plain =
            Access { offset: Offset::Fixed(0), size: 1 << size, effect, is_atomic: false, moves_base: false };
        (!self.bit(25)).then_some(())?;
        match (self.bits(29, 27), self.bit(24)) {
            // Vectors of structures. Only the first register's worth is counted.
            (0b001, _) if is_vector => {
                Some(Access { size: 8 << (size & 1), moves_base: self.bit(23), ..plain })
            }
            // Exclusive and ordered accesses, and compare-and-swap.
            (0b001, false) => {
                let is_pair = self.bit(21) && !self.bit(23);
                let is_swap = self.bit(21) && self.exclusive().is_none();
                let size = if is_pair { 8 << (size & 1) } else { plain.size };
                Some(Access {
                    size,
                    effect: if is_swap { Effect::Swap } else { effect },
                    is_atomic: true,
                    ..plain
                })
            }
            (0b011, false) if size != 3 => {
                let size = if is_vector || size == 1 { 4 << size } else { 4 };
                Some(Access {
                    offset: Offset::Literal(4 * self.signed(23, 5)),
                    size,
                    effect: Effect::Read,
                    ..plain
                })
            }
            // Ordered accesses with an offset.
            (0b011, true) if self.is(0x0420_0c00, 0) => {
                let effect = if self.bits(23, 22) == 0 { Effect::Write } else { Effect::Read };
                Some(Access { offset: Offset::Fixed(self.signed(20, 12)), effect, is_atomic: true, ..plain })
            }
            (0b101, _) => {
                let each = 4 << if is_vector { size } else { size >> 1 };
                let offset = if self.bits(24, 23) == 1 { 0 } else { each * self.signed(21, 15) };
                Some(Access {
                    offset: Offset::Fixed(offset),
                    size: 2 * each as u64,
                    moves_base: self.bit(23),
                    ..plain
                })
            }
            (0b111, _) => self.single_access(plain),
            _ => None,
        }
    }

    fn single_access(self, plain: Access) -> Option<Access> {
        let (is_vector, operation, mode) = (self.bit(26), self.bits(23, 22), self.bits(11, 10));
        if !self.bit(24) && self.bit(21) && mode == 0 {
            const LOAD_ACQUIRE: u32 = 0b1100;
            let effect = if self.bits(15, 12) == LOAD_ACQUIRE { Effect::Read } else { Effect::Write };
            return Some(Access { effect, is_atomic: true, ..plain });
        }
        let scale = self.bits(31, 30) + if is_vector && self.bit(23) { 4 } else { 0 };
        let is_prefetch = !is_vector && scale == 3 && operation == 2;
        let effect = if is_vector || operation == 0 { plain.effect } else { Effect::Read };
        let (offset, moves_base) = match (self.bit(24), self.bit(21), mode) {
            _ if is_prefetch => return None,
            (true, ..) => (Offset::Fixed(i64::from(self.bits(21, 10)) << scale), false),
            (false, false, 1) => (Offset::Fixed(0), true),
            (false, false, _) => (Offset::Fixed(self.signed(20, 12)), mode == 3),
            (false, true, 2) => (Offset::Index(if self.bit(12) { scale } else { 0 }), false),
            _ => return None,
        };
        Some(Access { offset, size: 1 << scale, effect, moves_base, ..plain })
    }

    fn index(self, registers: &Registers) -> u64 {
        let number = self.bits(20, 16) as usize;
        let value = if number == STACK_POINTER { 0 } else { registers.general[number] };
        match self.bits(15, 13) {
            0b010 => (value as u32).into(),
            0b110 => i64::from(value as i32) as u64,
            _ => value,
        }
    }
}

fn words(code: &[u8]) -> impl DoubleEndedIterator<Item = Word> {
    code.as_chunks().0.iter().map(|word| Word(u32::from_le_bytes(*word)))
}

#[derive(Clone, Copy)]
pub struct Instruction {
    first: Word,
    address: u64,
    end: u64,
    /// For an exclusive sequence that can be left without storing, where to.
    early_exit: Option<u64>,
}

impl Instruction {
    /// The whole of an exclusive sequence, if `code` begins with one that has at most one early exit.
    fn sequence(self, code: &[u8]) -> Option<Self> {
        self.first.exclusive().filter(|&loads| loads)?;
        let mut rest = words(code).zip((self.address..u64::MAX).step_by(4)).skip(1).take(MAX_EXCLUSIVE);
        let mut targets = Vec::new();
        let mut end = loop {
            let (word, at) = rest.next()?;
            match (word.exclusive(), word.flow(at)) {
                (Some(false), _) => break at + 4,
                (None, Flow::Next) => {}
                (None, Flow::Branch(target)) => targets.push(target),
                _ => return None,
            }
        };
        // The store can fail for any reason, and trying again is no new visit.
        if rest.next().is_some_and(|(word, at)| word.flow(at) == Flow::Branch(self.address)) {
            end += 4;
        }
        targets.retain(|target| !(self.address..end).contains(target));
        targets.dedup();
        (targets.len() <= 1).then(|| Self { end, early_exit: targets.pop(), ..self })
    }

    fn is_sequence(&self) -> bool {
        self.end > self.address.wrapping_add(4)
    }

    fn operand(&self, access: Access, registers: &Registers) -> Operand {
        let base = registers.general[self.first.base()];
        let address = match access.offset {
            Offset::Fixed(offset) => base.wrapping_add_signed(offset),
            Offset::Index(shift) => base.wrapping_add(self.first.index(registers) << shift),
            Offset::Literal(offset) => self.address.wrapping_add_signed(offset),
        };
        let change = if self.early_exit.is_some() { Effect::Swap } else { Effect::Write };
        Operand {
            address,
            size: access.size,
            effect: if self.is_sequence() { change } else { access.effect },
        }
    }
}

impl Decode for Instruction {
    const LONGEST: usize = 4 * (MAX_EXCLUSIVE + 1);

    fn all(mut code: &[u8], mut address: u64) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let single =
                Self { first: words(code).next()?, address, end: address.checked_add(4)?, early_exit: None };
            let whole = single.sequence(code).unwrap_or(single);
            (code, address) = (&code[(whole.end - address) as usize..], whole.end);
            Some(whole)
        })
    }

    fn may_stop_after(code: &[u8]) -> bool {
        let goes_on = |word: &Word| matches!(word.flow(0), Flow::Next | Flow::Branch(_));
        words(code).rev().take(MAX_EXCLUSIVE).take_while(goes_on).find_map(Word::exclusive) != Some(true)
    }

    fn is_valid(&self) -> bool {
        self.address.is_multiple_of(4)
    }

    fn address(&self) -> u64 {
        self.address
    }

    fn end(&self) -> u64 {
        self.end
    }

    fn flow(&self) -> Flow {
        self.first.flow(self.address)
    }

    /// The linker fills in the targets of calls, the pages of addresses, and their offsets within a page.
    fn shape(&self) -> String {
        let kept = match self.first {
            word if word.is(0x7c00_0000, 0x1400_0000) => 0xfc00_0000,
            word if word.is(0x1f00_0000, 0x1000_0000) => 0x9f00_001f,
            word if word.is(0x3b00_0000, 0x3900_0000) || word.is(0x7f80_0000, 0x1100_0000) => 0xffc0_03ff,
            _ => u32::MAX,
        };
        format!("{:x} {};", self.first.0 & kept, self.end - self.address)
    }

    fn bears_trap(&self) -> bool {
        let is_exception = matches!(self.first.bits(31, 24), 0xd4 | 0x00);
        !is_exception && (self.is_sequence() || self.first.exclusive().is_none())
    }

    fn exits(&self) -> Option<Vec<u64>> {
        let early = self.early_exit.filter(|&exit| exit != self.end);
        let known = [self.end].into_iter().chain(early).filter(|_| self.is_sequence());
        self.first.exclusive().map(|_| known.collect())
    }

    fn is_atomic(&self) -> bool {
        self.first.access().is_some_and(|access| access.is_atomic)
    }

    fn follows_pointer(&self) -> bool {
        let has_base = self.first.access().is_some_and(|it| !matches!(it.offset, Offset::Literal(_)));
        has_base && self.first.base() != STACK_POINTER
    }

    fn operands(&self, registers: &Registers) -> Vec<Operand> {
        let access = self.first.access().filter(|it| !(it.moves_base && self.first.base() == STACK_POINTER));
        Vec::from_iter(access.map(|access| self.operand(access, registers)))
    }

    fn footprint(&self, registers: &Registers) -> Option<Vec<Operand>> {
        let word = self.first;
        if let Some(access) = word.access() {
            return (!word.bit(26) && word.exclusive().is_none())
                .then(|| vec![self.operand(access, registers)]);
        }
        let computes = word.bits(28, 26) == 0b100 || word.bits(27, 25) == 0b101;
        let branches = word.bits(28, 26) == 0b101 && !matches!(word.bits(31, 24), 0xd4 | 0xd5);
        let (is_hint_or_barrier, reads_thread_pointer) =
            (word.is(0xffff_e01f, 0xd503_201f), word.is(!0x1f, 0xd53b_d040));
        (computes || branches || is_hint_or_barrier || reads_thread_pointer).then(Vec::new)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use Effect::{Read, Swap, Write};

    const AT: u64 = 0x4000;
    /// `ldaxr w0, [x2]; cmp w0, w16; b.ne .+12; stlxr w17, w1, [x2]; cbnz w17, .-16; ret`
    const COMPARE_AND_SWAP: [u32; 6] =
        [0x885f_fc40, 0x6b10_001f, 0x5400_0061, 0x8811_fc41, 0x35ff_ff91, 0xd65f_03c0];

    fn code(words: &[u32]) -> Vec<u8> {
        words.iter().flat_map(|word| word.to_le_bytes()).collect()
    }

    /// Each register holds a thousand times its number.
    fn registers() -> Registers {
        Registers { general: std::array::from_fn(|number| 1000 * number as u64), ..Registers::default() }
    }

    fn decoded(word: u32) -> Instruction {
        Instruction::first(&code(&[word]), AT).unwrap()
    }

    #[test]
    fn each_way_of_addressing_gives_its_operand() {
        for (text, word, expected) in [
            ("ldr x0, [x1, 16]", 0xf940_0820, Some((1016, 8, Read))),
            ("strb w0, [x2, -3]", 0x381f_d040, Some((1997, 1, Write))),
            ("ldrsw x0, [x1], 4", 0xb880_4420, Some((1000, 4, Read))),
            ("str w0, [x1, 8]!", 0xb800_8c20, Some((1008, 4, Write))),
            ("ldr x0, [x1, w2, sxtw 3]", 0xf862_d820, Some((17_000, 8, Read))),
            ("str q0, [x3, 32]", 0x3d80_0860, Some((3032, 16, Write))),
            ("ldp x0, x1, [x2, -16]", 0xa97f_0440, Some((1984, 16, Read))),
            ("ldr x0, .+8", 0x5800_0040, Some((AT + 8, 8, Read))),
            ("stlr w0, [x4]", 0x889f_fc80, Some((4000, 4, Write))),
            ("ldapr x0, [x4]", 0xf8bf_c080, Some((4000, 8, Read))),
            ("ldaddal w0, w0, [x1]", 0xb8e0_0020, Some((1000, 4, Write))),
            ("casal x0, x1, [x2]", 0xc8e0_fc41, Some((2000, 8, Swap))),
            ("stp x29, x30, [sp, -32]!", 0xa9be_7bfd, None),
            ("prfm pldl1keep, [x1]", 0xf980_0020, None),
            ("add x0, x1, x2", 0x8b02_0020, None),
        ] {
            let operand = decoded(word).operands(&registers()).pop();
            assert_eq!(operand.map(|it| (it.address, it.size, it.effect)), expected, "{text}");
        }
    }

    #[test]
    fn an_exclusive_sequence_is_one_instruction() {
        let sequence = Instruction::first(&code(&COMPARE_AND_SWAP), AT).unwrap();
        assert_eq!(sequence.exits(), Some(vec![AT + 20]));
        assert_eq!(sequence.operands(&registers()), [Operand { address: 2000, size: 4, effect: Swap }]);
    }

    #[test]
    fn nothing_stops_a_thread_between_a_load_exclusive_and_its_store() {
        let code = code(&COMPARE_AND_SWAP);
        let may_stop = [0, 4, 8, 12, 16, 20].map(|len| Instruction::may_stop_after(&code[..len]));
        assert_eq!(may_stop, [true, false, false, false, true, true]);
        let traps =
            [4, 8, 12, 16, 20].map(|len| Instruction::last_for_trap(&code[..len], AT).map(|it| it.address));
        assert_eq!(traps, [None, None, None, Some(AT), Some(AT)]);
    }

    #[test]
    fn only_what_depends_on_general_registers_and_memory_has_a_footprint() {
        let (add, branch, r#yield, push) = (0x8b02_0020, 0x35ff_ff91, 0xd503_203f, 0xa9be_7bfd);
        let (read_clock, add_floats, system_call) = (0xd53b_e040, 0x1e62_2820, 0xd400_0001);
        let has_one = |word| decoded(word).footprint(&registers()).is_some();
        assert!([add, branch, r#yield, push].into_iter().all(has_one));
        assert!(![read_clock, add_floats, system_call, COMPARE_AND_SWAP[0]].into_iter().any(has_one));
    }
}
