#!/usr/bin/env python3
"""Checks that each command ends within its `--budget`, and that `phases` accounts for a run's wall time.

It runs every specimen, and any other target that is given, such as `'app.py'` or `'-- ./main'`. A command
may take a tenth longer than its budget, and a second in which its last trials end and its files are written.
Those that take more are listed, and make the exit status 1.
"""

from __future__ import annotations

import argparse
import json
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import tomllib

ROOT = Path(__file__).resolve().parent.parent
SLACK = 1.1
WIND_DOWN = 1.0
# In seconds: loading the program before its clock starts, and ending its supervisors after it has stopped.
UNACCOUNTED = 0.25


def timed(command: list[str], folder: Path) -> tuple[str, float]:
    began = time.monotonic()
    ran = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    return ran.stdout, time.monotonic() - began


def sweep(stressrun: Path, folder: Path, target: list[str], budget: float) -> dict[str, float]:
    """The seconds of each command, and under "unaccounted" those that the run's phases leave out."""
    with tempfile.TemporaryDirectory() as out:

        def command(name: str, *args: str) -> tuple[str, float]:
            return timed([str(stressrun), name, "--json", f"--budget={budget}s", *args], folder)

        printed, seconds = command("run", "--out", out, "--iters=100000000", *target)
        times = {"run": seconds}
        if printed:
            times["unaccounted"] = seconds - sum(json.loads(printed)["phases"].values())
        for case in sorted(map(str, Path(out).glob("cases/*")))[:1]:
            endless = ["--iters=100000000", case]
            times["replay"] = command("replay", *endless)[1]
            times["check"] = command("check", *endless)[1]
            times["explain"] = command("explain", case)[1]
            times["compare"] = command("compare", "--env=SIDE=a,b", *endless)[1]
            times["shrink"] = command("shrink", out)[1]
    return times


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", help="more targets, each as one word")
    parser.add_argument("--stressrun", type=Path, default=ROOT / "target/release/stressrun")
    parser.add_argument(
        "--built", type=Path, default=ROOT / "targets/build", help="where specimens are built"
    )
    parser.add_argument("--budget", type=float, default=2, help="in seconds")
    parser.add_argument("--no-specimens", action="store_true")
    options = parser.parse_args()
    programs = [(target, Path.cwd(), shlex.split(target)) for target in options.targets]
    if not options.no_specimens:
        subprocess.run(["make", "-s", "-C", ROOT / "targets", f"OUT={options.built.resolve()}"], check=True)
        for path in sorted(ROOT.glob("targets/*/expect.toml")):
            name, expected = path.parent.name, tomllib.loads(path.read_text())
            twin = "fixed" if expected["group"] == "correct" else "buggy"
            programs.append((name, options.built / twin / name, expected["args"]))
    worst: dict[str, float] = {}
    overruns = 0
    for name, folder, target in programs:
        for what, seconds in sweep(options.stressrun.resolve(), folder, target, options.budget).items():
            worst[what] = max(worst.get(what, 0), seconds)
            if seconds > (UNACCOUNTED if what == "unaccounted" else options.budget * SLACK + WIND_DOWN):
                print(f"{name}: {what} took {seconds:.2f} s", flush=True)
                overruns += 1
    longest = ", ".join(f"{what} {seconds:.2f} s" for what, seconds in worst.items())
    print(f"{len(programs)} targets with a budget of {options.budget} s; the longest: {longest}")
    return min(overruns, 1)


if __name__ == "__main__":
    sys.exit(main())
