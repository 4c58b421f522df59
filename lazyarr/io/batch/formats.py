"""Reads an item's files and writes its results."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy

from lazyarr import trees
from lazyarr.graph import evaluation
from lazyarr.graph.arguments import is_held
from lazyarr.graph.array import Array
from lazyarr.graph.conversion import array, borrow
from lazyarr.io.files import hidden, images, replacing
from lazyarr.io.files.downloads import Copies
from lazyarr.io.files.loading import load, naming
from lazyarr.io.files.paths import Place
from lazyarr.io.files.saving import save
from lazyarr.runtime.sources import is_streamed

EAGER_BYTES = 64 << 20  # a larger file is read in pieces, as it is computed with
OWN_SUFFIXES = ".npy", ".zarr"


def is_picture(path: Place) -> bool:
    return path.suffix.lower() not in (*OWN_SUFFIXES, ".npz") and not path.is_dir()


def read(path: Place, is_limited: bool) -> Any:
    """Under a memory limit, whatever can be is read in pieces."""
    if path.suffix.lower() in OWN_SUFFIXES or path.is_dir():
        if not is_limited and _is_small_file(path):
            return load(path)
        x = load(path, "c")
        return x.eval() if isinstance(x, Array) and x.nbytes <= EAGER_BYTES and not is_limited else x
    if path.suffix.lower() == ".npz":
        with naming(path), path.open("rb") as file, numpy.load(file) as archive:
            return lazily(dict(archive), copies=False)
    with closing(Copies([path])) as copies:
        return lazily(images.read(copies.paths[0]), copies=False)


def _is_small_file(path: Place) -> bool:
    if isinstance(path, Path):
        return path.is_file() and path.stat().st_size <= EAGER_BYTES
    return path.suffix != ".zarr" and (version := path.version()) is not None and version.size <= EAGER_BYTES


def read_small_sources(tree: Any) -> None:
    arrays = [x for x in trees.leaves(tree) if isinstance(x, Array) and x.nbytes <= EAGER_BYTES]
    if streamed := [x for x in arrays if is_streamed(x._cell.node)]:
        evaluation.eval(streamed)


def lazily(tree: Any, copies: bool = True) -> Any:
    """With lazy arrays for NumPy's, which it copies unless told not to."""

    def converted(leaf: Any) -> Any:
        if isinstance(leaf, Array):
            return leaf.copy("K")
        if type(leaf) not in (numpy.ndarray, numpy.memmap):
            is_data = hasattr(leaf, "__array__") or isinstance(leaf, bytearray)  # a masked array, a series
            return leaf.copy() if is_data and copies and hasattr(leaf, "copy") else leaf
        return (array if copies else borrow)(leaf) if is_held(leaf.dtype) else leaf.copy()

    return trees.rebuilt(tree, map(converted, trees.leaves(tree)))


def eagerly(tree: Any, memory_limit: int | None) -> Any:
    """With NumPy's arrays, which are the caller's own, for lazy ones."""
    leaves = trees.leaves(tree)
    evaluation.eval([x for x in leaves if isinstance(x, Array)], memory_limit=memory_limit)
    return trees.rebuilt(tree, [evaluation.to_own(x) if isinstance(x, Array) else x for x in leaves])


def outputs_of(result: Any, name: str, suffix: str) -> dict[str, Any]:
    """Each value by its path in the output folder. Those of a dict or a tuple go to a folder each."""
    if result is None or (isinstance(result, dict | tuple) and not result):
        raise TypeError("the function returned nothing")
    if not isinstance(result, dict | tuple):
        return {name + suffix: result}
    by_key = {str(key): value for key, value in (result.items() if isinstance(result, dict) else enumerate(result))}
    for key in by_key:
        if Path(key).name != key or key[:1] in ("", ".") or len(by_key) < len(result):
            raise ValueError(f"the result's key {key!r} cannot be the name of a folder of its own")
    return {f"{key}/{name}{suffix}": value for key, value in by_key.items()}


def check_suffix(suffix: str) -> None:
    """For a run without a writer."""
    if suffix not in OWN_SUFFIXES:
        images.check_suffix(suffix)


def write(
    values: dict[Place, Any],
    writer: Callable[..., Any] | None,
    memory_limit: int | None,
    claim: Callable[[Place], bool],
) -> list[Place]:
    """Gives the paths that were written, which a writer may choose within each folder.

    `claim` raises for a path that must not be written, and says whether an earlier run wrote it.
    """
    for path, value in values.items():
        if writer is None and isinstance(value, dict):
            raise TypeError(f"a dict inside the result cannot be written to {path.name}; give a writer")
        path.parent.mkdir(parents=True, exist_ok=True)
    if writer is None and all(path.suffix in OWN_SUFFIXES for path in values):
        for path in values:
            claim(path)
        save(values, memory_limit=memory_limit, allow_pickle=False)
        return list(values)
    writer = writer or images.write
    written = []
    for path, value in zip(values, eagerly(list(values.values()), memory_limit), strict=True):
        with hidden.drafts(path.parent) as folder:
            writer(folder / path.name, value)
            drafts = {draft: claim(path.parent / draft.name) for draft in sorted(folder.iterdir())}
            if not drafts:
                raise ValueError(f"the writer wrote nothing at the path that it was given for {path}")
            for draft, is_ours in drafts.items():
                replacing.publish(draft, path.parent / draft.name, is_ours)
                written.append(path.parent / draft.name)
    return written
