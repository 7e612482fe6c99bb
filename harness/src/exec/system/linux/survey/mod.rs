//! Finds the instructions at which threads meet, by single-stepping the program's own code.
//!
//! An instruction is shared when it touches a word that another thread touches too, one of them writing.
//! Pausing there is the idea of DataCollider (Erickson et al., 2010), which picks its instructions at
//! random. Calls into the runtime, loops that repeat and long calls into libraries are run at full speed.

mod code;
mod sharing;

pub use code::atomic_argument;

use super::pauses::role_of;
use super::ptrace::{self, Resume};
use super::stopped::{self, Passage};
use crate::arch::linux::Tracing;
use crate::arch::{Decode, Effect, Instruction, Native, Operand, Registers};
use crate::exec::inspect::Frame;
use crate::exec::system::linux::inspector::{Inspector, Process};
use crate::plan::site::{Point, Role, SeenSite, Site};
use code::{Decoded, atomic_caller, caller_in_program, decode, loop_exits, own_caller};
use sharing::Sharing;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::{Duration, Instant};

/// Each step costs two context switches, so this bounds how long a survey slows its trial.
const MAX_STEPS: u32 = 30_000;
/// Less than half of [`MAX_STEPS`], so that one busy thread leaves steps for at least two others.
const MAX_STEPS_PER_THREAD: u32 = 12_000;
/// A survey ends after this many steps in a row that show nothing new, as when many threads run the same code.
const MAX_IDLE_STEPS: u32 = 3000;
/// The most steps in a row through the runtime's code. They are enough to get from the creation of a thread
/// to its start routine.
const MAX_RUNTIME_STEPS: u32 = 1500;
/// Where the spawned threads lead, a call from the program into a library runs at full speed after this many
/// steps, so that the calls after it are seen too. Where the main thread leads, the survey goes deep instead.
const MAX_CALL_STEPS: u32 = 2500;
/// A loop runs at full speed after this many iterations, since later ones mostly repeat the same
/// instructions.
const MAX_LAPS: u32 = 4;
/// If the leading threads take no step for this long, they are assumed to be waiting for the others, which
/// are then released. It is long beside one step, and short beside a trial.
const QUIET: Duration = Duration::from_millis(8);

#[derive(Default)]
struct SteppedThread {
    steps: u32,
    /// Steps in a row outside the program's own code.
    runtime_steps: u32,
    /// The address to which those return, and that of the last of them.
    back: Option<u64>,
    last_stop: u64,
    /// Steps in libraries since the last in the program's own file.
    library_steps: u32,
    /// The iterations of each loop so far, by the address of the branch that closes it.
    laps: HashMap<u64, u32>,
}

/// What an access is put down to.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Place {
    Instruction(u64),
    /// The call that returns to this address. All atomics of a type share one instruction, so their callers
    /// tell them apart.
    Return(u64),
}

pub struct Survey {
    /// How long after the first thread's creation the stepping begins.
    after: Duration,
    begins_at: Option<Instant>,
    begun: bool,
    /// The threads that run first, while the others are held.
    lead: Role,
    /// The threads that do not lead are held until this time.
    lead_until: Option<Instant>,
    held: Vec<i32>,
    /// Only one process is surveyed: the first to have two threads.
    process: Option<(i32, Process)>,
    steps: u32,
    /// The last step that reached a new instruction, or showed one to be shared.
    news: u32,
    sharing: Sharing<(Place, Role)>,
    /// The instructions with which spawned threads wrote to the static data of their own module, with no mutex held.
    static_writes: HashSet<(Place, Role)>,
    has_cut_calls: bool,
    threads: HashMap<i32, SteppedThread>,
    code: HashMap<u64, Option<Decoded>>,
    callers: HashMap<u64, Frame>,
    visits: HashMap<(Place, Role), u32>,
}

impl Survey {
    pub fn new(after_micros: u32, lead: Role) -> Self {
        Self {
            after: Duration::from_micros(after_micros.into()),
            begins_at: None,
            begun: after_micros == 0,
            lead,
            lead_until: None,
            held: Vec::new(),
            process: None,
            steps: 0,
            news: 0,
            sharing: Sharing::new(),
            static_writes: HashSet::new(),
            has_cut_calls: false,
            threads: HashMap::new(),
            code: HashMap::new(),
            callers: HashMap::new(),
            visits: HashMap::new(),
        }
    }

    /// Must be called for both the creating and the new thread, whenever a thread is created.
    pub fn on_creation(&mut self, tid: i32) {
        self.begins_at.get_or_insert_with(|| Instant::now() + self.after);
        let pid = super::proc::Status::of(tid).map(|status| status.process);
        let is_surveyed = |pid: &i32| match &self.process {
            Some((surveyed, _)) => surveyed == pid,
            None => super::proc::threads(*pid).len() > 1,
        };
        // The process is opened again each time, since it may have loaded more libraries.
        if let Some(found) = pid.filter(is_surveyed).and_then(|pid| Some((pid, Process::open(pid).ok()?))) {
            self.process = Some(found);
            self.lead_until = Some(Instant::now() + QUIET);
        }
    }

    pub fn next_due(&self) -> Option<Instant> {
        if self.begun { self.lead_until.filter(|_| !self.held.is_empty()) } else { self.begins_at }
    }

    /// Begins the stepping if it is due, and returns the held threads that may now be resumed.
    pub fn tick(&mut self, now: Instant, threads: impl Iterator<Item = i32>) -> Vec<i32> {
        if self.next_due().is_none_or(|due| due > now) {
            return Vec::new();
        }
        if !std::mem::replace(&mut self.begun, true) {
            threads.for_each(|tid| _ = ptrace::interrupt(tid));
        }
        std::mem::take(&mut self.held)
    }

    /// Whether a thread that has stopped must wait for the leading ones.
    pub fn holds(&mut self, tid: i32) -> bool {
        let now = Instant::now();
        if !self.begun || self.process.is_none() {
            return false;
        } else if role_of(tid) == self.lead {
            self.lead_until = Some(now + QUIET);
            return false;
        }
        let waits = self.lead_until.is_some_and(|until| now < until);
        self.held.extend(waits.then_some(tid));
        waits
    }

    /// Looks at where a thread has stopped, and says how it should go on.
    pub fn advance(&mut self, tid: i32, inspector: &mut Inspector) -> Resume {
        self.try_advance(tid, inspector).unwrap_or_else(|| {
            Native::set_breakpoints(tid, &[]);
            Resume::Run
        })
    }

    fn try_advance(&mut self, tid: i32, inspector: &mut Inspector) -> Option<Resume> {
        let (_, process) =
            self.process.as_ref().filter(|(pid, _)| self.begun && ptrace::is_thread_of(*pid, tid))?;
        let stepped = self.threads.entry(tid).or_default();
        (self.steps, stepped.steps) = (self.steps + 1, stepped.steps + 1);
        let registers = Native::registers(tid).filter(|_| {
            self.steps < MAX_STEPS.min(self.news + MAX_IDLE_STEPS) && stepped.steps < MAX_STEPS_PER_THREAD
        })?;
        let run_until = |addresses: &[u64]| {
            let is_ahead = |&address: &u64| Native::PASSES_BREAKPOINTS || address != registers.ip;
            Native::set_breakpoints(tid, &Vec::from_iter(addresses.iter().copied().filter(is_ahead)));
            Some(Resume::Run)
        };
        let known = self.code.entry(registers.ip).or_insert_with(|| decode(process, registers.ip, inspector));
        let Some(Decoded { instruction, is_in_program, .. }) = known else {
            stepped.runtime_steps += 1;
            if stepped.runtime_steps == 1 {
                stepped.back = own_caller(process, &registers, inspector);
            }
            let [lock, unlock] = ["pthread_mutex_lock", "pthread_mutex_unlock"]
                .map(|name| inspector.glibc_function(process, name));
            // The step to such a function and the breakpoint on it both stop the thread there.
            let is_new = std::mem::replace(&mut stepped.last_stop, registers.ip) != registers.ip;
            match Some(registers.ip).filter(|_| is_new) {
                None => {}
                at if at == lock => self.sharing.lock(tid, stopped::argument(&registers, 0)),
                at if at == unlock => self.sharing.unlock(tid, stopped::argument(&registers, 0)),
                _ => {}
            }
            if let Some(back) = stepped.back {
                return run_until(&[back].into_iter().chain(lock).chain(unlock).collect::<Vec<_>>());
            }
            let is_worth_it = stepped.runtime_steps < MAX_RUNTIME_STEPS;
            let instruction = stopped::instruction_at(process, registers.ip);
            return is_worth_it.then(|| Passage::through(tid, instruction).resumption());
        };
        (stepped.runtime_steps, stepped.last_stop) = (0, 0);
        stepped.library_steps = if *is_in_program { 0 } else { stepped.library_steps + 1 };
        if stepped.library_steps == MAX_CALL_STEPS
            && self.lead == Role::Spawned
            && let Some(back) = caller_in_program(process, &registers, inspector)
        {
            (self.has_cut_calls, self.news) = (true, self.steps);
            return run_until(&[back]);
        }
        if let Some(start) = instruction.loop_start() {
            let laps = stepped.laps.entry(registers.ip).or_default();
            *laps += 1;
            if *laps > MAX_LAPS {
                *laps = MAX_LAPS - 1;
                let mut exits = loop_exits(process, start..instruction.end());
                exits.splice(0..0, own_caller(process, &registers, inspector));
                return run_until(&exits);
            }
        }
        let instruction = *instruction;
        let is_atomic = known.as_ref().is_some_and(|known| known.is_atomic);
        let caller = (is_atomic && instruction.follows_pointer())
            .then(|| atomic_caller(process, &registers, inspector))
            .flatten();
        // Where such a sequence ends is not known, and stepping through it would never succeed.
        let is_endless = instruction.exits().is_some_and(|exits| exits.is_empty());
        let back = is_endless.then(|| own_caller(process, &registers, inspector));
        let place = match caller {
            Some((address, place)) => {
                self.callers.insert(address, place);
                Place::Return(address)
            }
            None => Place::Instruction(instruction.address()),
        };
        self.record(tid, place, &instruction, &registers, inspector);
        match back {
            Some(back) => run_until(&[back?]),
            None => Some(Passage::through(tid, Some(instruction)).resumption()),
        }
    }

    fn record(
        &mut self,
        tid: i32,
        place: Place,
        instruction: &Instruction,
        registers: &Registers,
        inspector: &mut Inspector,
    ) {
        let key = (place, role_of(tid));
        let visits = self.visits.entry(key).or_default();
        *visits += 1;
        let mut is_news = *visits == 1;
        for Operand { address, effect, .. } in instruction.operands(registers) {
            let writes = effect != Effect::Read;
            is_news |= self.sharing.access(tid, key, address, writes);
            let is_static =
                |(_, process): &(i32, Process)| inspector.is_static(process, registers.ip, address);
            if writes
                && key.1 == Role::Spawned
                && !self.sharing.holds_mutex(tid)
                && self.process.iter().any(is_static)
            {
                self.static_writes.insert(key);
            }
        }
        if is_news {
            self.news = self.steps;
        }
    }

    /// The shared instructions, as sites. Each site is just after its access, because a race needs the
    /// thread to pause between that access and the next.
    pub fn into_sites(self) -> Vec<(Site, SeenSite)> {
        let mut sites = BTreeMap::new();
        // The other side of such a write may lie in a call that was not followed to its end.
        let mut places = self.sharing.places();
        places.extend(self.static_writes.iter().filter(|_| self.has_cut_calls).map(|&key| (key, true)));
        for (key @ &(place, thread), &is_exposed) in &places {
            let (module, offset, is_library, atomic) = match place {
                Place::Return(address) => {
                    (&self.callers[&address].module, self.callers[&address].offset, false, true)
                }
                Place::Instruction(address) => {
                    let Some(Some(known)) = self.code.get(&address) else { continue };
                    let Decoded { instruction, module, offset, is_library, .. } = known;
                    let past = if instruction.falls_through() { instruction.end() - address } else { 0 };
                    (module, offset + past, *is_library, instruction.is_atomic())
                }
            };
            let site = Site { module: module.clone(), offset, point: Point::Instruction, thread };
            sites.insert(
                site,
                SeenSite { visits: self.visits[key], shared: is_exposed && !is_library, atomic, place: None },
            );
        }
        sites.into_iter().collect()
    }
}
