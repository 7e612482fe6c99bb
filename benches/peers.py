#!/usr/bin/env python3
"""Measures stressrun beside Go's `stress`, and prints Markdown for docs/benchmarks.md.

Both tools get the same number of jobs, and run one after the other on the same program.
"""

from __future__ import annotations

import argparse
import contextlib
import itertools
import json
import os
import re
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import tomllib

ROOT = Path(__file__).resolve().parent.parent
STRESS = "golang-stress"
# `stress` knows a hang only by this timeout, which is taken off its time.
HANG_SECONDS = 1
REPLAYS = 100


@dataclass
class Loop:
    """What `stress` did, as of its last status line."""

    seconds: float = 0
    runs: int = 0
    failures: int = 0
    first_failure: float | None = None


@dataclass
class Bench:
    stressrun: Path
    jobs: int
    scratch: Path

    def ours(self, folder: Path, *args: str) -> tuple[Any, float]:
        """The JSON result, and the seconds from launch to exit."""
        began = time.monotonic()
        command = [str(self.stressrun), args[0], "--json", f"--jobs={self.jobs}", *args[1:]]
        ran = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
        if ran.returncode not in (0, 1):
            sys.exit(f"{' '.join(command)} failed in {folder}:\n{ran.stderr}")
        return json.loads(ran.stdout), time.monotonic() - began

    def trivial(self) -> str:
        """Builds a program that does nothing."""
        program = str(self.scratch / "trivial")
        subprocess.run(["cc", "-O2", "-o", program, ROOT / "benches/fork_loop.c"], check=True)
        return program

    def stress(self, folder: Path, command: list[str], seconds: float, timeout: int) -> Loop:
        """Runs until the status line after the first failure, or after `seconds`."""
        logs, loop, began = str(self.scratch / "stress-"), Loop(), time.monotonic()
        flags = ["-p", str(self.jobs), "-timeout", f"{timeout}s", "-o", logs]
        with subprocess.Popen(
            [STRESS, *flags, *command], cwd=folder, stdout=subprocess.PIPE, start_new_session=True
        ) as process:
            try:
                for line in process.stdout or ():
                    now = time.monotonic() - began
                    if line.startswith(logs.encode()) and loop.first_failure is None:
                        loop.first_failure = now
                    if status := re.search(rb"(\d+) runs so far, (\d+) failures", line):
                        loop.seconds, loop.runs, loop.failures = now, int(status[1]), int(status[2])
                        if loop.failures or now >= seconds:
                            break
            finally:
                os.killpg(process.pid, signal.SIGKILL)
        return loop

    def specimen(self, name: str, expected: dict[str, Any], seconds: float, seeds: int) -> float | None:
        """Prints one row. Returns the speed-up, where `stress` needs more than a second."""
        folder, args = self.scratch / "buggy" / name, expected["args"]
        is_script = args[0] != "--"
        target = ["--python", sys.executable, *args] if is_script else args
        times = []
        for seed in range(1, seeds + 1):
            flags = [f"--seed={seed}", f"--time={seconds}", "--max-failures=1", "--no-shrink"]
            summary, elapsed = self.ours(folder, "run", *flags, *target)
            times.append(elapsed if summary["findings"] else seconds)
        findings = self.ours(folder, "run", "--seed=1", *target)[0]["findings"]
        replay = "not found"
        if findings and findings[0]["minimal"]:
            replayed = self.ours(folder, "replay", findings[0]["minimal"]["case"], f"--iters={REPLAYS}")[0]
            replay = f"{replayed['failures'] / replayed['trials']:.0%}"

        loop = self.stress(folder, [sys.executable, *args] if is_script else args[1:], seconds, HANG_SECONDS)
        theirs = seconds if loop.first_failure is None else loop.first_failure
        if loop.first_failure is not None and expected["kinds"] == ["hang"]:
            theirs -= HANG_SECONDS
        ours = statistics.median(times)
        first = "none" if loop.first_failure is None else f"{theirs:.2f}"
        cells = [f"{ours:.2f}", f"{max(times):.2f}", replay, first, f"{loop.failures}/{loop.runs:,}"]
        print(f"| `{name}` | {' | '.join(cells)} | {f'{theirs / ours:.0f}' if theirs > 1 else ''} |")
        return theirs / ours if theirs > 1 else None


def specimens(bench: Bench, options: argparse.Namespace) -> None:
    files = sorted((ROOT / "targets").glob("*/expect.toml"))
    chosen = {file.parent.name: tomllib.loads(file.read_text()) for file in files}
    wanted = set(options.names or ["heap", "race"])
    chosen = {name: expected for name, expected in chosen.items() if {name, expected["group"]} & wanted}
    if not chosen:
        sys.exit(f"no specimen or group is named {', '.join(options.names)}")
    subprocess.run(["make", "-s", "-C", ROOT / "targets", f"OUT={bench.scratch}", *chosen], check=True)
    print("| Specimen | Median, s | Slowest, s | Replays | `stress`, s | `stress` failed | Speed-up |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    rows = [bench.specimen(*item, options.seconds, options.seeds) for item in chosen.items()]
    if ratios := [ratio for ratio in rows if ratio]:
        print(f"\nGeometric mean of {len(ratios)} speed-ups: {statistics.geometric_mean(ratios):.0f}")


def throughput(bench: Bench, options: argparse.Namespace) -> None:
    script, python = str(options.script.resolve()), os.path.abspath(options.python)
    loop = bench.stress(bench.scratch, [python, script], options.seconds, 600)
    if loop.failures or not loop.runs:
        sys.exit(f"{script} must pass, but {loop.failures} of {loop.runs} runs failed")
    flags = [f"--iters={options.iters}", f"--python={python}", "--out=run"]
    summary, ours = bench.ours(bench.scratch, "run", *flags, script)
    if summary["findings"]:
        sys.exit(f"{script} must pass, but stressrun found {summary['findings'][0]['id']}")
    theirs = loop.seconds / loop.runs * summary["trials"]
    with open(bench.scratch / "run/trials.jsonl", encoding="utf-8") as log:
        starts = sum(line["micros"] for line in map(json.loads, log) if line["purpose"] != "fork") / 1e6
    print("| Trials | Fresh starts | Their share of the time | stressrun, s | `stress`, s | Ratio |")
    print("|--:|--:|--:|--:|--:|--:|")
    counts = f"{summary['trials']:,} | {summary['starts']} | {starts / bench.jobs / ours:.0%}"
    print(f"| {counts} | {ours:.0f} | {theirs:.0f}, from {loop.runs} runs | {theirs / ours:.1f} |")


def seconds_of(command: list[str]) -> float:
    began = time.monotonic()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.monotonic() - began


def overhead(bench: Bench, options: argparse.Namespace) -> None:
    program, runs = bench.trivial(), options.iters
    alone = replace(bench, jobs=1)

    def ours(bench: Bench, *flags: str) -> float:
        summary, seconds = bench.ours(bench.scratch, "run", f"--iters={runs}", *flags, "--", program)
        return float(summary["trials"] / seconds)

    loop = bench.stress(bench.scratch, [program], 4, 600)
    rates = {
        f"`stress`, {bench.jobs} jobs": loop.runs / loop.seconds,
        f"stressrun `--vary none`, {bench.jobs} jobs": ours(bench, "--vary=none"),
        "`hyperfine`, 1 job": runs
        / seconds_of(["hyperfine", "-N", "--style=none", f"--runs={runs}", program]),
        "stressrun `--vary none`, 1 job": ours(alone, "--vary=none"),
    }
    print("| Runner | Runs a second |\n|---|--:|")
    for name, rate in rates.items():
        print(f"| {name} | {rate:,.0f} |")
    print("\n| Snapshot | Bare fork and wait, µs | Forked trial, µs | Ratio |\n|---|--:|--:|--:|")
    forks("A C program that does nothing", "c", {})
    for imports in options.imports:
        variables = {"STRESSRUN_PYTHON": os.path.abspath(options.python), "STRESSRUN_IMPORTS": imports}
        forks(f"Python after `import {imports}`", "python", variables)


def forks(label: str, group: str, variables: dict[str, str]) -> None:
    """Prints one row. Each side has one CPU for all of its processes."""
    cargo = ["cargo", "bench", "--quiet", "--package=stressrun-benches"]
    subprocess.run([*cargo, "--no-run"], cwd=ROOT, check=True)
    pinned = ["taskset", "--cpu-list", str(max(os.sched_getaffinity(0)))]
    command = [*pinned, *cargo, "--", f"fork/{group}/", "--output-format=bencher"]
    printed = subprocess.check_output(command, cwd=ROOT, env={**os.environ, **variables}, text=True)
    bare, ours = (int(nanos.replace(",", "")) / 1000 for nanos in re.findall(r"([\d,]+) ns/iter", printed))
    print(f"| {label} | {bare:,.0f} | {ours:,.0f} | {ours / bare:.2f} |")


def family(pid: int, generations: int) -> list[int]:
    try:
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split() if generations else []
    except OSError:
        return []
    return [pid, *(member for child in children for member in family(int(child), generations - 1))]


def footprint(host: int) -> tuple[float, int, int]:
    """The megabytes and descriptors of host, guardians and supervisors, and all processes below the host."""
    kilobytes, descriptors = 0, 0
    for folder in (Path("/proc", str(pid)) for pid in family(host, 2)):
        with contextlib.suppress(OSError):
            kilobytes += sum(map(int, re.findall(r"VmRSS:\s*(\d+)", (folder / "status").read_text())))
            descriptors += len(os.listdir(folder / "fd"))
    return kilobytes / 1024, descriptors, len(family(host, 100))


def scale(bench: Bench, options: argparse.Namespace) -> None:
    run, tenth = bench.scratch / "run", options.iters // 10
    command = [str(bench.stressrun), f"--jobs={bench.jobs}", f"--iters={options.iters}", f"--out={run}"]
    samples, began = [], time.monotonic()
    with subprocess.Popen([*command, "--", bench.trivial()], stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            samples.append((time.monotonic() - began, footprint(process.pid)))
            time.sleep(0.2)
    with open(run / "trials.jsonl", encoding="utf-8") as log:
        last_lines = itertools.islice(log, tenth - 1, None, tenth)
        ends = [0, *(json.loads(line)["at_millis"] / 1000 for line in last_lines)]
    print("| Trials | µs each | Most MB | Most descriptors | Most processes |\n|--:|--:|--:|--:|--:|")
    for tenths in (1, 10):
        most = map(max, zip(*(sample for at, sample in samples if at <= ends[tenths])))
        cells = [tenths * tenth, ends[tenths] / (tenths * tenth) * 1e6, *most]
        print(f"| {' | '.join(f'{cell:,.0f}' for cell in cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stressrun", type=Path, default=ROOT / "target/release/stressrun")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--seconds", type=float, default=60, help="how long `stress` may run")
    commands = parser.add_subparsers(required=True)
    command = commands.add_parser("specimens", help="time to the first failure, and replay rate")
    command.add_argument("names", nargs="*", help="specimens or groups (default: heap race)")
    command.add_argument("--seeds", type=int, default=5)
    command.set_defaults(measure=specimens)
    command = commands.add_parser("throughput", help="time for many trials of a correct script")
    command.add_argument("script", type=Path)
    command.add_argument("--python", default=sys.executable)
    command.add_argument("--iters", type=int, default=5000)
    command.set_defaults(measure=throughput)
    command = commands.add_parser(
        "overhead", help="runs a second of a program that does nothing, and the cost of a fork"
    )
    command.add_argument("--iters", type=int, default=8000)
    command.add_argument("--python", default=sys.executable)
    command.add_argument("--imports", nargs="+", default=["json"], help="what each Python snapshot imports")
    command.set_defaults(measure=overhead)
    command = commands.add_parser("scale", help="time, memory and descriptors over a long run")
    command.add_argument("--iters", type=int, default=1_000_000)
    command.set_defaults(measure=scale)
    options = parser.parse_args()
    if not shutil.which(STRESS):
        sys.exit(f"{STRESS} is not on PATH; Debian has it in golang-golang-x-tools")
    if not options.stressrun.exists():
        sys.exit(f"{options.stressrun} does not exist; run `cargo build --release`")
    os.environ.pop("RUST_BACKTRACE", None)
    with tempfile.TemporaryDirectory() as scratch:
        options.measure(Bench(options.stressrun.resolve(), options.jobs, Path(scratch)), options)


if __name__ == "__main__":
    main()
