"""Drives `agent/rewrite.py` as stressrun does, with an oracle that runs each candidate once."""

import importlib
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

AGENT = Path(__file__).parents[2] / "agent"
# The order in which stressrun loads them: each after those that it imports.
MODULES = [
    *("outline_effects", "outline_order", "outline"),
    *("rewrite_code", "rewrite_tree", "rewrite_names", "rewrite_slice", "rewrite_guards"),
    *("rewrite_expressions", "rewrite_variables", "rewrite_functions", "rewrite_parameters"),
    *("rewrite_classes", "rewrite_argparse", "rewrite_records", "rewrite_modules", "rewrite_threads"),
    *("rewrite_blocks", "rewrite_statements", "rewrite_stack", "rewrite_search", "rewrite"),
]
LOADER = """
import sys
for name, text in zip(sys.argv[1::2], sys.argv[2::2]):
    module = sys.modules[name] = type(sys)(name)
    exec(compile(text, name + ".py", "exec"), vars(module))
module.main()
"""
# Runs a script whose new threads wait for each other at one line, and reports a deadlock as a stack dump.
THREADED = """
import _thread, faulthandler, os, sys, threading, time
path, line = sys.argv.pop(1), int(sys.argv.pop(1))
meeting, paused = threading.Barrier(2), set()
def trace(frame, event, arg):
    here = event == "line" and (frame.f_code.co_filename, frame.f_lineno) == (path, line)
    if here and threading.get_ident() not in paused:
        paused.add(threading.get_ident())
        try:
            meeting.wait(0.3)
        except threading.BrokenBarrierError:
            pass
    return trace
def is_asleep(task):
    try:
        with open(f"/proc/self/task/{task}/stat") as stat:
            return int(task) == threading.get_native_id() or stat.read().rpartition(") ")[2][0] == "S"
    except OSError:
        return False
def watch(quiet=0):
    while quiet < 10:
        time.sleep(0.01)
        quiet = quiet + 1 if not meeting.n_waiting and all(map(is_asleep, os.listdir("/proc/self/task"))) else 0
    faulthandler.dump_traceback()
    os.kill(os.getpid(), 9)
_thread.start_new_thread(watch, ())
threading.settrace(trace)
exec(compile(open(path).read(), path, "exec"), {"__name__": "__main__"})
"""


def run_server(*requests):
    """The replies of a process of its own, which is started as stressrun starts it."""
    modules = [word for name in MODULES for word in (name, (AGENT / f"{name}.py").read_text("utf-8"))]
    lines = "".join(json.dumps(request) + "\n" for request in requests)
    output = subprocess.check_output(
        [sys.executable, "-I", "-S", "-c", LOADER, *modules], input=lines, text=True
    )
    return [json.loads(line) for line in output.splitlines()]


class Server:
    """A server in this process, which spares each test the time to compile it."""

    def __init__(self, script, **start):
        if str(AGENT) not in sys.path:
            sys.path.append(str(AGENT))
        self.server = importlib.import_module("rewrite").Server()
        self.program = self.ask(start={"script": script, "check_is_guarded": True, **start})["program"]

    def ask(self, **request):
        return json.loads(json.dumps(self.server.answer(request)))

    def next(self, count=1, rejected=()):
        return self.ask(next={"count": count, "rejected": list(rejected)})["candidates"]

    def shrink(self, fails):
        """The last program that `fails` accepts, and how many it was asked about."""
        best, runs, rejected = self.program, 0, []
        while found := self.next(1, rejected):
            runs, rejected = runs + 1, [found[0]["id"]]
            if fails(found[0]):
                best, rejected = found[0], []
                assert self.ask(accept=best["id"]) == {}
        return best, runs


def script_of(program):
    return "".join(step["source"] + "\n" for step in program["steps"])


def count_lines(*texts):
    return sum(bool(line.strip()) for text in texts for line in text.split("\n"))


def size_of(program):
    return count_lines(script_of(program), *(module["text"] for module in program["modules"].values()))


class Application:
    """A folder with an app.py that fails. `pause` is the line at which to hold its threads.

    A pause of 0 holds no thread, but still detects a deadlock.

    `passing` is an environment in which it passes, with no pause. A candidate must pass there too.
    """

    def __init__(self, folder, env=None, pause=None, passing=None, argv=()):
        self.passing = passing
        self.folder, self.pause, self.argv = Path(folder), pause, list(argv)
        self.env = {**os.environ, "PYTHONHASHSEED": "0", "PYTHONDONTWRITEBYTECODE": "1", **(env or {})}
        self.script = (self.folder / "app.py").read_text(encoding="utf-8")
        self.error, self.stack = self.run(self.script, {}, pause)

    def run(self, script, modules, pause=None, env=None):
        """How the program ends, and its local stack with the innermost frame first."""
        with tempfile.TemporaryDirectory() as scratch:
            for path in self.folder.glob("*.py"):
                Path(scratch, path.name).write_bytes(path.read_bytes())
            for name, text in {"app.py": script, **modules}.items():
                Path(scratch, name).write_text(text, encoding="utf-8")
            path = f"{scratch}/app.py"
            entry = ["-c", THREADED, path, str(pause or 0)] if self.pause is not None else [path]
            command = [sys.executable, "-S", "-X", "faulthandler", *entry, *self.argv]
            env = {**self.env, **(env or {}), "TMPDIR": scratch}
            try:
                done = subprocess.run(
                    command, cwd=scratch, env=env, capture_output=True, text=True, timeout=5, check=False
                )
            except subprocess.TimeoutExpired:
                return "timeout", []
        report = done.stderr.split("Traceback (most recent call last)")[-1]
        frames = re.findall(rf'File "{re.escape(scratch)}/(\w+\.py)", line (\d+)', report)
        stack = [["" if name == "app.py" else name, int(line)] for name, line in frames]
        if done.returncode <= 0:
            return done.returncode, stack
        return report.strip().split("\n")[-1].split(":")[0], stack[::-1]

    def fails(self, program):
        script, modules = script_of(program), program["modules"]
        texts = {name: module["text"] for name, module in modules.items()}
        error, stack = self.run(script, texts, self.pause and program["origins"].index(self.pause) + 1)
        if error != self.error or not stack:
            return False
        file, line = stack[0]
        origins = modules[file]["origins"] if file in modules else None if file else program["origins"]
        folded = [place for number, *place in program["folded"] if (file, line) == ("", number)]
        if self.stack[0] not in [*folded, [file, origins[line - 1] if origins else line]]:
            return False
        return self.passing is None or self.run(script, texts, env=self.passing)[0] == 0

    def serve(self, **start):
        return Server(
            self.script,
            folder=str(self.folder),
            failing=self.stack,
            pinned=[["", self.pause]] if self.pause else [],
            concurrent=self.pause is not None,
            exception=self.error if isinstance(self.error, str) else None,
            hangs=self.error == -signal.SIGKILL,
            argv=self.argv,
            check_is_guarded=self.passing is not None,
            **start,
        )
