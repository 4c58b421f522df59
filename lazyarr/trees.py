"""Nested lists, tuples and dicts, whose leaves are anything else but None."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from copy import copy
from typing import Any

MAX_DEPTH = 128


def deeper(depth: int) -> int:
    """The depth inside one more container."""
    if depth >= MAX_DEPTH:
        raise ValueError(f"lists, tuples and dicts nest at most {MAX_DEPTH} deep, and none may hold itself")
    return depth + 1


def leaves(tree: Any, depth: int = 0) -> list[Any]:
    if isinstance(tree, list | tuple | dict):
        branches, inner = tree.values() if isinstance(tree, dict) else tree, deeper(depth)
        return [leaf for branch in branches for leaf in leaves(branch, inner)]
    return [] if tree is None else [tree]


def rebuilt(tree: Any, new_leaves: Iterable[Any]) -> Any:
    return _rebuilt(tree, iter(new_leaves))


def _rebuilt(tree: Any, new: Iterator[Any]) -> Any:
    if isinstance(tree, dict):
        twin = copy(tree)
        twin.update({key: _rebuilt(branch, new) for key, branch in tree.items()})
        return twin
    if isinstance(tree, list | tuple):
        return getattr(type(tree), "_make", type(tree))([_rebuilt(branch, new) for branch in tree])
    return None if tree is None else next(new)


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
