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

# A placeholder for the path of the mirror, used in a run's files while they travel between machines.
ROOT = b"/@stressrun-mirror@"
# How often a task passes on its progress and asks whether to stop.
POLL_SECONDS = 0.2
# A driver that sends no heartbeat for this long is taken for dead. A short outage must not end a run.
SILENCE_SECONDS = 120
# These bound the copying that each shard does before it starts. Other files are linked.
MAX_COPIES = 200
MAX_COPY_BYTES = 1 << 20
PR_SET_PDEATHSIG = 1


class Channel:
    """Receives the driver's heartbeats, and sends it this task's progress."""

    def __init__(self, task: dict[str, Any]) -> None:
        self.task, self.worker = task, distributed.get_worker()
        self.variable = distributed.Variable(task["channel"], client=distributed.get_client())
        self.heartbeat, self.heard = None, time.monotonic()
        self.seconds_left: float | None = None

    def says_stop(self) -> bool:
        """Whether the driver has asked the task to stop, or has been silent for too long."""
        try:
            message = self.variable.get(timeout=SILENCE_SECONDS)
        except Exception:  # noqa: BLE001 (each layer of Dask has its own ways to say that)
            return True
        if message["heartbeat"] != self.heartbeat:
            self.heartbeat, self.heard = message["heartbeat"], time.monotonic()
        self.seconds_left = message["seconds_left"]
        return bool(message["stop"]) or time.monotonic() - self.heard > SILENCE_SECONDS

    def tell(self, **progress: Any) -> None:
        self.worker.log_event(self.task["channel"], {"index": self.task["index"], **progress})


def run(packed_task: bytes, payload: bytes) -> dict[str, Any]:
    task = pickle.loads(packed_task)
    channel = Channel(task)
    result: dict[str, Any] = {"host": socket.gethostname(), "files": {}, "error": None}
    with host_lock(channel) as may_run, tempfile.TemporaryDirectory(
        dir=channel.worker.local_directory
    ) as name:
        if may_run:
            result.update(run_in(Path(name).resolve(), task, payload, channel))
    return result


@contextlib.contextmanager
def host_lock(channel: Channel) -> Iterator[bool]:
    """Waits until no other shard runs on this host, and yields whether the task should still run.

    Two shards could collide on a port or a file, and each would blame the target.
    """
    path = Path(tempfile.gettempdir(), f"stressrun-{os.getuid()}-{socket.gethostname()}.lock")
    with open(os.open(path, os.O_RDONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600)) as lock:
        while not channel.says_stop() and channel.seconds_left != 0:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                time.sleep(POLL_SECONDS)
            else:
                yield True
                return
        yield False


def run_in(base: Path, task: dict[str, Any], payload: bytes, channel: Channel) -> dict[str, Any]:
    (program, files), root, out = pickle.loads(payload), base / "root", base / "run"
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
            "seconds": channel.seconds_left,
        }
        (base / "orders").write_text(json.dumps(orders))
        words = [f"--as-worker={base / 'orders'}", *(mirrored(word, files, root) for word in task["words"])]
    with open(base / "stderr", "w+b") as stderr:
        process = start([str(base / "stressrun"), *words], folder, stderr)
        was_stopped = follow(process, base / "status", channel)
    if process.returncode in (0, 1) or was_stopped:
        return {"files": with_root(pack(out), os.fsencode(root), ROOT)}
    if process.returncode < 0 or process.returncode == 128 + signal.SIGINT:
        # This happens when a batch system ends the worker. Raising makes Dask run the shard again, so that
        # a partial result is not counted as a whole one.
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
    """The environment without Dask's additions, since a fixed hash seed or one thread hides bugs."""
    # Dask's nanny, the process that starts a worker, sets this seed if the user has set none.
    added = {"PYTHONHASHSEED": "6640"}
    for key in ("environ", "pre-spawn-environ"):
        added.update(dask.config.get(f"distributed.nanny.{key}", None) or {})
    has_nanny = distributed.get_worker().nanny is not None
    return {
        name: value for name, value in os.environ.items() if not (has_nanny and str(added.get(name)) == value)
    }


def follow(process: subprocess.Popen[bytes], status: Path, channel: Channel) -> bool:
    """Passes its progress on until it ends. Returns whether the driver stopped it."""
    was_stopped, told = False, None
    try:
        while process.poll() is None:
            with contextlib.suppress(OSError, ValueError):
                progress = json.loads(status.read_bytes())
                if progress != told:
                    channel.tell(**progress)
                    told = progress
            if not was_stopped and channel.says_stop():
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
    """Replaces the path `old` with `new` in the files that stressrun itself writes."""
    return {
        name: (
            mode,
            contents.replace(old, new) if name.endswith((".json", ".jsonl", ".toml", ".sh")) else contents,
        )
        for name, (mode, contents) in files.items()
    }
