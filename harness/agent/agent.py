"""Runs a script one step at a time in the user's interpreter, and serves forks between steps.

It imports only built-in modules that every interpreter has loaded by now, holds no descriptor
while a step runs, and keeps its own names out of `__main__`. The supervisor calls `main`.
"""

import _signal  # type: ignore[import-not-found, unused-ignore]
import _thread
import posix
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType
    from typing import Any, Dict, List, Tuple

    Orders = Dict[str, Any]

LITERALS = {"true": True, "false": False, "null": None}
FUTURE_FLAGS = 0x1FE0000
MASK = (1 << 64) - 1


def read(path: str) -> bytes:
    fd = posix.open(path, posix.O_RDONLY)
    data = posix.pread(fd, posix.lseek(fd, 0, 2), 0)
    posix.close(fd)
    return data


def parse(json: bytes) -> "Any":
    """JSON is near enough to a Python literal, and so needs no module."""
    return eval(json, LITERALS)


def load(path: str) -> "Any":
    return parse(read(path))


def write(path: str, data: bytes, flags: int = 0) -> None:
    try:
        fd = posix.open(path, posix.O_WRONLY | flags)
    except OSError:
        return  # The script may have used up its descriptors, or given up its rights.
    posix.write(fd, data)
    posix.close(fd)


def note(path: str, line: str) -> None:
    write(path, line.encode("utf-8", "replace") + b"\n", posix.O_APPEND)


def mix(value: int) -> int:
    value = (value + 0x9E3779B97F4A7C15) & MASK
    value = ((value ^ (value >> 30)) * 0xBF58476D1CE4E5B9) & MASK
    value = ((value ^ (value >> 27)) * 0x94D049BB133111EB) & MASK
    return value ^ (value >> 31)


class Script:
    """The script's steps, and the `__main__` module that they run in."""

    def __init__(self, setup: "Orders") -> None:
        self.file: str = setup["file"]
        self.folder: str = setup["folder"]
        self.working = posix.getcwd()
        self.written: "List[Tuple[int, str]]" = setup["steps"]
        self.edits: "Dict[int, Tuple[int, str]]" = {}
        self.compiled: "Dict[Tuple[int, str], CodeType]" = {}
        self.future = 0
        self.globals = sys.modules["__main__"].__dict__
        if self.folder:
            self.globals["__file__"] = self.file
            self.globals["__loader__"].path = self.file
        else:  # As under `python -c`.
            del self.globals["__file__"], self.globals["__cached__"]
            self.globals["__loader__"] = sys.__loader__  # type: ignore[attr-defined, unused-ignore]
        sys.argv[0] = setup["argv0"]
        if hasattr(sys, "orig_argv"):
            sys.orig_argv[1] = setup["argv0"]
        if not getattr(sys.flags, "safe_path", False):
            sys.path[0] = self.folder

    def edit(self, orders: "Orders") -> None:
        self.edits = {step: (line, source) for step, line, source in orders["edits"]}

    def code(self, step: int) -> "CodeType":
        line, source = self.edits.get(step) or self.written[step]
        key = (line, source)
        if key not in self.compiled:
            # Alone, any string would be taken for the docstring.
            if step > 0 and line > 1 and "__future__" not in source:
                source = "pass" + "\n" * (line - 1) + source
            else:
                source = "\n" * (line - 1) + source
            code = compile(source, self.file, "exec", self.future, True)
            self.future |= code.co_flags & FUTURE_FLAGS
            self.compiled[key] = code
        return self.compiled[key]


def replace_modules(texts: "Dict[str, str]") -> None:
    """Makes local modules load with the text that shrinking gave them, under their own paths."""
    loader = sys.modules["_frozen_importlib_external"].SourceFileLoader
    from_disk = loader.get_code

    def get_code(self: "Any", name: str) -> "Any":
        if self.path in texts:
            return compile(texts[self.path], self.path, "exec", 0, True)
        return from_disk(self, name)

    loader.get_code = get_code


def serve_forks(orders_path: str, requests: str, replies: str) -> "Orders":
    """Returns only in each fork, with its orders. The protocol is that of the shim's server."""
    reader = posix.open(requests, posix.O_RDONLY)
    writer = posix.open(replies, posix.O_WRONLY)
    orders: "Orders"
    parsed = b""
    try:
        mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, [_signal.SIGCHLD])
        # A fork would lose the script's threads, and wait for them in vain.
        posix.write(writer, _thread._count().to_bytes(4, "little"))
        while request := posix.read(reader, 1):
            # A fork would have to fault the parser's pages in again.
            if (text := read(orders_path)) != parsed:
                orders, parsed = parse(text), text
            child = posix.fork()
            if child == 0:
                posix.close(reader)
                posix.close(writer)
                posix.setpgid(0, 0)
                _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)
                return orders
            if request == b"\0":
                posix.write(writer, child.to_bytes(4, "little"))
                posix.write(writer, posix.waitpid(child, 0)[1].to_bytes(4, "little"))
            else:
                posix.waitpid(child, 0)
    except BaseException:
        pass
    posix._exit(0)


def jitter(seed: int, kept: "List[bytes]") -> None:
    draws = [mix(seed + index) for index in range(48)]
    blocks = [bytes(1 + (draw >> 8) % (64 << draw % 8)) for draw in draws]
    kept.extend(block for block, draw in zip(blocks, draws) if draw >> 62 == 0)


def can_skip_shutdown() -> bool:
    """Not while threads have work to do, or temporary files would be left behind."""
    used_tempfile = getattr(sys.modules.get("tempfile"), "_name_sequence", None)
    return _thread._count() == 0 and used_tempfile is None


def exit_at_once() -> None:
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except (AttributeError, OSError, ValueError):
            pass
    posix._exit(0)


def run(setup: "Orders") -> None:
    script = Script(setup)
    orders = load(setup["orders"])
    script.edit(orders)
    if setup["modules"]:
        replace_modules({f"{script.folder}/{name}": text for name, text in setup["modules"].items()})
    for name in orders["hidden"]:
        sys.modules[name] = None  # type: ignore[assignment]
    kept: "List[bytes]" = []
    done = 0
    while True:
        if orders["pause"] == done:
            for step in orders["steps"]:
                script.code(step)
            orders = serve_forks(setup["orders"], *orders["server"])
            script.edit(orders)
        if done == orders["onset"]:
            if orders["switch"]:
                sys.setswitchinterval(orders["switch"] / 1e6)
            if orders["watch"]:
                # Most trials need none of that code, and compiling it takes time.
                watch: "Orders" = {"__name__": "stressrun_watch"}
                exec(compile(load(setup["watch"]), "<stressrun>", "exec"), watch)
                watch["install"](orders["watch"], script, lambda line: note(setup["notes"], line), mix)
        write(setup["control"], (done + 1).to_bytes(4, "little"))
        if done == len(orders["steps"]):
            break
        if orders["jitter"]:
            jitter(mix(orders["jitter"]) + 64 * orders["steps"][done], kept)
        exec(script.code(orders["steps"][done]), script.globals)
        done += 1
    if not orders["shutdown"] and can_skip_shutdown():
        exit_at_once()


def main(setup_path: str) -> None:
    try:
        return run(load(setup_path))
    except Exception as error:
        # Report it as the interpreter would, without the agent's frames.
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename == "<stressrun>":
            frames = frames.tb_next
        uncaught = error.with_traceback(frames)
    sys.last_type, sys.last_value, sys.last_traceback = type(uncaught), uncaught, frames
    sys.excepthook(type(uncaught), uncaught, frames)
    raise SystemExit(1)
