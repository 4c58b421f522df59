"""Nested lists, tuples and dicts, whose leaves are anything else but None."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from functools import partial
from typing import Any

from lazyarr.core import MAX_DEPTH as MAX_DEPTH
from lazyarr.core import deeper as deeper
from lazyarr.core import mapped as mapped
from lazyarr.core import walk as walk

IsLeaf = Callable[[Collection[Any]], bool]  # of a container's items


def leaves(tree: Any, is_leaf: IsLeaf | None = None) -> list[Any]:
    return walk(tree, is_leaf)[0]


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
