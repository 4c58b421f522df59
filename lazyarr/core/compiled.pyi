from collections import deque
from collections.abc import Callable, Collection, Iterable, Sequence
from contextvars import ContextVar
from enum import Enum
from types import CodeType
from typing import Any, Literal, Self
from weakref import ref

import numpy

from lazyarr.devices.base import Device, Frame, Native
from lazyarr.devices.interrupts import Block
from lazyarr.scheduler import plan as plans
from lazyarr.scheduler.operations import DType, NDArray
from lazyarr.scheduler.origin import Origin
from lazyarr.scheduler.primitives import Primitive
from lazyarr.scheduler.window import Shape, Window

SMALL: int  # elements; an operation on no more is computed by NumPy's loops
UNPLANNED: int  # elements, up to which a loop's work may run at once if a plan would gain nothing
IN_PLACE_BYTES: int  # of shared memory, from which a snapshot costs more than an evaluation of its own
MAX_AXES: int  # of an array that the core works on
SHRINKAGE: int  # from which a value is a summary of its operand
OPERATORS: tuple[str, ...]  # as in Python's special methods

graph_lock: Block  # guards the graph while it is traced or results are stored, but not while steps run
one_step: Block  # as `atomic`, and not even an evaluation inside it lets a handler in
claimed: dict[Node, Claim]
capturing: ContextVar[Any]  # the `Capture` of a function that is being recorded
tapes: ContextVar[tuple[Any, ...]]  # that are being written or walked in this thread, the innermost last
is_flush_held_back: ContextVar[bool]
error_state: ContextVar[object]  # behind `numpy.errstate`
known: dict[object, Any]  # graphs by key; each has an `executable`, or None

class Hooks:
    """What the layers above give the core, which imports none of them."""

    asarray: Callable[..., Any]
    read: Callable[..., Any]  # `x[key]`
    write: Callable[..., None]  # `x[key] = value`
    array_ufunc: Callable[..., Any]
    fall_back: Callable[..., Any]  # for the calls and the results that the core's own declines
    template_of: Callable[..., Template | None]
    caller: Callable[..., Origin]
    is_strict: Callable[[], bool]
    evaluate: Callable[..., None]
    store: Callable[[list[Node]], None]  # evaluate, if that is a good way to a small part
    compute: Callable[[Node], None]  # a node for which the core has no loop
    loop_of: Callable[..., Loop | None]
    routine_of: Callable[[str], Callable[..., object]]
    sum_order: Callable[..., Any]
    is_streamed: Callable[[Node], bool]
    regenerated_size: int  # elements, above which a recipe may look at how a generated array is made
    largest_block: int  # bytes; an executable asks `buffers.allocate` for more
    snapshot_part: Callable[..., tuple[Primitive, Node]]  # for a view of a shared node
    for_buffer: Callable[..., NDArray]  # whose buffer an array gives as its own
    note_read: Callable[[list[Node]], None]  # of a value that a derivative follows
    # These are `interop.boundary.steps`'s.
    step: Callable[..., Any]
    realise: Callable[[Deferred], Any]
    settle: Callable[[], None]
    # These are `runtime.flush`'s.
    flush: Callable[[list[Node], Node], None]  # the deep nodes, and the newest
    store_readers: Callable[[Cell], None]
    release_pinned: Callable[[list[Node], list[Node], list[Node]], None]  # arrays, summaries and what they pin
    least_pinned: int
    most_pinned_bytes: int
    sooner: int
    watched_depth: int
    usual_depth: int
    max_depth: int
    held_depth: int
    suspect_bytes: int
    remeasure_bytes: int
    summary_bytes: int
    # These are `runtime.warming`'s.
    precompiled_loop: Callable[..., int]
    compiled_loop: Callable[..., tuple[int, object]]
    compiling: Collection[object] | None  # the kernels that another thread has yet to compile
    start_cost: int
    planning_cost: int
    compiling_cost: int
    largest_unfused: int
    largest_kept: int

hooks: Hooks

class Access(Enum):
    WRITABLE = "writable"
    READ_ONLY = "read-only"
    SCALAR = "scalar"

class Node:
    """One array value. It never changes; it only goes from pending to stored.

    `depth` is the longest pending chain that ends here, and `pinned` a rough count of the stored bytes that this chain
    reads; both may be too high. `computed` says that an `eval` has been through this node without storing it.
    `device` is where the user placed it, if anywhere. `marks` are its entries on the tapes of derivatives.
    """

    op: Primitive
    parents: tuple[Node, ...]
    origin: Origin | None
    label: str | None
    device: str | None
    marks: tuple[Any, ...]
    depth: int
    pinned: int
    computed: bool
    interval: tuple[int, int] | None  # measured around its stored integers; `owns_buffers` forgets it
    borrowed: bool  # whether its memory on the host is the user's
    is_snapshot: bool  # of shared memory
    buffers: dict[str, Any]  # of an input, by memory. The dict is replaced, never changed.
    def __init__(
        self, op: Primitive, parents: tuple[Node, ...], shape: Shape, dtype: DType, origin: Origin | None
    ) -> None: ...
    @property
    def shape(self) -> Shape: ...
    @property
    def dtype(self) -> DType: ...
    @property
    def size(self) -> int: ...
    @property
    def nbytes(self) -> int: ...
    @property
    def stored(self) -> bool: ...
    @property
    def is_shared(self) -> bool:
        """Whether others can write to its memory. Such a node changes, so only its own cell may keep it."""

    def settled(self) -> Node:
        """The node, or a snapshot if it is shared. A new node or cell takes one by itself."""

    @property
    def is_plain_data(self) -> bool:
        """Whether its elements may be taken as numbers, with no record of where they came from."""

    @property
    def is_small(self) -> bool:
        """Whether it is to be had with no large work."""

    def with_varying_shape(self) -> Self:
        """Say that its shape follows from data, so that a loop keeps it out of the graphs that are to come again."""

    def inherit_marks(self, op: Primitive, operands: Sequence[Node]) -> None: ...
    def again(self, parents: tuple[Node, ...]) -> Node:
        """Another pending node for the same value, with the same marks, from equal parents."""

    def store(self, copies: dict[str, Any]) -> Node:
        """Give the node its value, and let go of everything that it was computed from."""

    def add_buffers(self, copies: dict[str, Any]) -> None: ...
    def owns_buffers(self) -> bool:
        """Whether no other node, no exported array and no lender sees this input's memory."""

class Scalar(Node):
    """One number. It needs no parents, origin or buffer."""

    def __init__(self, value: numpy.generic) -> None: ...
    @property
    def value(self) -> numpy.generic: ...

class Cell:
    """What an array and its views share: a write points it at a new node of the same shape."""

    node: Node
    def __init__(self, node: Node) -> None: ...
    def is_unshared(self) -> bool:
        """Whether its value is stored and nothing else can see that state. The caller must not hold the node."""

class Handle:
    """A window onto a cell, with an array's operators and indexing."""

    _window: Window | None  # None for the cell's node as it is
    _access: Access
    _part: Any  # a small view of a pending node is evaluated alone: a reference to that node, and the view's value
    shape: Shape
    def __init__(self, cell: Cell, window: Window | None = None, access: Access = ...) -> None: ...
    @property
    def _cell(self) -> Cell: ...
    def _viewed(self, window: Window | None, access: Access) -> Self:
        """Another array on its cell."""
    @property
    def _owner(self) -> Self | None:
        """The first array on its cell of which a view was taken, if that still lives."""
    @property
    def _lender(self) -> NDArray | None:
        """The NumPy array whose memory it shares."""
    @property
    def _layout(self) -> Window: ...
    @property
    def dtype(self) -> DType: ...
    @property
    def ndim(self) -> int: ...
    @property
    def size(self) -> int: ...
    @property
    def T(self) -> Self: ...
    def _number(self, name: str, is_step: bool = False) -> Any: ...
    def __len__(self) -> int: ...
    def __bool__(self) -> bool: ...
    def __int__(self) -> int: ...
    def __float__(self) -> float: ...
    def __index__(self) -> int: ...
    def __getitem__(self, key: Any) -> Self:
        """A view, a copy through index arrays, or NumPy's scalar for an element."""

    def __setitem__(self, key: Any, value: Any) -> None: ...
    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any: ...
    def __neg__(self) -> Self: ...
    def __pos__(self) -> Self: ...
    def __abs__(self) -> Self: ...
    def __invert__(self) -> Self: ...
    def __eq__(self, other: Any) -> Self: ...  # type: ignore[override]
    def __ne__(self, other: Any) -> Self: ...  # type: ignore[override]
    def __lt__(self, other: Any) -> Self: ...
    def __le__(self, other: Any) -> Self: ...
    def __gt__(self, other: Any) -> Self: ...
    def __ge__(self, other: Any) -> Self: ...
    def __add__(self, other: Any) -> Self: ...
    def __radd__(self, other: Any) -> Self: ...
    def __iadd__(self, other: Any) -> Self: ...
    def __sub__(self, other: Any) -> Self: ...
    def __rsub__(self, other: Any) -> Self: ...
    def __isub__(self, other: Any) -> Self: ...
    def __mul__(self, other: Any) -> Self: ...
    def __rmul__(self, other: Any) -> Self: ...
    def __imul__(self, other: Any) -> Self: ...
    def __truediv__(self, other: Any) -> Self: ...
    def __rtruediv__(self, other: Any) -> Self: ...
    def __itruediv__(self, other: Any) -> Self: ...
    def __floordiv__(self, other: Any) -> Self: ...
    def __rfloordiv__(self, other: Any) -> Self: ...
    def __ifloordiv__(self, other: Any) -> Self: ...
    def __mod__(self, other: Any) -> Self: ...
    def __rmod__(self, other: Any) -> Self: ...
    def __imod__(self, other: Any) -> Self: ...
    def __pow__(self, other: Any) -> Self: ...
    def __rpow__(self, other: Any) -> Self: ...
    def __ipow__(self, other: Any) -> Self: ...
    def __and__(self, other: Any) -> Self: ...
    def __rand__(self, other: Any) -> Self: ...
    def __iand__(self, other: Any) -> Self: ...
    def __or__(self, other: Any) -> Self: ...
    def __ror__(self, other: Any) -> Self: ...
    def __ior__(self, other: Any) -> Self: ...
    def __xor__(self, other: Any) -> Self: ...
    def __rxor__(self, other: Any) -> Self: ...
    def __ixor__(self, other: Any) -> Self: ...
    def __lshift__(self, other: Any) -> Self: ...
    def __rlshift__(self, other: Any) -> Self: ...
    def __ilshift__(self, other: Any) -> Self: ...
    def __rshift__(self, other: Any) -> Self: ...
    def __rrshift__(self, other: Any) -> Self: ...
    def __irshift__(self, other: Any) -> Self: ...
    def __matmul__(self, other: Any) -> Self: ...
    def __rmatmul__(self, other: Any) -> Self: ...
    def __imatmul__(self, other: Any) -> Self: ...

class Loop:
    """Row `index` of a ufunc's `types`. One that `is_inexact` may round by the strides, so it gets contiguous data."""

    def __init__(self, ufunc: numpy.ufunc, index: int, is_inexact: bool) -> None: ...
    @property
    def addresses(self) -> tuple[int, int]:
        """Of its function, and of that one's last argument."""

class Part:
    """One node of a template. Its `parents` are places among the template's values.

    Its window moves with that of the operand at the place `follows`, unless that is -1, which had this `offset`.
    """

    def __init__(self, node: Node, parents: tuple[int, ...], is_summary: bool, follows: int, offset: int) -> None: ...

class Output:
    """A result, laid out as its `model`: the template's value at `place`.

    If it is `moved`, it is a view of the operand there, by so many elements; with no model, it is that operand.
    """

    def __init__(self, model: Handle | None, place: int, moved: int | None = None) -> None: ...

class Template:
    """The nodes that a call records. Its values are the operands, the `constants` and the `parts`, in that order.

    A plain number among the arguments takes the dtype `number`, and comes after the operands. Several `outputs` are
    given in a `container`. The operand at `written`, unless that is -1, gets the value at `new_state`.
    """

    def __init__(
        self,
        name: str,
        constants: list[Node],
        number: DType | None,
        parts: list[Part],
        outputs: list[Output],
        container: type | None,
        written: int,
        new_state: int,
    ) -> None: ...

class Gate:
    """A public function. A call runs at once, or is stamped out from a template, or else goes to the `recipe`.

    - `at_once`: gets a loop's small calls with NumPy's arrays, and may decline by giving None.
    - `resolve_loop`: gives NumPy's loop for two dtypes or types of Python numbers; `loop_use` says how to call it.
    - `arity`: how many operands that loop has.
    - `templates`: which arguments one template serves. Other numbers count by their values. One for "views" serves
      every offset.
    - `prefers_templates`: a small call's template is quicker than `at_once`.
    - `in_one_step`: no signal's handler runs within the recipe, if it has templates or a loop.
    - `writes`: `at_once` writes to its first array, and runs no Python code.
    - `serves_any_size`: its recipe only maps whole arrays of one shape, as a ufunc's does, or reduces them.
    - `falls_back`: the recipe only calls `at_once`, so the core may do that itself.
    - `in_bulk`: of a random draw, a quicker way to a large one, which takes the arguments and the options and may give
      None; and the place among the arguments from which they are its size.
    """

    __name__: str
    __qualname__: str
    def __init__(
        self,
        recipe: Callable[..., Any],
        *,
        at_once: Callable[..., Any] | None = None,
        resolve_loop: Callable[[Any, Any], Loop | None] | None = None,
        loop_use: str = "map",  # or "product", or the name of a reduction
        arity: int = 2,
        templates: Literal["any operands", "any arrays", "stored arrays", "views"] | None = None,
        binds: bool = False,
        prefers_templates: bool = False,
        in_one_step: bool = True,
        writes: bool = False,
        falls_back: bool = False,
        is_counted: bool = True,
        serves_any_size: bool = False,
        in_bulk: tuple[Callable[..., Any] | None, int] = (None, 0),
    ) -> None: ...
    @property
    def recipe(self) -> Callable[..., Any]: ...
    def __call__(self, *args: Any, **options: Any) -> Any: ...

class Method(Gate):
    """A gate that `binds`, and is called with no bound method in between."""

def define_array(array_type: type[Handle]) -> None: ...
def define_operator(name: str, gate: Gate, in_place: Gate | None = None) -> None: ...
def define_ufunc(ufunc: numpy.ufunc, gate: Gate) -> None: ...
def define_masked_fill(gate: Gate) -> None:
    """That of `x[mask] = number`."""

def define_assignment(gate: Gate) -> None: ...

class Watch:
    """One thread's cells that are deep or are suspects of pinning memory, and its latest summaries."""

    summaries: deque[ref[Node]]
    def forget_suspects(self) -> None: ...

def watch() -> Watch: ...
def consider(cell: Cell) -> int:
    """Call this when a cell has a new node, which may be flushed."""

def note_summary(node: Node) -> int:
    """Call this on a new node that may be far smaller than what it is made from."""

def pending_summaries() -> list[Node]: ...
def remeasure(nodes: list[Node]) -> int: ...

class Graph:
    """An `ancestry`, and a `key` that is equal for graphs with one program."""

    def __init__(self, roots: Sequence[Node], keeps: bool = False) -> None: ...
    @property
    def nodes(self) -> list[Node]: ...
    @property
    def key(self) -> object: ...
    def held(self) -> list[bool]:
        """For each node, whether anything outside the graph referred to it. A stray reference is on the safe side."""

    def kept(self) -> list[bool]:
        """For each node, whether the graph `keeps` it: it is held, modest in size, and from a loop."""

    def kept_if_reached(self) -> list[bool]:
        """For each node, whether it is a library step of a graph that `keeps`, which is never to run twice."""

    def unshared(self) -> list[bool]:
        """For each node, whether it was an input that is not held and owns its buffers."""

class Revoked(Exception): ...

class Claim(Block):
    """Keeps other evaluations off the nodes. It is made and released under the lock.

    As a block it lets signals in. If a handler then needs the nodes, `keep_progress` is called and the claim ends, and
    the block raises `Revoked`.
    """

    keep_progress: Callable[[], None] | None
    def __init__(self, nodes: list[Node]) -> None: ...
    def __exit__(self, *failure: object) -> None: ...
    @property
    def is_revoked(self) -> bool: ...
    def release(self) -> int: ...
    def wait(self) -> int: ...

def claim_on(nodes: list[Node]) -> Claim | None: ...
def free_ancestry(roots: Iterable[Node], ends: set[Node] | None = None) -> list[Node]:
    """The `ancestry`, once it has no claim. While the list is held, none of it is overwritten."""

class Step:
    """A plan's step: machine code, a `call`, or a `routine` of some `arrays`.

    Each of those has its value, window, movable view and dtype, and the last is the result.
    """

    def __init__(
        self,
        step: plans.Step,
        native: Native | None = None,
        call: Callable[[Frame], None] | None = None,
        routine: Callable[..., object] | None = None,
        arrays: list[Any] | None = None,
    ) -> None: ...

class Executable:
    """A plan that the core binds and runs, while the `current` device, the settings and `variables` are unchanged."""

    def __init__(
        self,
        plan: plans.Plan,
        steps: list[Step],
        variables: tuple[ContextVar[Any], ...],
        *,
        device: Device,
        current: Callable[[], Device | None],
        takes_summaries: bool,
        check: Callable[[dict[int, int]], None] | None,
    ) -> None: ...

def ancestry(roots: Iterable[Node], ends: Collection[Node] | None = None) -> list[Node]:
    """The roots and all that they are computed from, parents first. It looks no further than the `ends`."""

def launch(roots: Sequence[Node], is_asked: bool) -> bool:
    """Store the roots by their graph's executable, or node by node if that is right for now. Says whether it did."""

def is_quicker_than_compiling(roots: Sequence[Node]) -> bool:
    """Whether their graph can run node by node, and in less time than its kernels would take to compile."""

def compute_unfused(roots: Sequence[Node]) -> bool:
    """Store the roots node by node. Says whether it could."""

def launch_arrays(arrays: tuple[object, ...]) -> bool: ...
def are_small(roots: Sequence[Node]) -> bool: ...
def compute_small(roots: Sequence[Node], with_roots: bool = True, is_asked: bool = False) -> int:
    """Store the small nodes that only NumPy's loops may compute, and the roots that are small through and through."""

def fall_back(function: Callable[..., Any], args: tuple[Any, ...], options: dict[str, Any], is_counted: bool) -> Any:
    """Call NumPy's function on the arguments' stored values, and take its results in."""

def looked_at(x: Any) -> NDArray | None:
    """A small stored array as NumPy's, to be read and let go."""

class Share:
    """A shared node's bytes, and the base of the arrays that it exports. It is never private again if `is_pinned`."""

    is_pinned: bool
    def __buffer__(self, flags: int, /) -> memoryview: ...

def share_of(cell: Cell) -> Share | None:
    """Share the cell's value; or None unless that is on the host, and nothing else in the graph sees it."""

def cell_on(data: NDArray, start: int, shape: Shape, shares: bool) -> Cell:
    """On the elements from `start`, counted from the array's first. Unless it `shares` them, it borrows them."""

def array_on(data: NDArray, shares: bool) -> Any:
    """A lazy array on the memory of a plain C-ordered one, or else None."""

def snapshot(node: Node, start: int, stop: int) -> Node:
    """A copy of a shared node. The last one is given again if it is alive, and still equal in these elements."""

def export_arguments_of(function: Callable[..., Any]) -> None:
    """From now on a compiled function gets NumPy's arrays, on the same memory, in place of lazy ones."""

class Deferred:
    """A value inside a statement of a rewritten script: a lazy `array`, or the call that gives a `view` of another.

    Once it has its `value`, which is NumPy's, it has neither of those.
    """

    array: Any
    view: Any
    value: Any
    def __init__(self, array: Any = None, view: Any = None) -> None: ...

class Threshold:
    nbytes: int  # at first, more than any array has

class AsWritten:
    """As the last constant of a code object, the code that it was rewritten from."""

    def __init__(self, code: CodeType) -> None: ...

def take_unevaluated() -> list[Deferred]:
    """This thread's living values that have an array. Each is given once."""

def stepper(threshold: Threshold) -> Callable[..., Any]:
    """A `step(function, *args, **options)`, which asks `hooks.step` if the call may be lazy, and else makes it."""

def method_caller(name: str) -> Callable[..., Any]: ...
def packed(*items: Any) -> tuple[Any, ...]: ...
def real_value(x: Any) -> Any:
    """`hooks.realise` of a deferred value. Anything else is given back."""

def spent(x: Any) -> Any:
    """What a variable holds after its last read. That is never a value which would be evaluated for nothing."""

def settle() -> None:
    """`hooks.settle`, if anything is unevaluated."""

def make_owner(data: NDArray) -> None:
    """A new array, which covers all of its base, owns that memory from now on, as a result of NumPy's does."""

def show_code_as_written(descriptor: Any) -> None:
    """Make functions' attribute `__code__`, which this describes, give the code that is `AsWritten`."""

def release(cell: Cell) -> NDArray | None:
    """The cell's value as NumPy's own, if nothing else can see it."""

DETACH: Primitive  # a cast whose node gets no marks

class Mark:
    """A node's entry on a tape. It has `parents` if its `op` is a primitive, and the `values` that its rule needs.

    Any other `op` is a function `(cotangent, sums)` that passes a cotangent on; None for an argument; or, for a step
    without a derivative, its name, which may be empty.
    """

    tape: Tape
    op: Any
    shape: Shape
    dtype: DType
    origin: Origin | None
    follows_a_read: bool
    parents: tuple[Mark | None, ...]
    values: tuple[Node | None, ...]

    def __init__(self, tape: Tape, op: Any, shape: Shape, dtype: DType, origin: Origin | None) -> None: ...
    def link(self, parents: tuple[Mark | None, ...], values: tuple[Node | None, ...]) -> None: ...
    def backward_origin(self, numbers: dict[int, int]) -> Origin:
        """That of its derivative's nodes. `numbers` keeps a call of the backward pass for each of the forward one."""

    def forget(self) -> None:
        """A mark that is reached even so has escaped from where it was valid."""

class Tape:
    """`needs` gets an operation and which operands are marked. It gives the positions of those that the derivative
    needs, with the result last; None if the derivative is zero; or NotImplemented if there is no rule."""

    origin: Origin  # of the call that it serves, and of a mark whose node has none
    marks: list[Mark]
    number: int  # a later tape is inside an earlier one
    is_recording: bool
    read_at: Origin | None  # where a marked value first became a plain number or array

    def __init__(self, needs: Callable[[Primitive, tuple[bool, ...]], Any], origin: Origin) -> None: ...
    def mark_of(self, node: Node) -> Mark | None: ...
    def add(self, node: Node, op: Any) -> Mark: ...
    def clear(self) -> None: ...

def tapes_of(nodes: Iterable[Node]) -> list[Tape]:
    """Those that have marked any of them, and are still recording."""

class Structure:
    """What is remembered of all stretches that are alike. `template` is None until Python has tried to make one."""

    has_come: bool
    template: Any

def describe_stretch(marks: list[Mark], cotangents: dict[Mark, Any]) -> tuple[Structure, list[Mark], list[Node]] | None:
    """The structure of some marks of primitives; the marks involved, which are these and then their parents; and the
    operands, which are their values and then the cotangents so far. None if no template could serve it."""

class Subgraph:
    """The nodes between some placeholders and roots. `owners` has, by origin, the place of the mark that made them."""

    def __init__(
        self, arguments: list[Node], roots: list[Node], summaries: list[Node], owners: dict[Origin | None, int]
    ) -> None: ...
    def stamp(self, operands: list[Node], marks: list[Mark], numbers: dict[int, int]) -> tuple[list[Node], list[Node]]:
        """New roots and summaries, for these operands and with these marks' `backward_origin`."""

MAX_DEPTH: int  # of nested containers

def deeper(depth: int) -> int:
    """The depth inside one more container."""

def walk(tree: Any, is_leaf: Callable[[Any], bool] | None = None) -> tuple[list[Any], list[Any]]:
    """Its leaves and its containers, each in the order of the text."""

def mapped(
    change: Callable[[Any], Any], tree: Any, is_leaf: Callable[[Any], bool] | None = None, copies: bool = True
) -> Any:
    """Unless it `copies`, a container in which nothing changes is kept."""

def jobs_with_helpers() -> int:
    """How many jobs other threads have been offered."""

class LegacyIntegers:
    def __init__(self, numpys: Callable[..., Any]) -> None: ...
    def __call__(self, *args: Any, **options: Any) -> Any: ...

class Twister:
    """The state of an MT19937. Each method fills a contiguous array of 8-byte numbers, as `RandomState` would."""

    key: list[int]
    position: int
    def __init__(self, key: NDArray, position: int) -> None: ...
    def uniform(self, start: float, length: float, out: NDArray) -> None: ...
    def normal_pairs(self, mean: float, spread: float, out: NDArray) -> None: ...
    def integers(self, first: int, reach: int, out: NDArray) -> None: ...

def fill_from_pcg64(state: int, increment: int, start: float, length: float, out: NDArray) -> int:
    """With uniform float64. Gives the state afterwards."""

def linked_loop(symbol: str) -> int:
    """The address of a precompiled one, or 0."""

def forget_calls() -> None:
    """After this, no line is known to be in a loop, no call has a template, and no graph has earned a plan."""

def next_call() -> int: ...

class Account:
    """The time of a statement, a batch or a step, without that of its `parts`, which go by kind and name.

    `readings` counts those of the clock. Of a statement's operations, `small_calls` were free to run at once, and
    `largest_bytes` is what NumPy's arrays came to in any that was rewritten.
    """

    count: int
    nanoseconds: int
    readings: int
    small_calls: int
    largest_bytes: int
    parts: dict[tuple[str, str], Account]

class Batch:
    """All evaluations of large work that the same instructions recorded. The statement `trigger` set off the first.

    `changes` counts the runs whose plan was not that of the run before. One `plan` stands for all, with an account for
    each of its `steps`, by their ids. For each of its values, `operations` has the origin, label, op, shape, dtype and
    the operands' shapes.
    """

    planned: Account
    unplanned: Account
    trigger: Account
    changes: int
    plan: Any
    steps: dict[int, Account]
    operations: list[tuple[Any, ...]]

class Stopwatch:
    """Times the thread that enters it. Each `begin` or `begin_batch` has its `end`."""

    outside: Account
    batches: dict[object, Batch]
    def __enter__(self) -> Stopwatch: ...
    def __exit__(self, *failure: object) -> None: ...
    def begin(self, kind: str, name: str) -> int: ...
    def begin_batch(self, plan: Any, nodes: list[Node]) -> int: ...
    def go_to_step(self, step: Any) -> int: ...
    def end(self) -> int: ...

def marker(account: Account) -> Callable[[], None]:
    """A function to be called as a statement begins."""

def enter_code() -> None:
    """As a function or a module begins or goes on."""

def leave_code() -> None:
    """As it ends or yields. The time goes to its caller's statement again."""
