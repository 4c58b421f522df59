"""Nested lists, tuples and dicts, whose leaves are anything else but None."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from copy import copy
from functools import partial
from operator import is_
from typing import Any

MAX_DEPTH = 128
_CONTAINERS = list, tuple, dict

IsLeaf = Callable[[Collection[Any]], bool]  # of a container's items


def deeper(depth: int) -> int:
    """The depth inside one more container."""
    if depth >= MAX_DEPTH:
        raise ValueError(f"lists, tuples and dicts nest at most {MAX_DEPTH} deep, and none may hold itself")
    return depth + 1


def walk(tree: Any, is_leaf: IsLeaf | None = None) -> tuple[list[Any], list[Any]]:
    """Its leaves and its containers, each in the order of the text."""
    found: tuple[list[Any], list[Any]] = [], []
    _walk((tree,), is_leaf, 0, *found)
    return found


def _walk(items: Iterable[Any], is_leaf: IsLeaf | None, depth: int, ends: list[Any], containers: list[Any]) -> None:
    for x in items:
        if issubclass(type(x), _CONTAINERS) and (branches := _branches(x, is_leaf)) is not None:
            containers.append(x)
            _walk(branches, is_leaf, deeper(depth), ends, containers)
        elif x is not None:
            ends.append(x)


def _branches(container: Any, is_leaf: IsLeaf | None) -> Collection[Any] | None:
    branches = container.values() if isinstance(container, dict) else container
    return None if is_leaf and is_leaf(branches) else branches


def leaves(tree: Any, is_leaf: IsLeaf | None = None) -> list[Any]:
    return walk(tree, is_leaf)[0]


def mapped(change: Callable[[Any], Any], tree: Any, is_leaf: IsLeaf | None = None, copies: bool = True) -> Any:
    """Unless it `copies`, a container in which nothing changes is kept."""
    if not issubclass(type(tree), _CONTAINERS) or (old := _branches(tree, is_leaf)) is None:
        return None if tree is None else change(tree)
    new = [mapped(change, branch, is_leaf, copies) for branch in old]
    if not copies and all(map(is_, old, new)):
        return tree
    if isinstance(tree, dict):
        twin = {} if type(tree) is dict else copy(tree)
        twin.update(dict(zip(tree, new, strict=True)))
        return twin
    return getattr(type(tree), "_make", type(tree))(new)


def rebuilt(tree: Any, new_leaves: Iterable[Any]) -> Any:
    return mapped(partial(next, iter(new_leaves)), tree)


def matched(model: Any, tree: Any, name: str) -> list[Any]:
    """What `tree` has in the place of each of the model's leaves. None stands for a whole branch."""
    if model is None or tree is None:
        return [None] * len(leaves(model))
    if not isinstance(model, list | tuple | dict):
        return [tree]
    if isinstance(model, dict) and isinstance(tree, dict) and model.keys() == tree.keys():
        return [leaf for key in model for leaf in matched(model[key], tree[key], name)]
    if isinstance(model, list | tuple) and isinstance(tree, list | tuple) and len(model) == len(tree):
        return [leaf for pair in zip(model, tree, strict=True) for leaf in matched(*pair, name)]
    wanted = f"a dict of {list(model)}" if isinstance(model, dict) else f"a tuple or list of {len(model)}"
    raise ValueError(f"{name}: {wanted} is needed, with a derivative for each, not this {type(tree).__name__}")
