"""A compiled function gets copies of the lists and dicts among its arguments. What it does to them is a part of its
result, and is then done to the caller's own."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from lazyarr import trees


class Edited(NamedTuple):
    """By the place of a container: its new items, and the keys that have gone."""

    result: Any
    edits: dict[int, tuple[dict[Any, Any], list[Any]]]


def called(f: Callable[..., Any], arguments: Any) -> Any:
    """The result; or `Edited`, if a container was changed."""
    (args, options), containers = arguments, _containers(arguments)
    before = list(map(_items, containers))
    result, edits = f(*args, **options), {}
    for place, (old, new) in enumerate(zip(before, map(_items, containers), strict=True)):
        changed = {key: value for key, value in new.items() if key not in old or old[key] is not value}
        if changed or len(new) != len(old):
            edits[place] = changed, [key for key in reversed(old) if key not in new]
    return Edited(result, edits) if edits else result


def applied(edited: Edited, arguments: Any) -> Any:
    containers = _containers(arguments)
    for place, (changed, gone) in edited.edits.items():
        container = containers[place]
        for key in gone:
            del container[key]
        for key, value in changed.items():
            if isinstance(container, list):
                container[key : key + 1] = [value]
            else:
                container[key] = value
    return edited.result


def _containers(tree: Any) -> list[Any]:
    return [x for x in trees.walk(tree)[1] if not isinstance(x, tuple)]


def _items(container: Any) -> dict[Any, Any]:
    return dict(container if isinstance(container, dict) else enumerate(container))
