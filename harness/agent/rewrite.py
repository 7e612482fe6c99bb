"""Proposes smaller versions of a Python program, without running it.

Reads one JSON request on each line of stdin, and answers each with one line on stdout.

`{"start": {...}}` gives the program and how it fails, and is answered with `{"program": P}`:

    script            the text of the script
    folder            where its local modules are, or null
    failing           the failing stack as [file, line] pairs, innermost first; the script is ""
    pinned            the lines at which the plan pauses a thread
    check_is_guarded  whether the caller itself makes sure that a cut has made no bug of its own
    concurrent        whether the failure involves threads
    exception         optional: the name of the exception that the program ends with
    hangs             optional: whether the program never ends
    steps_are_needed  optional: whether the caller has found that no top-level statement can go
    argv              optional: the script's arguments, without its own name

`{"next": {"count": N, "rejected": [ID, ...]}}` is answered with `{"candidates": [P, ...]}`:
at most N programs that are smaller than the current one. None means that no more will come.

`{"accept": ID}` makes any program that was offered the current one, and is answered with `{}`.

A program P is `{"id", "steps", "origins", "modules": {file: {"text", "origins"}}, "folded"}`.
`steps` is as in `outline.py`. `origins` gives for each line the line of the started file that it
comes from, or 0. `modules` has the local modules that differ from those on disk. `folded` lists
the lines that were moved into the script from a module, each as [line, file, line in that file].
"""

from __future__ import annotations

import contextlib
import gc
import json
import os
import re
import sys
import tokenize
import warnings
from collections.abc import Hashable, Iterator
from itertools import islice
from typing import Any, NamedTuple

from outline import outline
from rewrite_code import Unfit
from rewrite_guards import Failure, protect
from rewrite_names import Index, imported_file
from rewrite_search import Memory, Search, is_sound
from rewrite_tree import Program, Reader, Role, render, size, walk

LARGEST_MODULE = 200_000
# An origin is a line number plus this many times the number of its file.
FILE_STRIDE = 1 << 32
# Syntax trees are many small objects that live long, so frequent collections only cost time.
COLLECT_EVERY = 100_000
UNREADABLE = (OSError, SyntaxError, ValueError, RecursionError, MemoryError, tokenize.TokenError, Unfit)


class Offer(NamedTuple):
    key: Hashable
    program: Program
    # The hash of its texts, since different changes may lead to the same program.
    digest: int


def read_module(folder: str, file: str) -> str:
    path = os.path.join(folder, file)
    # A package or a built-in module of the same name is what the import finds.
    name = file[: -len(".py")]
    shadowed = os.path.exists(os.path.join(folder, name, "__init__.py")) or name in sys.builtin_module_names
    if shadowed or not name.isidentifier() or os.path.getsize(path) > LARGEST_MODULE:
        raise Unfit
    with tokenize.open(path) as source:
        text = source.read()
    compile(text, "", "exec", dont_inherit=True)
    return text


def load(start: dict[str, Any]) -> tuple[dict[str, str], Program]:
    """The text and the tree of the script, and of each local module that it imports."""
    texts = {"": start["script"].lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")}
    program: Program = {}
    files = [""]
    for file in files:
        with contextlib.suppress(*UNREADABLE):
            texts[file] = read_module(start["folder"], file) if file else texts[""]
            program[file] = Reader(texts[file], roles_in(start, file), len(program) * FILE_STRIDE).block()
            imported = dict.fromkeys(map(imported_file, walk(program[file])))
            files += [name for name in imported if name and name not in files and start.get("folder")]
    # Which frame is the innermost local one is known only now that all local files are.
    for file, line in [frame for frame in start.get("failing", ()) if frame[0] in program][:1]:
        roles = roles_in(start, file)
        roles[line] |= Role.FAILS
        program[file] = Reader(texts[file], roles, list(program).index(file) * FILE_STRIDE).block()
    return texts, program


def roles_in(start: dict[str, Any], file: str) -> dict[int, Role]:
    roles: dict[int, Role] = {}
    for field, role in (("failing", Role.STACK), ("pinned", Role.PINNED)):
        for line in (line for name, line in start.get(field, ()) if name == file):
            roles[line] = roles.get(line, Role.NONE) | role
    return roles


class Session:
    """The programs that have been offered since the start, and which is the current one."""

    def __init__(self, start: dict[str, Any]) -> None:
        self._texts, program = load(start)
        self._files = list(program)
        self._failure = Failure(
            words=frozenset(re.findall(r"\w+", " ".join(self._texts.values()))),
            exception=start.get("exception") or "",
            check_is_guarded=bool(start.get("check_is_guarded")),
            concurrent=bool(start.get("concurrent")),
            hangs=bool(start.get("hangs")),
            argv=tuple(start.get("argv") or ()),
        )
        # A script that cannot be read as a tree is left as it is.
        self._offers = [Offer("start", protect(program, self._failure) if "" in program else {}, 0)]
        self._memory = Memory()
        self._needed_steps = set(self._offers[0].program.get("", ()) if start.get("steps_are_needed") else ())
        for node in self._needed_steps:
            self._memory.reject(frozenset([node.id]))
        self._rejected: set[int] = set()
        self._proposals: Iterator[dict[str, object]] = iter(())
        self.accept(0)

    def started(self) -> dict[str, object]:
        text = self._texts[""]
        lines = text.count("\n") + (not text.endswith("\n"))
        origins = list(range(1, lines + 1))
        return {"id": 0, "steps": steps_of(text), "origins": origins, "modules": {}, "folded": []}

    def accept(self, number: int) -> None:
        self._proposals = self._fresh(number)

    def next(self, count: int, rejected: list[int]) -> list[dict[str, object]]:
        for number in rejected:
            self._rejected.add(self._offers[number].digest)
            self._memory.reject(self._offers[number].key)
        return list(islice(self._proposals, count))

    def _fresh(self, current: int) -> Iterator[dict[str, object]]:
        """Offer and describe each proposal that is smaller, sound and not yet known."""
        program = self._offers[current].program
        if not program:
            return
        before, limit = Index(program), size(program)
        seen = {hash(tuple(sorted((file, self._texts[file]) for file in program)))}
        for key, proposal in Search(program, self._failure, self._memory).proposals():
            after = Index(proposal)
            # The started program still has its comments, so its bare tree is smaller too.
            measure = size(after.program)
            if measure > limit or (measure == limit and (current or key != "layout")):
                continue
            drops_only_steps = set(after.program[""]) < self._needed_steps and len(program) == 1
            if drops_only_steps and not current:
                continue
            lines = {file: render(body) for file, body in after.program.items()}
            texts = {file: "".join(line + "\n" for line, _ in found) for file, found in lines.items()}
            digest = hash(tuple(sorted(texts.items())))
            if not texts[""] or digest in seen or digest in self._rejected or not is_sound(after, before):
                continue
            seen.add(digest)
            try:
                for text in texts.values():
                    compile(text, "", "exec", dont_inherit=True)
            except UNREADABLE:
                continue
            self._offers.append(Offer(key, after.program, digest))
            yield {"id": len(self._offers) - 1, **self._describe(texts, lines)}

    def _describe(self, texts: dict[str, str], lines: dict[str, list[tuple[str, int]]]) -> dict[str, object]:
        places = {file: [divmod(origin, FILE_STRIDE) for _, origin in lines[file]] for file in lines}
        changed = (file for file in texts if file and texts[file] != self._texts[file])
        return {
            "steps": steps_of(texts[""]),
            "origins": [0 if file else line for file, line in places[""]],
            "modules": {f: {"text": texts[f], "origins": [line for _, line in places[f]]} for f in changed},
            "folded": [[n, self._files[file], line] for n, (file, line) in enumerate(places[""], 1) if file],
        }


def steps_of(text: str) -> object:
    found: Any = outline(text, sys.maxsize)
    return found["outline"]["steps"]


class Server:
    def __init__(self) -> None:
        self._session: Session | None = None

    def answer(self, request: dict[str, Any]) -> dict[str, object]:
        if "start" in request:
            self._session = Session(request["start"])
            return {"program": self._session.started()}
        if self._session is None:
            sys.exit("the first request must be `start`")
        if "next" in request:
            wish = request["next"]
            return {"candidates": self._session.next(wish["count"], wish.get("rejected", []))}
        self._session.accept(request["accept"])
        return {}


def main() -> None:
    warnings.simplefilter("ignore")
    gc.set_threshold(COLLECT_EVERY)
    server = Server()
    for line in sys.stdin.buffer:
        print(json.dumps(server.answer(json.loads(line))), flush=True)


if __name__ == "__main__":
    main()
