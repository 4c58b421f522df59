"""What an operation says about the sizes of its operands. The shape of its result is left to the operation itself."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from inspect import signature
from typing import Any, NamedTuple

from lazyarr.graph import arguments
from lazyarr.ops.einsums import spec_sizes, specs, subscripts
from lazyarr.ops.linear_algebra import summed_axes
from lazyarr.transforms.inference.parameters import Extent, Parameter, Size, equate, here, known


class Operand(NamedTuple):
    """`parameter` is set for a parameter itself, and only that may lack `extents`. Data is what inputs lead to."""

    extents: tuple[Extent, ...] | None
    parameter: Parameter | None = None
    is_data: bool = True

    def shape(self, rank: int) -> tuple[Extent, ...]:
        """The rank is for a parameter that has none yet."""
        return self.parameter.set_rank(rank) if self.parameter else self.extents or ()

    def note_sum(self, extents: Iterable[Extent]) -> None:
        if self.parameter and self.parameter.summed is None:
            self.parameter.summed = list(extents) or None


Describe = Callable[[Any], Operand]


def of_broadcast(operands: Sequence[Operand]) -> None:
    """A parameter without a shape is a vector along the last axis."""
    if any(x.extents for x in operands):
        _refuse_batch_as_width([x.extents for x in operands if x.is_data and x.extents])
        _broadcast([(x, x.shape(1)) for x in operands])


def _refuse_batch_as_width(shapes: Sequence[tuple[Extent, ...]]) -> None:
    """Targets of shape (n,) would broadcast against outputs of shape (n, None), and make those n wide."""
    lengths = {known(shape[0]) for shape in shapes if len(shape) == 1} - {None, 1}
    for first, *_, last in (shape for shape in shapes if len(shape) > 1):
        if isinstance(last, Size) and known(last) is None and known(first) in lengths:
            hint = f"give that the shape ({first}, 1) if it has a value for each row, or else"
            raise last.variable.missing(f" but a vector as long as the batch, at {here()}", hint)


def _broadcast(shapes: Sequence[tuple[Operand, tuple[Extent, ...]]]) -> None:
    for axis in range(1, max(len(shape) for _, shape in shapes) + 1):
        _stretch([(x, shape[-axis]) for x, shape in shapes if len(shape) >= axis])


def _stretch(axes: Sequence[tuple[Operand, Extent]], is_named: bool = False) -> None:
    """An axis of 1 fits any other, so unless a subscript names both, it fixes a layer's output only in the end."""
    is_wider = any(known(extent) not in (None, 1) for _, extent in axes)
    may_be_wider = not is_named and any(x.is_data and known(extent) is None for x, extent in axes)
    equate(*(extent for _, extent in axes if known(extent) != 1 or not (is_wider or may_be_wider)))
    if any(known(extent) == 1 for _, extent in axes):
        for size in (extent for _, extent in axes if isinstance(extent, Size)):
            size.has_met_one = True


def _matmul(describe: Describe, x1: Any, x2: Any, /, out: Any = None, **options: Any) -> None:
    a, b = describe(x1), describe(x2)
    _dot(describe, x1, x2)
    _broadcast([(a, a.shape(2)[:-2]), (b, b.shape(2)[:-2])])


def _dot(describe: Describe, a: Any, b: Any, out: Any = None) -> None:
    """A parameter without a shape is a matrix."""
    left, right = describe(a), describe(b)
    if left.shape(2) and right.shape(2):
        inner = left.shape(2)[-1], right.shape(2)[-2:][0]
        equate(*inner)
        left.note_sum(inner[:1])
        right.note_sum(inner[1:])


def _tensordot(describe: Describe, a: Any, b: Any, axes: Any = 2) -> None:
    operands = describe(a), describe(b)
    if any(x.extents is None for x in operands):
        return
    sides = summed_axes(axes, *(len(x.shape(0)) for x in operands))
    summed = [[x.shape(0)[axis] for axis in side] for x, side in zip(operands, sides, strict=True)]
    for pair in zip(*summed, strict=True):
        equate(*pair)
    for x, extents in zip(operands, summed, strict=True):
        x.note_sum(extents)


def _prelu(describe: Describe, x: Any, weight: Any, axis: Any = 1, *, out: Any = None) -> None:
    shape, slopes = describe(x).extents, describe(weight).shape(1)
    if shape and len(slopes) == 1 and known(slopes[0]) != 1:
        equate(shape[arguments.axis("prelu", axis, len(shape))], slopes[0])


def _conv(
    describe: Describe,
    x: Any,
    w: Any,
    stride: Any = 1,
    padding: Any = "same",
    dilation: Any = 1,
    groups: Any = 1,
    algorithm: Any = "auto",
) -> None:
    image, kernel = describe(x).extents, describe(w)
    if not image or len(taps := kernel.shape(len(image))) != len(image) or len(image) < 3:
        return
    channels, share, count = image[-1], taps[-2], arguments.integer("conv", "groups", groups)
    if count == 1:
        equate(channels, share)
    elif known(share) is not None:
        equate(channels, int(share) * count)
    elif known(channels) is not None:
        if count < 1 or int(channels) % count:
            raise ValueError(f"{count} groups do not divide {channels} channels")
        equate(share, int(channels) // count)


def _einsum(describe: Describe, *given: Any, sizes: Any = None, **options: Any) -> None:
    text, values = subscripts.separated(given)
    operands = list(map(describe, values))
    if specs.is_ocannls(text):
        _ocannl(specs.parsed("einsum", text), operands, sizes)
    else:
        _subscripted(text, operands)


def _subscripted(text: str, operands: Sequence[Operand]) -> None:
    terms = text.replace(" ", "").partition("->")[0].split(",")
    if len(terms) != len(operands):
        raise ValueError(f"{text!r} has subscripts for {len(terms)} operands, but {len(operands)} were given")
    shapes = [x.shape(len(term.replace("...", ""))) for x, term in zip(operands, terms, strict=True)]
    inputs, output = subscripts.parsed(text, tuple(map(len, shapes)))
    for label, axes in _by_label(operands, inputs, shapes).items():
        _stretch(axes, is_named=label >= 0)
    for x, labels, shape in zip(operands, inputs, shapes, strict=True):
        x.note_sum(extent for label, extent in zip(labels, shape, strict=True) if label not in output)


def _ocannl(spec: specs.Spec, operands: Sequence[Operand], given: Any) -> None:
    ranks = spec_sizes.ranks("einsum", spec, [x.extents for x in operands], given)
    shapes = [x.shape(rank) for x, rank in zip(operands, ranks, strict=True)]
    unknown = [(None,) * len(shape) for shape in shapes]
    written = spec_sizes.partly_solved("einsum", spec, unknown, given)
    for axis, alike in _by_label(operands, written.operands, shapes).items():
        if spec_sizes.is_exact(axis):
            equate(*(extent for _, extent in alike))
    sizes = spec_sizes.partly_solved("einsum", spec, [tuple(map(known, shape)) for shape in shapes], given).sizes
    kept = {label for axis in written.result for label in spec_sizes.labels_of(axis)}
    for x, axes, shape in zip(operands, written.operands, shapes, strict=True):
        pairs = list(zip(axes, shape, strict=True))
        for axis, extent in pairs:
            if known(extent) is None and spec_sizes.is_exact(axis) and sizes.keys() >= {*spec_sizes.deciding(axis)}:
                equate(extent, spec_sizes.extent(axis, sizes))
        x.note_sum(extent for axis, extent in pairs if kept.isdisjoint(spec_sizes.labels_of(axis)))


def _by_label(
    operands: Sequence[Operand], labels: Sequence[Sequence[Hashable]], shapes: Sequence[Sequence[Extent]]
) -> dict[Any, list[tuple[Operand, Extent]]]:
    axes = defaultdict(list)
    for x, own, shape in zip(operands, labels, shapes, strict=True):
        for label, extent in zip(own, shape, strict=True):
            axes[label].append((x, extent))
    return axes


_RULES: dict[str, Callable[..., None]] = {
    rule.__name__[1:]: rule for rule in (_matmul, _dot, _tensordot, _einsum, _conv, _prelu)
}


def of_call(name: str, describe: Describe, args: tuple[Any, ...], options: dict[str, Any]) -> None:
    """Any other operation than these says nothing."""
    if rule := _RULES.get(name):
        try:
            signature(rule).bind(describe, *args, **options)
        except TypeError as error:
            raise arguments.renamed(error, name) from None
        rule(describe, *args, **options)
