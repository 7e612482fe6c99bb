"""Which statements may move, and what each must stay after.

Statements that do not move form a chain. Once one of them mentions a function, any
later one may run it, through a thread, a callback or an object. So the names that the
function uses become *live*, and a later import of a live name joins the chain. That
is safe without tracking values, and visits each function once.

Sets of steps are bit masks, which makes it cheap to leave out implied edges.
"""

from __future__ import annotations

import ast
import builtins
import re
from collections import defaultdict
from collections.abc import Iterable

from outline_effects import IMPORT_CALL, Aliases, Effects, Hazard

LOAD = re.compile(r"ctypes\.(CDLL|PyDLL|(cdll|pydll)\.LoadLibrary)|" + IMPORT_CALL.pattern)
# Calls whose result only a barrier can change.
PURE_CALL = re.compile(
    r"""str|int|len|hasattr|getattr|pathlib\.Path|(platform|sysconfig)\.\w+
    | os\.(getenv|getcwd|fspath|environ\.get|path\.(join|\w+name|\w+path|expanduser))
    | ctypes\.util\.find_library | importlib\.util\.find_spec
    | .*\.(startswith|endswith|lower|format|resolve|with_name)""",
    re.VERBOSE,
)
FIXED_ATTRIBUTE = re.compile(r"(sys|os|platform|typing|ctypes|importlib)?\..+|.+__")
# Expressions that make something mutable, bind a name or give up control.
NOT_CONSTANT = (
    *(ast.List, ast.Set, ast.Dict, ast.ListComp, ast.SetComp, ast.DictComp),
    *(ast.GeneratorExp, ast.Lambda, ast.NamedExpr, ast.Await, ast.Yield, ast.YieldFrom),
)
PREDEFINED = frozenset(dir(builtins)) | {"__file__", "__cached__", "__annotations__"}
# An import that must follow more steps than this stops moving. The bound keeps the number of
# edges linear in the length of the script.
MOST_EDGES = 32


class Script:
    """What holds throughout the script, wherever a statement stands."""

    def __init__(self, tree: ast.Module) -> None:
        self.aliases = Aliases(tree)
        self.bodies: dict[str, list[Effects]] = defaultdict(list)
        self.set_by_functions: set[str] = set()
        self._callers: dict[str, set[str]] = defaultdict(set)
        self._hazards: dict[str, Hazard] = {}

    def effects(self, *nodes: ast.AST) -> Effects:
        """Analyse `nodes`, and remember the functions that they define."""
        effects = Effects(self.aliases, nodes)
        self.set_by_functions |= effects.outer
        for name, body in effects.defined:
            self.bodies[name].append(body)
            self.set_by_functions.update(body.writes)
            for callee in body.reads:
                self._callers[callee].add(name)
            self.mark([name], self.hazard(body))
        return effects

    def hazard(self, effects: Effects) -> Hazard:
        """The worst hazard of `effects` and of everything that it can call."""
        reached = (self._hazards.get(name, Hazard.NONE) for name in effects.reads)
        return max(effects.hazard, max(reached, default=Hazard.NONE))

    def mark(self, names: Iterable[str], hazard: Hazard) -> None:
        """Make it a hazard to use `names`, or a function that uses them."""
        stack = list(names)
        while stack:
            name = stack.pop()
            if self._hazards.get(name, Hazard.NONE) < hazard:
                self._hazards[name] = hazard
                stack.extend(self._callers[name])

    def constant(self, value: ast.AST) -> bool:
        """Whether `value` depends on nothing but the names in it."""
        return not any(
            isinstance(node, NOT_CONSTANT)
            or (isinstance(node, ast.Call) and not self.aliases.matches(PURE_CALL, node.func))
            for node in ast.walk(value)
        )

    def fixed(self, test: ast.expr) -> bool:
        """Whether `test` is constant, and asks nothing that a library may change."""
        return self.constant(test) and all(
            self.aliases.matches(FIXED_ATTRIBUTE, node)
            for node in ast.walk(test)
            if isinstance(node, ast.Attribute)
        )

    def moves(self, statement: ast.stmt) -> bool:
        """Whether `statement` imports or loads something, and does nothing else."""
        stack, found = [statement], False
        while stack:
            node = stack.pop()
            if isinstance(node, (ast.Import, ast.ImportFrom)) or self._loads(node):
                found = True
            elif isinstance(node, ast.Try):
                stack += node.body + node.orelse + node.finalbody
                stack += [s for handler in node.handlers for s in handler.body]
            elif isinstance(node, ast.If):
                if "__name__" in Effects(self.aliases, [node.test]).reads:
                    return False
                stack += node.body + node.orelse
            elif not isinstance(node, ast.Pass):
                value = assigned(node)
                if value is None or not self.constant(value):
                    return False
        return found

    def _loads(self, node: ast.stmt) -> bool:
        call = node.value if isinstance(node, ast.Expr) else assigned(node)
        return (
            isinstance(call, ast.Call)
            and self.aliases.matches(LOAD, call.func)
            and all(map(self.constant, [*call.args, *call.keywords]))
        )


class Name:
    """The steps that last touched a name."""

    def __init__(self, value: str | None = None, earlier: int = 0) -> None:
        self.value = value  # what all of `writers` import, if they agree
        self.earlier = earlier  # the steps that all of `writers` come after
        self.writers = 0
        self.readers = 0


class Order:
    """Works out the edges of one statement list, a statement at a time."""

    def __init__(self, script: Script) -> None:
        self.script = script
        self._live: set[str] = set()
        self._called: set[str] = set()
        # Names whose value no statement can change, short of binding them again.
        self._settled = set(PREDEFINED)
        self._names: dict[str, Name] = defaultdict(Name)
        self._ancestors: list[int] = []
        self._chain = 0  # the last step that does not move
        self._floor = 0  # the steps that everything from now on comes after

    def within(self, *, new_scope: bool = False) -> Order:
        """An empty order for a list that is nested at this point."""
        inner = Order(self.script)
        inner._settled = set(self._settled)
        if not new_scope:
            inner._live, inner._called = set(self._live), set(self._called)
        return inner

    def fence(self) -> None:
        """Keep all later steps after all the steps so far."""
        self._floor = (1 << len(self._ancestors)) - 1

    def add(self, node: ast.stmt, effects: Effects, *, moves: bool, pin: bool) -> list[int]:
        """Append a step, and return the steps that it comes directly after."""
        index = len(self._ancestors)
        barrier = pin or self.script.hazard(effects) > Hazard.NONE
        chained = barrier or not moves or self._tied(node, effects)
        if barrier:
            self.fence()
        needs = self._floor | self._touch(1 << index, *self.run(node, effects))
        if not chained:
            edges, ancestors = self._direct(needs)
            chained = len(edges) > MOST_EDGES
        if chained:
            edges, ancestors = self._direct(needs | self._chain)
            self._chain = 1 << index
        if barrier:
            self._floor = 1 << index
        self._ancestors.append(ancestors)
        return edges

    def run(self, node: ast.AST, effects: Effects) -> tuple[set[str], dict[str, str | None]]:
        """Note that `node` has run. Returns its reads and writes, with its callees'."""
        script = self.script
        reads, writes = set(effects.reads), dict(effects.writes)
        self._live |= effects.escaped
        stack = list(reads)
        while stack:
            name = stack.pop()
            if name not in self._called and name in script.bodies:
                self._called.add(name)
                for body in script.bodies[name]:
                    stack.extend(body.reads)
                    reads |= body.reads
                    writes.update(body.writes)
                    self._live.update(body.reads, body.writes)
        if script.hazard(effects) == Hazard.PREPARES:
            holders = {n for n in effects.holders if n not in script.aliases.targets}
            script.mark(holders, Hazard.PREPARES)
        value = assigned(node)
        moves = isinstance(node, ast.stmt) and script.moves(node)
        constant = moves or (value is not None and script.constant(value))
        if constant and self._all_settled(effects.reads):
            self._settled.update(effects.writes)
        else:
            self._settled.difference_update(effects.writes)
            self._settled.update(n for n, module in effects.writes.items() if module)
        return reads, writes

    def _all_settled(self, names: Iterable[str]) -> bool:
        unstable = self.script.set_by_functions
        return all("." in n or (n in self._settled and n not in unstable) for n in names)

    def _tied(self, node: ast.stmt, effects: Effects) -> bool:
        """Whether any statement might affect this import, or be affected by it."""
        tests = (n.test for n in ast.walk(node) if isinstance(n, ast.If))
        return not (
            self._live.isdisjoint(effects.writes)
            and self._all_settled(n for n in effects.reads if not effects.writes.get(n))
            and all(map(self.script.fixed, tests))
        )

    def _touch(self, step: int, reads: set[str], writes: dict[str, str | None]) -> int:
        """Record a step's reads and writes, and return the steps they conflict with."""
        needs = 0
        for name in reads:
            needs |= self._names[name].writers
            self._names[name].readers |= step
        for name, value in writes.items():
            last = self._names[name]
            if value is None or value != last.value:
                last = self._names[name] = Name(value, last.writers | last.readers)
            needs |= last.earlier
            last.writers |= step
        return needs & ~step

    def _direct(self, needs: int) -> tuple[list[int], int]:
        """The fewest edges that imply `needs`, and all the steps that they imply."""
        edges, implied = [], 0
        while needs:
            latest = needs.bit_length() - 1
            edges.append(latest)
            implied |= self._ancestors[latest] | 1 << latest
            needs &= ~implied
        return edges[::-1], implied


class Binders:
    """Finds the earlier steps that a step cannot run without."""

    def __init__(self, script: Script) -> None:
        self._script = script
        self._only: dict[str, int | None] = {}
        self._count = 0
        self._unknown = False  # whether a step may have bound any name at all

    def add(self, node: ast.stmt, effects: Effects) -> list[int]:
        """Append a step, and return the steps that it uses."""
        names = surely_read(node) - PREDEFINED - self._script.set_by_functions
        found = (self._only.get(name) for name in names if not self._unknown)
        uses = sorted({step for step in found if step is not None})
        for name in effects.writes:
            self._only[name] = None if name in self._only else self._count
        self._unknown |= "*" in effects.writes
        self._unknown |= not effects.reads.isdisjoint(("exec", "globals"))
        self._count += 1
        return uses


def assigned(node: ast.AST) -> ast.expr | None:
    """The value, if `node` is an assignment to plain names."""
    if isinstance(node, ast.Assign):
        return node.value if all(isinstance(t, ast.Name) for t in node.targets) else None
    if isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name):
        return node.value
    return None


# The fields that are evaluated whenever the node is, where that is not all of them.
ALWAYS_RUN = {
    **dict.fromkeys(("If", "IfExp", "While"), ("test",)),
    **dict.fromkeys(("For", "comprehension"), ("iter",)),
    **dict.fromkeys(("Try", "TryStar", "Assert", "Lambda", "TypeAlias"), ()),
    **dict.fromkeys(("FunctionDef", "AsyncFunctionDef"), ("decorator_list", "args")),
    "arguments": ("defaults", "kw_defaults"),
    "ClassDef": ("decorator_list", "bases", "keywords"),
    "AnnAssign": ("value",),
    "Match": ("subject",),
}
# The lists of which only the first item is sure to be evaluated in this scope.
FIRST_RUNS = ("generators", "items", "comparators")


def surely_read(statement: ast.stmt) -> set[str]:
    """The names that `statement` fails without, whichever way its branches go."""
    read, bound = set(), set()
    stack: list[object] = [statement]
    while stack:
        node = stack.pop()
        if isinstance(node, list):
            stack += node
        elif isinstance(node, ast.Name):
            if not isinstance(node.ctx, ast.Store):
                read.add(node.id)
        elif isinstance(node, ast.BoolOp):
            stack.append(node.values[0])
        elif isinstance(node, ast.AST):
            if isinstance(node, ast.NamedExpr):
                bound.add(node.target.id)
            elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
                read.add(node.target.id)
            first = [getattr(node, f)[0] for f in FIRST_RUNS if f in node._fields]
            if first:
                stack += [*first, getattr(node, "left", None)]
            else:
                fields = ALWAYS_RUN.get(type(node).__name__, node._fields)
                stack += [getattr(node, field, None) for field in fields]
    return read - bound
