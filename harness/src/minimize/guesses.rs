//! The plans that are likeliest to show a failure every time, which are tried before any search.

use super::candidate::Candidate;
use super::minimizer::{Best, Minimizer};
use crate::engine::Engine;
use crate::exec::Thread;
use crate::exec::inspect::{Frame, Library};
use crate::findings::WINDOW_FRAMES;
use crate::plan::alloc::Alloc;
use crate::plan::site::{Call, Point, Role, Site};
use crate::plan::timing::{Delay, MAX_MICROS, Timing};
use crate::plan::{Domain, Facility, Factor, Plan};
use crate::triage::{Failure, Kind};
use itertools::Itertools;

/// Long enough for another thread to get ahead on a busy machine, so that it need not be lengthened later.
const HOLD_MICROS: u32 = 12_000;
/// A process that is exiting waits this long for a thread that was held.
const LINGER_MICROS: u32 = 3 * HOLD_MICROS;

impl Minimizer {
    /// From plans that have failed. One factor is mostly enough, and the others would be dear to drop later.
    pub(super) fn likely_plans(&self, engine: &Engine, known: &[Plan]) -> Vec<Plan> {
        let Some(first) = known.first() else { return Vec::new() };
        let is_racy = self.is_racy(engine);
        let mut factors = first.factors();
        // Pauses cost the most to shrink, and addresses and hash seeds tell a reader the least about the bug.
        factors.sort_by_key(|factor| match factor {
            Factor::Timing if self.best.example.involves_threads() => 0,
            Factor::Timing => 2,
            _ if factor.definition().is_chance_when_off() => 2,
            _ => 1,
        });
        let points_at_child =
            self.best.example.busy_resource().is_some() || has_hung_child(&self.best.example);
        let may_be_race =
            is_racy && (first.has(Factor::Timing) || self.best.rate.failures > 0 || points_at_child);
        let base = if self.best.rate.failures > 0 { self.plan().clone() } else { self.plan().unvaried() };
        let base = Best { candidate: self.best.candidate.with(base), ..self.best.clone() };
        let mut plans = if may_be_race { holding(&base, engine) } else { Vec::new() };
        if self.is_race(engine) && self.best.rate.failures > 0 && !self.plan().has(Factor::Alloc) {
            // It fails with no other factor, and those would raise the rate only by making something slower.
            plans.extend(
                known.iter().filter(|it| it.has(Factor::Timing)).map(|it| it.with_only(Factor::Timing)),
            );
        } else {
            // A heap that is only laid out differently shows a bug by luck, and every cut changes that luck.
            let spoiled = Plan { alloc: Alloc::harsh(1, &engine.domain()), ..first.unvaried() };
            plans.extend((first.has(Factor::Alloc) && !first.alloc.spoils_blocks()).then_some(spoiled));
            plans.extend(factors.iter().map(|&factor| first.with_only(factor)));
            plans.extend((!is_racy && first.has(Factor::Timing)).then(|| first.without(Factor::Timing)));
            plans.extend(known.iter().cloned());
        }
        plans.into_iter().unique().collect()
    }
}

/// The thread that fails in a race is mostly the one that came late. So each of these plans holds it just
/// before a place on its stack.
fn holding(best: &Best, engine: &Engine) -> Vec<Plan> {
    let (Best { candidate, example, .. }, domain) = (best, engine.domain_of(&best.candidate.variant));
    if !domain.varies(Factor::Timing) {
        return Vec::new();
    }
    // An exception may have been passed on to the main thread from another.
    let roles = if example.involves_threads() { &[Role::Spawned][..] } else { &[Role::Spawned, Role::Main] };
    let lines = candidate
        .local_lines(example)
        .filter(|_| domain.has_agent() && domain.can.pause_lines)
        .take(WINDOW_FRAMES)
        .collect_vec();
    let lines = lines.into_iter().cartesian_product(roles).map(|((module, line), &thread)| Site {
        module,
        offset: line.into(),
        point: Point::Line,
        thread,
    });
    let threads = example.threads.iter().take(if example.kind() == Kind::Hang { WINDOW_FRAMES } else { 1 });
    let native = threads.filter(|thread| thread.python.is_empty()).flat_map(|it| native_sites(it, &domain));
    let in_native_thread = example.threads.first().is_some_and(|thread| thread.python.is_empty());
    let is_in_interpreter =
        candidate.target().is_free_threaded() && example.kind() == Kind::Crash && domain.can.trace;
    let interpreted =
        example.threads.first().filter(|_| is_in_interpreter).into_iter().flat_map(interpreter_sites);
    let sites = native.chain(interpreted).chain(lines.filter(|_| !in_native_thread)).collect_vec();

    let is_exiting =
        example.step == Some(domain.steps.len()) || example.threads.iter().any(Thread::is_exiting);
    let linger = (is_exiting && example.involves_threads() && domain.can.preload).then(|| Delay {
        site: Site::end_of_exit(),
        visit: Some(1),
        micros: LINGER_MICROS,
    });
    // A pause on every visit would make a quick program many times slower.
    let visit = (engine.pace().as_micros() < HOLD_MICROS.into()).then_some(1);
    let hold = |site| {
        let delays = [Delay { site, visit, micros: HOLD_MICROS }].into_iter().chain(linger.clone()).collect();
        let timing = Timing { delays, ..Timing::default() };
        candidate.plan.changed(|plan| (plan.timing, plan.onset) = (timing, onset(best, &domain)))
    };
    let holders = inside_python_locks(candidate, example, &domain).into_iter();
    let natives =
        inside_locks(example, &domain).map(|site| vec![Delay { site, visit: Some(1), micros: MAX_MICROS }]);
    let across_fork = holders.chain(natives).map(|delays| {
        candidate.plan.changed(|plan| {
            (plan.timing, plan.onset) = (Timing { delays, ..Timing::default() }, onset(best, &domain))
        })
    });
    let across_spawn = closes(example, &domain).flat_map(|site| across_spawns(site, &domain)).map(|timing| {
        candidate.plan.changed(|plan| (plan.timing, plan.onset) = (timing, onset(best, &domain)))
    });
    across_spawn.chain(across_fork).chain(sites.into_iter().map(hold)).collect()
}

/// Of like threads, a pause on the first visit makes the first the victim. A pause on every visit makes the second.
pub fn staggered_spawns(close: &Site, domain: &Domain) -> Vec<Timing> {
    let holding =
        |visit| Timing::across_spawn((close, visit), 1, LINGER_MICROS).staggered(HOLD_MICROS, domain);
    [Some(1), None].into_iter().filter_map(holding).collect()
}

fn across_spawns(close: &Site, domain: &Domain) -> impl Iterator<Item = Timing> + use<> {
    let plain = [HOLD_MICROS, LINGER_MICROS].map(|micros| Timing::across_spawn((close, Some(1)), 1, micros));
    staggered_spawns(close, domain).into_iter().chain(plain)
}

/// A file or a port that is busy may be held by a child which was started just before one of these calls closed it.
fn closes<'d>(failure: &Failure, domain: &Domain<'d>) -> impl Iterator<Item = &'d Site> {
    const MOST: usize = 8;
    let is_likely =
        failure.busy_resource().is_some() && domain.uses(Facility::ChildrenBesideThreads) && domain.can.trace;
    let sites =
        domain.known.sites.iter().filter(|(site, _)| is_likely && site.point == Point::Before(Call::Close));
    sites
        .sorted_by_key(|(site, seen)| (site.thread == Role::Main, seen.visits))
        .take(MOST)
        .map(|(site, _)| site)
}

fn has_hung_child(failure: &Failure) -> bool {
    failure.kind() == Kind::Hang && !failure.threads.iter().map(|it| it.process).all_equal()
}

/// A Python child hangs on the line that takes a lock, so the lines after it are inside that lock. Each of these holds a
/// thread there, and makes the fork wait for it to arrive.
fn inside_python_locks(candidate: &Candidate, failure: &Failure, domain: &Domain) -> Vec<Vec<Delay>> {
    const LINES: [u32; 2] = [1, 2];
    const WAITS: [u32; 2] = [HOLD_MICROS, LINGER_MICROS];
    let children = failure
        .threads
        .iter()
        .filter(|it| has_hung_child(failure) && it.process != failure.threads[0].process);
    let frame = children.flat_map(|it| &it.python).find(|frame| !frame.file.ends_with("/threading.py"));
    let Some(frame) = frame.filter(|_| domain.has_agent() && domain.can.pause_lines) else {
        return Vec::new();
    };
    let module = if candidate.target().is_script(&frame.file) {
        String::new()
    } else {
        Site::python_module(&frame.file)
    };
    let delays = WAITS.into_iter().cartesian_product(LINES).map(|(micros, ahead)| {
        let (module, offset) = (module.clone(), (frame.line + ahead).into());
        let site = Site { module, offset, point: Point::Line, thread: Role::Spawned };
        vec![
            Delay { site, visit: Some(1), micros: MAX_MICROS },
            Delay { site: Site::python_fork(), visit: Some(1), micros },
        ]
    });
    delays.collect()
}

/// A child that hangs has mostly inherited a lock that another thread held at the fork. These are the places
/// where such a thread surely holds one, the least visited first.
fn inside_locks(failure: &Failure, domain: &Domain) -> impl Iterator<Item = Site> {
    const MOST: usize = 4;
    let has_hung_child = has_hung_child(failure);
    let is_inside = |site: &Site| {
        site.thread == Role::Spawned
            && matches!(
                site.point,
                Point::Before(Call::Dlopen) | Point::After(Call::MutexLock | Call::SemTryWait)
            )
    };
    let sites = domain.known.sites.iter().filter(|(site, _)| has_hung_child && is_inside(site));
    sites
        .sorted_by_key(|(_, seen)| seen.visits)
        .take(MOST)
        .map(|(site, _)| site.clone())
        .collect_vec()
        .into_iter()
}

/// Where new pauses begin: after the imports if the failure comes after them, so that forks can try them.
pub fn onset(best: &Best, domain: &Domain) -> Option<usize> {
    let (plan, sequence) = (&best.candidate.plan, best.candidate.sequence());
    let (imports, rest) = sequence.split_at(domain.after_imports(&sequence));
    let is_after = domain.has_agent() && !imports.iter().any(|&step| Some(step) == best.example.step);
    if plan.has_late_part() { plan.onset } else { rest.first().copied().filter(|_| is_after) }
}

/// For each of a thread's own frames, the wrapped call that it was making or else the start of its function.
fn native_sites(thread: &Thread, domain: &Domain) -> Vec<Site> {
    let role = thread.role();
    let own = thread.frames.iter().filter(|it| !it.is_runtime() && !it.inlined && !it.module.is_empty());
    let sites = own.take(WINDOW_FRAMES).filter_map(|frame| {
        let is_its_call = |site: &&Site| {
            (&site.module, site.offset, site.thread) == (&frame.module, frame.offset, role)
                && matches!(site.point, Point::Before(_))
        };
        let start =
            |offset| Site { module: frame.module.clone(), offset, point: Point::Instruction, thread: role };
        let start = frame.function_offset.filter(|_| domain.can.trace).map(start);
        domain.known.sites.keys().find(is_its_call).cloned().or(start)
    });
    sites.collect()
}

/// Without the GIL, a race may lie in the interpreter's own C code. These are the calls that the functions make in which
/// a thread crashed, the innermost first.
fn interpreter_sites(thread: &Thread) -> Vec<Site> {
    const FUNCTIONS: usize = 3;
    const MOST: usize = 24;
    let role = thread.role();
    let is_loop =
        |frame: &Frame| frame.function.as_deref().is_some_and(|name| name.starts_with("_PyEval_Eval"));
    let frames =
        thread.frames.iter().filter(|it| !it.inlined && !it.is_system()).take_while(|it| !is_loop(it));
    let sites = frames.take(FUNCTIONS).flat_map(|frame| {
        let calls = Library::open(frame.path.as_ref())
            .zip(frame.function.as_ref())
            .map(|(it, name)| it.calls_in(name));
        let site = move |offset| Site {
            module: frame.module.clone(),
            offset,
            point: Point::Instruction,
            thread: role,
        };
        calls.into_iter().flatten().map(site)
    });
    sites.take(MOST).collect()
}
