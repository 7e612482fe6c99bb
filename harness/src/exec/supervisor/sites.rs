//! Reads sites and pauses out of the shim's log. A site is a place in the program at
//! which a thread can be paused.

use crate::control::{self, Log, SiteRecord};
use crate::plan::site::{Call, Point, Role, SeenSite, Site};
use crate::plan::timing::Delay;
use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;

/// The shim's ID for a site. Only sites at wrapped calls have one.
pub fn id_of(site: &Site) -> Option<u64> {
    let point = match site.point {
        Point::Before(call) => call.code(),
        Point::After(call) => call.code() | control::POINT_AFTER,
        _ => return None,
    };
    let role = if site.thread == Role::Spawned { control::POINT_SPAWNED } else { 0 };
    Some(control::site_id(control::name_hash(site.module.as_bytes()), site.offset, point | role))
}

/// Decodes a record into its site and the path of its module. Returns `None` if the target has overwritten
/// it.
pub fn read(log: &Log, record: &SiteRecord) -> Option<(Site, String)> {
    let path = &log.modules.get(record.module.load(Relaxed) as usize)?.path;
    let path: Vec<_> = path.iter().map(|byte| byte.load(Relaxed)).take_while(|&byte| byte != 0).collect();
    let path = String::from_utf8(path).ok()?;
    let point = record.point.load(Relaxed);
    let call = *Call::ALL.iter().find(|call| call.code() == point & 0xff)?;
    let site = Site {
        module: path.rsplit('/').next()?.into(),
        offset: record.offset.load(Relaxed),
        point: if point & control::POINT_AFTER != 0 { Point::After(call) } else { Point::Before(call) },
        thread: if point & control::POINT_SPAWNED != 0 { Role::Spawned } else { Role::Main },
    };
    (id_of(&site) == Some(record.id.load(Relaxed))).then_some((site, path))
}

/// The sites that the host has been told of, so that each outcome carries only what is new.
#[derive(Default)]
pub struct ReportedSites {
    /// By site ID: the most visits in one trial, and whether threads shared a lock there.
    reported: HashMap<u64, (u32, bool)>,
}

impl ReportedSites {
    pub fn unreported(&mut self, log: &Log) -> Vec<(Site, SeenSite)> {
        /// Bounds the table if a target makes new code in each trial. Forgetting only repeats some reports.
        const MOST: usize = 100_000;
        if self.reported.len() > MOST {
            self.reported.clear();
        }
        let unreported =
            log.sites.iter().filter(|record| record.id.load(Relaxed) != 0).filter_map(|record| {
                let known = self.reported.entry(record.id.load(Relaxed)).or_default();
                let now =
                    (known.0.max(record.visits.load(Relaxed)), known.1 || record.shared.load(Relaxed) != 0);
                let seen = SeenSite { visits: now.0, shared: now.1, ..SeenSite::default() };
                (std::mem::replace(known, now) != now).then(|| Some((read(log, record)?.0, seen)))?
            });
        unreported.collect()
    }
}

/// The pauses that the shim made, each with its place in the source.
pub fn fired(log: &Log, mut place_of: impl FnMut(&str, u64) -> String) -> Vec<(Delay, SeenSite)> {
    let fired = log.fired.iter().take(log.fired_count.load(Relaxed) as usize).filter_map(|fired| {
        let record = log.sites.get(fired.site.load(Relaxed) as usize)?;
        let (site, path) = read(log, record)?;
        let place = (!path.is_empty()).then(|| place_of(&path, site.offset));
        let seen = SeenSite { visits: record.visits.load(Relaxed), place, ..SeenSite::default() };
        Some((
            Delay { site, visit: Some(fired.visit.load(Relaxed)), micros: fired.micros.load(Relaxed) },
            seen,
        ))
    });
    fired.collect()
}
