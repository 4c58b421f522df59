"""From patterns and paths to the items of a run, each with its name."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from lazyarr.io.files.paths import local
from lazyarr.io.files.zarr_metadata import is_array as is_zarr_array

_WILDCARDS = re.compile(r"(\*\*/|[*?]+|\[[^\]/]+\])")


class Item(NamedTuple):
    """`name` is the first input's path below the pattern's folder, without its suffix.

    The inputs go to the function by position, or by `keywords`. One that lacks a partner has a `fault`.
    """

    name: str
    paths: tuple[Path, ...]
    keywords: tuple[str, ...] = ()
    fault: str | None = None


class _Match(NamedTuple):
    path: Path
    name: str
    key: object  # equal for partners


def find(inputs: Any, output: Path | None = None) -> list[Item]:
    """Nothing below `output` is an input, unless the inputs' own folder is there too."""
    keywords = tuple(inputs) if isinstance(inputs, Mapping) else ()
    columns = list(inputs.values()) if keywords else list(inputs) if isinstance(inputs, tuple) else [inputs]
    if len(columns) == 1 and not _is_path(columns[0]) and isinstance(columns[0], Iterable):
        rows = columns[0] = list(columns[0])
        if rows and all(isinstance(row, tuple | list) and len(row) == len(rows[0]) for row in rows):
            columns = list(map(list, zip(*rows, strict=True)))
    if not columns:
        raise ValueError("Pipeline: there are no inputs")
    found = [_matches(column, output) for column in columns]
    if len(found) == 1:
        items = [Item(match.name, (match.path,), keywords) for match in found[0]]
    else:
        items = _paired(found, columns, keywords)
    owners: dict[str, Item] = {}
    for item in items:
        if (other := owners.setdefault(item.name, item)) is not item:
            raise ValueError(f"Pipeline: {other.paths[0]} and {item.paths[0]} would share the output {item.name!r}")
    return [item._replace(paths=tuple(map(_absolute, item.paths))) for item in items]


def _absolute(path: Path) -> Path:
    """With its own name, even if it is a link."""
    return Path(os.path.realpath(path.parent), path.name)


def _is_path(x: Any) -> bool:
    return isinstance(x, str | os.PathLike)


def _paired(found: list[list[_Match]], columns: list[Any], keywords: tuple[str, ...]) -> list[Item]:
    """Patterns pair by what their wildcards match, and lists by position."""
    by_position = not all(map(_is_path, columns)) or all(len(each) == 1 and each[0].key is None for each in found)
    if by_position and len(set(map(len, found))) > 1:
        raise ValueError(f"Pipeline: paired lists must be of one length, not {list(map(len, found))}")
    tables: list[dict[object, _Match]] = [{} for _ in found]
    for table, matches in zip(tables, found, strict=True):
        for place, match in enumerate(matches):
            if (other := table.setdefault(place if by_position else match.key, match)) is not match:
                raise ValueError(f"Pipeline: {other.path} and {match.path} would have the same partner")
    items = []
    for key in {key: None for table in tables for key in table}:
        partners = [table[key] for table in tables if key in table]
        lacking = next((column for column, table in zip(columns, tables, strict=True) if key not in table), None)
        fault = lacking and f"{partners[0].path} has no partner in {os.fspath(lacking)}"
        items.append(Item(partners[0].name, tuple([each.path for each in partners]), keywords, fault))
    if all(item.fault for item in items):
        raise ValueError(f"Pipeline: no input has a partner; {items[0].fault}")
    return items


def _matches(given: Any, output: Path | None) -> list[_Match]:
    if not _is_path(given):
        paths = list(given) if isinstance(given, Iterable) else [given]
        if not paths or not all(map(_is_path, paths)):
            raise (TypeError if paths else ValueError)("Pipeline: inputs are a pattern, a folder or a list of paths")
        for path in (Path(local("Pipeline", each)) for each in paths):
            if (path.is_dir() and not is_zarr_array(path)) or (not path.exists() and "*" in str(path)):
                raise ValueError(f"Pipeline: a list holds files, but {path} is a folder or a pattern; give that alone")
        absolute = [Path(os.path.abspath(path)) for path in paths]
        home = Path(os.path.commonpath([path.parent for path in absolute]))
        return [_Match(path, _name(path.relative_to(home)), None) for path in absolute]
    whole = Path(local("Pipeline", given)).expanduser()
    if whole.is_file() or is_zarr_array(whole):
        return [_Match(whole, whole.stem, None)]
    # What exists is no pattern, whatever brackets its name has.
    home = next(folder for folder in (whole, *whole.parents) if folder.is_dir())
    pattern = whole.relative_to(home).as_posix() if home != whole else "**/*"
    paths = _expanded(home, pattern, output)
    if not paths:
        raise FileNotFoundError(f"Pipeline: no file matches {os.fspath(given)}")
    return [_Match(home / path, _name(path), _key(path, pattern)) for path in paths]


def _expanded(home: Path, pattern: str, output: Path | None) -> list[Path]:
    """Files and Zarr arrays, but not what is inside those."""
    paths = sorted(map(Path, set(glob.glob(pattern, root_dir=home, recursive=True))))
    if output is not None and output.resolve().is_relative_to(home.resolve()) and output.resolve() != home.resolve():
        below = output.resolve().relative_to(home.resolve())
        paths = [path for path in paths if not path.is_relative_to(below)]
    folders = {path for path in paths if (home / path).is_dir()}
    arrays = {path for path in folders.union(*(path.parents for path in paths)) if is_zarr_array(home / path)}
    return [path for path in paths if arrays.isdisjoint(path.parents) and (path in arrays or path not in folders)]


def _name(path: Path) -> str:
    return path.with_suffix("").as_posix()


def _key(path: Path, pattern: str) -> object:
    """What the wildcards match. A suffix that one of them matched does not count."""
    first, *rest = _WILDCARDS.split(pattern)
    pairs = zip(rest[::2], rest[1::2], strict=True)
    expression = re.escape(first) + "".join(_as_group(wildcard) + re.escape(text) for wildcard, text in pairs)
    text = path.as_posix()
    match = re.fullmatch(expression, text, re.DOTALL)
    parts = [part for group in (match.groups("") if match else [text]) for part in group.split("/") if part]
    return (*parts[:-1], os.path.splitext(parts[-1])[0]) if parts and rest and not rest[-1] else tuple(parts)


def _as_group(wildcard: str) -> str:
    if wildcard.startswith("**"):
        return "(.*/)?" if wildcard.endswith("/") else "(.*)"
    return "([^/]*)" if "*" in wildcard else f"([^/]{{{len(wildcard) if wildcard[0] == '?' else 1}}})"
