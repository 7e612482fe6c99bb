"""What a Dask worker runs: stressrun, in a private mirror of the user's folders.

It is sent as text, so it stands alone. A task has no effect but its result, which is why Dask may
run it again after losing a worker.
"""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import itertools
import json
import os
import pickle
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, Dict, Iterator, Tuple

import dask.config
import distributed

Files = Dict[str, Tuple[int, bytes]]

# Stands for the mirror's root in a run's files while they are away from it.
ROOT = b"/@stressrun-mirror@"
POLL_SECONDS = 0.2
SILENCE_SECONDS = 120
MAX_COPIES = 200
MAX_COPY_BYTES = 1 << 20
PR_SET_PDEATHSIG = 1


class Line:
    """The driver's word, and the way to answer it."""

    def __init__(self, task: dict[str, Any]) -> None:
        self.task, self.worker = task, distributed.get_worker()
        self.variable = distributed.Variable(task["line"], client=distributed.get_client())
        self.beat, self.heard = None, time.monotonic()
        self.seconds_left: float | None = None

    def says_stop(self) -> bool:
        """A driver that has fallen silent is gone, and nobody wants the result."""
        try:
            word = self.variable.get(timeout=SILENCE_SECONDS)
        except Exception:  # noqa: BLE001 (each layer of Dask has its own ways to say that)
            return True
        if word["beat"] != self.beat:
            self.beat, self.heard = word["beat"], time.monotonic()
        self.seconds_left = word["seconds_left"]
        return bool(word["stop"]) or time.monotonic() - self.heard > SILENCE_SECONDS

    def tell(self, **news: Any) -> None:
        self.worker.log_event(self.task["line"], {"index": self.task["index"], **news})


def run(packed_task: bytes, uploads: bytes) -> dict[str, Any]:
    task = pickle.loads(packed_task)
    line = Line(task)
    result: dict[str, Any] = {"host": socket.gethostname(), "files": {}, "error": None}
    with turn_on_host(line) as may_run, tempfile.TemporaryDirectory(dir=line.worker.local_directory) as name:
        if may_run:
            result.update(run_in(Path(name).resolve(), task, uploads, line))
    return result


@contextlib.contextmanager
def turn_on_host(line: Line) -> Iterator[bool]:
    """Two shards on one host could collide on a port or a file, and each would blame the target."""
    path = Path(tempfile.gettempdir(), f"stressrun-{os.getuid()}-{socket.gethostname()}.lock")
    with open(os.open(path, os.O_RDONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600)) as lock:
        while not line.says_stop() and line.seconds_left != 0:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                time.sleep(POLL_SECONDS)
            else:
                yield True
                return
        yield False


def run_in(base: Path, task: dict[str, Any], uploads: bytes, line: Line) -> dict[str, Any]:
    (program, files), root, out = pickle.loads(uploads), base / "root", base / "run"
    unpack({"stressrun": (0o700, program)}, base)
    folder = mirror(files, Path(task["folder"]), root)
    if "run" in task:
        unpack(with_root(task["run"], ROOT, os.fsencode(root)), out)
        words = ["shrink", str(out), *task["words"]]
    else:
        orders = {
            **task["orders"],
            "out": str(out),
            "status": str(base / "status"),
            "seconds": line.seconds_left,
        }
        (base / "orders").write_text(json.dumps(orders))
        words = [f"--as-worker={base / 'orders'}", *(mirrored(word, files, root) for word in task["words"])]
    with open(base / "stderr", "w+b") as stderr:
        process = start([str(base / "stressrun"), *words], folder, stderr)
        was_stopped = follow(process, base / "status", line)
    if process.returncode in (0, 1) or was_stopped:
        return {"files": with_root(pack(out), os.fsencode(root), ROOT)}
    if process.returncode < 0 or process.returncode == 128 + signal.SIGINT:
        # As when the worker's allocation ends. A part of a shard must not pass for the whole.
        raise RuntimeError(f"stressrun was ended from outside on {socket.gethostname()}")
    said = (base / "stderr").read_text(errors="replace").replace(str(root), "")
    return {"error": said[max(said.find("error: "), 0) :].replace("error: ", "", 1).strip()[:4000]}


def mirror(files: Files, folder: Path, root: Path) -> Path:
    """Puts each file at its own path under `root`, and returns the working folder there.

    Where the worker shares the user's file system, whatever else those folders hold is linked in.
    Small files of the working folder are copied instead, in case the target writes to them.
    """
    working = root / folder.relative_to("/")
    working.mkdir(parents=True)
    unpack({path.lstrip("/"): file for path, file in files.items()}, root)
    copies = itertools.count()
    for mirrored_folder in [root, *filter(Path.is_dir, list(root.rglob("*")))]:
        with contextlib.suppress(OSError):
            for real in Path("/", mirrored_folder.relative_to(root)).iterdir():
                here = mirrored_folder / real.name
                if here.exists() or real.name == "__pycache__":
                    continue
                if mirrored_folder == working and is_small(real) and next(copies) < MAX_COPIES:
                    shutil.copy2(real, here)
                else:
                    here.symlink_to(real)
    return working


def is_small(path: Path) -> bool:
    return path.is_file() and os.access(path, os.R_OK) and path.stat().st_size <= MAX_COPY_BYTES


def mirrored(word: str, files: Files, root: Path) -> str:
    flag, equals, path = word.partition("=") if word.startswith("-") else ("", "", word)
    return f"{flag}{equals}{root}{path}" if os.path.normpath(path) in files else word


def start(command: list[str], folder: Path, stderr: Any) -> subprocess.Popen[bytes]:
    # As if the worker's environment were active, which makes its interpreter the default.
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", os.defpath)])
    prctl = ctypes.CDLL(None).prctl
    return subprocess.Popen(
        command,
        cwd=folder,
        env={**plain_environment(), "VIRTUAL_ENV": sys.prefix, "PATH": path},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=stderr,
        start_new_session=True,
        preexec_fn=lambda: prctl(PR_SET_PDEATHSIG, int(signal.SIGKILL)),  # noqa: PLW1509 (takes no lock)
    )


def plain_environment() -> dict[str, str]:
    """Without the settings that Dask gives its workers: a fixed hash seed and one thread hide bugs."""
    # A nanny sets this seed where the user has set none.
    added = {"PYTHONHASHSEED": "6640"}
    for key in ("environ", "pre-spawn-environ"):
        added.update(dask.config.get(f"distributed.nanny.{key}", None) or {})
    has_nanny = distributed.get_worker().nanny is not None
    return {
        name: value for name, value in os.environ.items() if not (has_nanny and str(added.get(name)) == value)
    }


def follow(process: subprocess.Popen[bytes], status: Path, line: Line) -> bool:
    """Passes its progress on until it ends. Returns whether the driver stopped it."""
    was_stopped, told = False, None
    try:
        while process.poll() is None:
            with contextlib.suppress(OSError, ValueError):
                news = json.loads(status.read_bytes())
                if news != told:
                    line.tell(**news)
                    told = news
            if not was_stopped and line.says_stop():
                was_stopped = True
                process.send_signal(signal.SIGINT)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(POLL_SECONDS)
    finally:
        process.kill()
        process.wait()
    return was_stopped


def pack(folder: Path) -> Files:
    """A finished run without its links, which a case makes anew wherever it is opened."""
    if not (folder / "summary.json").exists():
        return {}
    paths = (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)
    files = (path for path in paths if not path.is_symlink() and path.parent.name != "__pycache__")
    return {str(path.relative_to(folder)): (path.stat().st_mode & 0o777, path.read_bytes()) for path in files}


def unpack(files: Files, folder: Path) -> None:
    for name, (mode, contents) in files.items():
        if os.path.isabs(name) or ".." in Path(name).parts:
            raise RuntimeError(f"{name} leads out of its folder")
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(contents)
        path.chmod(mode & 0o777 | 0o600)


def with_root(files: Files, old: bytes, new: bytes) -> Files:
    """Changes the paths in stressrun's own files."""
    return {
        name: (
            mode,
            contents.replace(old, new) if name.endswith((".json", ".jsonl", ".toml", ".sh")) else contents,
        )
        for name, (mode, contents) in files.items()
    }
