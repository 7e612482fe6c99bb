//! Decides whether a thread sleeps or stops for the scheduler at a site, and logs each sleep so that it can be replayed.

use crate::control::{self, Call, Log, TimingSettings, mix};
use crate::{arch, sites, state, sys};
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub enum Side {
    Before,
    After,
}

/// Logs the site and perhaps sleeps, before or after a `call`. `address` is the call's return address, and
/// `object` is the lock that it works on, or zero.
#[inline]
pub fn visit(call: Call, side: Side, address: usize, object: usize) {
    if state::settings().timing.enabled != 0 {
        let after = if matches!(side, Side::After) { control::POINT_AFTER } else { 0 };
        let spawned = if state::on_main_thread() { 0 } else { control::POINT_SPAWNED };
        visit_point(call as u32 | after | spawned, address, object);
    }
}

fn visit_point(point: u32, address: usize, object: usize) {
    let Some(control) = state::control_after_onset() else { return };
    let Some((index, site)) = sites::record(&control.log, address, point) else { return };
    let visit = site.visits.fetch_add(1, Relaxed).wrapping_add(1).max(1);
    if object != 0 && last_used_by_another_thread(object) {
        site.shared.store(1, Relaxed);
    }
    let (timing, id) = (&state::settings().timing, site.id.load(Relaxed));
    // Closing a file is no thread's business, so only a plan that names the site pauses there.
    if point & 0xff == Call::Close as u32 && listed(timing, id, visit).is_none() {
        return;
    } else if timing.traps != 0 {
        let is_point = timing.traps == control::TRAPS_EVERYWHERE || listed(timing, id, visit).is_some();
        let is_scheduled = control.scheduled.load(Relaxed) == state::process();
        if is_point && is_scheduled && site.traps.fetch_add(1, Relaxed) < control::MAX_TRAPS {
            // SAFETY: the scheduler traces the process. It holds the thread here until that has the turn.
            unsafe { arch::trap(control::TRAP_MARK, [index, object, 0]) };
        }
    } else if let Some(micros) = listed(timing, id, visit).or_else(|| scattered(timing, id, visit)) {
        sleep(&control.log, index, visit, micros);
    }
}

fn listed(timing: &TimingSettings, site: u64, visit: u32) -> Option<u32> {
    let mut delays = timing.delays.iter().take(timing.delay_count as usize);
    let due = delays.find(|delay| delay.site == site && [0, visit].contains(&delay.visit));
    due.map(|delay| delay.micros)
}

fn scattered(timing: &TimingSettings, site: u64, visit: u32) -> Option<u32> {
    let draw = mix(timing.scatter_seed ^ site);
    if draw & 0xffff >= u64::from(timing.scatter_share) {
        return None;
    }
    let draw = mix(draw ^ u64::from(visit));
    // Visit n has a chance of about 1/n, so a hot site costs only the logarithm of its visits.
    let due = match timing.scatter_later {
        0 => visit == 1,
        _ => (draw >> 8).is_multiple_of(u64::from(visit) + 1),
    };
    // The length is halved up to three times, because two threads with equal delays would keep their order.
    due.then_some(timing.scatter_micros >> (draw % 4))
}

fn sleep(log: &Log, site: usize, visit: u32, micros: u32) {
    if log.delayed_micros.load(Relaxed) >= state::settings().timing.budget_micros {
        return;
    }
    log.delayed_micros.fetch_add(micros, Relaxed);
    if let Some(fired) = log.fired.get(log.fired_count.fetch_add(1, Relaxed) as usize) {
        fired.site.store(site as u32, Relaxed);
        fired.visit.store(visit, Relaxed);
        fired.micros.store(micros, Relaxed);
    }
    sys::sleep(micros);
}

/// Whether another thread was the last to use this lock. Order matters most at locks that pass between
/// threads, which TSVD calls near misses (Li et al., 2019). The table is a small cache, and a collision
/// only loses a hint.
fn last_used_by_another_thread(object: usize) -> bool {
    static LAST_USERS: [AtomicU64; 512] = [const { AtomicU64::new(0) }; 512];
    let object = object as u64;
    let user = object << 16 | mix(sys::thread()) & 0xffff;
    let last = LAST_USERS[mix(object) as usize % LAST_USERS.len()].swap(user, Relaxed);
    last != user && last >> 16 == object
}
