"""Plans an evaluation in pieces: which values are computed ahead, which go through a temporary store, and in which
passes. It rewrites its graph, which must be a private copy."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from graphlib import TopologicalSorter

from lazyarr.core import Node, ancestry
from lazyarr.runtime.pieces import rewrites
from lazyarr.runtime.pieces.budget import Budget
from lazyarr.runtime.pieces.passes import Grouping, refusal
from lazyarr.runtime.pieces.regions import is_product
from lazyarr.runtime.pieces.search import Search
from lazyarr.runtime.pieces.targets import Target
from lazyarr.runtime.pieces.temps import Staged, Temp
from lazyarr.runtime.sources import READ, Part, Sink, part_of, slot
from lazyarr.scheduler.boxes import all_of, leading_axis
from lazyarr.scheduler.primitives import EMPTY, Gather, Library, Map, Reduce, Update, View
from lazyarr.scheduler.table import format_bytes

KEPT_SHARE = 3  # values that are computed ahead stay in memory while they take up to one part in so many of the limit
LEAST_GAIN = 0.8  # the share of a pass's cost that may be left with a temporary store
SHRINKAGE = 8  # times, from which a value is a summary of what it is made from
CANDIDATES = 3  # of each kind


class Schedule:
    """The passes that give the targets. A `Target` with nothing but its node is stored in memory."""

    def __init__(self, roots: Sequence[Target], limit: int, device: str | None) -> None:
        self.budget, self._makers = Budget(limit, limit, device), dict[Sink, Target]()
        nodes = [node for target in roots for node in target.nodes]
        rewrites.rewrite(nodes, self.budget, self._makers)
        self._order = ancestry([*nodes, *(maker.node for maker in self._makers.values())])
        self._kept: dict[Node, Target] = {}
        targets = [target if target.sink else self._keep(target.node) for target in roots]
        self._ahead = self._shared_summaries(targets)
        self._ahead |= self._long_folds(self._ahead)[0]
        self._kept_ahead = 0
        waiting, done = [*targets, *self._makers.values()][::-1], dict[Target, None]()
        while waiting:
            if (target := waiting.pop()) not in done:
                done[target] = None
                waiting += self._prepare(target)
        self._ahead &= self._kept.keys()
        grouping = Grouping(self.budget, self._ahead)
        self.passes = [each for level in self._levels(targets) for each in grouping.passes(level)]

    @property
    def temps(self) -> list[Temp]:
        return [target.sink for each in self.passes for target in each.targets if isinstance(target.sink, Temp)]

    @property
    def peak_bytes(self) -> int:
        return max((self.budget.limit - each.room + each.peak_bytes() for each in self.passes), default=0)

    def lines(self) -> tuple[str, ...]:
        return tuple([f"Pass {number}: {each}" for number, each in enumerate(self.passes, 1)])

    def __str__(self) -> str:
        read, staged = sum(each.reading.nbytes for each in self.passes), sum(each.nbytes for each in self.temps)
        text = f"In pieces, it reads {format_bytes(round(read))}"
        text += f", puts {format_bytes(staged)} in temporary stores," * bool(staged)
        return f"{text} and peaks at about {format_bytes(self.peak_bytes)}."

    # Which values are computed ahead?

    def _long_folds(self, summaries: Collection[Node]) -> tuple[set[Node], dict[Node, int]]:
        """Small reductions and products that run down a large value, since no piece could hold all of their terms.

        It also gives each node's load, if those and the `summaries` are computed ahead.
        """
        loads, before, folds = dict[Node, int](), dict[Node, int](), set[Node]()
        for node in self._order:
            loads[node] = before[node] = _load(node, loads)
            if node.parents and self.budget.is_small(node) and self._is_long(node, loads):
                folds.add(node)
            if node in folds or node in summaries:
                loads[node] = node.nbytes
        return folds, before

    def _shared_summaries(self, roots: list[Target]) -> set[Node]:
        """Values that are far smaller than what they are made from, and that several passes would each make."""
        (folds, loads), found = self._long_folds(()), set[Node]()
        users = defaultdict[Node, set[Node | None]](set, {node: {None} for each in roots for node in each.nodes})
        for node in reversed(self._order):
            is_summary = loads[node] > max(self.budget.whole_bytes, SHRINKAGE * node.nbytes)
            if is_summary and len(users[node]) > 1 and isinstance(node.op, Update | Reduce | Library):
                found.add(node)
            for parent in (each for each in node.parents if len(users[each]) < 2):
                users[parent] |= {node} if node in folds or node in found else users[node]
        return found

    def _is_long(self, node: Node, loads: dict[Node, int]) -> bool:
        operand, usual = node.parents[0], self.budget.whole_bytes
        if isinstance(node.op, Reduce):
            return loads[operand] > usual * (1 if leading_axis(operand.shape) in node.op.axes else node.size)
        return _is_long_product(node) and max(map(loads.__getitem__, node.parents)) > usual

    def _folds(self, node: Node) -> bool:
        return _is_long_product(node) or (isinstance(node.op, Reduce) and self.budget.is_small(node))

    def _keep(self, node: Node) -> Target:
        if node not in self._kept:
            self._kept[node] = Target(node, folds=self._folds(node))
            self.budget = self.budget._replace(room=self.budget.room - node.nbytes)
            if self.budget.room <= 0:
                largest, limit = max(self._kept, key=lambda each: each.nbytes), self.budget.limit
                way_out = "Write it to a file with `save`, take a part of it, or raise the limit"
                raise refusal(largest, limit - self.budget.room, "to keep its result", limit, way_out)
        return self._kept[node]

    def _prepare(self, target: Target) -> list[Target]:
        """Decide what must be there before its pass, and give the targets that make it."""
        made = len(self._makers)
        search = self._search(target)
        if search.cost == float("inf"):  # then every small value that is made from a large one gets a pass
            below = ancestry(target.nodes, self._ahead - {target.node})
            self._ahead |= set(filter(self._is_summary, below)) - (set() if target.is_final else {target.node})
            search = self._search(target)
        while search.is_wasteful and self._relieve(target, search):
            search = self._search(target)
        needed = []
        ahead = search.whole.ahead | search.best.ahead  # those of the whole, and those that pieces share
        for node in (node for node in ancestry(target.nodes, ahead - {target.node}) if node in ahead):
            has_room = (self._kept_ahead + node.nbytes) * KEPT_SHARE <= self.budget.limit
            if has_room or node in self._kept or not node.shape:
                self._kept_ahead += node.nbytes * (node not in self._kept)
                self._ahead.add(node)
                needed.append(self._keep(node))
            else:
                self._ahead.discard(node)
                self._spill(node, self._folds(node))
        return needed + list(self._makers.values())[made:]

    def _search(self, target: Target) -> Search:
        return Search([target], self.budget, self._ahead, finds_shared=True)

    def _is_summary(self, node: Node) -> bool:
        is_of_large = any(each.size > node.size and each.nbytes > self.budget.whole_bytes for each in node.parents)
        return is_of_large and 2 * node.nbytes <= self.budget.limit and not isinstance(node.op, View)

    def _levels(self, roots: list[Target]) -> Iterator[list[Target]]:
        """Each target comes as early as it can, so that those which read the same files meet in one pass."""
        needs, waiting = dict[Target, list[Target]](), list(roots)
        while waiting:
            if (target := waiting.pop()) not in needs:
                needs[target] = self._needs(target)
                waiting += needs[target]
        position = {each: place for place, each in enumerate([*roots, *self._kept.values(), *self._makers.values()])}
        sorter = TopologicalSorter(needs)
        sorter.prepare()
        while ready := sorter.get_ready():
            yield sorted(ready, key=position.__getitem__)
            sorter.done(*ready)

    def _needs(self, target: Target) -> list[Target]:
        ahead, needs = self._ahead - {target.node} if target.accumulates else self._ahead, []
        for node in ancestry(target.nodes, ahead):
            if node in ahead:
                needs.append(self._kept[node])
            elif node.op is READ and isinstance(source := part_of(node).source, Staged):
                needs += [self._makers[sink] for sink in source.sinks]
        return needs

    # Which values go through a temporary store?

    def _spill(self, node: Node, folds: bool = False) -> Target:
        """From now on the node reads what the target writes."""
        copy = node.again(node.parents)
        copy.label = node.label
        temp = Temp(node.shape, node.dtype)
        self._makers[temp] = Target(copy, temp, folds)
        node.op, node.parents = READ, (slot(Part(temp, (all_of(node.shape),))),)
        return self._makers[temp]

    @contextmanager
    def _spilled(self, node: Node) -> Iterator[Target]:
        """For a trial."""
        maker = self._spill(node)
        try:
            yield maker
        finally:
            self._makers.popitem()
            node.op, node.parents = maker.node.op, maker.node.parents

    def _relieve(self, target: Target, search: Search) -> bool:
        """Spill one value, if that helps. Where it would take more, the first are for steps that are wasteful alone."""
        if self._spill_the_best(target, search):
            return True
        made = len(self._makers)
        for node in ancestry(target.nodes, search.best.ahead):
            is_step = isinstance(node.op, Library | Reduce) and node.op is not READ and node not in search.best.ahead
            if is_step and node.shape and (node is not target.node or target.is_written):
                alone = self._search(step := Target(node, Temp(node.shape, node.dtype)))
                if alone.is_wasteful:
                    self._spill_the_best(step, alone)
        return len(self._makers) > made

    def _spill_the_best(self, target: Target, search: Search) -> bool:
        best, least = None, LEAST_GAIN * search.cost
        for node in self._candidates(target, search):
            with self._spilled(node) as maker:
                making = self._search(maker)
                maker.cut(making.best.tile)
                cost = making.cost + self._search(target).cost if making.cost < least else least
            best, least = (node, cost) if cost < least else (best, least)
        if best is not None:
            maker = self._spill(best)
            maker.cut(self._search(maker).best.tile)
        return best is not None

    def _candidates(self, target: Target, search: Search) -> list[Node]:
        """The large values at which the direction of the work may change: the last of them, and the largest."""
        nodes = [node for node in search.best.wanted if not node.stored and node not in search.best.ahead]
        found = [target.node] * target.is_final + list(target.companions)
        for node in [target.node, *nodes]:
            if isinstance(node.op, Library | Reduce) and node is not target.node:
                found.append(node)
            if not isinstance(node.op, Map | Update):
                found += node.parents
        found = [node for node in dict.fromkeys(found) if self._is_worth_spilling(node)]
        largest = sorted(found, key=lambda node: -node.size)
        return list(dict.fromkeys(found[:CANDIDATES] + largest[:CANDIDATES]))

    def _is_worth_spilling(self, node: Node) -> bool:
        if node.stored or node.nbytes <= self.budget.whole_bytes or node in self._ahead or node in self._kept:
            return False
        if not node.shape or node.op is EMPTY:
            return False
        if isinstance(node.op, View):
            return node.size <= node.parents[0].size
        return not (node.op is READ and isinstance(part_of(node).source, Temp))


def _is_long_product(node: Node) -> bool:
    return is_product(node) and node.parents[0].shape[-1] > max(node.shape, default=1)


def _load(node: Node, loads: dict[Node, int]) -> int:
    """About the bytes that must be gone through to compute it."""
    if node.stored or node.op is EMPTY:
        return node.nbytes * node.stored
    below = [loads[parent] for parent in node.parents]
    if isinstance(node.op, View | Gather):
        return max(node.nbytes, below[0] * min(node.size, node.parents[0].size) // node.parents[0].size)
    if isinstance(node.op, Map):  # which is fused
        return max(below)
    return max(node.nbytes, sum(below) if isinstance(node.op, Update) else max(below, default=0))
