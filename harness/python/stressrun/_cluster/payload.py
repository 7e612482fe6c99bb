"""Chooses the files that go to the workers: the program, the target, and what lies beside it."""

from __future__ import annotations

import ast
import os
import pickle
from pathlib import Path
from typing import Any, Iterator

# The payload passes through the scheduler's memory, so large data belongs on the workers.
MAX_BYTES = 256 << 20


def pack(job: dict[str, Any]) -> bytes:
    """The program's bytes, and the mode and bytes of each other file by its absolute path."""
    folder = Path(job["folder"])
    paths = choose(folder, job["script"], job["words"], job["send"])
    sizes = {path: path.stat().st_size for path in paths}
    if sum(sizes.values()) > MAX_BYTES:
        raise RuntimeError(
            f"the files to send come to more than {MAX_BYTES >> 20} MB, the largest being "
            f"{max(sizes, key=sizes.__getitem__)}; put it on the workers, outside the working folder"
        )
    files = {str(path): (path.stat().st_mode & 0o777, path.read_bytes()) for path in paths}
    return pickle.dumps((Path(job["program"]).read_bytes(), files), protocol=4)


def choose(folder: Path, script: str | None, words: list[str], send: list[str]) -> set[Path]:
    """The files to send.

    An absolute path among `words` that leads out of `folder` is taken to exist on the workers.
    """

    def absolute(word: str) -> Path:
        return Path(os.path.normpath(folder / word))

    chosen: set[Path] = set()
    for word in send:
        if not absolute(word).exists():
            raise RuntimeError(f"--send names {word}, which does not exist")
        chosen.update(files_in(absolute(word)))
    for word in words:
        value = word.partition("=")[2] if word.startswith("-") else word
        is_local = not os.path.isabs(value) or folder in absolute(value).parents
        if is_local and os.path.isfile(absolute(value)) and not is_in_environment(absolute(value)):
            chosen.add(absolute(value))
    if script == "-m":
        chosen.update(local_imports(folder, {words[0]}))
    elif script == "-c":
        chosen.update(local_imports(folder, imported_names(os.fsencode(words[0]))))
    elif script is not None:
        path = absolute(script)
        chosen.update({path}, local_imports(path.parent, imported_names(path.read_bytes())))
    return chosen


def is_in_environment(path: Path) -> bool:
    """Whether the file is in a virtual environment, whose programs do not work when copied out."""
    return any((parent / "pyvenv.cfg").exists() for parent in path.parents)


def files_in(path: Path) -> Iterator[Path]:
    """The files at or under `path`. Hidden files in folders are left out, as they may hold secrets."""
    if path.is_file():
        yield path
    for parent, folders, names in os.walk(path):
        folders[:] = [name for name in folders if not name.startswith(".") and name != "__pycache__"]
        paths = (Path(parent, name) for name in names if not name.startswith("."))
        yield from filter(Path.is_file, paths)


def local_imports(folder: Path, names: set[str]) -> set[Path]:
    """The files in `folder` of these modules, and of all that they import in turn."""
    found: set[Path] = set()
    while names:
        new = set(module_files(folder, names.pop().split("."))) - found
        found |= new
        names.update(*(imported_names(path.read_bytes()) for path in new if path.suffix == ".py"))
    return found


def imported_names(source: bytes) -> set[str]:
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        # The error is left for the interpreter that runs the file to report.
        return set()
    names: set[str] = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names.update(f"{node.module}.{alias.name}" for alias in node.names)
    return names


def module_files(folder: Path, parts: list[str]) -> Iterator[Path]:
    """A module's files: all of a regular package, but only the imported part of a namespace package."""
    name, *rest = parts
    if not name.isidentifier():
        return
    if (folder / name / "__init__.py").is_file():
        yield from files_in(folder / name)
        return
    for pattern in (f"{name}.py", f"{name}.so", f"{name}.*.so"):
        yield from filter(Path.is_file, folder.glob(pattern))
    if rest and (folder / name).is_dir():
        yield from module_files(folder / name, rest)
