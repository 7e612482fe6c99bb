#!/usr/bin/env python3
"""Measures how soon races are found and how well they replay, and prints Markdown for docs/benchmarks.md.

`sctbench` hunts the small programs of SCTBench (GitHub mc-imperial/sctbench), whose clone it is given.
`peers` runs Go's `stress` and a ThreadSanitizer build on the same programs.
`replays` shrinks each race specimen, and replays its case on an idle machine and on a busy one.
`sooner` sets the time to each specimen's first failure beside that of an earlier build.
`twins` hunts the fixed twins and the correct specimens, and counts the trials that had a schedule.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import tomllib
from peers import HANG_SECONDS, Bench

ROOT = Path(__file__).resolve().parent.parent
SCTBENCH_COMMIT = "d59ab26"
C_PROGRAMS = "concurrent-software-benchmarks"
REPLAYS = 100


def sctbench_sources(clone: Path, scratch: Path) -> dict[str, list[Path]]:
    """The source files of each program that has a bug, takes no arguments and needs no library."""
    wanted = ["buggy.txt", "chess", C_PROGRAMS, "conc-bugs/stringbuffer-jdk1.4", "safestack"]
    archive = subprocess.check_output(
        ["git", "-C", clone, "archive", f"{SCTBENCH_COMMIT}:benchmarks", *wanted]
    )
    subprocess.run(["tar", "x", "-C", scratch], input=archive, check=True)
    suffixes = {C_PROGRAMS: ".c", "chess": ".cpp"}
    listed = [line.split()[:2] for line in (scratch / "buggy.txt").read_text().splitlines() if line.strip()]
    sources = {
        name: [scratch / suite / (name + suffixes[suite])] for suite, name in listed if suite in suffixes
    }
    sources["stringbuffer"] = sorted((scratch / wanted[3]).glob("*.cpp"))
    sources["safestack"] = [scratch / "safestack/SafeStack.cpp"]
    return dict(sorted(sources.items()))


def build(sources: list[Path], program: Path, *flags: str) -> Path:
    compiler = ["cc"] if sources[0].suffix == ".c" else ["c++", "-std=c++11"]
    subprocess.run([*compiler, "-O1", "-g", "-w", "-pthread", *flags, *sources, "-o", program], check=True)
    return program


def hunt_until_failure(
    bench: Bench, folder: Path, target: list[str], seed: int, seconds: float
) -> float | None:
    """The seconds from launch to exit, if a failure was confirmed."""
    flags = [f"--seed={seed}", f"--time={seconds}", "--max-failures=1", "--no-shrink"]
    summary, elapsed = bench.ours(folder, "run", *flags, *target)
    return elapsed if any(finding["confirmed"] for finding in summary["findings"]) else None


def first_failure(bench: Bench, program: Path, seed: int, seconds: float) -> float | None:
    return hunt_until_failure(bench, bench.scratch, ["--", str(program)], seed, seconds)


def first_report(program: Path, seconds: float) -> tuple[float, str] | None:
    """Runs a ThreadSanitizer build until it warns, fails or hangs. Returns when, and which of those."""
    began = time.monotonic()
    while (now := time.monotonic() - began) < seconds:
        try:
            # An old sanitizer cannot start under the address randomization of a new kernel.
            ran = subprocess.run(
                ["setarch", "-R", program], capture_output=True, timeout=HANG_SECONDS, check=False
            )
        except subprocess.TimeoutExpired:
            return now, "hang"
        if ran.returncode != 0:
            return (
                time.monotonic() - began,
                "warning" if b"WARNING: ThreadSanitizer" in ran.stderr else "failure",
            )
    return None


def chosen_programs(bench: Bench, options: argparse.Namespace) -> Iterator[tuple[str, list[Path]]]:
    sources = sctbench_sources(options.clone, bench.scratch)
    if unknown := set(options.names) - set(sources):
        sys.exit(f"no such program: {', '.join(sorted(unknown))}")
    return ((name, files) for name, files in sources.items() if not options.names or name in options.names)


def sctbench(bench: Bench, options: argparse.Namespace) -> None:
    print("| Program | Seeds that found it | Median, s | Slowest, s |\n|---|--:|--:|--:|")
    found = [0] * options.seeds
    for name, sources in chosen_programs(bench, options):
        program = build(sources, bench.scratch / f"{name}.out")
        times = [first_failure(bench, program, seed + 1, options.seconds) for seed in range(options.seeds)]
        found = [count + (elapsed is not None) for count, elapsed in zip(found, times)]
        hits = [elapsed for elapsed in times if elapsed is not None]
        cells = f"{statistics.median(hits):.2f} | {max(hits):.2f}" if hits else " | "
        print(f"| `{name}` | {len(hits)} | {cells} |", flush=True)
    print(f"\nPrograms found, by seed: {', '.join(map(str, found))}")


def peers(bench: Bench, options: argparse.Namespace) -> None:
    print("| Program | stressrun, s | `stress`, s | ThreadSanitizer, s |\n|---|--:|--:|--:|")
    for name, sources in chosen_programs(bench, options):
        program = build(sources, bench.scratch / f"{name}.out")
        ours = first_failure(bench, program, 1, options.seconds)
        loop = bench.stress(bench.scratch, [str(program)], options.seconds, HANG_SECONDS).first_failure
        report = first_report(
            build(sources, bench.scratch / f"{name}.tsan", "-fsanitize=thread"), options.seconds
        )
        cells = [f"{it:.2f}" if it is not None else "none" for it in (ours, loop)]
        cells.append(f"{report[0]:.2f} ({report[1]})" if report else "none")
        print(f"| `{name}` | {' | '.join(cells)} |", flush=True)


@contextlib.contextmanager
def busy_machine() -> Iterator[None]:
    loops = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in os.sched_getaffinity(0)]
    try:
        yield
    finally:
        for loop in loops:
            loop.kill()
            loop.wait()


def built_specimens(bench: Bench, wanted: list[str]) -> dict[str, dict[str, Any]]:
    """Builds the specimens that are named, or whose group is, and returns what is expected of each."""
    files = sorted(ROOT.glob("targets/*/expect.toml"))
    every = {it.parent.name: tomllib.loads(it.read_text()) for it in files}
    if unknown := set(wanted) - set(every) - {it["group"] for it in every.values()}:
        sys.exit(f"no specimen or group is named {', '.join(sorted(unknown))}")
    chosen = {name: it for name, it in every.items() if name in wanted or it["group"] in wanted}
    subprocess.run(["make", "-s", "-C", ROOT / "targets", f"OUT={bench.scratch}", *chosen], check=True)
    return chosen


def sooner(bench: Bench, options: argparse.Namespace) -> None:
    builds, ratios = [replace(bench, stressrun=options.before.resolve()), bench], []
    print("| Specimen | Before, s | Now, s | Ratio | Missed before | Missed now |\n|---|--:|--:|--:|--:|--:|")
    for name, expected in built_specimens(bench, options.names or ["basic", "heap", "race"]).items():
        folder = bench.scratch / "buggy" / name
        # The builds take turns, so that a change in the machine's load falls on both.
        rounds = [
            [hunt_until_failure(it, folder, expected["args"], seed + 1, options.seconds) for it in builds]
            for seed in range(options.seeds)
        ]
        before, now = (
            statistics.geometric_mean(it or options.seconds for it in side) for side in zip(*rounds)
        )
        missed = " | ".join(str(side.count(None)) for side in zip(*rounds))
        print(f"| `{name}` | {before:.2f} | {now:.2f} | {now / before:.2f} | {missed} |", flush=True)
        ratios.append(now / before)
    print(f"\nGeometric mean of {len(ratios)} ratios: {statistics.geometric_mean(ratios):.2f}")


def twins(bench: Bench, options: argparse.Namespace) -> None:
    print("| Specimen | Trials | With a schedule | Findings |\n|---|--:|--:|--:|")
    alarms = 0
    for name, expected in built_specimens(bench, options.names or ["basic", "race", "correct"]).items():
        folder = bench.scratch / "fixed" / name
        flags = ["--vary=timing", f"--time={options.seconds}", "--no-shrink", "--out=run"]
        summary = bench.ours(folder, "run", *flags, *expected["args"])[0]
        with open(folder / "run/trials.jsonl", encoding="utf-8") as log:
            scheduled = sum("schedule" in json.loads(line)["plan"].get("timing", {}) for line in log)
        titles = [finding["title"] for finding in summary["findings"]]
        print(f"| `{name}` | {summary['trials']:,} | {scheduled:,} | {', '.join(titles) or 0} |", flush=True)
        alarms += len(titles)
    if alarms:
        sys.exit(f"correct programs gave {alarms} findings")


def replays(bench: Bench, options: argparse.Namespace) -> None:
    expected = built_specimens(bench, options.names or ["race"])
    print(
        "| Specimen | Answer, s | Case | Sides named | Replays, idle | Replays, busy |\n|---|--:|---|---|--:|--:|"
    )
    for name in expected:
        folder = bench.scratch / "buggy" / name
        summary, elapsed = bench.ours(folder, "run", "--seed=1", *expected[name]["args"])
        finding = next((it for it in summary["findings"] if it["minimal"]), None)
        if finding is None:
            print(f"| `{name}` | {elapsed:.1f} | none | | | |", flush=True)
            continue
        case = finding["minimal"]["case"]
        timing = tomllib.loads((folder / case / "case.toml").read_text()).get("plan", {}).get("timing", {})
        kind, count = "pauses", len(timing.get("delays", []))
        if "schedule" in timing:
            kind, count = "switches", len(timing["schedule"].get("switches", []))
        rates = []
        for load in (contextlib.nullcontext(), busy_machine()):
            with load:
                rates.append(str(bench.ours(folder, "replay", case, f"--iters={REPLAYS}")[0]["matching"]))
        sides = (
            "yes" if len({it["thread"] for it in (finding["race"] or {}).get("accesses", [])}) > 1 else "no"
        )
        print(f"| `{name}` | {elapsed:.1f} | {kind}: {count} | {sides} | {' | '.join(rates)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--stressrun", type=Path, default=ROOT / "target/release/stressrun")
    parser.add_argument("--seconds", type=float, default=10, help="for each hunt")
    parser.add_argument("--seeds", type=int, default=10)
    commands = parser.add_subparsers(required=True)
    for measure in (sctbench, peers, replays, sooner, twins):
        command = commands.add_parser(measure.__name__)
        command.set_defaults(measure=measure)
        if measure is sooner:
            command.add_argument("before", type=Path, help="the earlier build")
        if measure in (sctbench, peers):
            command.add_argument("clone", type=Path)
        command.add_argument("names", nargs="*", help="programs, specimens or groups of specimens")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        jobs = len(os.sched_getaffinity(0))
        options.measure(Bench(options.stressrun.resolve(), jobs, Path(scratch)), options)


if __name__ == "__main__":
    main()
