"""From a fused group to a `Launch`: numbered values, passes, row scratch, and as few loops as possible."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from functools import reduce
from math import prod

from lazyarr.scheduler.estimate import CHEAP, LOAD, SHORT_AXIS
from lazyarr.scheduler.group import FIRST, Index, KernelGroup, Member, Read, Term
from lazyarr.scheduler.kernel import (
    OWNED_ROW_BYTES,
    PLAIN,
    Apply,
    Argument,
    Fold,
    Kernel,
    Launch,
    Load,
    Pass,
    Place,
    Position,
    Store,
    Stride,
    Value,
    accesses,
    operands,
)
from lazyarr.scheduler.operations import BOOL, INDEX, REDUCTIONS, DType, native
from lazyarr.scheduler.primitives import EMPTY, SCALAR, Gather, Map, Reduce, Slide, View
from lazyarr.scheduler.program import Instruction
from lazyarr.scheduler.window import whole

SCRATCH_ALIGNMENT = 64
TILED_SPEEDUP = 32  # of a product and its sum in registers, over loading both factors for each

PassKey = tuple[int, tuple[int, ...]]  # stage and loops
LAST: PassKey = (-1, ())


def lower(group: KernelGroup, instructions: dict[int, Instruction]) -> Launch:
    return _Lowering(group, instructions).run()


class _Lowering:
    def __init__(self, group: KernelGroup, instructions: dict[int, Instruction]) -> None:
        self.group = group
        self.instructions = instructions
        self.outer = group.rank if group.outer is None else group.outer
        self.values: list[Value] = []
        self.sources: list[int] = []
        self.loops_of: list[frozenset[int]] = []  # the loops that each value varies with
        self.numbers: dict[Term, int] = {}
        self.guarded: dict[Read, int] = {}
        self.places: list[Place] = []
        self.scalars: list[int] = []
        self.scratch: set[int] = set()
        self.swapped: list[int] = []
        self.scratch_bytes = 0
        self.folds: dict[PassKey, list[int]] = defaultdict(list)
        self.stores: dict[PassKey, list[Store]] = defaultdict(list)

    def run(self) -> Launch:
        for term, member in reversed(self.group.members.items()):
            self.numbers[term] = self._lower(term, member)
        for term, target, index, stage, moved_by in self.group.writes:
            value = self.numbers[term]
            access = self._elements(target, term[0], index)
            nest = self.group.nest(index) if moved_by is None else tuple(range(self.group.rank))
            key = (stage, nest[self.outer :]) if nest[self.outer :] else LAST
            self.stores[key].append(Store(value, access, None if moved_by is None else self.numbers[moved_by]))
        return self._launch(self._passes())

    def _lower(self, term: Term, member: Member) -> int:
        source, index = term
        op, dtype = self.instructions[source].op, native(self.instructions[source].dtype)
        args = tuple([self.numbers[operand] for operand in member.operands])
        if op is SCALAR:
            if source not in self.scalars:
                self.scalars.append(source)
            return self._add(Argument(dtype, self.scalars.index(source)), source)
        if isinstance(op, Slide) and member.reads:
            factors = tuple([self._read(source, op, each) for each in member.reads])
            term_dtype = self.values[factors[0]].dtype
            args = (self._add(Apply(term_dtype, "multiply", factors), source),) if len(factors) == 2 else factors
            return self._reduction(source, op, member, args) if op.folded else args[0]
        if not args:
            if member.position is None:
                return self._add(Load(dtype, self._elements(source, source, index)), source)
            if op is EMPTY:
                return self._add(Apply(dtype, "cast", (self._position(FIRST, source),)), source)
            return self._position(index, source)
        if isinstance(op, View):
            return args[0]
        if isinstance(op, Map):
            return self._add(Apply(dtype, op.name, args, op.users), source)
        if isinstance(op, Gather):
            ((value, at, _),) = member.reads
            return self._add(Load(dtype, self._elements(value, value, at), args[0]), source)
        assert isinstance(op, Reduce)
        return self._reduction(source, op, member, args)

    def _read(self, source: int, op: Slide, read: Read) -> int:
        """Unrolled points share it."""
        if read not in self.guarded:
            dtype = self.instructions[read.value].dtype
            access, guards = self._access(read.value, dtype.itemsize, read.at), read.guards
            load = Load(dtype, access, None, tuple([self._access(None, 1, each) for each in guards]), op.padding(dtype))
            self.guarded[read] = self._add(load, source)
        return self.guarded[read]

    def _reduction(self, source: int, op: Reduce | Slide, member: Member, args: tuple[int, ...]) -> int:
        dtype = self.instructions[source].dtype
        if not member.loops:
            if member.position is not None:
                return self._position(FIRST, source)
            if (op.name == "sum" and dtype != BOOL) or (op.name == "prod" and dtype.kind == "c"):
                args = (self._identity(op.name, dtype, source), *args)
        term = reduce(lambda a, b: self._add(Apply(dtype, REDUCTIONS[op.name], (a, b)), source), args)
        if not member.loops:
            return term
        position = () if member.position is None else (self._position(member.position, source),)
        fold = self._add(Fold(dtype, op.name, (term, *position)), source)
        self.folds[member.stage, member.loops].append(fold)
        return fold

    def _identity(self, name: str, dtype: DType, source: int) -> int:
        """A sum starts at +0, which -0 would show; and a complex product at 1, which an infinity would."""
        zero = self._position(FIRST, source)
        number = zero if name == "sum" else self._add(Apply(BOOL, "equal", (zero, zero)), source)
        return self._add(Apply(dtype, "cast", (number,)), source)

    def _position(self, index: Index, source: int) -> int:
        return self._add(Position(INDEX, self._access(None, 1, index)), source)

    def _elements(self, value: int, model: int, index: Index) -> int:
        """An access to a value's buffer, which has the dtype of the `model`."""
        dtype = self.instructions[model].dtype
        access = self._access(value, dtype.itemsize, index)
        if not dtype.isnative:
            self.swapped.append(access)
        return access

    def _access(self, value: int | None, itemsize: int, index: Index) -> int:
        along = dict(zip(index.loops, index.window.strides, strict=True))
        strides = tuple(along.get(loop, 0) for loop in range(len(self.group.extents)))
        self.places.append(Place(value, itemsize, index.window.offset, strides, index.moved_by))
        return len(self.places) - 1

    def _add(self, value: Value, source: int) -> int:
        loops = frozenset[int]().union(*(self.loops_of[arg] for arg in operands(value)))
        for access in accesses(value):
            loops |= {loop for loop, stride in enumerate(self.places[access].strides) if stride}
        self.values.append(value)
        self.sources.append(source)
        self.loops_of.append(loops)
        return len(self.values) - 1

    def _passes(self) -> list[Pass]:
        """Each pass with the values that it needs. An expensive one from an earlier pass comes back from scratch."""
        keys = sorted({*self.folds, *self.stores, LAST}, key=lambda key: -key[0])
        computed_in: dict[int, PassKey] = {}
        needs: dict[PassKey, list[int]] = {}
        recalled: dict[int, int] = {}
        for key in keys:
            roots = [store.value for store in self.stores[key]]
            roots += [store.moved_by for store in self.stores[key] if store.moved_by is not None]
            roots += [arg for fold in self.folds[key] for arg in self._fold_args(fold)]
            needed, only_root = set[int](), roots[0] if len(roots) == 1 else None
            while roots:
                value = roots.pop()
                if value in needed:
                    continue
                is_repeated = value in computed_in and key[1] and key[1][-1] in self.loops_of[value]
                if is_repeated and value not in recalled and self._is_worth_saving(value, computed_in[value]):
                    recalled[value] = self._save(value, computed_in[value])
                if not is_repeated or value not in recalled:
                    roots += operands(self.values[value])
                needed.add(value)
            needs[key] = sorted(needed) if only_root is None else self._depth_first(only_root, needed)
            for value in needed:
                computed_in.setdefault(value, key)
        return [
            Pass(
                key[1],
                tuple(needs[key]),
                {value: recalled[value] for value in needs[key] if value in recalled and computed_in[value] != key},
                tuple(self.folds[key]),
                tuple(self.stores[key]),
            )
            for key in keys
        ]

    def _depth_first(self, root: int, needed: set[int]) -> list[int]:
        """Each value just before its first use, so that few wait in registers."""
        ordered: dict[int, None] = {}
        stack = [root]
        while stack:
            waiting = [arg for arg in operands(self.values[stack[-1]]) if arg in needed and arg not in ordered]
            if waiting:
                stack += waiting[::-1]
            else:
                ordered[stack.pop()] = None
        return list(ordered)

    def _fold_args(self, fold: int) -> tuple[int, ...]:
        value = self.values[fold]
        assert isinstance(value, Fold)
        return value.args

    def _is_worth_saving(self, value: int, key: PassKey) -> bool:
        nbytes = prod(self.group.extents[loop] for loop in key[1]) * self.values[value].dtype.itemsize
        return self.scratch_bytes + nbytes <= self.group.limits.max_scratch and self._is_expensive(value)

    def _is_expensive(self, number: int) -> bool:
        """Whether recomputing a value in the innermost loop costs more than a store and a load."""
        innermost, cost, stack = max(self.loops_of[number]), 0, [number]
        while stack and cost <= CHEAP:
            value = self.values[stack.pop()]
            cost += _cost(value)
            stack += [arg for arg in set(operands(value)) if innermost in self.loops_of[arg]]
        return cost > CHEAP

    def _save(self, value: int, key: PassKey) -> int:
        itemsize = self.values[value].dtype.itemsize
        row = whole(tuple(self.group.extents[loop] for loop in key[1]))
        access = self._access(None, itemsize, Index(key[1], row._replace(offset=self.scratch_bytes // itemsize)))
        self.scratch.add(access)
        self.scratch_bytes += -(-row.size * itemsize // SCRATCH_ALIGNMENT) * SCRATCH_ALIGNMENT
        self.stores[key].append(Store(value, access))
        return access

    def _launch(self, passes: list[Pass]) -> Launch:
        extents = list(self.group.extents)
        nests = dict.fromkeys([tuple(range(self.outer)), *(each.loops for each in passes)])
        kept: list[int] = []
        for nest in nests:
            for loop, inner in zip(nest, (*nest[1:], None), strict=False):
                if inner is not None and self._merges(loop, inner):
                    extents[inner] *= extents[loop]
                else:
                    kept.append(loop)
        places = [place._replace(strides=tuple(place.strides[loop] for loop in kept)) for place in self.places]
        cost = prod(self.group.extents[: self.outer]) * sum(
            prod(self.group.extents[loop] for loop in each.loops)
            * (sum(_cost(self.values[value]) for value in each.values) + len(each.folds) + len(each.stores))
            for each in passes
        )
        sliding = self.group.sliding or PLAIN
        kernel = Kernel(
            loops=len(kept),
            outer=sum(loop < self.outer for loop in kept),
            accesses=tuple(tuple(map(Stride.of, place.strides)) for place in places),
            scratch=tuple(sorted(self.scratch)),
            values=tuple(self.values),
            passes=tuple(
                each._replace(loops=tuple(kept.index(loop) for loop in each.loops if loop in kept)) for each in passes
            ),
            across=len(passes) == 1 or any(self.group.passes.values()),
            ordered=any(write.moved_by for write in self.group.writes),
            accumulates=self.group.accumulates,
            sliding=sliding,
            interleaved=tuple(self._interleaved(places)),
            swapped=tuple(self.swapped),
            orders_sums=self.group.chunk is not None,
            owned=self._scatters_long_rows(passes, kept, extents),
        )
        return Launch(
            kernel,
            tuple(extents[loop] for loop in kept),
            tuple(places),
            tuple(self.scalars),
            self.scratch_bytes,
            cost // TILED_SPEEDUP if sliding.tiled else cost,
            tuple(self.sources),
            self.group.chunk or 0,
        )

    def _scatters_long_rows(self, passes: list[Pass], kept: list[int], extents: list[int]) -> bool:
        stores = passes[0].stores
        if len(passes) > 1 or len(stores) != 1 or stores[0].moved_by is None or len(kept) < 2:
            return False
        place, last = self.places[stores[0].access], kept[-1]
        is_long = place.strides[last] == 1 and extents[last] * place.itemsize >= OWNED_ROW_BYTES
        return is_long and last not in self.loops_of[stores[0].moved_by]

    def _merges(self, loop: int, inner: int) -> bool:
        return loop not in self.group.ordered_loops and all(
            place.strides[loop] == place.strides[inner] * self.group.extents[inner] for place in self.places
        )

    def _interleaved(self, places: list[Place]) -> Iterator[tuple[int, int, int]]:
        for access, place in enumerate(places):
            shape = () if place.value is None or place.value < 0 else self.instructions[place.value].shape
            if shape and 1 < shape[-1] <= SHORT_AXIS and shape[-1] in place.strides:
                yield access, place.strides.index(shape[-1]), shape[-1]


def _cost(value: Value) -> int:
    if isinstance(value, Apply):
        return value.operation.cost(value.dtype)
    return LOAD if isinstance(value, Load | Position) else 0
