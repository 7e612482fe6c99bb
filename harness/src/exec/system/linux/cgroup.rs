//! Works out how much memory this process's control groups allow, as in a container or a batch job.

use super::proc;
use procfs::process::MountInfo;
use procfs::{Current, Meminfo, ProcessCGroups};
use std::fs;
use std::path::{Path, PathBuf};

/// The bytes of RAM and swap that the machine has, or that the control groups allow if that is less.
pub fn available_memory() -> u64 {
    let (ram, swap) = Meminfo::current().map_or((u64::MAX, 0), |it| (it.mem_total, it.swap_total));
    let groups = groups();
    // A file is missing in the other version of cgroups, and holds `max` where there is no limit.
    let least = |most: u64, name: &str| {
        let limit = |group: &PathBuf| fs::read_to_string(group.join(name)).ok()?.trim().parse().ok();
        groups.iter().filter_map(limit).fold(most, u64::min)
    };
    let ram = least(least(ram, "memory.max"), "memory.limit_in_bytes");
    // Version 2 limits swap alone, and version 1 limits the sum.
    least(ram.saturating_add(least(swap, "memory.swap.max")), "memory.memsw.limit_in_bytes")
}

/// The folders of this process's memory cgroup and of its ancestors, whose limits all apply to it.
fn groups() -> Vec<PathBuf> {
    let own =
        proc::parse::<ProcessCGroups>(std::process::id() as i32, "cgroup").map_or(Vec::new(), |it| it.0);
    let mounts = proc::mounts();
    let mut folders = Vec::new();
    for group in own {
        let shows_group = |mount: &&MountInfo| match group.hierarchy {
            0 => mount.fs_type == "cgroup2",
            _ => {
                group.controllers.iter().any(|name| name == "memory")
                    && mount.fs_type == "cgroup"
                    && mount.super_options.contains_key("memory")
            }
        };
        for mount in mounts.iter().filter(shows_group) {
            // A container may have only a part of the hierarchy mounted.
            let within = Path::new(&group.pathname).strip_prefix(&mount.root);
            folders.extend(within.into_iter().flat_map(Path::ancestors).map(|it| mount.mount_point.join(it)));
        }
    }
    folders
}
