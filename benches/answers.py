#!/usr/bin/env python3
"""Times stressrun from command to exit beside an earlier build, and prints Markdown for docs/benchmarks.md.

Both builds run each program with no flags, one after the other, with no network. Each saved case is
then replayed, so that a quicker answer can be seen to be no worse.
"""

from __future__ import annotations

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomllib

ROOT = Path(__file__).resolve().parent.parent
REAL = [
    "hext_order",
    "highs_twice",
    "pyarrow_exit",
    "ast_threads",
    "pool_hang",
    "etree_exit",
    "pillow_stroke",
]
OFFLINE = [
    "unshare",
    "--net",
    "--map-root-user",
    "sh",
    "-c",
    'ip link set lo up 2>/dev/null; exec "$@"',
    "sh",
]


@dataclass
class Program:
    name: str
    folder: Path
    args: list[str]


@dataclass
class Answer:
    seconds: float
    findings: int = 0
    cause: str = "none"
    lines: int | None = None
    replayed: str = ""

    def cells(self) -> list[str]:
        cause = self.cause if self.findings == 1 else f"{self.cause} ({self.findings} findings)"
        return [f"{self.seconds:.1f}", cause, "" if self.lines is None else str(self.lines), self.replayed]


def run(stressrun: Path, folder: Path, *args: str) -> Any:
    command = [*OFFLINE, str(stressrun), args[0], "--json", *args[1:]]
    ran = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if ran.returncode not in (0, 1):
        sys.exit(f"{' '.join(command)} failed in {folder}:\n{ran.stderr}")
    return json.loads(ran.stdout)


def answer(stressrun: Path, program: Program, replays: int) -> Answer:
    with tempfile.TemporaryDirectory() as out:
        began = time.monotonic()
        findings = run(stressrun, program.folder, "run", "--out", out, *program.args)["findings"]
        result = Answer(time.monotonic() - began, len(findings))
        if findings and (minimal := findings[0]["minimal"]):
            result.cause = "+".join(it["kind"] for it in findings[0]["causes"] if it["confirmed"]) or "none"
            texts = [minimal["repro"] or "", *minimal.get("modules", {}).values()]
            result.lines = sum(bool(line.strip()) for text in texts for line in text.splitlines()) or None
            replay = run(stressrun, program.folder, "replay", minimal["case"], f"--iters={replays}")
            result.replayed = f"{replay['failures']}/{replay['trials']}"
    return result


def real(builds: list[Path], name: str) -> Program:
    """Has each build make the case's environment first, which is the one step that needs the network."""
    folder = ROOT / "corpora/real" / name
    for build in builds:
        subprocess.run(
            [build, "env", "--no-network", "repro.py"], cwd=folder, capture_output=True, check=True
        )
    return Program(name, folder, ["repro.py"])


def specimens(built: Path, names: list[str]) -> list[Program]:
    expected = {
        path.parent.name: tomllib.loads(path.read_text()) for path in ROOT.glob("targets/*/expect.toml")
    }
    chosen = sorted(
        name for name, it in expected.items() if it["group"] != "correct" and (not names or name in names)
    )
    if chosen:
        subprocess.run(["make", "-s", "-C", ROOT / "targets", f"OUT={built}", *chosen], check=True)
    return [Program(name, built / "buggy" / name, expected[name]["args"]) for name in chosen]


def table(programs: list[Program], builds: list[Path], replays: int) -> None:
    columns = [
        f"{what}{label}"
        for label in ["", ", before"][: len(builds)]
        for what in ["Seconds", "Cause", "Lines", "Replays"]
    ]
    print(f"| Program | {' | '.join(columns)} | Times sooner |\n|{'---|' * (len(columns) + 2)}")
    ratios = []
    for program in programs:
        answers = [answer(build, program, replays) for build in builds]
        ratios.append(answers[-1].seconds / answers[0].seconds)
        cells = [cell for one in answers for cell in one.cells()]
        print(f"| `{program.name}` | {' | '.join(cells)} | {ratios[-1]:.1f} |", flush=True)
    print(
        f"\nGeometric mean: {statistics.geometric_mean(ratios):.1f} times sooner; least: {min(ratios):.1f}.\n"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="real cases and specimens [default: all]")
    parser.add_argument("--stressrun", type=Path, default=ROOT / "target/release/stressrun")
    parser.add_argument("--before", type=Path, help="the earlier build")
    parser.add_argument(
        "--built", type=Path, default=ROOT / "targets/build", help="where specimens are built"
    )
    parser.add_argument("--replays", type=int, default=20)
    options = parser.parse_args()
    builds = [build.resolve() for build in (options.stressrun, options.before) if build]
    cases = [real(builds, name) for name in REAL if not options.names or name in options.names]
    for programs in (cases, specimens(options.built.resolve(), options.names)):
        if programs:
            table(programs, builds, options.replays)


if __name__ == "__main__":
    main()
