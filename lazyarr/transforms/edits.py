"""A compiled function gets copies of the lists and dicts among its arguments. What it does to them is a part of its
result, and is then done to the caller's own."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from lazyarr import trees


class Edited(NamedTuple):
    """By the place of a container: its new items, and all of its keys in order if those have changed."""

    result: Any
    edits: dict[int, tuple[dict[Any, Any], list[Any] | None]]


def with_repeats(original: Any, copy: Any, firsts: dict[int, Any]) -> Any:
    """The copy, with one list or dict in all the places where the original has one. `firsts` has those, by `id`."""
    if isinstance(original, tuple):
        items = [with_repeats(*pair, firsts) for pair in zip(original, copy, strict=True)]
        return getattr(type(copy), "_make", type(copy))(items)
    if isinstance(original, list | dict):
        if (first := firsts.setdefault(id(original), copy)) is not copy:
            return first
        for key, item in _items(original).items():
            copy[key] = with_repeats(item, copy[key], firsts)
    return copy


def called(f: Callable[..., Any], arguments: Any) -> Any:
    """The result; or `Edited`, if a container was changed."""
    (args, options), containers = arguments, _containers(arguments)
    before = list(map(_items, containers))
    result, edits = f(*args, **options), {}
    for place, (old, new) in enumerate(zip(before, map(_items, containers), strict=True)):
        changed = {key: value for key, value in new.items() if key not in old or old[key] is not value}
        keys = None if [*new] == [*old] else [*new]
        if changed or keys is not None:
            edits[place] = changed, keys
    return Edited(result, edits) if edits else result


def applied(edited: Edited, arguments: Any) -> Any:
    containers = _containers(arguments)
    for place, (changed, keys) in edited.edits.items():
        container = containers[place]
        if keys is None:
            for key, value in changed.items():
                container[key] = value
            continue
        items = {key: changed[key] if key in changed else container[key] for key in keys}
        container.clear()
        container.extend(items.values()) if isinstance(container, list) else container.update(items)
    return edited.result


def _containers(tree: Any) -> list[Any]:
    return [x for x in trees.walk(tree)[1] if not isinstance(x, tuple)]


def _items(container: Any) -> dict[Any, Any]:
    return dict(container if isinstance(container, dict) else enumerate(container))
