"""Which expressions of a module look like work on arrays.

A rewritten operation costs about as much again as one on Python's numbers, so only those are rewritten that show some
sign of arrays. A wrong guess costs time, and never changes what is computed.
"""

from __future__ import annotations

import ast
import sys
from collections import defaultdict
from collections.abc import Mapping
from enum import IntEnum
from types import ModuleType
from typing import Any, NamedTuple

import numpy

from lazyarr.interop.boundary import names, syntax
from lazyarr.interop.boundary.syntax import Definition, Loop, last_name, operands_of, operator_of, root_name

_OF_ARRAYS = frozenset({"T", "shape", "ndim", "astype", "reshape", "ravel", "flatten"})  # attributes
_MAKING = """
    zeros ones empty full zeros_like ones_like empty_like full_like arange linspace logspace eye identity meshgrid
    indices mgrid ogrid array asarray stack vstack hstack column_stack concatenate load loadtxt genfromtxt fromfile
    frombuffer outer roll pad tile repeat diff gradient cumsum to_numpy astype reshape ravel flatten
"""
_MAKERS = frozenset(_MAKING.split())


class Sign(IntEnum):
    NONE = 0
    WEAK = 1  # from a library, which may as well give a number: it counts only where that call's cost hides ours
    STRONG = 2


class Place(NamedTuple):
    scope: ast.AST  # a function, or the module
    loop: ast.AST  # the innermost one in that, or else the scope


class Evidence:
    """It follows assignments, and calls of the module's own functions, in no order. Attributes go by their names."""

    def __init__(self, module: ast.AST, namespace: Mapping[str, Any]) -> None:
        self.module = module
        self.packages = {name: package for name, x in namespace.items() if (package := _package_of(x))}
        self.places: dict[ast.AST, Place] = {}
        self.locals: dict[ast.AST, set[str]] = {module: set()}
        self.functions: dict[str, list[Definition]] = defaultdict(list)
        self.strong: set[Any] = {(module, name) for name, x in namespace.items() if type(x) is numpy.ndarray}
        self.weak: set[Any] = set()
        self._survey(module, Place(module, module))
        known = -1
        while known < (known := len(self.strong) + len(self.weak)):
            for node in self.places:
                self._learn_from(node)

    def shows_arrays(self, node: ast.expr) -> bool:
        """Whether the expression, or any operand in it, may be an array."""
        if self.sign(node) or self.fused_name(node):
            return True
        return bool(operator_of(node)) and any(map(self.shows_arrays, operands_of(node)))

    def is_marked(self, target: ast.expr) -> bool:
        return isinstance(target, ast.Name) and bool(self.sign(target))

    def is_imported(self, node: ast.AST) -> bool:
        name = root_name(node)
        return name in self.packages and self._variable(name, node)[0] is self.module

    def fused_name(self, node: ast.AST) -> str | None:
        """That of a call which may be one of NumPy's that fuse."""
        if not isinstance(node, ast.Call):
            return None
        name = last_name(node.func)
        if self.is_imported(node.func):
            is_numpys = self.packages[root_name(node.func) or ""] == "numpy"
        else:
            is_numpys = isinstance(node.func, ast.Attribute) and name not in _ALSO_OF_OTHERS
        return name if is_numpys and name in _FUSED else None

    def sign(self, node: ast.AST) -> Sign:
        """That its value is an array, or holds some."""
        if isinstance(node, ast.Name):
            return self._sign_of(self._variable(node.id, node), node)
        if isinstance(node, ast.Attribute):
            if node.attr in ("real", "imag"):
                return self.sign(node.value)
            return Sign.STRONG if node.attr in ("T", "values") else self._sign_of(node.attr, node)
        if isinstance(node, ast.Subscript):
            if _has_axes(node.slice):
                return Sign.STRONG
            is_whole = isinstance(node.slice, ast.Slice) or isinstance(getattr(node.slice, "value", None), str)
            return self.sign(node.value if is_whole else node.slice)
        if isinstance(node, ast.Call):
            return self._sign_of_call(node)
        if operator_of(node) is ast.MatMult:
            return Sign.WEAK
        if operator_of(node) or isinstance(node, ast.IfExp | ast.Tuple):
            return max(map(self.sign, operands_of(node)), default=Sign.NONE)
        return Sign.NONE

    def _sign_of_call(self, call: ast.Call) -> Sign:
        name, keywords = last_name(call.func), {keyword.arg for keyword in call.keywords}
        is_method = isinstance(call.func, ast.Attribute) and not self.is_imported(call.func)
        if name in self.functions and not self.is_imported(call.func):
            return max(self._sign_of((function, "return"), call) for function in self.functions[name])
        if name in names.REDUCTIONS and self.fused_name(call):
            has_axis = "axis" in keywords or len(call.args) > (not is_method)
            return Sign.STRONG if has_axis else Sign.NONE
        if name in names.MAPS and (self.fused_name(call) or name == "abs"):
            return max([Sign(bool(self.fused_name(call))), *map(self.sign, operands_of(call))])
        if not is_method and not self._is_library(root_name(call.func)):
            return Sign.NONE
        if name in _MAKERS or "size" in keywords:
            return Sign.STRONG
        if not is_method:
            return Sign.WEAK
        assert isinstance(call.func, ast.Attribute)
        receiver = call.func.value
        if name in ("item", "tolist"):
            return Sign.NONE
        is_libraries = isinstance(receiver, ast.Name | ast.Attribute) and self._is_weak_anywhere(receiver)
        return self.sign(receiver) if name == "copy" else min(Sign.WEAK, max(self.sign(receiver), Sign(is_libraries)))

    def _learn_from(self, node: ast.AST) -> None:
        if isinstance(node, ast.Assign):
            for target in node.targets:
                self._assign(target, node.value)
        elif isinstance(node, ast.AugAssign | ast.AnnAssign | ast.NamedExpr) and node.value:
            self._assign(node.target, node.value)
        elif isinstance(node, ast.Return) and node.value:
            self._note((self.places[node].scope, "return"), self.sign(node.value), None)
        elif isinstance(node, ast.arg) and node.annotation and "array" in ast.unparse(node.annotation).lower():
            self._note((self.places[node].scope, node.arg), Sign.STRONG, None)
        elif (isinstance(node, ast.Attribute) and node.attr in _OF_ARRAYS and not self.is_imported(node)) or (
            isinstance(node, ast.Subscript) and _has_axes(node.slice)
        ):
            self._mark(node.value, Sign.STRONG)
        elif operator_of(node) in (ast.Sub, ast.Div, ast.Pow):  # which no list or string has
            for operand in operands_of(node):
                if isinstance(operand, ast.Subscript) and isinstance(operand.slice, ast.Slice):
                    self._mark(operand.value, Sign.STRONG)
        elif isinstance(node, ast.Call):
            self._learn_from_call(node)

    def _learn_from_call(self, call: ast.Call) -> None:
        name = self.fused_name(call)
        operands = operands_of(call)[self.is_imported(call.func) and isinstance(call.func, ast.Attribute) :]
        if name and operands:
            self._mark(operands[0], Sign.STRONG if name in names.REDUCTIONS else Sign.WEAK)
        for function in self.functions.get(last_name(call.func) or "", ()):
            parameters = [each.arg for each in syntax.parameters_of(function)]
            by_position = zip(parameters[parameters[:1] in (["self"], ["cls"]) :], call.args, strict=False)
            for parameter, argument in (*by_position, *((each.arg, each.value) for each in call.keywords)):
                self._note((function, parameter), self.sign(argument), function)

    def _assign(self, target: ast.expr, value: ast.expr) -> None:
        if not isinstance(target, ast.Tuple | ast.List):
            return self._mark(target, self.sign(value))
        is_paired = isinstance(value, ast.Tuple) and len(value.elts) == len(target.elts)
        for part, source in zip(
            target.elts, operands_of(value) if is_paired else [value] * len(target.elts), strict=True
        ):
            self._assign(part, source)
        return None

    def _mark(self, node: ast.expr, sign: Sign) -> None:
        """Of arithmetic, any operand may be the array."""
        if isinstance(node, ast.Name):
            self._note(self._variable(node.id, node), sign, self.places[node].loop)
        elif isinstance(node, ast.Attribute) and not self.is_imported(node):
            self._note(node.attr, sign, self.places[node].loop)
        elif operator_of(node):
            for operand in operands_of(node):
                self._mark(operand, min(sign, Sign.WEAK))

    def _note(self, variable: Any, sign: Sign, loop: ast.AST | None) -> None:
        """A weak sign holds in that loop; with none, wherever the variable is read."""
        if sign is Sign.STRONG:
            self.strong.add(variable)
        elif sign:
            self.weak |= {(variable, loop), (variable, "somewhere")}

    def _sign_of(self, variable: Any, node: ast.AST) -> Sign:
        if variable in self.strong:
            return Sign.STRONG
        return Sign((variable, self.places[node].loop) in self.weak or (variable, None) in self.weak)

    def _is_weak_anywhere(self, node: ast.Name | ast.Attribute) -> bool:
        variable = self._variable(node.id, node) if isinstance(node, ast.Name) else node.attr
        return (variable, "somewhere") in self.weak

    def _variable(self, name: str | None, node: ast.AST) -> tuple[ast.AST, str | None]:
        scope = self.places[node].scope
        while scope is not self.module and name not in self.locals[scope]:
            scope = self.places[scope].scope
        return scope, name

    def _is_library(self, name: str | None) -> bool:
        return name in self.packages and self.packages[name] not in sys.stdlib_module_names

    def _survey(self, node: ast.AST, place: Place) -> None:
        self.places[node] = place
        if isinstance(node, Definition):
            self.functions[node.name].append(node)
            self.locals[node], place = syntax.locals_of(node), Place(node, node)
        elif isinstance(node, ast.ClassDef):
            for method in node.body:
                if isinstance(method, Definition) and method.name == "__init__":
                    self.functions[node.name].append(method)
        elif isinstance(node, Loop):
            place = Place(place.scope, node)
        elif isinstance(node, ast.Import):
            self.packages |= {x.asname or _top(x.name): _top(x.name) for x in node.names}
        elif isinstance(node, ast.ImportFrom):
            package = _top(node.module or ".")
            everything = numpy.__all__ if package == "numpy" and node.names[0].name == "*" else ()
            self.packages |= dict.fromkeys([*everything, *(x.asname or x.name for x in node.names)], package)
        for child in ast.iter_child_nodes(node):
            self._survey(child, place)


_FUSED = names.FUSED_FUNCTIONS | names.FUSED_METHODS | names.REDUCTIONS
_ALSO_OF_OTHERS = frozenset({"add", "subtract"})  # methods of sets and counters


def _top(module: str) -> str:
    return module.partition(".")[0]


def _package_of(x: object) -> str | None:
    """That of a module or a function which a notebook has imported."""
    if type(x) is ModuleType:
        return _top(x.__name__)
    return "numpy" if type(x) in (numpy.ufunc, type(numpy.sum)) else None


def _has_axes(key: ast.expr) -> bool:
    """As in `[:, 0]` and `[None, i]`, which only arrays take."""
    parts = key.elts if isinstance(key, ast.Tuple) else []
    return any(isinstance(x, ast.Slice) or (isinstance(x, ast.Constant) and x.value in (None, ...)) for x in parts)
