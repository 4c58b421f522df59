"""Runs the passes of a schedule, in threads or on a cluster."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext, suppress
from dataclasses import replace

from lazyarr.core import Node, ancestry, graph_lock
from lazyarr.devices import empty_pool, registry, settings
from lazyarr.devices.interrupts import interruptible
from lazyarr.devices.pool import pool_bytes
from lazyarr.devices.quiet import quiet
from lazyarr.runtime import chunking, limits
from lazyarr.runtime.frozen import freeze
from lazyarr.runtime.limits import Cluster
from lazyarr.runtime.pieces import ahead
from lazyarr.runtime.pieces.budget import PIECE_BYTES
from lazyarr.runtime.pieces.cutting import Cutter, Piece
from lazyarr.runtime.pieces.job import Job, Outcome
from lazyarr.runtime.pieces.passes import Pass
from lazyarr.runtime.pieces.progress import Progress
from lazyarr.runtime.pieces.regions import as_it_is
from lazyarr.runtime.pieces.schedule import Schedule
from lazyarr.runtime.pieces.targets import Result, Target
from lazyarr.runtime.pieces.temps import LocalScratch, Temp
from lazyarr.runtime.runner import SURELY_FITS, OverLimit, evaluate_whole
from lazyarr.runtime.sources import READ, Sink, has_reads
from lazyarr.scheduler.boxes import Box, all_of, tiles, volume
from lazyarr.scheduler.collector import uncollected
from lazyarr.scheduler.program import HOST
from lazyarr.scheduler.window import Shape

KEPT_BYTES = 256 << 20  # of the sources that one evaluation reads whole, and keeps


def evaluate(roots: Sequence[Node], device: str | None, limit: int | None) -> None:
    """Store the roots, in the host's memory if they have to be cut."""
    limit = limits.chosen() if limit is None else limit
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


def describe(
    roots: Sequence[Node], device: str | None, limit: int | None, peak_bytes: int
) -> tuple[tuple[str, ...], str]:
    """A line for each pass, or the refusal, and one for them all; none for work that `evaluate` would do whole."""
    usual = limits.usual_limits()[0] if limit is None else limit
    if peak_bytes <= usual and {node for node in ancestry(roots) if node.op is READ} == set(_small_reads(roots, usual)):
        return (), ""
    pending = [root for root in dict.fromkeys(roots) if not root.stored]
    try:
        schedule = _schedule(list(map(Target, pending)), device, limit, limits.cluster.get())[0]
        return schedule.lines(), str(schedule)
    except OverLimit as refusal:
        refused = f"Refused: {refusal}"
    with suppress(OverLimit):
        saved = [Target(root, _Nowhere(root) if root.shape else None) for root in pending]
        schedule = _schedule(saved, device, limit, limits.cluster.get())[0]
        return (refused,), "\n".join(["`save` would take these passes:", *schedule.lines(), str(schedule)])
    return (refused,), ""


class _Nowhere(Sink):
    def __init__(self, node: Node) -> None:
        self.shape, self.dtype = node.shape, node.dtype

    def workspace(self, box: Box) -> int:
        return self.cost(box)

    def write(self, box: Box, data: object) -> None:
        pass


def device_for(roots: Iterable[Node]) -> str | None:
    """The current one, unless any of them is placed."""
    return None if any(root.device for root in roots) else registry.current()


def run(
    roots: Sequence[tuple[Node, Sink | None]], device: str | None, limit: int | None, cluster: Cluster | None = None
) -> None:
    """Write each root to its sink, or store it."""
    make([Target(*root) for root in roots], device, limit, cluster)


def make(targets: Sequence[Target], device: str | None, limit: int | None, cluster: Cluster | None = None) -> None:
    cluster = cluster or limits.cluster.get()
    schedule, originals = _schedule(targets, device, limit, cluster)
    with ExitStack() as stack:
        if temps := schedule.temps:
            scratch, address = stack.enter_context(closing(cluster.scratch() if cluster else LocalScratch())), 0
            for temp in temps:
                temp.scratch, temp.address, address = scratch, address, address + temp.nbytes
        progress = stack.enter_context(closing(Progress([each.pieces for each in schedule.passes])))
        for number, each in enumerate(schedule.passes, 1):
            results = {place: Result(target) for place, target in enumerate(each.targets) if target.accumulates}
            with closing(_outcomes(each, schedule, device, cluster)) as pieces:
                for outcomes in pieces:
                    _take(outcomes, each.targets, results)
                    progress.advance(number)
            for place in list(results):
                with quiet():
                    target, buffer = each.targets[place], results.pop(place).finished()
                with graph_lock:
                    for holder in {target.node, originals.get(target.node, target.node)}:
                        if target.sink is None and not holder.stored:
                            holder.store({HOST: buffer})


def _schedule(
    targets: Sequence[Target], device: str | None, limit: int | None, cluster: Cluster | None
) -> tuple[Schedule, dict[Node, Node]]:
    """It works on a copy of the graph, which no other thread changes; and gives the original of each node too."""
    frozen, numbers = freeze([node for target in targets for node in target.nodes])

    def under(limit: int) -> tuple[Schedule, dict[Node, Node]]:
        copies = dict(zip(numbers, frozen.nodes({}), strict=True))
        own = [
            replace(each, node=copies[each.node], companions=tuple(map(copies.__getitem__, each.companions)))
            for each in targets
        ]
        with interruptible(), uncollected():
            return Schedule(own, limit, device), {copy: node for node, copy in copies.items()}

    limit = limits.chosen() if limit is None else limit
    limit = cluster.memory_limit if cluster and limit is None else limit
    if limit is not None:
        return under(limit)
    usual, most = limits.usual_limits()
    try:
        return under(usual)
    except OverLimit:
        with _at_the_most():
            return under(most)


@contextmanager
def _at_the_most() -> Iterator[None]:
    try:
        yield
    except OverLimit as refusal:
        refusal.add_note("No memory_limit was given, so the limit is all the memory that is free.")
        raise


def _outcomes(
    each: Pass, schedule: Schedule, device: str | None, cluster: Cluster | None
) -> Generator[list[Outcome], None, None]:
    """Those of each piece, in order."""
    for target in each.targets:
        if target.sink and not isinstance(target.sink, Temp):
            target.sink.begin(_output_chunks(target.node, each.tile))
    if each.pieces > 1:
        empty_pool()  # the limit is on all resident memory
    cluster = None if any(store.is_private for store in each.stores) else cluster
    cores, threads = settings.thread_count(), 1 if cluster else each.threads()
    cached = each.cache_bytes(threads)
    job = Job(each.targets, each.room - cached, threads, cached, schedule.budget.whole_bytes, device)

    def in_a_thread(box: Box) -> list[Outcome]:
        if pool_bytes() > each.room // 2:
            empty_pool()
        with settings.threads_at_most(max(1, cores // threads)):
            return job(box)

    boxes = tiles(each.space, each.tile)
    with _blas_threads(max(1, cores // threads)) if threads > 1 and each.may_call_blas else nullcontext():
        yield from cluster.map(job, boxes) if cluster else ahead.threaded(in_a_thread, boxes, threads)


def _blas_threads(count: int) -> AbstractContextManager[object]:
    """Or each piece would start a thread for each core."""
    from threadpoolctl import threadpool_limits

    limited: AbstractContextManager[object] = threadpool_limits(count, "blas")
    return limited


def _take(outcomes: list[Outcome], targets: list[Target], results: dict[int, Result]) -> None:
    for place, own, values in outcomes:
        if place in results:
            with quiet():
                results[place].add(own, values)
        elif receive := targets[place].receive:
            receive(values)


def _output_chunks(node: Node, tile: Shape) -> Shape:
    """The node's own if each piece has whole ones, or else the pieces."""
    sizes, own = tile + node.shape[len(tile) :], chunking.inferred([node]).get(node)
    return own.sizes if own and chunking.has_whole_chunks(sizes, node.shape, own.sizes) else sizes


def _small_reads(roots: Sequence[Node], limit: int) -> list[Node]:
    """The sources that are needed whole, if together they are small. A loop should not read them at each step."""
    with graph_lock:
        regions = [as_it_is(root, all_of(root.shape)) for root in roots]
        wanted = Piece(regions, Cutter(roots, PIECE_BYTES, evaluates=False)).wanted
        reads = [node for node in wanted if node.op is READ and sum(map(volume, wanted[node])) * 8 >= node.size * 7]
    most = min(KEPT_BYTES, limit // 4)
    small = [node for node in reads if node.nbytes <= most]
    return small if sum(node.nbytes for node in small) <= most else []
