//! The supervisor's side of the control block, the memory that it shares with the shim in a target.

use crate::control::{
    self, ControlBlock, DelaySetting, FocusSettings, HeapSettings, IoSettings, Log, Settings, TimingSettings,
};
use crate::exec::request::Tracing;
use crate::exec::{Probe, Request};
use crate::plan::Facility;
use crate::plan::alloc::{Guard, Heap};
use crate::plan::timing::{Schedule, Timing};
use crate::target::Target;
use memmap2::MmapRaw;
use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::mem::offset_of;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

pub struct SharedControl {
    map: MmapRaw,
    generation: u32,
    /// Whether the last trial recorded call sites. They fill most of the log, so that part is cleared only
    /// after it was used.
    pub logs_sites: bool,
    /// Each takes a mapping. At first it is a sixth of what Linux allows by default.
    pub max_live_guarded: u32,
}

impl SharedControl {
    pub fn new(file: &File) -> io::Result<Self> {
        file.set_len(size_of::<ControlBlock>() as u64)?;
        Ok(Self {
            map: MmapRaw::map_raw(file)?,
            generation: 0,
            logs_sites: false,
            max_live_guarded: 65_530 / 6,
        })
    }

    pub fn get(&self) -> &ControlBlock {
        // SAFETY: the mapping has a control block's size, and any bytes are a valid control block.
        unsafe { &*self.map.as_ptr().cast() }
    }

    pub fn has_flag(&self, flag: u32) -> bool {
        self.get().log.flags.load(Relaxed) & flag != 0
    }

    /// What the shim has seen the target use.
    pub fn uses(&self) -> impl Iterator<Item = Facility> {
        let flags = [
            (control::FLAG_USES_RANDOM, Facility::Random),
            (control::FLAG_USES_LISTINGS, Facility::Listings),
            (control::FLAG_USES_TRANSFERS, Facility::Transfers),
            (control::FLAG_USES_NETWORK, Facility::Network),
            (control::FLAG_USES_CLOCK_SEED, Facility::ClockSeed),
        ];
        flags.into_iter().filter(|&(flag, _)| self.has_flag(flag)).map(|(_, facility)| facility)
    }

    /// Whether the trial has reached the step at which its plan's delays and heap checks begin.
    pub fn is_past_onset(&self) -> bool {
        self.get().step.load(Relaxed) >= self.get().settings.onset
    }

    /// Makes the shim of process `pid` stop at each wrapped call. Zero stands for no process.
    pub fn schedule(&self, pid: i32) {
        self.get().scheduled.store(pid, Relaxed);
    }

    /// Asks the snapshot `pid` to move these address ranges to huge pages before its next fork.
    pub fn ask_to_collapse(&self, pid: i32, mut ranges: impl Iterator<Item = Range<u64>>) {
        for [first, end] in &self.get().collapsible {
            let range = ranges.next().unwrap_or_default();
            first.store(range.start.div_ceil(control::HUGE_PAGE), Relaxed);
            end.store(range.end / control::HUGE_PAGE, Relaxed);
        }
        self.get().collapser.store(pid, Relaxed);
    }

    /// Clears the log and writes the next trial's settings. `server` holds the paths of the fork server's pipes if the trial is to become a snapshot.
    pub fn prepare(&mut self, request: &Request, target: &Target, server: Option<&[String; 2]>) {
        let plan = &request.plan;
        let layout = plan.layout.unwrap_or_default();
        let settings = Settings {
            onset: plan.steps_before_onset(target.steps.len()).map_or(0, |before| before as u32 + 1),
            heap_offset: layout.heap,
            map_offset: u64::from(layout.gap) * control::SMALL_PAGE,
            jitter: plan.alloc.jitter.map_or(0, u64::from),
            heap: plan.alloc.heap.map(|heap| heap_settings(heap, self.max_live_guarded)).unwrap_or_default(),
            timing: timing_settings(&plan.timing, request.probe == Probe::Sites),
            random: plan.random.unwrap_or(0),
            io: IoSettings {
                listing: plan.io.listing.unwrap_or(0),
                read_limit: plan.io.read_limit.unwrap_or(0),
                write_limit: plan.io.write_limit.unwrap_or(0),
            },
            focus: focus_settings(request),
            scout: match request.probe {
                Probe::Sites if request.uses_agent(target) => control::SCOUT_BESIDE_AGENT,
                Probe::Sites => control::SCOUT_ALL,
                _ => 0,
            },
        };
        let used = if self.logs_sites { size_of::<Log>() } else { offset_of!(Log, fired) };
        self.logs_sites = settings.timing.enabled != 0;
        self.generation += 1;
        let control: *mut ControlBlock = self.map.as_mut_ptr().cast();
        // SAFETY: all of this lies in the mapping, and no trial is running that could use it.
        unsafe {
            (&raw mut (*control).log).cast::<u8>().write_bytes(0, used);
            (*control).settings = settings;
            if let Some([orders, replies]) = server {
                ((*control).server_orders, (*control).server_replies) = (c_string(orders), c_string(replies));
            }
        }
        self.get().step.store(0, Relaxed);
        let serves = server.is_some() && !request.uses_agent(target);
        self.get().server_parent.store(if serves { std::process::id() as i32 } else { 0 }, Relaxed);
        self.schedule(0);
        self.get().generation.store(self.generation, Relaxed);
    }
}

fn c_string(text: &str) -> [u8; control::MAX_PATH] {
    std::array::from_fn(|at| text.as_bytes().get(at).copied().unwrap_or(0))
}

fn focus_settings(request: &Request) -> FocusSettings {
    let Probe::Focus(focus) = request.probe else { return FocusSettings::default() };
    let shows = focus.observes && request.tracing() == Tracing::Eager;
    FocusSettings { topic: focus.topic as u32, first: focus.span.0, end: focus.span.1, shows: shows.into() }
}

fn heap_settings(heap: Heap, max_live_guarded: u32) -> HeapSettings {
    HeapSettings {
        enabled: 1,
        junk: heap.junk,
        scrub: heap.scrub,
        guard: heap.guard.map_or(0, |guard| match guard {
            Guard::After => control::GUARD_AFTER,
            Guard::Before => control::GUARD_BEFORE,
            Guard::Flush => control::GUARD_FLUSH,
        }),
        quarantine: heap.quarantine,
        padding: heap.padding,
        max_live_guarded,
        site_mask: heap.sites.mask(),
        site_value: heap.sites.value & heap.sites.mask(),
        size_mask: heap.sizes.mask(),
        size_value: heap.sizes.value & heap.sizes.mask(),
    }
}

fn timing_settings(timing: &Timing, log_anyway: bool) -> TimingSettings {
    let mut delays = [DelaySetting::default(); control::MAX_DELAYS];
    let listed = timing.delays.iter().filter_map(|delay| {
        let site = super::sites::id_of(&delay.site)?;
        Some(DelaySetting { site, visit: delay.visit.unwrap_or(0), micros: delay.micros })
    });
    let points = timing.schedule.iter().flat_map(Schedule::named_sites).filter_map(super::sites::id_of);
    let points: BTreeSet<_> = points.collect();
    let traps = timing.schedule.as_ref().map_or(0, |schedule| match schedule.accesses {
        None if points.len() <= control::MAX_DELAYS => control::TRAPS_LISTED,
        _ => control::TRAPS_EVERYWHERE,
    });
    let listed =
        listed.chain(points.into_iter().map(|site| DelaySetting { site, ..DelaySetting::default() }));
    let delay_count = delays.iter_mut().zip(listed).map(|(slot, delay)| *slot = delay).count() as u32;
    TimingSettings {
        enabled: (log_anyway || timing.delays_calls()).into(),
        budget_micros: timing.budget_micros(),
        scatter_seed: timing.calls.map_or(0, |scatter| control::mix(scatter.seed.into())),
        scatter_share: timing.calls.map_or(0, |scatter| scatter.share),
        scatter_micros: timing.calls.map_or(0, |scatter| scatter.micros),
        scatter_later: timing.calls.is_some_and(|scatter| scatter.later).into(),
        traps,
        delay_count,
        delays,
    }
}
