"""Decides which change to try next, and remembers which ones were rejected.

The likely answer comes first: a slice of the failing stack, with everything inlined that
can be. Then statements are deleted in halving chunks, blocks are unwrapped and single
statements are shortened. When nothing new is left, rejected changes get a second try.
"""

from __future__ import annotations

import builtins
import contextlib
from collections import defaultdict, deque
from collections.abc import Hashable, Iterator
from functools import partial
from typing import Callable, NamedTuple, Tuple

from rewrite_argparse import replace_parsers
from rewrite_blocks import invert_conditions, unwrap, unwrap_certain, unwrap_likely, unwrap_unused
from rewrite_classes import dissolve_objects
from rewrite_code import Unfit, callee, require
from rewrite_expressions import fold_constants
from rewrite_functions import inline_functions
from rewrite_guards import Failure, deletable, synchronises, waits
from rewrite_names import Index
from rewrite_parameters import drop_parameters
from rewrite_slice import STARTS, Slice, after_failure, dead, is_noise, sweep
from rewrite_stack import shorten_stack, straighten
from rewrite_statements import simplify_statements, tidy_statements
from rewrite_tree import Change, Node, Program, Role, size, without
from rewrite_variables import inline_attributes, inline_variables, restore_names

Rule = Callable[[Index, Failure], "Iterator[Change]"]
Rules = Tuple[Rule, ...]

# Rules that keep what the program does, so that many of their changes can be tried in one run.
SURFACE: Rules = (tidy_statements, unwrap_certain, invert_conditions, replace_parsers)
STRUCTURE: Rules = (inline_functions, dissolve_objects, drop_parameters)
TIDY: Rules = (*SURFACE, *STRUCTURE, inline_variables, inline_attributes, fold_constants, restore_names)
# Each step of a batch looks at every statement. This many looks take about a second.
BATCH_WORK = 30_000
# In a list this short, most halves hold a statement that is needed, so each is tried alone.
SHORT_LIST = 4
# A change is tried once, and once more in case a later change has enabled it.
MOST_TRIES = 2


class Proposal(NamedTuple):
    key: Hashable
    program: Program
    is_retry: bool


class Batch(NamedTuple):
    """The key of several changes that are tried together."""

    keys: frozenset[Hashable]


class Memory:
    """The changes that were run and rejected."""

    def __init__(self) -> None:
        self.rejections: dict[Hashable, int] = defaultdict(int)
        # Sets of statements that could not go together. No larger set can go either.
        self.needed: list[frozenset[int]] = []

        self.batches: list[Batch] = []

    def reject(self, key: Hashable, *, for_good: bool) -> None:
        self.rejections[key] += MOST_TRIES if for_good else 1
        if isinstance(key, frozenset):
            self.needed.append(key)
        elif isinstance(key, Batch):
            self.batches.append(key)


class Search:
    """The changes of one program, the most promising first."""

    def __init__(self, program: Program, failure: Failure, memory: Memory) -> None:
        self._index, self._failure, self._memory = Index(program), failure, memory
        # What looks dead and is still here may be used in a way that the analysis cannot see.
        # It is deleted by changes of its own, so that it cannot spoil all the others.
        self._spared = frozenset(node.id for node in dead(self._index))

    def proposals(self) -> Iterator[Proposal]:
        rejections = self._memory.rejections
        for change in self._changes():
            if not rejections.get(change.key):
                with contextlib.suppress(Unfit, RecursionError):
                    yield Proposal(change.key, change.make(), False)
        for change in self._retries():
            if rejections.get(change.key, 0) < MOST_TRIES:
                with contextlib.suppress(Unfit, RecursionError):
                    yield Proposal(change.key, change.make(), True)

    def _changes(self) -> Iterator[Change]:
        yield from self._bold()
        yield from self._deletions()
        yield from self._batches()
        yield from self._singles((shorten_stack, *TIDY, unwrap, simplify_statements))
        yield Change("layout", lambda: self._index.program)

    def _retries(self) -> Iterator[Change]:
        for body in self._lists():
            for node in reversed(body):
                yield Change(frozenset([node.id]), partial(self._delete_one, node))
        yield from self._singles((*STRUCTURE, unwrap, inline_variables))

    def _bold(self) -> Iterator[Change]:
        rooted = any(node.role & (Role.STACK | Role.PINNED) for node in self._index.nodes)
        likely = (*TIDY, unwrap_likely, unwrap_unused)
        # Each plan names the slice, whether imports that it does not use go, and the rules to apply.
        plans: list[tuple[str, bool, Rules]] = [
            ("narrow", True, likely),
            ("wide", True, likely),
            ("narrow", False, ()),
            ("wide", False, ()),
            ("quiet", True, likely),
            ("quiet", False, SURFACE),
            ("all", False, ()),
        ]
        for number, (extent, imports, rules) in enumerate(plans):
            if rooted or extent in ("quiet", "all"):
                yield Change(("bold", number), partial(self._cut_to, extent, imports, rules))

    def _cut_to(self, extent: str, imports: bool, rules: Rules) -> Program:
        index = straighten(self._index) if extent == "narrow" else self._index
        unlikely = after_failure(index, surely=extent != "narrow")
        unlikely.update(node for node in index.nodes if is_noise(index, node))
        roots = [node for node in index.nodes if node.role]
        if self._failure.concurrent:
            starts = (
                n for n in index.nodes if synchronises(n) or any(callee(c) in STARTS for c in n.code.calls)
            )
            roots += waits(index) + [node for node in starts if node not in unlikely]
        if not imports:
            roots += [node for node in index.nodes if node.code.is_import and not index.parent[node]]
        kept = set(index.nodes) - (unlikely if extent == "quiet" else set())
        if extent in ("narrow", "wide"):
            kept = Slice(index, roots, wide=extent == "wide", skipped=unlikely).nodes
        kept.update(outer for node in roots for outer in (node, *index.ancestors(node)))
        cut = [node for node in index.nodes if node not in kept and index.parent[node] in kept | {None}]
        program = without(index.program, deletable(index, cut, self._failure, attributes=False))
        index = sweep(Index(program), imports=imports)
        steps = list(self._steps(index, rules, imports=imports))
        return steps[-1][1] if steps else index.program

    def _steps(
        self, index: Index, rules: Rules, *, imports: bool = False, spared: frozenset[int] = frozenset()
    ) -> Iterator[tuple[Hashable, Program]]:
        """Apply `rules` until they no longer help, and yield each change with the program after it."""
        work, before = 0, -1
        while work > before:
            before = work
            for rule in rules:
                tried: set[Hashable] = set()
                changes = rule(index, self._failure)
                while work < BATCH_WORK:
                    change = next(changes, None)
                    if not change:
                        break
                    if change.key in tried or self._memory.rejections.get(change.key):
                        continue
                    tried.add(change.key)
                    try:
                        index = self._apply(index, change, imports=imports, spared=spared)
                    except Unfit:
                        continue
                    work += len(index.nodes)
                    changes = rule(index, self._failure)
                    yield change.key, index.program

    def _apply(self, index: Index, change: Change, *, imports: bool, spared: frozenset[int]) -> Index:
        """Make a change and sweep up after it. Raises `Unfit` unless the result is smaller."""
        result = sweep(Index(change.make()), imports=imports, spared=spared)
        limit = size(index.program)
        if size(result.program) >= limit:
            # The variables that the change had to make may be all that keeps it from paying off.
            for step in [n.id for n in result.nodes if n.id not in index.by_id][::-1]:
                for inlining in inline_variables(result, self._failure):
                    if inlining.key == ("variable", step):
                        with contextlib.suppress(Unfit):
                            result = Index(inlining.make())
            require(size(result.program) < limit)
        require(is_sound(result, index))
        return result

    def _batches(self) -> Iterator[Change]:
        """All tidying at once, or else its first half, and so on down to the change that spoils it."""
        steps: list[tuple[Hashable, Program]] = []
        with contextlib.suppress(Unfit, RecursionError):
            steps.extend(self._steps(self._index, TIDY, spared=self._spared))
        keys = [key for key, _ in steps]
        count = len(steps)
        while count:
            batch = Batch(frozenset(keys[:count]))
            rejections = self._memory.rejections
            unexplained = (b.keys for b in self._memory.batches if not any(map(rejections.get, b.keys)))
            suspects = (spoiled.intersection(keys) for spoiled in unexplained)
            if count == 1 or not any(found and found <= batch.keys for found in suspects):
                yield Change(batch if count > 1 else keys[0], steps[count - 1][1].copy)
            count //= 2

    def _singles(self, rules: Rules) -> Iterator[Change]:
        for rule in rules:
            # A statement that is nested too deeply to analyse ends this rule, but not the others.
            with contextlib.suppress(Unfit, RecursionError):
                for change in rule(self._index, self._failure):
                    yield Change(change.key, partial(self._single, change))

    def _single(self, change: Change) -> Program:
        return self._apply(self._index, change, imports=False, spared=self._spared).program

    def _lists(self) -> Iterator[list[Node]]:
        """The statements that might go from each list, outer lists first."""
        queue = deque(self._index.program.values())
        while queue:
            body = queue.popleft()
            yield [node for node in body if not any(inner.role for inner in node.walk())]
            queue.extend(inner for node in body for inner in (node.body, node.clauses) if inner)

    def _deletions(self) -> Iterator[Change]:
        index = self._index
        for body in self._lists():
            untried = any(not self._memory.rejections.get(frozenset([node.id])) for node in body)
            # A statement whose name is read outside the list cannot go with any part of it.
            free = set(deletable(index, body, self._failure)) if untried else set()
            body = [node for node in body if node in free]
            width = len(body) if len(body) > SHORT_LIST else 1
            while body:
                for end in range(len(body), 0, -width):
                    chunk = body[max(end - width, 0) : end]
                    key = frozenset(node.id for node in chunk)
                    if not self._is_hopeless(key):
                        yield Change(key, partial(self._delete, chunk))
                if width == 1:
                    break
                width = (width + 1) // 2 if width > SHORT_LIST else 1

    def _is_hopeless(self, chunk: frozenset[int]) -> bool:
        present = self._index.by_id.keys()
        return any(chunk.issuperset(left) for left in (present & ids for ids in self._memory.needed) if left)

    def _delete(self, chunk: list[Node]) -> Program:
        gone = deletable(self._index, chunk, self._failure)
        require(gone and (len(chunk) > 1 or gone == chunk))
        return sweep(Index(without(self._index.program, gone)), spared=self._spared).program

    def _delete_one(self, node: Node) -> Program:
        """Delete a statement with no sweep, in case the sweep was what spoiled it."""
        require(deletable(self._index, [node], self._failure, attributes=False) == [node])
        return without(self._index.program, [node])


def is_sound(after: Index, before: Index) -> bool:
    """Whether a change has left every name bound, and every statement that must stay."""
    lost = {name for _, name in after.unbound() - before.unbound()}
    if not lost.issubset(dir(builtins)) and not any("*" in node.code.writes for node in after.nodes):
        return False
    return anchors(before) <= anchors(after)


def anchors(index: Index) -> set[tuple[str, int, Role]]:
    return {(index.file[node], node.focus, node.role & Role.ANCHORED) for node in index.anchored}
