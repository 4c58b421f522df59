"""Questions about syntax trees."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from lazyarr.interop.boundary import names

Definition = ast.FunctionDef | ast.AsyncFunctionDef
Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
Loop = ast.For | ast.AsyncFor | ast.While | Comprehension


def operator_of(node: ast.AST) -> type | None:
    """That of arithmetic or a single comparison."""
    kind: type | None = None
    if isinstance(node, ast.BinOp | ast.UnaryOp):
        kind = type(node.op)
    elif isinstance(node, ast.Compare) and len(node.ops) == 1:
        kind = type(node.ops[0])
    return kind if kind in names.OPERATORS else None


def operands_of(node: ast.AST) -> list[ast.expr]:
    """Of an operator; or the arguments of a call, with any object that it is a method of."""
    if isinstance(node, ast.Call):
        receiver = [node.func.value] if isinstance(node.func, ast.Attribute) else []
        return [*receiver, *node.args, *(keyword.value for keyword in node.keywords)]
    return [child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)]


def is_constant(node: ast.AST) -> bool:
    if isinstance(node, ast.Slice | ast.Tuple) or operator_of(node):
        return all(map(is_constant, operands_of(node)))
    return isinstance(node, ast.Constant)


def root_name(node: ast.AST) -> str | None:
    """The `a` of `a.b.c`."""
    while isinstance(node, ast.Attribute):
        node = node.value
    return node.id if isinstance(node, ast.Name) else None


def last_name(node: ast.AST) -> str | None:
    """The `c` of `a.b.c`."""
    return node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else None


def in_scope(node: ast.AST) -> Iterator[ast.AST]:
    """All below the node, but for the insides of functions and classes."""
    for child in ast.iter_child_nodes(node):
        yield child
        if not isinstance(child, Definition | ast.Lambda | ast.ClassDef):
            yield from in_scope(child)


def parameters_of(function: Definition) -> list[ast.arg]:
    return [*function.args.posonlyargs, *function.args.args, *function.args.kwonlyargs]


def locals_of(function: Definition) -> set[str]:
    nodes = list(in_scope(function))
    bound = {x.id for x in nodes if isinstance(x, ast.Name) and not isinstance(x.ctx, ast.Load)}
    declared = {name for x in nodes if isinstance(x, ast.Global | ast.Nonlocal) for name in x.names}
    return (bound | {x.arg for x in parameters_of(function)}) - declared
