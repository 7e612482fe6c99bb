"""Inlines functions that are called once."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from outline_effects import FUNCTIONS
from rewrite_code import (
    WIDTH,
    Unfit,
    assignment,
    callee,
    code_of,
    defaults,
    dotted,
    expression,
    is_constant,
    require,
)
from rewrite_guards import Failure
from rewrite_names import Index, Variable
from rewrite_tree import Body, Change, Edits, Node, Program, Role, edited, rebuild, walk
from rewrite_variables import LONGEST_REPEATED, fresh, substitute, taken_names

# A call of a method by one of these names need not be a call of the program's own.
COMMON_METHODS = {name for kind in (str, bytes, list, dict, set) for name in dir(kind)}
COMMON_METHODS |= {"read", "write", "close", "flush", "start", "put", "load", "free", "run", "open"}


def decorators(index: Index, node: Node) -> list[str]:
    found = getattr(node.code.tree, "decorator_list", ())
    return [index.full_name(node, getattr(d, "func", d)) for d in found]


def call_at(site: Node, use: ast.expr) -> ast.Call:
    call = site.code.parents[use]
    if not isinstance(call, ast.Call) or call.func is not use:
        raise Unfit
    return call


def match_arguments(call: ast.Call, positional: list[str], named: list[str]) -> dict[str, ast.expr]:
    """The argument that `call` gives for each parameter, in the order of evaluation."""
    require(len(call.args) <= len(positional) and not any(isinstance(a, ast.Starred) for a in call.args))
    given = dict(zip(positional, call.args))
    for keyword in call.keywords:
        require(keyword.arg in positional + named and keyword.arg not in given)
        given[keyword.arg or ""] = keyword.value
    return given


def inline_functions(index: Index, failure: Failure) -> Iterator[Change]:
    for node in index.nodes:
        if node.code.kind == "def":
            variable = index.variable(node)
            if len(index.binders[variable]) == 1 == len(index.readers.get(variable, ())):
                yield Change(("function", node.id), partial(inline_function, index, node))


def inline_guessed_methods(index: Index, failure: Failure) -> Iterator[Change]:
    """Methods with a common name, whose only call may be on an object of another kind."""
    for node in index.nodes:
        variable = (None, node.code.name)
        if node.code.name in COMMON_METHODS and index.binders.get(variable) == [node]:
            yield Change(("method", node.id), partial(inline_function, index, node, guess=True))


def inline_function(index: Index, function: Node, *, guess: bool = False) -> Program:
    uses = index.uses(index.variable(function))
    require(len(uses) == 1)
    site, use = uses[0]
    receiver = ""
    if isinstance(use, ast.Attribute):
        owner = index.scope[function]
        assert isinstance(owner, Node)
        receiver = site.code.source(use.value)
        if use.attr in COMMON_METHODS and receiver != "self" and not guess:
            variable = (None, use.value.attr) if isinstance(use.value, ast.Attribute) else None
            binders = index.binders.get(variable or index.resolve(site, receiver), ())
            require(any(owner.code.name in binder.code.reads for binder in binders))
        kinds = decorators(index, function)
        require((receiver == owner.code.name) == ("classmethod" in kinds) or "staticmethod" in kinds)
        receiver = "" if "staticmethod" in kinds else receiver
    return Inlining(index, function, site, call_at(site, use), receiver).program()


class Inlining:
    """Puts the body of `function` in the place of `call`, which is part of `site`."""

    def __init__(
        self,
        index: Index,
        function: Node,
        site: Node,
        call: ast.Call,
        receiver: str,
        arguments: ast.Call | None = None,
    ) -> None:
        """`arguments` is a call whose arguments are passed instead of those of `call`."""
        self._index, self._function, self._site, self._call = index, function, site, call
        self._inner = list(walk(function.body))
        self._scope = index.scope[site]
        # Once the next frame is inlined, what is left of the site runs only after the failure.
        continues = any(node.role & Role.STACK for node in function.own()) and not site.role & Role.FAILS
        self._rest = replace(site, role=site.role & ~Role.STACK) if continues else site
        require(index.file[site] == index.file[function] and site not in self._inner)
        require(not (site.role | function.role) & Role.FIXED and not index.in_class(site))
        self._runs_first = site.code.runs_first(call)
        require(self._runs_first or self._is_formula())
        self._taken = taken_names(index, self._scope) - {function.code.name}
        self._check_free_names()
        self._values: dict[Variable, str] = {}
        self._bindings = self._bind(receiver, arguments or call)
        self._name_locals()

    def _is_formula(self) -> bool:
        body = self._function.body
        return len(body) == 1 and isinstance(body[0].code.tree, ast.Return) and not body[0].role

    def _check_free_names(self) -> None:
        index = self._index
        homes = {self._function, *self._inner}
        for node in self._inner:
            require(node.code.reads.isdisjoint(("super", "locals")))
            require(not any(a.attr.startswith("__") and a.attr[-1] != "_" for a in node.code.attributes))
            for name in node.code.reads | node.code.writes:
                variable = index.resolve(node, name)
                if variable[0] not in homes:
                    require(index.resolve(self._site, name) == variable)
                    self._taken.add(name)

    def _bind(self, receiver: str, call: ast.Call) -> list[Node]:
        function, site = self._function, self._site
        tree = function.code.tree
        assert isinstance(tree, FUNCTIONS)
        require(not tree.args.vararg and not tree.args.kwarg)
        positional = [a.arg for a in tree.args.posonlyargs + tree.args.args]
        require(positional or not receiver)
        texts = {positional.pop(0): receiver} if receiver else {}
        given = match_arguments(call, positional, [a.arg for a in tree.args.kwonlyargs])
        texts.update((name, site.code.source(value)) for name, value in given.items())
        for name, value in defaults(tree.args).items():
            if name not in texts:
                # A mutable default is shared between calls.
                require(is_constant(value) or dotted(value))
                texts[name] = function.code.source(value)
        require(len(texts) == len(function.code.parameters))
        bindings = []
        for name, text in texts.items():
            if self._passes_directly(name, text):
                self._values[function, name] = text
            else:
                wish = callee_noun(text) if name == "self" else name
                self._values[function, name] = self._fresh(wish)
                bindings.append(site.derive(f"{self._values[function, name]} = {text}"))
        return bindings

    def _fresh(self, name: str) -> str:
        if name in self._taken:
            self._taken |= self._index.names_in([self._function, *self._inner])
        return fresh(self._taken, name)

    def _passes_directly(self, name: str, text: str) -> bool:
        """Whether the argument can stand wherever the parameter does."""
        index, value = self._index, expression(text)
        if len(index.binders[self._function, name]) > 1:
            return False
        readers = index.readers.get((self._function, name), [])
        quoted = any(n.code.in_fstring(use) for n in readers for use in n.code.names if use.id == name)
        if is_constant(value):
            return not quoted and "\n" not in text and (len(readers) < 2 or len(text) <= LONGEST_REPEATED)
        first, *attributes = dotted(value).split(".")
        parts: set[Variable] = {index.resolve(self._site, first), *((None, a) for a in attributes)}
        if not first or any(parts.intersection(index.writes[node]) for node in self._inner):
            return False
        hiding = (n for n in self._inner if first in n.code.inner or first in index.locals.get(n, ()))
        return first == name or not any(hiding)

    def _name_locals(self) -> None:
        index, function = self._index, self._function
        target = assignment(self._site.code)
        returned = {dotted(n.code.tree.value) for n in function.own() if isinstance(n.code.tree, ast.Return)}
        for name in sorted(index.locals[function] - set(function.code.parameters)):
            if (function, name) in index.declared:
                continue
            binders = index.binders[function, name]
            outer = index.binders.get(index.resolve(self._site, name), [])
            same_import = all(
                b.code.is_import and b.code.text == binders[0].code.text for b in binders + outer
            )
            result = target and target[1] is self._call and returned == {name}
            if target and result and self._can_share(name, target[0]):
                self._values[function, name] = target[0]
            elif not same_import:
                self._values[function, name] = self._fresh(name)

    def _can_share(self, local: str, target: str) -> bool:
        """Whether the local that is returned can be the variable that receives it all along."""
        others = self._index.names_in([self._function, *self._inner]) - {local}
        plain = all(not b.code.name for b in self._index.binders[self._function, local])
        return plain and target not in others and target not in self._site.code.reads

    def _body(self) -> Body:
        index, function = self._index, self._function
        edits = substitute(index, self._inner, self._values)
        for node in self._inner:
            tree = node.code.tree
            if isinstance(tree, (ast.Global, ast.Nonlocal)):
                homes = [index.resolve(node, name) for name in tree.names]
                if index.scope[node] is function:
                    if all(
                        home[0] == self._scope or (self._scope, home[1]) in index.declared for home in homes
                    ):
                        edits[node.id] = ()
                elif isinstance(self._scope, str) and any(home[0] is function for home in homes):
                    edits[node.id] = [node.retext("global " + ", ".join(tree.names))]
        return rebuild(function.body, edits)

    def program(self) -> Program:
        return edited(self._index.program, {self._site.id: self.statements(), self._function.id: ()})

    def statements(self, *, discard: bool = False) -> list[Node]:
        """What replaces the site. With `discard`, all of it but the call is left out."""
        kinds = set(decorators(self._index, self._function)) - {"staticmethod", "classmethod"}
        body = self._body()
        require(self._runs_first or not self._bindings)
        if any(node.code.yields for node in self._function.own()):
            require(kinds == ({"contextlib.contextmanager"} if self._site.code.kind == "with" else set()))
            return [*self._bindings, *self._around(body)]
        require(not kinds)
        value = self._awaited()
        parent = self._site.code.parents[value]
        discard |= isinstance(parent, ast.Expr)
        returns = [n for n in replace(self._function, body=body).own() if isinstance(n.code.tree, ast.Return)]
        ends_caller = isinstance(self._scope, Node) and self._scope.body[-1] is self._site
        if isinstance(parent, ast.Return) and body and (body[-1] in returns or ends_caller):
            return [*self._bindings, *body]
        body = nest_guards(body)
        last = list(endings(body))
        require(all(node in last and not node.role & Role.FIXED for node in returns))
        if not discard:
            whole = isinstance(parent, (ast.Assign, ast.Return)) and not self._site.role & Role.FAILS
            require(len(returns) == len(last) and (whole or last == list(body[-1:])))
        edits: Edits = {node.id: self._result(node, None if discard else value) for node in returns}
        return [*self._bindings, *rebuild(body, edits)]

    def _awaited(self) -> ast.expr:
        """The expression whose value is what the function returns."""
        if not isinstance(self._function.code.tree, ast.AsyncFunctionDef):
            return self._call
        outer = self._site.code.parents[self._call]
        if isinstance(outer, ast.Await):
            return outer
        if not isinstance(outer, ast.Call) or self._index.full_name(self._site, outer.func) != "asyncio.run":
            raise Unfit
        require(not any("await " in n.code.text or "async" in n.code.text for n in self._inner))
        return outer

    def _result(self, node: Node, place: ast.expr | None) -> list[Node]:
        """What a `return` becomes: the rest of the site, with the returned value at `place`."""
        site, tree = self._rest, node.code.tree
        assert isinstance(tree, ast.Return)
        text = node.code.source(tree.value) if tree.value else "None"
        if place is None:
            return [node.retext(text)] if node.code.calls or node.role & Role.FAILS else []
        merged = site.edit([(place, text)])
        if merged.code.text == f"{text} = {text}":
            return []
        nested = not isinstance(site.code.parents[place], (ast.Assign, ast.Return))
        crowded = len(merged.code.text) > WIDTH or node.role & Role.FAILS or site.role & Role.FAILS
        if nested and crowded and not dotted(tree.value) and self._runs_first:
            name = self._fresh("result")
            return [node.retext(f"{name} = {text}"), site.edit([(place, name)])]
        if nested or site.role & Role.FAILS:
            return [replace(merged, role=site.role | node.role, id=node.id)]
        return [replace(node.retext(merged.code.text), role=site.role | node.role)]

    def _around(self, body: Body) -> Body:
        """The body of a generator, with the block of the `for` or `with` in the place of its `yield`."""
        site, tree = self._site, self._site.code.tree
        own = list(replace(self._function, body=body).own())
        yields = [node for node in own if node.code.yields]
        require(len(yields) == 1 and not any(isinstance(n.code.tree, ast.Return) for n in own))
        require(
            not site.clauses
            and not any(isinstance(n.code.tree, (ast.Break, ast.Continue)) for n in site.own())
        )
        node = yields[0]
        given = node.code.tree.value if isinstance(node.code.tree, ast.Expr) else None
        if not isinstance(given, ast.Yield) or node.role & Role.ANCHORED & ~Role.FAILS:
            raise Unfit
        target: ast.expr | None
        if isinstance(tree, (ast.For, ast.AsyncFor)) and tree.iter is self._call:
            target = tree.target
        elif isinstance(tree, ast.With) and [item.context_expr for item in tree.items] == [self._call]:
            target = tree.items[0].optional_vars
        else:
            raise Unfit
        text = node.code.source(given.value) if given.value else "None"
        if target:
            start, end = site.code.span(target)
            head = [node.retext(f"{site.code.text[start:end]} = {text}")]
        else:
            head = [node.retext(text)] if node.code.calls else []
        return rebuild(body, {node.id: [*head, *site.body]})


def callee_noun(text: str) -> str:
    """A name for the object that `text` makes."""
    value = expression(text)
    return (callee(value).lower().strip("_") if isinstance(value, ast.Call) else "") or "instance"


def nest_guards(body: Body) -> Body:
    """Move what follows `if ...: return` into an `else`, so that the `return` comes last."""
    for number, node in enumerate(body[:-1]):
        returns = node.body and isinstance(node.body[-1].code.tree, ast.Return)
        if node.code.kind == "if" and returns and not node.clauses:
            rest = Node(code_of("else:"), (0,), node.role & Role.GUARDED, nest_guards(body[number + 1 :]))
            return (*body[:number], replace(node, clauses=(rest,)))
    return body


def endings(body: Body) -> Iterator[Node | None]:
    """The statement that runs last on each way through `body`, or None where that is not known."""
    last = body[-1] if body else None
    if last and last.code.kind in ("if", "with", "try"):
        kinds = [clause.code.kind for clause in last.clauses]
        if last.code.kind == "if" and "else" not in kinds:
            yield None
        skipped = last if last.code.kind == "try" and "else" in kinds else None
        for clause in (last, *last.clauses):
            if clause is not skipped and clause.code.kind != "finally":
                yield from endings(clause.body)
    elif not last or not isinstance(last.code.tree, ast.Raise):
        yield last
