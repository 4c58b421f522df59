# Nodes of the recorded graph. A node's value never changes; it only goes from pending to stored.

cdef enum:
    OTHER = -1  # a node's kind, unless its dtype is a native one that lazyarr holds
    KINDS = 24  # NumPy's type numbers go up to that of float16

# Which arithmetic computes a pending node. NumPy's own loops compute what is small; but what is also EXPOSED to
# pending large work is fused with that, if a kernel gives the same bits.
cdef enum:
    LARGE, EXPOSED, ENCLOSED

# A VARYING node's shape follows from data, as a mask's selection does. Until the work AFTER_VARYING nodes is stored, no
# graph that has it will come twice.
cdef enum:
    STEADY, AFTER_VARYING, VARYING

cdef list dtypes = [None] * KINDS
cdef dict kinds = {}  # by the type of a NumPy scalar
for _letter in "?bBhHiIlLqQefdFD":
    dtypes[numpy.dtype(_letter).num] = numpy.dtype(_letter)
    kinds[numpy.dtype(_letter).type] = numpy.dtype(_letter).num

cdef int64_t stored_bytes = 0  # by all nodes so far: a clock that runs as memory is taken
cdef int64_t nodes_made = 0


cdef inline int kind_of(dtype) noexcept:
    cdef int number = (<cnp.dtype>dtype).type_num
    if 0 <= number < KINDS and dtypes[number] is not None and cnp.PyArray_ISNBO((<cnp.dtype>dtype).byteorder):
        return number
    return OTHER


cdef inline int64_t times(int64_t a, int64_t b) noexcept:
    """Of counts, and no more than fits."""
    return a * b if (a | b) >> 31 == 0 or not b or a <= INT64_MAX // b else INT64_MAX


cdef int64_t size_of(tuple shape) except -1:
    cdef int64_t size = 1
    cdef int overflow
    for extent in shape:
        size = times(size, PyLong_AsLongLongAndOverflow(extent, &overflow) & INT64_MAX)
    return size


cdef int freeing_depth = 0
cdef list left_to_free = []


@cython.no_gc  # a node leads back to itself only through a tape that is cleared, or a function that is let go once run
@cython.freelist(64)
cdef class Node:
    cdef public object op, label, device, interval
    cdef public tuple parents, marks
    cdef readonly tuple shape
    cdef readonly cnp.dtype dtype
    cdef public Py_ssize_t depth
    cdef public int64_t pinned
    cdef public bint computed, borrowed, is_snapshot
    cdef Share share  # while others can write to its memory
    cdef bytes chosen  # of a sparse mask, its true places; until it may have been overwritten
    cdef bint is_intact  # of a snapshot, until it may have been overwritten
    cdef int64_t count  # of its elements
    cdef int64_t serial  # in the order of recording
    cdef int kind, scale, varies
    # A stored value is in `memory` until someone asks for `buffers`. `data` is its address on the host, if any.
    cdef object memory
    cdef dict copies
    cdef char *data
    # The origin, or else what it is made from.
    cdef object known_origin, name
    cdef Site site
    cdef int64_t call
    # For one walk of the graph.
    cdef int64_t walk
    cdef Py_ssize_t position, readers
    cdef object __weakref__

    def __init__(self, op, tuple parents not None, tuple shape not None, cnp.dtype dtype not None, origin):
        self.known_origin = origin
        self.begin(op, parents, shape, dtype, size_of(shape))

    def __dealloc__(self):
        """A long chain is freed in stretches, or the stack would overflow."""
        global freeing_depth
        if not self.parents:
            return
        if freeing_depth > 64:
            left_to_free.append(self.parents)
            return
        freeing_depth += 1
        self.parents = None
        while freeing_depth == 1 and left_to_free:
            left_to_free.pop()
        freeing_depth -= 1

    cdef int begin(self, op, tuple parents, tuple shape, cnp.dtype dtype, int64_t count) except -1:
        global nodes_made
        cdef Node parent
        cdef bint is_marked = False
        for parent in parents:
            if is_shared(parent):
                op, parents = with_snapshots(op, parents)
                break
        self.op, self.parents, self.shape, self.dtype, self.marks = op, parents, shape, dtype, no_arguments
        nodes_made += 1
        self.count, self.kind, self.serial = count, kind_of(dtype), nodes_made
        for parent in parents:
            self.depth = max(self.depth, parent.depth)
            self.pinned = min(self.pinned + parent.pinned, INT64_MAX // 4)
            is_marked |= len(parent.marks) > 0
            if parent.varies == VARYING and (type(op) is Map or type(op) is View or type(op) is Gather):
                self.varies = VARYING
            elif parent.varies == VARYING or (parent.varies and parent.op is not INPUT):
                self.varies = max(self.varies, AFTER_VARYING)
            if self.device is None:
                self.device = parent.device
        self.depth += 1
        self.scale = scale_of(self)
        if is_marked:
            mark_from(self, op, parents)
        return 0

    def with_varying_shape(self):
        self.varies = VARYING
        return self

    def inherit_marks(self, op, operands):
        mark_from(self, op, operands)

    @property
    def origin(self):
        if self.site is not None:
            self.known_origin, self.site = (self.site.code, self.site.instruction, self.name, self.call), None
        return self.known_origin

    @origin.setter
    def origin(self, origin):
        self.known_origin, self.site = origin, None

    @property
    def size(self):
        return self.count if self.count < INT64_MAX else prod(self.shape)

    @property
    def nbytes(self):
        return self.size * self.dtype.itemsize

    @property
    def stored(self):
        return self.op is INPUT or self.op is SCALAR

    @property
    def is_shared(self):
        return is_shared(self)

    def settled(self):
        return settled(self)

    @property
    def is_plain_data(self):
        return (self.op is INPUT or self.op is SCALAR) and not self.marks

    @property
    def is_small(self):
        return self.count <= SMALL_SIZE and (self.data != NULL or (not self.stored and self.scale == ENCLOSED))

    @property
    def buffers(self):
        if self.copies is None:
            if self.memory is None:
                raise AttributeError("only an input has buffers")
            copies = {HOST: as_buffer(self.memory)}
            copies[HOST].borrowed = self.borrowed
            if self.copies is None:  # or another thread was first
                self.copies, self.memory = copies, None
        return self.copies

    @buffers.setter
    def buffers(self, dict copies not None):
        host = copies.get(HOST)
        cdef size_t address = 0 if host is None else host.address
        cdef bint borrowed = host is not None and host.borrowed
        self.copies, self.memory, self.data, self.borrowed = copies, None, <char *>address, borrowed

    def again(self, tuple parents):
        cdef Node node = Node(self.op, (), self.shape, self.dtype, self.origin)
        node.parents, node.depth, node.pinned = parents, self.depth, self.pinned
        node.device, node.marks, node.scale = self.device, self.marks, self.scale
        return node

    def store(self, dict copies not None):
        if self.op is INPUT:  # another thread was first, and its buffer may have been written to since
            self.add_buffers(copies)
        else:
            self.buffers = copies
            self.settle()
        return self

    cdef void hold(self, memory, char *data) noexcept:
        """`store`, of memory that is this node's alone, or of a `HostBuffer`."""
        if self.op is not INPUT:
            if type(memory) is Block or type(memory) is ndarray:
                self.memory = memory
            else:
                self.copies = {HOST: memory}
            self.data = data
            self.settle()

    cdef void settle(self) noexcept:
        global stored_bytes
        self.op, self.depth, self.pinned = INPUT, 0, self.count * self.dtype.itemsize
        stored_bytes += self.pinned
        self.parents = no_arguments

    def add_buffers(self, dict copies):
        self.buffers = copies | self.buffers

    cpdef bint owns_buffers(self) except -1:
        self.is_intact = False  # whoever asks may be about to write
        if self.interval is not None or self.chosen is not None:
            self.interval = self.chosen = None
        if is_shared(self):
            return False
        if self.copies is None:
            return self.memory is not None and not self.borrowed and REFERENCES(<void *>self.memory) == 1
        if self.data and len(self.copies) == 1:
            return not self.borrowed and REFERENCES(PyDict_GetItem(self.copies, HOST)) == 1
        for memory in self.copies:
            if REFERENCES(PyDict_GetItem(self.copies, memory)) > 1 or self.copies[memory].borrowed:
                return False
        return True

    cdef inline bint is_view_of(self, Node base) noexcept:
        return type(self.op) is View and self.parents[0] is base

    cdef Site line(self):
        """None if no gate has seen it."""
        if self.site is not None or self.known_origin is None:
            return self.site
        return <Site>sites[slot_of(<void *>(<tuple>self.known_origin)[0], (<tuple>self.known_origin)[1])]

    cdef inline object owner(self):
        """What keeps the host's copy alive, and from being overwritten."""
        return self.memory if self.memory is not None else self if self.copies is None else self.copies[HOST]


@cython.final
@cython.no_gc
cdef class Scalar(Node):
    cdef object number
    cdef double bits[2]

    def __init__(self, value):
        self.begin_scalar(value.dtype)
        self.number = value
        if self.kind == OTHER:
            self.data = NULL
        else:
            cnp.PyArray_ScalarAsCtype(value, self.bits)

    cdef void begin_scalar(self, cnp.dtype dtype) noexcept:
        self.op, self.parents, self.shape, self.marks = SCALAR, no_arguments, no_arguments, no_arguments
        self.dtype, self.count, self.kind, self.data = dtype, 1, kind_of(dtype), <char *>self.bits

    @property
    def value(self):
        if self.number is None:
            self.number = PyArray_Scalar(self.bits, self.dtype, NULL)
        return self.number


cdef inline Scalar new_scalar(cnp.dtype dtype):
    cdef Scalar node = Scalar.__new__(Scalar)
    node.begin_scalar(dtype)
    return node


cdef Node new_input(tuple shape, cnp.dtype dtype, int64_t count, memory, char *data):
    cdef Node node = Node.__new__(Node)
    node.shape, node.dtype, node.count, node.kind, node.marks = shape, dtype, count, kind_of(dtype), no_arguments
    node.hold(memory, data)
    return node


cdef int scale_of(Node node) except -1:
    """Whether it is large follows from sizes, and not from what happens to be stored."""
    cdef Node parent
    cdef int scale = ENCLOSED
    op = node.op
    kind = type(op)
    if node.count > SMALL_SIZE or node.device is not None:
        return LARGE
    if kind is Slide and times(node.count, size_of(op.folded)) > SMALL_SIZE:
        return LARGE
    for parent in node.parents:
        if (kind is Reduce or kind is Library) and parent.count > SMALL_SIZE:
            return LARGE
        if parent.op is INPUT or parent.op is SCALAR:
            if not parent.data:
                return LARGE
        elif parent.scale != ENCLOSED:
            scale = EXPOSED
    return scale


cdef struct Link:  # in a ring of cells, or in none if it has no `next`
    Link *next
    Link *previous
    PyObject *cell


@cython.no_gc
@cython.freelist(64)
cdef class Cell:
    cdef Link deep, suspect
    cdef public Node node
    cdef PyObject *owner  # the first array of which a view was taken, while it lives and has this cell
    cdef object __weakref__

    def __init__(self, Node node not None):
        self.node = settled(node)

    def __dealloc__(self):
        unlink(&self.deep)
        unlink(&self.suspect)

    def is_unshared(self):
        return type(self) is Cell and REFERENCES(<void *>self.node) == 1 and self.node.op is INPUT and (
            self.node.owns_buffers()
        )


cdef inline Cell new_cell(Node node):
    cdef Cell cell = Cell.__new__(Cell)
    cell.node = node
    return cell


cdef inline bint may_write(Cell cell) except -1:
    """Whether its value is on the host alone, and nothing else sees it. The caller must not hold the node."""
    return (
        REFERENCES(<void *>cell.node) == 1 and cell.node.op is INPUT and cell.node.data != NULL and not cell.node.marks
        and (cell.node.copies is None or len(cell.node.copies) == 1) and cell.node.owns_buffers()
    )


cdef inline bint is_held(PyObject *node) noexcept:
    """Of one in a fresh ancestry: whether something outside the graph refers to it."""
    return REFERENCES(node) > 1 + (<Node>node).readers


cdef int64_t walks = 0
cdef Words unvisited  # no Python code runs while it is in use


cdef list ancestry_of(roots, set ends=None):
    """The roots and all that they are computed from, parents first. Each gets its `position` and `readers`."""
    global walks
    cdef list ordered = []
    cdef tuple given = tuple(roots)
    cdef Node node
    cdef Py_ssize_t place
    walks += 1
    unvisited.count = 0
    for place in range(len(given) - 1, -1, -1):
        node = <Node?>given[place]
        put(&unvisited, <int64_t><void *>node)
    while unvisited.count:
        node = <Node><void *>unvisited.data[unvisited.count - 1]
        if node.walk != walks:
            node.walk, node.position, node.readers = walks, -1, 0
            if node.parents and (ends is None or node not in ends):
                for place in range(len(node.parents) - 1, -1, -1):
                    put(&unvisited, <int64_t><void *>node.parents[place])
                continue
        unvisited.count -= 1
        if node.position < 0:
            node.position = len(ordered)
            ordered.append(node)
            for place in range(len(node.parents)):
                (<Node>node.parents[place]).readers += 1
    return ordered
