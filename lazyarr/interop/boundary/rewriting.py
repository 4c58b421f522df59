"""Rewrites expressions on arrays so that they can be fused: `a * b + c` becomes `real(step(add, step(mul, a, b), c))`.

The helpers are constants of the code, so no name is added anywhere, and every node keeps its place in the source.
"""

from __future__ import annotations

import ast
import copy
import operator
import warnings
from collections.abc import Callable, Mapping
from types import CodeType, FunctionType
from typing import Any, TypeVar

from lazyarr import core
from lazyarr.interop.boundary import names, steps, syntax
from lazyarr.interop.boundary.evidence import Evidence
from lazyarr.interop.boundary.syntax import Definition, Loop, is_constant, operands_of, operator_of
from lazyarr.interop.boundary.temporaries import temporaries_of

Node = TypeVar("Node", bound=ast.AST)
Pass = Callable[[ast.AST, ast.AST, Callable[[Any], ast.expr]], None]  # takes both trees, and `_Rewriter.helper`

_STEP, _SINGLE_STEP = core.stepper(steps.repeated), core.stepper(steps.single)
_LOOKUP = core.stepper(core.Threshold())  # which starts no lazy work
_AS_WRITTEN = frozenset({"annotation", "returns", "pattern", "type_params"})  # fields that are not run as expressions

# Numba and cloudpickle, among others, read a function's code.
core.show_code_as_written(vars(FunctionType)["__code__"])


def compiled(
    written: Node, namespace: Mapping[str, Any], compiler: Callable[[Node], CodeType], then: Pass | None = None
) -> CodeType:
    """The `namespace` is what the code will find when it starts."""
    as_written = compiler(written)
    try:
        tree = copy.deepcopy(written)
        rewriter = _Rewriter(Evidence(tree, namespace))
        rewriter.visit(tree)
        if then:
            then(written, tree, rewriter.helper)
        if not rewriter.helpers:
            return as_written
        with warnings.catch_warnings(action="ignore"):  # they have just been given
            return _finished(compiler(ast.fix_missing_locations(tree)), as_written, rewriter.helpers)
    except RecursionError:  # Python itself takes deeper expressions, as computer algebra writes them
        return as_written


def _finished(code: CodeType, as_written: CodeType | None, helpers: Mapping[str, Any]) -> CodeType:
    inner = {_place(x): x for x in as_written.co_consts if isinstance(x, CodeType)} if as_written else {}
    constants = []
    for x in code.co_consts:
        if isinstance(x, CodeType):
            x = _finished(x, inner.get(_place(x)), helpers)
        constants.append(helpers.get(x, x) if type(x) is str else x)
    if all(map(operator.is_, constants, code.co_consts)):
        return code
    return code.replace(co_consts=(*constants, *([core.AsWritten(as_written)] if as_written else [])))


def _place(code: CodeType) -> tuple[str, int]:
    return code.co_name, code.co_firstlineno


class _Rewriter:
    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        self.helpers: dict[str, Any] = {}  # by the strings that stand for them until the code is compiled
        self.lazy_statements: set[ast.stmt] = set()  # which assign a temporary
        self.lazy_reads: set[ast.expr] = set()
        self.last_reads: set[ast.expr] = set()
        self.spanned: set[ast.stmt] = set()  # which run while a temporary waits
        self.is_waiting = False  # whether a deferred value may be
        self.runs_once = True

    def visit(self, node: ast.AST) -> None:
        """Rewrite all below a node."""
        if isinstance(node, ast.Lambda) or type(node).__name__ == "TypeAlias":
            return
        if isinstance(node, Definition):
            self._find_temporaries(node)
        outside = self.runs_once, self.is_waiting
        self.runs_once &= not isinstance(node, Definition | Loop)
        for field, child in ast.iter_fields(node):
            if isinstance(node, ast.stmt):
                self.is_waiting = field == "value" and node in self.spanned
            if field == "value" and node in self.lazy_statements:
                setattr(node, field, self._operand(child))
            elif field == "value" and isinstance(node, ast.Assign) and self._is_worth_it(child, node):
                node.value = self._real(child)
            elif field == "target" and node in self.spanned and isinstance(child, ast.Attribute | ast.Subscript):
                self._guard(child)
            elif field not in _AS_WRITTEN:
                setattr(node, field, list(map(self._value, child)) if isinstance(child, list) else self._value(child))
        self.runs_once, self.is_waiting = outside

    def _find_temporaries(self, function: Definition) -> None:
        feeding = {x for node in syntax.in_scope(function) if self._is_fused(node) for x in self._fed_by(node)}
        for temporary in temporaries_of(function, lambda each: self._is_worth_it(each.value, each, least=1)):
            if not feeding.isdisjoint(temporary.reads):
                self.lazy_statements.add(temporary.statements[0])
                self.spanned.update(temporary.statements[1:])
                self.lazy_reads.update(temporary.reads)
                self.last_reads.add(temporary.reads[-1])

    def _is_worth_it(self, node: ast.expr, statement: ast.Assign | None = None, least: int = 2) -> bool:
        """One operation alone has nothing to fuse with. Outside loops and functions, a guess costs nothing."""
        if self._count(node) < least:
            return False
        is_wanted = statement is not None and any(map(self.evidence.is_marked, statement.targets))
        return is_wanted or self.evidence.shows_arrays(node) or (self.runs_once and least > 1)

    def _is_fused(self, node: ast.AST) -> bool:
        if isinstance(node, ast.Call):
            return _is_simple_call(node) and bool(
                self.evidence.fused_name(node) or syntax.last_name(node.func) == "abs"
            )
        return operator_of(node) not in (None, ast.MatMult) and not is_constant(node)

    def _fed_by(self, node: ast.AST) -> list[ast.expr]:
        """The operands, seen through views."""
        fed = []
        for operand in operands_of(node):
            while viewed := _viewed_by(operand):
                operand = viewed
            fed.append(operand)
        return fed

    def _count(self, node: ast.expr) -> int:
        """How many operations could be fused into it."""
        return 1 + sum(map(self._count, self._fed_by(node))) if self._is_fused(node) else 0

    def _value(self, node: Any) -> Any:
        """The node, for a place where it must be real."""
        if not isinstance(node, ast.AST):
            return node
        if not isinstance(node, ast.expr) or not isinstance(getattr(node, "ctx", ast.Load()), ast.Load):
            self.visit(node)
            return node
        if node in self.lazy_reads or self._is_worth_it(node) or (self.is_waiting and self._is_step(node)):
            return self._real(node)
        if isinstance(node, ast.Tuple) and self._is_step(node) and sum(map(self._is_worth_it, node.elts)) > 1:
            return self._operand(node)  # so that they share one plan
        return self._unfused(node)

    def _real(self, node: ast.expr) -> ast.expr:
        was_waiting = self.is_waiting
        call = self._call(core.real_value, node, [self._operand(node)])
        self.is_waiting = was_waiting
        return call

    def _unfused(self, node: ast.expr) -> ast.expr:
        """Anything might run in it, so nothing may wait."""
        was_waiting = self.is_waiting
        if was_waiting and isinstance(node, ast.Starred | ast.FormattedValue):  # which must stay where they stand
            node.value = self._settled(self._value(node.value))
            return node
        only_holds = isinstance(node, ast.Name | ast.Slice | ast.Tuple | ast.List)
        is_harmless = only_holds or is_constant(node) or self._is_of_module(node)
        self.is_waiting &= is_harmless
        self.visit(node)
        self.is_waiting = was_waiting
        return node if is_harmless or not was_waiting else self._settled(node)

    def _settled(self, node: ast.expr) -> ast.expr:
        return ast.copy_location(ast.BoolOp(ast.Or(), [self._call(core.settle, node, []), node]), node)

    def _is_step(self, node: ast.expr) -> bool:
        if isinstance(node, ast.Attribute):
            return not node.attr.startswith("__") and not self._is_of_module(node)  # such a name may be mangled
        if isinstance(node, ast.Call):
            return _is_simple_call(node)
        if isinstance(node, ast.Tuple):
            return any(map(self._is_fused, node.elts)) and not any(
                isinstance(x, ast.Starred | ast.Slice) for x in node.elts
            )
        return isinstance(node, ast.Subscript) or (operator_of(node) is not None and not is_constant(node))

    def _is_of_module(self, node: ast.expr) -> bool:
        return isinstance(node, ast.Attribute) and self.evidence.is_imported(node)

    def _operand(self, node: ast.expr) -> ast.expr:
        """The node, for a place where it may be deferred."""
        if node in self.lazy_reads:
            return self._moved_out(node) if node in self.last_reads else node  # type: ignore[arg-type]
        is_needed = self.is_waiting or isinstance(node, ast.Tuple) or any(map(self._is_fused, ast.walk(node)))
        if not is_needed or not self._is_step(node):
            return self._unfused(node)
        keywords = []
        if isinstance(node, ast.Call):
            parts = self._callee(node.func) + list(map(self._operand, node.args))
            keywords = [ast.keyword(each.arg, self._operand(each.value)) for each in node.keywords]
        elif isinstance(node, ast.Attribute):
            parts = [self.helper(getattr), self._operand(node.value), ast.Constant(node.attr)]
        elif isinstance(node, ast.Subscript):
            parts = [self.helper(operator.getitem), self._operand(node.value), self._value(node.slice)]
        else:
            function = names.OPERATORS.get(operator_of(node) or object, core.packed)
            parts = [self.helper(function), *map(self._operand, operands_of(node))]
        self.is_waiting = True
        step = _LOOKUP if isinstance(node, ast.Attribute | ast.Subscript) else _SINGLE_STEP if self.runs_once else _STEP
        return self._call(step, node, parts, keywords)

    def _moved_out(self, name: ast.Name) -> ast.expr:
        """`(x, x := spent(x))[0]`"""
        cleared = ast.NamedExpr(ast.Name(name.id, ast.Store()), self._call(core.spent, name, [name]))
        pair = ast.Tuple([name, cleared], ast.Load())
        return ast.copy_location(ast.Subscript(pair, ast.Constant(0), ast.Load()), name)

    def _guard(self, target: ast.Attribute | ast.Subscript) -> None:
        """That of an augmented assignment is read before the value, and its owner might run code."""
        self.is_waiting = True
        if isinstance(target, ast.Subscript):
            target.slice = self._value(target.slice)
        target.value = self._call(_LOOKUP, target.value, [self.helper(core.real_value), self._operand(target.value)])

    def _callee(self, node: ast.expr) -> list[ast.expr]:
        if isinstance(node, ast.Attribute) and node.attr in steps.METHODS and not self._is_of_module(node):
            return [self.helper(steps.METHODS[node.attr]), self._operand(node.value)]
        return [self._operand(node)]

    def _call(
        self, helper: Any, at: ast.expr, args: list[ast.expr], keywords: list[ast.keyword] | None = None
    ) -> ast.expr:
        return ast.copy_location(ast.Call(self.helper(helper), args, keywords or []), at)

    def helper(self, helper: Any) -> ast.expr:
        token = f"\0lazyarr {id(helper)}"
        self.helpers[token] = helper
        return ast.Constant(token)


def _is_simple_call(call: ast.Call) -> bool:
    return not any(isinstance(x, ast.Starred) for x in call.args) and all(keyword.arg for keyword in call.keywords)


def _viewed_by(node: ast.expr) -> ast.expr | None:
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in names.VIEW_METHODS:
        return node.func.value
    return (
        node.value
        if isinstance(node, ast.Subscript) or (isinstance(node, ast.Attribute) and node.attr == "T")
        else None
    )
