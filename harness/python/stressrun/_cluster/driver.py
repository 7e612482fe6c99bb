"""Takes one job through a cluster: every shard hunts, and then a few shrink what all have found."""

from __future__ import annotations

import contextlib
import json
import shutil
import threading
import time
from pathlib import Path
from typing import Any, Iterable, NamedTuple

from stressrun._cluster import worker
from stressrun._cluster.fleet import Fleet

# How often the driver polls its tasks. It is short beside a shard, and often enough for a progress bar.
TICK_SECONDS = 0.1
# How long tasks that were told to stop get to return their results, before the driver gives them up.
GRACE_SECONDS = 60


def tell(**message: Any) -> None:
    with contextlib.suppress(BrokenPipeError):
        print(json.dumps(message), flush=True)


class Shard(NamedTuple):
    host: str
    summary: dict[str, Any]
    # The files of the shard's run. They are kept only if it has a finding to shrink.
    files: worker.Files

    def confirmed_failures(self) -> int:
        return sum(finding["count"] for finding in self.summary["findings"] if finding["confirmed"])


def shard_count(iters: int | None, hosts: int) -> int:
    """Each host gets several shards, so that losing one costs little and a fast host takes more.

    There are spare ones for hosts that join later, but none too short to learn about the target.
    """
    if iters is None:
        return max(2 * hosts, 64)
    return max(min(hosts, iters), min(max(4 * hosts, 16), iters // 50), 1)


def cover(findings: dict[int, set[str]]) -> list[int]:
    """Greedily chooses a few shards that together have every finding."""
    left, chosen = set().union(*findings.values()), []
    while left:
        chosen.append(max(sorted(findings), key=lambda index: len(findings[index] & left)))
        left -= findings[chosen[-1]]
    return chosen


class Driver:
    def __init__(self, job: dict[str, Any], fleet: Fleet, interrupted: threading.Event) -> None:
        self.job, self.fleet, self.interrupted = job, fleet, interrupted
        self.shards: dict[int, Shard] = {}
        self.found: set[str] = set()
        self.stopped_at: float | None = None
        self.is_waiting = False

    def run(self) -> None:
        with self.fleet.phase("hunt"):
            self.hunt()
        if self.job["shrink_words"] is not None and not self.interrupted.is_set():
            with self.fleet.phase("shrink"):
                self.shrink()
        tell(done=True)

    def tick(self) -> bool:
        """Waits briefly, polls the cluster, and returns whether to keep waiting for the running tasks."""
        time.sleep(TICK_SECONDS)
        fleet = self.fleet
        fleet.look()
        while fleet.lost:
            tell(note=f"lost the worker {fleet.lost.pop()}; any work of its own runs again elsewhere")
        if not fleet.hosts and not self.is_waiting:
            tell(note="waiting for a worker")
        self.is_waiting = not fleet.hosts
        fleet.stop |= self.interrupted.is_set()
        self.stopped_at = (self.stopped_at or time.monotonic()) if fleet.stop else None
        if self.stopped_at is not None:
            return bool(fleet.hosts) and time.monotonic() < self.stopped_at + GRACE_SECONDS
        return bool(fleet.hosts) or not self.is_late()

    def is_late(self) -> bool:
        return self.fleet.deadline is not None and time.monotonic() >= self.fleet.deadline

    def hunt(self) -> None:
        job, fleet = self.job, self.fleet
        # Sending the payload was itself a task, so a cluster that scales on demand starts a worker.
        while self.tick() and not fleet.hosts:
            pass
        began, count = time.monotonic(), shard_count(job["iters"], len(fleet.idle_hosts()))
        fleet.deadline = None if job["seconds"] is None else began + job["seconds"]
        waiting, errors = list(range(count, 0, -1)), []
        while self.tick():
            for index, result in fleet.collect():
                self.keep(index, result)
                # A shard that began just before the deadline may have failed for lack of time.
                if result["error"] is not None and not (self.is_late() and self.shards):
                    errors.append(f"on {result['host']}: {result['error']}")
            room = self.show_progress()
            fleet.stop |= bool(errors) or (room is not None and room <= 0)
            if fleet.stop or self.is_late():
                waiting.clear()
            for host in fleet.idle_hosts()[: len(waiting)]:
                self.send_shard(waiting.pop(), count, host, room)
            if not fleet.running and not waiting:
                break
        if errors:
            self.drop_unproven()
            raise RuntimeError(errors[0])
        tell(hunted=time.monotonic() - began)

    def drop_unproven(self) -> None:
        """Deletes the shards in which every trial failed and no failure was confirmed.

        Another shard could not run the target, and these were stopped before they could say so too.
        """
        for index, shard in self.shards.items():
            failures = sum(finding["count"] for finding in shard.summary["findings"])
            if failures == shard.summary["trials"] and not shard.confirmed_failures():
                shutil.rmtree(Path(self.job["out"], str(index)))
        with contextlib.suppress(OSError):
            Path(self.job["out"]).rmdir()

    def send_shard(self, index: int, count: int, host: str, max_failures: int | None) -> None:
        job = self.job
        slot = {"index": index, "count": count}
        orders = {"slot": slot, "iters": job["iters"], "seed": job["seed"], "max_failures": max_failures}
        self.fleet.send(index, host, {"folder": job["folder"], "words": job["hunt_words"], "orders": orders})

    def show_progress(self) -> int | None:
        """Returns how many more failures the hunt may have."""
        shards, progress = self.shards.values(), self.fleet.progress
        live = [progress[index] for index in self.fleet.running if index in progress]
        trials = sum(shard.summary["trials"] for shard in shards) + sum(one["trials"] for one in live)
        failures = sum(map(Shard.confirmed_failures, shards)) + sum(one["failures"] for one in live)
        tell(progress=[trials, failures])
        return None if self.job["max_failures"] is None else int(self.job["max_failures"] - failures)

    def keep(self, index: int, result: dict[str, Any]) -> None:
        """Saves a shard's run at once, in place of any earlier form of it."""
        files = result["files"]
        if not files:
            return
        summary = json.loads(files["summary.json"][1])
        self.shards[index] = Shard(result["host"], summary, files if summary["findings"] else {})
        folder = Path(self.job["out"], str(index))
        shutil.rmtree(folder, ignore_errors=True)
        worker.unpack(worker.with_root(files, worker.ROOT, b""), folder)
        self.announce(
            (finding["id"] for finding in summary["findings"] if finding["confirmed"]), result["host"]
        )

    def announce(self, findings: Iterable[str], host: str) -> None:
        for finding in sorted(set(findings) - self.found):
            self.found.add(finding)
            tell(note=f"found {finding} on {host}")

    def shrink(self) -> None:
        """Shrinks each finding on a host where it failed, since it may fail nowhere else."""
        fleet = self.fleet
        findings = {
            index: {
                one["id"]
                for one in shard.summary["findings"]
                if one["confirmed"] or one["id"] not in self.found
            }
            for index, shard in self.shards.items()
        }
        for index in cover(findings):
            tell(phase="shrinking on the cluster")
            shard = self.shards[index]
            task = {"folder": self.job["folder"], "words": self.job["shrink_words"], "run": shard.files}
            fleet.send(index, shard.host, task)
        while fleet.running and self.tick():
            for index, result in fleet.collect():
                self.keep(index, result)
                if result["error"] is not None:
                    tell(warning=f"shrinking failed on {result['host']}: {result['error']}")
