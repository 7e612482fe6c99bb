"""Runs a script one step at a time in the user's interpreter, and serves forks between steps.

It imports only built-in modules that every interpreter has loaded by now, holds no descriptor
while a step runs, and keeps its own names out of `__main__`. The supervisor calls `main`.
"""

import _signal  # type: ignore[import-not-found, unused-ignore]
import _thread
import posix
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType
    from typing import Any, Dict, List, Optional, Tuple

    Orders = Dict[str, Any]

LITERALS = {"true": True, "false": False, "null": None}
# The bits of `co_flags` that `from __future__` imports set.
FUTURE_FLAGS = 0x1FE0000
MASK = (1 << 64) - 1
WORD = (1 << 32) - 1
# A step gets its line numbers from blank lines in front of it, which takes quadratic time in all. Past
# this line, which few scripts reach, the numbers in its compiled code are shifted instead.
MOST_BLANK_LINES = 1000
# From 3.14, the global that records which annotated assignments of a module have run.
EXECUTED_ANNOTATIONS = "__conditional_annotations__"
# What the pauses need, from before the script or a mock has had a chance to replace it.
UNPATCHED = {
    "sleep": time.sleep,
    "monotonic_ns": time.monotonic_ns,
    "get_ident": _thread.get_ident,
    "_local": _thread._local,
}


def read(path: str) -> bytes:
    fd = posix.open(path, posix.O_RDONLY)
    data = posix.pread(fd, posix.lseek(fd, 0, 2), 0)
    posix.close(fd)
    return data


def parse(json: bytes) -> "Any":
    """The supervisor's JSON is also a Python expression, so reading it needs no module."""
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
    """SplitMix64, which turns a seed into a number that looks random."""
    value = (value + 0x9E3779B97F4A7C15) & MASK
    value = ((value ^ (value >> 30)) * 0xBF58476D1CE4E5B9) & MASK
    value = ((value ^ (value >> 27)) * 0x94D049BB133111EB) & MASK
    return value ^ (value >> 31)


def shifted(code: "CodeType", lines: int) -> "CodeType":
    """The same code, with all its functions, so many lines further down."""
    constants = tuple(shifted(item, lines) if type(item) is type(code) else item for item in code.co_consts)
    return code.replace(co_firstlineno=code.co_firstlineno + lines, co_consts=constants)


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
        self.annotators: "List[Tuple[Any, Any]]" = []
        self.globals = sys.modules["__main__"].__dict__
        if self.folder:
            self.globals["__file__"] = self.file
            self.globals["__loader__"].path = self.file
        else:  # As under `python -c`.
            del self.globals["__file__"]
            self.globals.pop("__cached__", None)  # 3.15 no longer sets it.
            self.globals["__loader__"] = sys.__loader__  # type: ignore[attr-defined, unused-ignore]
        sys.argv[0] = setup["argv0"]
        if hasattr(sys, "orig_argv"):
            sys.orig_argv[1] = setup["argv0"]
        if not getattr(sys.flags, "safe_path", False):
            sys.path[0] = self.folder

    def edit(self, orders: "Orders") -> None:
        if orders["edits"] or self.edits:
            self.edits = {step: (line, source) for step, line, source in orders["edits"]}

    def code(self, step: int) -> "CodeType":
        line, source = self.edits.get(step) or self.written[step]
        key = (line, source)
        if key not in self.compiled:
            # From 3.13 a class keeps its line in a constant, which cannot be shifted.
            is_shifted = line > MOST_BLANK_LINES and (sys.version_info < (3, 13) or "class" not in source)
            shift = line - 2 if is_shifted else 0
            blank_lines = "\n" * (line - shift - 1)
            # Without a statement in front, a step that is a string would become the docstring.
            if step > 0 and line > 1 and "__future__" not in source:
                source = "pass" + blank_lines + source
            else:
                source = blank_lines + source
            code = compile(source, self.file, "exec", self.future, True)
            self.future |= code.co_flags & FUTURE_FLAGS
            self.compiled[key] = shifted(code, shift) if shift else code
        return self.compiled[key]

    def run(self, step: int) -> None:
        code = self.code(step)
        exec(code, self.globals)
        # From 3.14, each step with an annotation replaces the function that evaluates the module's.
        if EXECUTED_ANNOTATIONS in code.co_names and "__annotate__" in code.co_names:
            self.annotators.append((self.globals["__annotate__"], self.globals[EXECUTED_ANNOTATIONS]))
            if len(self.annotators) > 1:
                self.globals["__annotate__"] = self.annotate

    def annotate(self, format: int, /) -> "Dict[str, Any]":
        """The annotations of all the steps so far, as the module's `__annotate__` would give them."""
        if format == 2:  # VALUE_WITH_FAKE_GLOBALS, which only the compiler's own functions can serve.
            raise NotImplementedError
        annotations: "Dict[str, Any]" = {}
        for function, executed in self.annotators:
            self.globals[EXECUTED_ANNOTATIONS] = executed
            if format == 1:  # VALUE. The other formats are defined by annotationlib, so it is loaded.
                annotations.update(function(format))
            else:
                annotations.update(sys.modules["annotationlib"].call_annotate_function(function, format))
        return annotations


def replace_modules(texts: "Dict[str, str]") -> None:
    """Makes local modules load with the text that shrinking gave them, under their own paths."""
    loader = sys.modules["_frozen_importlib_external"].SourceFileLoader
    from_disk = loader.get_code

    def get_code(self: "Any", name: str) -> "Any":
        if self.path in texts:
            return compile(texts[self.path], self.path, "exec", 0, True)
        return from_disk(self, name)

    loader.get_code = get_code


def add_modules(modules: "List[Tuple[str, str]]") -> "Any":
    """Runs stressrun's own modules, given by their names and texts, and returns the last."""
    for name, text in modules:
        module = sys.modules[name] = type(sys)(name)
        exec(compile(text, "<stressrun>", "exec"), vars(module))
    return module


def install_hook(setup: "Orders", names: "List[str]", orders: "Orders", script: "Any") -> "Any":
    """Runs the `install` of the last of these modules, which may return a function to call before each step.

    Most trials need none of that code, and compiling it takes time. The script does not get to see the modules.
    """
    texts, has_gc = load(setup["hooks"]), "gc" in sys.modules
    hook = add_modules([(name, texts[name]) for name in names])
    vars(hook).update(UNPATCHED)
    before_step = hook.install(orders, script, lambda line: note(setup["notes"], line), mix)
    for name in names + ["gc"] * (not has_gc):
        sys.modules.pop(name, None)
    return before_step


def is_fresh_from_entropy(state: "Tuple[int, ...]") -> bool:
    """Whether a Mersenne Twister was seeded by the operating system and has not been used since.

    This undoes the two passes of its seeding function, `init_by_array`, to recover the key. The system
    gives a key of 624 random words, while the key from `seed(0)` or `seed("name")` is short and repeats.
    """

    def spread(word: int, factor: int) -> int:
        return (word ^ word >> 30) * factor

    if state[0] != 1 << 31 or state[624] != 624:
        return False
    initial = [19650218]
    for at in range(1, 624):
        initial.append((spread(initial[-1], 1812433253) + at) & WORD)
    first = {at: ((state[at] + at) ^ spread(state[at - 1], 1566083941)) & WORD for at in range(3, 624)}
    key = [(first[at] - (initial[at] ^ spread(first[at - 1], 1664525))) & WORD for at in range(4, 624)]
    return len(set(key)) == len(key)


def random_state_to_keep() -> "Optional[Tuple[Any, Any]]":
    """The generator of the `random` module and its state, if the script may rely on that state.

    `random` seeds itself anew in every fork, which would undo the script's `random.seed(0)`. Where nothing
    has seeded or used it yet, the new seed is welcome: forks then differ as fresh starts do.
    """
    generator = getattr(sys.modules.get("random"), "_inst", None)
    if generator is None:
        return None
    state = generator.getstate()
    return None if is_fresh_from_entropy(state[1]) else (generator, state)


def serve_forks(orders_path: str, requests: str, replies: str) -> "Orders":
    """Makes this process a snapshot, which forks once for each request that the supervisor sends.

    It returns only in the forks, with their orders. The protocol is that of the shim's fork server.
    """
    reader = posix.open(requests, posix.O_RDONLY)
    writer = posix.open(replies, posix.O_WRONLY)
    orders: "Orders"
    parsed = b""
    try:
        mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, [_signal.SIGCHLD])
        random = random_state_to_keep()
        # The supervisor gives up a snapshot that has threads, because a fork would wait for them in vain.
        posix.write(writer, _thread._count().to_bytes(4, "little"))
        while request := posix.read(reader, 1):
            # Parsing here is cheaper than in each fork, which would have to fault the parser's pages in.
            if (text := read(orders_path)) != parsed:
                orders, parsed = parse(text), text
            child = posix.fork()
            if child == 0:
                posix.close(reader)
                posix.close(writer)
                posix.setpgid(0, 0)
                _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)
                if random:
                    random[0].setstate(random[1])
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
    """Leaves holes in the heap: allocates 48 blocks of up to 8 KB, and keeps about a quarter of them."""
    draws = [mix(seed + index) for index in range(48)]
    blocks = [bytes(1 + (draw >> 8) % (64 << draw % 8)) for draw in draws]
    kept.extend(block for block, draw in zip(blocks, draws) if draw >> 62 == 0)


def can_skip_shutdown() -> bool:
    """Shutdown must run if it has threads to wait for, or may have temporary files to remove."""
    used_tempfile = getattr(sys.modules.get("tempfile"), "_name_sequence", None)
    return _thread._count() == 0 and used_tempfile is None


def exit_at_once() -> None:
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except (AttributeError, OSError, ValueError):
            pass
    posix._exit(0)


def note_concurrency(path: str) -> None:
    """Where nothing is traced or preloaded, only this tells that the script has threads or children."""

    def noting(start: "Any") -> "Any":
        def wrapper(*args: "Any", **keywords: "Any") -> "Any":
            note(path, "concurrent\t")
            return start(*args, **keywords)

        return wrapper

    def audit(event: str, _: object) -> None:
        if event in ("os.fork", "subprocess.Popen"):
            note(path, "concurrent\t")

    # Not every version has an audit event for a new thread.
    for module in (_thread, sys.modules.get("threading")):
        for name in (
            "start_new_thread",
            "start_joinable_thread",
            "_start_new_thread",
            "_start_joinable_thread",
        ):
            if hasattr(module, name):
                setattr(module, name, noting(getattr(module, name)))
    sys.addaudithook(audit)


def run_steps(setup: "Orders", script: "Any") -> "Orders":
    """Returns the orders that this process has followed, which in a fork are not the first."""
    orders: "Orders" = load(setup["orders"])
    script.edit(orders)
    if setup["modules"]:
        replace_modules({f"{script.folder}/{name}": text for name, text in setup["modules"].items()})
    for name in orders["hidden"]:
        sys.modules[name] = None  # type: ignore[assignment]
    if orders["scouts_alone"]:
        note_concurrency(setup["notes"])
    kept: "List[bytes]" = []
    hooks: "List[Any]" = []
    done = 0
    while True:
        if orders["pause"] == done:
            for step in orders["steps"]:
                script.code(step)
            orders = serve_forks(setup["orders"], *orders["server"])
            script.edit(orders)
        if done == orders["onset"] and orders["switch"]:
            sys.setswitchinterval(orders["switch"] / 1e6)
        # In a fork, each page that a line touches is copied first. So a plain trial makes no new function or list.
        for at, names, told in orders["hooks"]:
            if at == done and (hook := install_hook(setup, names, told, script)):
                hooks.append(hook)
        for before_step in hooks:
            before_step(done)
        write(setup["control"], (done + 1).to_bytes(4, "little"))
        if done == len(orders["steps"]):
            break
        if orders["jitter"]:
            jitter(mix(orders["jitter"]) + 64 * orders["steps"][done], kept)
        script.run(orders["steps"][done])
        done += 1
    return orders


def run_suite(setup: "Orders") -> None:
    """The suite's runner collects the tests, and then calls back for the one step that runs them."""
    suite = setup["suite"]
    sys.argv[0] = suite["argv0"]
    # A child that `multiprocessing` spawns would run this file again.
    del sys.modules["__main__"].__file__
    if not getattr(sys.flags, "safe_path", False):
        sys.path[0] = suite["home"]
    module = add_modules(suite["modules"])
    tests = sys.modules["stressrun_suite"].Tests(suite, lambda line: note(setup["notes"], line))
    raise SystemExit(module.main(tests, lambda: run_steps(setup, tests)))


def run(setup: "Orders") -> None:
    if "suite" in setup:
        run_suite(setup)
    elif not run_steps(setup, Script(setup))["shutdown"] and can_skip_shutdown():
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
