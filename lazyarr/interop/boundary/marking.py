"""For a report: puts a call before each statement, which tells the core's stopwatch whose time it is.

A thread that took samples would get Python's lock where NumPy lets go of it, and so blame those lines for all the rest.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from typing import Any

from lazyarr.core import enter_code, leave_code, marker
from lazyarr.interop.boundary.syntax import Definition, last_name, operator_of
from lazyarr.viz.runs import Statement

Statements = dict[tuple[str, int, int], Statement]  # by file, line and column

_TIMELESS = ast.Pass | ast.Global | ast.Nonlocal | ast.Try | ast.TryStar
_BLOCKS = "body", "orelse", "finalbody"


def mark(statements: Statements, file: str, written: ast.AST, tree: Any, helper: Callable[[Any], ast.expr]) -> None:
    """The `tree` has been rewritten. `helper` gives the expression for an object."""
    _Marker(statements, file, written, helper).scope(tree)


class _Marker:
    def __init__(self, statements: Statements, file: str, written: ast.AST, helper: Callable[[Any], ast.expr]) -> None:
        self._statements, self._file, self._helper = statements, file, helper
        self._written = {(x.lineno, x.col_offset): x for x in ast.walk(written) if isinstance(x, ast.stmt)}
        bindings = (x for x in self._written.values() if isinstance(x, ast.Assign) and _is_formula(x.value))
        self._lambdas = {name.id for x in bindings for name in x.targets if isinstance(name, ast.Name)}

    def scope(self, node: ast.Module | ast.ClassDef | Definition) -> None:
        start = int(ast.get_docstring(node, clean=False) is not None)
        start += sum(isinstance(x, ast.ImportFrom) and x.module == "__future__" for x in node.body)
        if body := node.body[start:]:
            node.body[start:] = self._between(enter_code, self._block(body, None), leave_code)

    def _block(self, block: list[ast.stmt], loop: ast.stmt | None) -> list[ast.stmt]:
        return [each for node in block for each in self._marked(node, loop)]

    def _marked(self, node: Any, loop: ast.stmt | None) -> list[ast.stmt]:
        """`loop` is the innermost one, if going round it may take time."""
        marks = [] if isinstance(node, _TIMELESS) else [self._mark((isinstance(node, ast.Continue) and loop) or node)]
        if isinstance(node, ast.AsyncFor | ast.AsyncWith) or any(map(_suspends, _expressions(node))):
            return marks + self._between(leave_code, [node], enter_code)
        if isinstance(node, Definition | ast.ClassDef):
            self.scope(node)
        elif isinstance(node, ast.For | ast.While):
            inner = (
                None if isinstance(node, ast.For) and last_name(getattr(node.iter, "func", node)) == "range" else node
            )
            node.body = self._block(node.body, inner) + ([self._mark(inner)] if inner else [])
            node.orelse = self._block(node.orelse, loop)
        else:
            for part in (node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())):
                for name in vars(part).keys() & _BLOCKS:
                    setattr(part, name, self._block(getattr(part, name), loop))
            if isinstance(node, ast.With) and not any(map(_suspends, ast.walk(node))):  # its exit is its own time
                node.body = self._between(enter_code, node.body, leave_code)
        return [*marks, node]

    def _mark(self, node: ast.stmt) -> ast.stmt:
        written = self._written[node.lineno, node.col_offset]
        new = Statement(
            (self._file, node.lineno),
            is_import=isinstance(node, ast.Import | ast.ImportFrom),
            is_arithmetic=_is_arithmetic(written),
            is_rewritten=len(list(_expressions(node))) != len(list(_expressions(written))),
            uses_lambda=any(getattr(x, "id", None) in self._lambdas for x in _expressions(written)),
        )
        statement = self._statements.setdefault((self._file, node.lineno, node.col_offset), new)
        return self._call(marker(statement.account), node)

    def _between(self, first: Any, body: list[ast.stmt], last: Any) -> list[ast.stmt]:
        guarded = ast.Try(body, [], [], [self._call(last, body[-1])])
        return [self._call(first, body[0]), ast.copy_location(guarded, body[0])]

    def _call(self, function: Any, at: ast.stmt) -> ast.stmt:
        return ast.copy_location(ast.Expr(ast.Call(self._helper(function), [], [])), at)


def _expressions(node: ast.AST) -> Iterator[ast.AST]:
    """All of a statement but its blocks and the insides of its lambdas."""
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.stmt | ast.Lambda):
            yield child
            yield from _expressions(child)


def _suspends(node: ast.AST) -> bool:
    return isinstance(node, ast.Yield | ast.YieldFrom | ast.Await) or bool(getattr(node, "is_async", False))


def _is_formula(node: ast.AST) -> bool:
    return isinstance(node, ast.Lambda) and sum(bool(operator_of(x)) for x in ast.walk(node.body)) > 1


def _is_arithmetic(statement: ast.stmt) -> bool:
    nodes = list(_expressions(statement))
    if any(isinstance(x, ast.Call | ast.MatMult | ast.comprehension) for x in nodes):
        return False
    return any(operator_of(x) and any(map(operator_of, ast.iter_child_nodes(x))) for x in nodes)
