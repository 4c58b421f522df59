"""Runs the passes of a schedule, in threads or on a cluster."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial

import numpy

from lazyarr.core import Node, ancestry, graph_lock
from lazyarr.devices import empty_pool, settings
from lazyarr.runtime import limits
from lazyarr.runtime.limits import Cluster
from lazyarr.runtime.pieces import ahead, gathers
from lazyarr.runtime.pieces.job import Job, Outcome
from lazyarr.runtime.pieces.passes import PIECE_BYTES, Pass, Schedule
from lazyarr.runtime.pieces.regions import Piece, as_it_is
from lazyarr.runtime.pieces.targets import Result
from lazyarr.runtime.recipes import recipe_of
from lazyarr.runtime.runner import SURELY_FITS, OverLimit, evaluate_whole
from lazyarr.runtime.sources import READ, Sink, has_reads
from lazyarr.scheduler.boxes import Box, all_of, tiles, volume
from lazyarr.scheduler.program import HOST

KEPT_BYTES = 256 << 20  # of the sources that one evaluation reads whole, and keeps
MAX_PIECES_AT_ONCE = 8  # more would wait for the interpreter


def evaluate(roots: Sequence[Node], device: str | None, limit: int | None) -> None:
    """Store the roots, in the host's memory if they have to be cut."""
    if limit is None and all(root.op is READ for root in roots) and sum(root.nbytes for root in roots) <= SURELY_FITS:
        return evaluate_whole(roots, None, None)
    usual, most = limits.usual_limits() if limit is None else (limit, limit)
    read = _small_reads(roots, usual)
    evaluate_whole(read, None, None)
    limit = limit and limit - sum(node.nbytes for node in read)
    del read  # so that their buffers may be reused
    if not has_reads(ancestry(roots)):
        with suppress(OverLimit):
            return evaluate_whole(roots, device, usual if limit is None else limit)
    try:
        return run([(root, None) for root in dict.fromkeys(roots) if not root.stored], device, limit)
    except OverLimit:
        if limit is not None or has_reads(ancestry(roots)):
            raise
    with _at_the_most():
        return evaluate_whole(roots, device, most)  # whose order of steps may need less than any pass


def describe(roots: Sequence[Node], device: str | None, limit: int | None, peak_bytes: int) -> tuple[str, ...]:
    """A line for each pass, or the refusal; none for work that `evaluate` would do whole."""
    usual = limits.usual_limits()[0] if limit is None else limit
    if peak_bytes <= usual and {node for node in ancestry(roots) if node.op is READ} == set(_small_reads(roots, usual)):
        return ()
    try:
        passes = _schedule([(root, None) for root in dict.fromkeys(roots) if not root.stored], device, limit).passes
    except OverLimit as refusal:
        return (f"Refused: {refusal}",)
    return tuple([f"Pass {number}: {each}" for number, each in enumerate(passes, 1)])


def run(
    roots: Sequence[tuple[Node, Sink | None]], device: str | None, limit: int | None, cluster: Cluster | None = None
) -> None:
    """Write each root to its sink, or store it. It works on a copy of the graph, which no other thread changes."""
    cluster = cluster or limits.cluster.get()
    limit = limits.chosen() if limit is None else limit
    limit = cluster.memory_limit if cluster and limit is None else limit
    recipe, numbers = recipe_of([node for node, _ in roots])
    copies = recipe.nodes({})
    originals = dict(zip(copies, numbers, strict=True))
    schedule = _schedule([(copies[numbers[node]], sink) for node, sink in roots], device, limit)
    for each in schedule.passes:
        for node, buffer in _run(each, schedule, device, cluster):
            with graph_lock:
                for holder in (node, originals[node]):
                    if not holder.stored:
                        holder.store({HOST: buffer})


def _schedule(roots: Sequence[tuple[Node, Sink | None]], device: str | None, limit: int | None) -> Schedule:
    if limit is not None:
        return Schedule(roots, limit, device)
    usual, most = limits.usual_limits()
    try:
        return Schedule(roots, usual, device)
    except OverLimit:
        with _at_the_most():
            return Schedule(roots, most, device)


@contextmanager
def _at_the_most() -> Iterator[None]:
    try:
        yield
    except OverLimit as refusal:
        refusal.add_note("No memory_limit was given, so the limit is all the memory that is free.")
        raise


def _run(each: Pass, schedule: Schedule, device: str | None, cluster: Cluster | None) -> list[tuple[Node, object]]:
    """Gives the buffer of each target that has no sink."""
    if each.pieces > 1:
        empty_pool()  # the limit is on all resident memory
    cores, boxes = settings.thread_count(), tiles(each.space, each.tile)
    fitting = schedule.room // (2 * each.piece_bytes or 1)
    threads = 1 if cluster else max(1, min(cores, each.pieces, fitting, MAX_PIECES_AT_ONCE))
    job = Job(each.targets, schedule.room // threads, schedule.whole_bytes, device)
    for target in each.targets:
        if target.sink is not None:
            target.sink.begin(each.tile + target.space[len(each.tile) :])
    results = {place: Result(target) for place, target in enumerate(each.targets) if target.sink is None}

    def in_a_thread(box: Box) -> list[Outcome]:
        with settings.threads_at_most(cores // threads):
            return job(box)

    outcomes = cluster.map(job, boxes) if cluster else ahead.threaded(in_a_thread, boxes, threads)
    with closing(outcomes):
        for box, values in (outcome for several in outcomes for outcome in several):
            with numpy.errstate(all="ignore"):
                for place, result in results.items():
                    result.add(box, values[place])
    with numpy.errstate(all="ignore"):
        return [(each.targets[place].node, result.finished()) for place, result in results.items()]


def _small_reads(roots: Sequence[Node], limit: int) -> list[Node]:
    """The sources that are needed whole, if together they are small. A loop should not read them at each step."""
    with graph_lock:
        regions = [as_it_is(root, all_of(root.shape)) for root in roots]
        gather = partial(gathers.region, whole_bytes=PIECE_BYTES, extremes=None)
        wanted = Piece(regions, ancestry(roots), lambda node, boxes: None, gather).wanted
        reads = [node for node in wanted if node.op is READ and sum(map(volume, wanted[node])) * 8 >= node.size * 7]
    most = min(KEPT_BYTES, limit // 4)
    small = [node for node in reads if node.nbytes <= most]
    return small if sum(node.nbytes for node in small) <= most else []
