"""Local variables that only carry a value to the next few statements. Nobody sees them, so they can stay lazy."""

from __future__ import annotations

import ast
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from lazyarr.interop.boundary import syntax
from lazyarr.interop.boundary.syntax import Comprehension, Definition

_LOOKING = "locals vars eval exec breakpoint set_trace _getframe f_locals query evaluate dmatrix dmatrices from_formula"
_LOOKING_AT_LOCALS = frozenset(_LOOKING.split())


class Temporary(NamedTuple):
    statements: Sequence[ast.stmt]  # from its assignment to its last reader
    reads: Sequence[ast.Name]  # in the order in which they are made
    is_last_value: bool  # of its variable, which no later statement can read


def temporaries_of(function: Definition, may_be_lazy: Callable[[ast.Assign], bool]) -> list[Temporary]:
    private = _private_names(function)
    found = {
        statement: temporary
        for block in _blocks(function)
        for start, statement in enumerate(block)
        if isinstance(statement, ast.Assign) and _name_set_by(statement) in private and may_be_lazy(statement)
        if (temporary := _followed(block[start:]))
    }
    # A variable is closed if each read of it follows one of these assignments directly.
    unexplained = Counter(x.id for x in syntax.in_scope(function) if isinstance(x, ast.Name) and _reads(x))
    unexplained.update(x.target.id for x in syntax.in_scope(function) if _updates_name(x))  # type: ignore[attr-defined]
    unexplained.subtract(read.id for temporary in found.values() for read in temporary.reads)
    catches = any(isinstance(x, ast.Try | ast.TryStar | ast.With | ast.AsyncWith) for x in syntax.in_scope(function))
    return [
        temporary
        for statement, temporary in found.items()
        if not unexplained[_name_set_by(statement) or ""] or (temporary.is_last_value and not catches)
    ]


def _private_names(function: Definition) -> set[str]:
    """Not those of inner scopes, nor any in a string, as `df.query` and `numexpr` find a caller's variables."""
    seen: set[str] = set()
    for node in syntax.in_scope(function):
        if syntax.last_name(node) in _LOOKING_AT_LOCALS:
            return set()
        if isinstance(node, Definition | ast.Lambda | ast.ClassDef | Comprehension):
            seen |= {x.id for x in ast.walk(node) if isinstance(x, ast.Name)}
        elif isinstance(node, ast.NamedExpr):
            seen.add(node.target.id)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and not _is_docstring(node, function):
            seen.update(re.findall(r"\w+", node.value))
    return syntax.locals_of(function) - seen


def _followed(statements: Sequence[ast.stmt]) -> Temporary | None:
    """The reads of what the first statement assigns, up to the end of the straight line."""
    name, end = _name_set_by(statements[0]), 0
    reads: list[Any] = []
    for place, statement in enumerate(statements[1:], 1):
        value = getattr(statement, "value", None)
        if not isinstance(statement, ast.Assign | ast.AugAssign | ast.Return | ast.Expr) or value is None:
            break
        mentions = [x for x in syntax.in_scope(statement) if isinstance(x, ast.Name) and x.id == name]
        found = [x for x in (value, *syntax.in_scope(value)) if x in mentions]
        is_set = isinstance(statement, ast.Assign) and _sets_only_names(statement) and len(mentions) > len(found)
        is_out_of_order = any(isinstance(x, ast.Dict | ast.Starred) for x in ast.walk(value))
        if (len(mentions) > len(found) and not is_set) or (found and is_out_of_order):
            break
        if found:
            reads, end = [*reads, *found], place
        if is_set or isinstance(statement, ast.Return):
            return Temporary(statements[: end + 1], reads, True) if reads else None
        if not isinstance(statement, ast.Assign) or not _sets_only_names(statement):
            break  # it may write to an array
    return Temporary(statements[: end + 1], reads, False) if reads else None


def _blocks(function: Definition) -> Iterator[list[ast.stmt]]:
    yield function.body
    for node in syntax.in_scope(function):
        if not isinstance(node, Definition | ast.ClassDef | ast.expr):
            yield from (getattr(node, field, []) for field in ("body", "orelse", "finalbody"))


def _name_set_by(statement: ast.stmt) -> str | None:
    targets = statement.targets if isinstance(statement, ast.Assign) else []
    return targets[0].id if len(targets) == 1 and isinstance(targets[0], ast.Name) else None


def _sets_only_names(statement: ast.Assign) -> bool:
    """Unpacking would run an iterator, unless the items are written out."""
    is_written_out = isinstance(statement.value, ast.Tuple)
    parts = (
        x
        for each in statement.targets
        for x in (each.elts if is_written_out and isinstance(each, ast.Tuple) else [each])
    )
    return all(isinstance(x, ast.Name) for x in parts)


def _reads(name: ast.Name) -> bool:
    return not isinstance(name.ctx, ast.Store)


def _updates_name(node: ast.AST) -> bool:
    return isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name)


def _is_docstring(node: ast.Constant, function: Definition) -> bool:
    return isinstance(function.body[0], ast.Expr) and function.body[0].value is node
