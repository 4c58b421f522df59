"""`save`: NumPy's, in pieces that fit, to files that appear whole or not at all."""

from __future__ import annotations

import errno
import os
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy

from lazyarr import system
from lazyarr.core import Node
from lazyarr.core.callers import caller
from lazyarr.devices.interrupts import atomic, uninterrupted
from lazyarr.graph import evaluation, tape
from lazyarr.graph.array import Array
from lazyarr.graph.layout import is_fortran
from lazyarr.graph.recording import node_of
from lazyarr.interop import fallback
from lazyarr.io.files import paths, zarr_metadata
from lazyarr.io.files.paths import Place
from lazyarr.ops.chunks import named_sizes
from lazyarr.runtime import limits
from lazyarr.runtime.runner import OverLimit
from lazyarr.runtime.sources import Sink, is_streamed
from lazyarr.scheduler.boxes import all_of
from lazyarr.scheduler.table import format_bytes

if TYPE_CHECKING:
    from lazyarr.io.cluster import Cluster
    from lazyarr.io.files.uploads import Upload
    from lazyarr.io.files.urls import Url

WHOLE_BYTES = 64 << 20  # up to here, what reads no file is evaluated as usual, and then written

_NOT_GIVEN: Any = object()


class _Output(NamedTuple):
    """`labels` is the `DataArray` that the value came in, if any."""

    path: Place
    is_zarr: bool
    value: Any
    labels: Any


class _Draft(NamedTuple):
    """Where an output's values are written. `moves` then take them, and any coordinates, to their places.

    The chunks for a URL go to their own `folder`, within that of the `upload`.
    """

    output: _Output
    path: Path
    zarr_options: dict[str, Any]
    moves: list[tuple[Path, Place]]
    upload: Upload | None = None
    folder: Place | None = None


def save(
    file: Any = None,
    arr: Any = _NOT_GIVEN,
    memory_limit: int | str | None = None,
    client: Any = None,
    *,
    allow_pickle: bool = True,
    path: Any = None,
    x: Any = _NOT_GIVEN,
    storage_options: Mapping[str, Any] | None = None,
    **zarr_options: Any,
) -> None:
    """NumPy's `save`, which also writes Zarr, to a path in or ending in ".zarr". A file appears whole or not at all.

    - `file`, `arr`: also named `path` and `x`. Several arrays share their passes: give a dict by path, or a list of
      paths and a list of arrays. A `DataArray` keeps its names, coordinates and attributes in Zarr.
    - `memory_limit`: as for `eval`. The work is cut into pieces that fit. A bool here is NumPy's `allow_pickle`.
    - `client`: a `distributed.Client` to run the pieces on.
    - `storage_options`: obstore's for a path that is a URL, such as the endpoint and the credentials.
    - `zarr_options`: such as `chunks`, `shards`, `compressors` and `zarr_format`, for `zarr.create_array`.
    """
    file, arr = path if file is None else file, x if arr is _NOT_GIVEN else arr
    if isinstance(memory_limit, bool):  # NumPy's third argument
        allow_pickle = memory_limit
        memory_limit = None
    limit = None if memory_limit is None else limits.byte_count("save: memory_limit", memory_limit)
    zarr_options.pop("fix_imports", None)
    if hasattr(file, "write") and arr is not _NOT_GIVEN and not zarr_options and client is None:
        evaluation.eval([arr] if isinstance(arr, Array) else [], memory_limit=limit)
        fallback.call(numpy.save, (file, arr, allow_pickle), {})
        return
    outputs = [_output(*pair, storage_options) for pair in _pairs(file, arr)]
    if len(outputs) > 1 and _share_a_path(outputs):
        raise ValueError("save: two arrays would be written to one path")
    if zarr_options and not any(output.is_zarr for output in outputs):
        raise TypeError(f"save: {', '.join(zarr_options)} is no option for a .npy file")
    tape.note_read([output.value._cell.node for output in outputs if isinstance(output.value, Array)], "save")
    cluster = cast("Cluster | None", limits.cluster.get())
    if client is not None:
        from lazyarr.io.cluster import Cluster

        cluster = Cluster("save", client)
    cluster = cluster.beside(outputs[0].path.parent) if cluster and outputs else None
    with atomic():
        _write(outputs, limit, cluster, allow_pickle, zarr_options)


def _pairs(file: Any, arr: Any) -> list[tuple[Any, Any]]:
    if isinstance(file, Mapping) != (arr is _NOT_GIVEN):
        raise TypeError("save: takes a path and an array, a list of each, or a dict of arrays by path")
    if not isinstance(file, list | tuple):
        return list(file.items()) if isinstance(file, Mapping) else [(file, arr)]
    if not isinstance(arr, list | tuple) or len(arr) != len(file):
        raise ValueError(f"save: {len(file)} paths need a list of as many arrays")
    return list(zip(file, arr, strict=True))


def _output(file: Any, value: Any, storage_options: paths.StorageOptions) -> _Output:
    if not paths.is_place(file):
        raise TypeError(f"save: a path is needed, not {type(file).__name__}")
    path = paths.writable("save", file, storage_options)
    is_zarr = not str(path).endswith(".npy") and (
        any(part.endswith(".zarr") for part in path.parts)
        or zarr_metadata.is_array(path)
        or zarr_metadata.is_group((Path(os.path.abspath(path)) if isinstance(path, Path) else path).parent)
    )
    if not is_zarr and not str(path).endswith(".npy"):  # to the text, as NumPy adds it
        is_folder = isinstance(file, str | bytes | os.PathLike) and os.fsdecode(file).endswith(("/", "/."))
        path = path / ".npy" if is_folder else path.parent / f"{path.name}.npy"
    labels: Any = value if isinstance(value, getattr(sys.modules.get("xarray"), "DataArray", ())) else None
    value = value if labels is None else labels.data
    value = value if isinstance(value, Array) else numpy.asanyarray(value)
    if is_zarr and type(value) is not numpy.ndarray and not isinstance(value, Array) and numpy.ma.is_masked(value):
        raise ValueError(f"save: {path} would lose the array's mask; choose a value for it by `filled`")
    if isinstance(path, Path):
        system.check_name(path.name)  # while it has not become what it stands for
        path = Path(os.path.realpath(path))
    return _Output(path, is_zarr, value, labels if is_zarr else None)


def _share_a_path(outputs: list[_Output]) -> bool:
    from lazyarr.io.files.spellings import share_a_file

    return share_a_file([output.path for output in outputs])


def _write(
    outputs: list[_Output], limit: int | None, cluster: Cluster | None, allow_pickle: bool, options: dict[str, Any]
) -> None:
    from lazyarr.io.files import hidden, replacing

    lazy = [output.value for output in outputs if isinstance(output.value, Array)]
    with ExitStack() as stack:
        for output in outputs:
            replacing.check_replaceable(output.path, output.is_zarr, _is_its_own_store(output))
        folders = [stack.enter_context(hidden.drafts(output.path.parent)) for output in outputs]
        with _naming(outputs):
            drafts = [_draft(output, folder, options, stack) for output, folder in zip(outputs, folders, strict=True)]
        is_whole = cluster is None and _evaluated_whole(lazy, limit)
        roots, sinks = [], dict[Place, Sink]()
        with _naming(outputs):
            for draft in drafts:
                value = draft.output.value
                if isinstance(value, Array) and value.size and not is_whole:
                    roots.append(_begun(draft, cluster, stack))
                    sinks[draft.output.path] = roots[-1][1]
                elif draft.output.is_zarr:
                    sink = _zarr_sink(draft, is_whole=True)
                    sink.begin(value.shape)
                    sink.write(all_of(value.shape), numpy.asarray(value))
                else:
                    _save_whole(draft.path, numpy.asanyarray(value), allow_pickle)
            if roots:
                from lazyarr.runtime.pieces import running

                running.run(roots, running.device_for(node for node, _ in roots), limit, cluster)
        # An upload may take long, and can be given up.
        with uninterrupted() if all(isinstance(each.path, Path) for each in outputs) else nullcontext():
            for draft in drafts:
                _publish(draft, sinks.get(draft.output.path))


def _publish(draft: _Draft, sink: Sink | None) -> None:
    from lazyarr.io.files import npy_parts, replacing

    if isinstance(sink, npy_parts.NpyParts):
        sink.join(cast("Url", draft.output.path))
        return
    for source, target in draft.moves:
        upload = draft.upload if target == draft.output.path else None
        replacing.publish(source, target, _is_its_own_store(draft.output), upload)


def _is_its_own_store(output: _Output) -> bool:
    """Whether a `DataArray` replaces a store of nothing but that variable."""
    if output.labels is None or not zarr_metadata.is_group(output.path):
        return False
    from lazyarr.io.files.zarr_variables import name_of

    return zarr_metadata.data_variables(output.path) == [name_of(output.labels)]


def _draft(output: _Output, folder: Path, given: dict[str, Any], stack: ExitStack) -> _Draft:
    """A `DataArray` becomes a variable of the group that its path is in, or else a store of its own."""
    path, draft, labels, inner = output.path, folder / (output.path.name or "root"), output.labels, ""
    moves: list[tuple[Path, Place]] = [(draft, path)]
    if not output.is_zarr:
        return _Draft(output, draft, {}, moves)
    from lazyarr.io.files import zarr_variables
    from lazyarr.io.files.uploads import Upload

    if isinstance(output.value, Array) and "shards" not in given and (named := named_sizes(output.value)):
        given = {"chunks": named} | given
    version = zarr_variables.zarr_format(path, given)
    if labels is not None and zarr_metadata.is_group(path.parent):
        store = folder / f"{path.name}-coordinates"
        moves[:0] = [(store / name, path.parent / name) for name in zarr_variables.new_coordinates(labels, path)]
        zarr_variables.write_coordinates(labels, store, version)
    elif labels is not None:
        zarr_variables.write_coordinates(labels, draft, version)
        path = draft / (inner := zarr_variables.name_of(labels))
        moves.insert(0, (draft := folder / f"{draft.name}-values", path))
    options = zarr_variables.options(path, output.value, labels, version, given)
    if isinstance(output.path, Path):
        return _Draft(output, draft, options, moves)
    upload = stack.enter_context(Upload(output.path))
    return _Draft(output, draft, options, moves, upload, upload.folder / inner)


def _zarr_sink(draft: _Draft, is_whole: bool = False) -> Sink:
    from lazyarr.io.files import zarrs

    own_choice = {"chunks": "auto"} if is_whole and zarrs.leaves_chunks_open(draft.zarr_options) else {}
    return zarrs.ZarrSink(draft.path, draft.zarr_options | own_choice, draft.folder)


def _save_whole(path: Path, data: Any, allow_pickle: bool) -> None:
    with path.open("wb") as file:
        numpy.save(file, data, allow_pickle)
        end = file.tell()
    if path.stat().st_size < end:  # NumPy says nothing if only its last buffer could not be written
        raise OSError(errno.ENOSPC, "the disk did not take the end of the file")


def _evaluated_whole(arrays: list[Array], limit: int | None) -> bool:
    """Says whether they are all stored now."""
    pending = [x for x in arrays if not x.evaluated]
    if sum(x._cell.node.nbytes for x in pending) > WHOLE_BYTES or any(is_streamed(x._cell.node) for x in pending):
        return False
    with suppress(OverLimit):
        evaluation.eval(pending, memory_limit=limit)
        return all(x.nbytes <= WHOLE_BYTES or x._layout.is_contiguous for x in arrays)
    return False


def _begun(draft: _Draft, cluster: Cluster | None, stack: ExitStack) -> tuple[Node, Sink]:
    """The value in the order of its file, and where that is written."""
    from lazyarr.io.files import hidden, npy, npy_parts

    x, origin = draft.output.value, caller("save")
    if x.nbytes > WHOLE_BYTES:
        hidden.sweep(draft.path.parent.parent)
    if draft.output.is_zarr:
        return node_of(x, origin), _zarr_sink(draft)
    is_turned = is_fortran(x._layout) and not x._layout.is_contiguous
    node, place = node_of(x.T if is_turned else x, origin), draft.output.path
    if cluster is not None and not isinstance(place, Path):
        hidden.sweep(place.parent)
        stack.callback(hidden.remove, folder := cast("Url", hidden.shared_folder(place.parent)))
        return node, npy_parts.NpyParts(folder, node.shape, node.dtype, is_turned)
    if x.nbytes > (free := shutil.disk_usage(draft.path.parent).free):
        where = "" if isinstance(place, Path) else f" in {draft.path.parents[1]}, from where it is uploaded"
        raise OSError(errno.ENOSPC, f"{format_bytes(x.nbytes)} will not fit, with {format_bytes(free)} free{where}")
    return node, npy.NpySink(draft.path, node.shape, node.dtype, is_turned)


@contextmanager
def _naming(outputs: list[_Output]) -> Iterator[None]:
    """A failed write names no file, or only a hidden draft."""
    from lazyarr.io.files import hidden

    try:
        yield
    except OSError as error:
        name = str(error.filename or "")
        is_draft = "://" not in name and hidden.NAME.search(name)
        if name and not is_draft and not name.startswith(tuple([str(each.path) for each in outputs])):
            raise  # it names an input
        names = ", ".join(str(output.path) for output in outputs)
        if error.errno is None:
            raise OSError(f"save: {names}: {error}") from error
        raise OSError(error.errno, error.strerror, names) from error
