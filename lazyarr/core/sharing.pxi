# Memory that others can write to. Its node is never an operand: a new node reads a snapshot in its place.

cdef enum:
    TASK_BYTES = 1 << 18  # that a thread copies or compares at a time
    THREADED_BYTES = 1 << 21
    BYTES_PER_NANOSECOND = 10

cdef extern from *:
    """
    #define IS_A(object, type) ((PyObject *)Py_TYPE(object) == (type))
    #define FIELDS(array) ((PyArrayObject_fields *)(array))
    #define BASE_OF(array) (FIELDS(array)->base)
    #define OWNS_DATA(array) (FIELDS(array)->flags & NPY_ARRAY_OWNDATA)
    #define IS_WEAKLY_HELD(array) (FIELDS(array)->weakreflist != NULL)
    #define MANAGER_OF(view) ((PyObject *)((PyMemoryViewObject *)(view))->mbuf)
    """
    bint IS_A(PyObject *, PyObject *)
    PyObject *BASE_OF(PyObject *)
    bint OWNS_DATA(PyObject *)
    bint IS_WEAKLY_HELD(PyObject *)
    PyObject *MANAGER_OF(PyObject *)
    PyObject *PyMemoryView_GET_BASE(PyObject *)

cdef dict snapshots = {}  # weak references, by the address that was read
cdef Py_ssize_t most_snapshots = 0  # from which the dead ones are dropped
cdef int64_t checked_bytes = 0

counters.register(lambda: {"shared_bytes": checked_bytes})


@cython.final
@cython.no_gc
cdef class Share:
    cdef object memory
    cdef tuple lender  # holds the NumPy array whose memory this is, if it came from one
    cdef char *data
    cdef Py_ssize_t nbytes
    cdef bint is_writable
    cdef public bint is_pinned

    def __getbuffer__(self, Py_buffer *view, int flags):
        PyBuffer_FillInfo(view, self, self.data, self.nbytes, not self.is_writable, flags)


cdef bint is_exclusive(PyObject *holder) noexcept:
    """Whether the one reference to it is the only way to its memory."""
    while holder and REFERENCES(holder) == 1:
        if IS_A(holder, <PyObject *>ndarray) and not IS_WEAKLY_HELD(holder):
            if not BASE_OF(holder):
                return OWNS_DATA(holder)
            holder = BASE_OF(holder)
        elif IS_A(holder, <PyObject *>memoryview) and REFERENCES(MANAGER_OF(holder)) == 1:
            holder = PyMemoryView_GET_BASE(holder)
        elif IS_A(holder, <PyObject *>Share) and not (<Share>holder).is_pinned:
            if (<Share>holder).lender is None:
                return True
            holder = PySequence_Fast_ITEMS((<Share>holder).lender)[0]
        else:
            return IS_A(holder, <PyObject *>bytes) or IS_A(holder, <PyObject *>bytearray)
    return False


cdef inline bint is_shared(Node node) except -1:
    return node.share is not None and stays_shared(node)


cdef bint stays_shared(Node node) except -1:
    """Once nothing else leads to the memory, the node is an ordinary input."""
    if not is_exclusive(<PyObject *>node.share):
        return True
    mark_borrowed(node, not node.share.is_writable)
    node.share = None
    return False


cdef int mark_borrowed(Node node, bint is_borrowed) except -1:
    node.borrowed = is_borrowed
    if node.copies is not None:
        node.copies[HOST].borrowed = is_borrowed
    return 0


cdef inline bint writes_through(Cell cell) except -1:
    return is_shared(cell.node) and cell.node.share.is_writable


cdef int begin_sharing(Node node, tuple lender, bint is_writable) except -1:
    cdef Share share = Share.__new__(Share)
    share.memory, share.data, share.nbytes = node.owner(), node.data, node.count * node.dtype.itemsize
    share.lender, share.is_writable = lender, is_writable
    node.share = share
    return mark_borrowed(node, True)


def share_of(Cell cell not None):
    with bare_lock:  # another thread may be about to point the cell elsewhere
        if not is_shared(cell.node):
            if not may_write(cell):
                return None
            begin_sharing(cell.node, None, True)
        return cell.node.share


cdef object shared_at_once(x):
    """NumPy's array on the same memory, if nothing must be evaluated or copied for that. Otherwise None."""
    cdef Strided view
    if not is_usual(x) or (<Handle>x)._access is not AS_ARRAY or is_empty(x) or not is_plain():
        return None
    cdef Handle array = <Handle>x
    if (share := share_of(array._cell)) is None or not (<Share>share).is_writable:
        return None
    locate(&view, &array.layout, array._cell.node)
    return as_ndarray(&view, share, True) if array._cell.node.share is share else None


cpdef Cell cell_on(cnp.ndarray data, Py_ssize_t start, tuple shape, bint shares):
    cdef cnp.dtype byte = dtypes[cnp.NPY_UBYTE]
    cdef int64_t count = size_of(shape)
    cdef cnp.npy_intp nbytes = count * data.descr.itemsize
    cdef char *address = <char *>cnp.PyArray_DATA(data) + start * data.descr.itemsize
    cdef int flags = cnp.PyArray_FLAGS(data) & cnp.NPY_ARRAY_WRITEABLE
    cdef tuple lender = (data,)  # so that the engine's own views add no reference to the array
    Py_INCREF(byte)
    block = PyArray_NewFromDescr(<PyTypeObject *>ndarray, byte, 1, &nbytes, NULL, address, flags, NULL)
    cnp.set_array_base(block, lender)
    cdef Node node = new_input(shape, data.descr, count, block, address)
    node.borrowed = True
    if shares and not is_immutable(data):
        begin_sharing(node, lender, flags)
    return new_cell(node)


cdef bint is_immutable(holder) except -1:
    while type(holder) is ndarray and not cnp.PyArray_ISWRITEABLE(<cnp.ndarray>holder):
        holder = cnp.get_array_base(holder)
    return type(holder) is bytes or type(holder) is buffers.Export


cpdef object array_on(cnp.ndarray data, bint shares):
    cdef int ndim = cnp.PyArray_NDIM(data)
    if not cnp.PyArray_ISCARRAY_RO(data) or kind_of(data.descr) == OTHER or not 0 < ndim <= MAX_AXES or not data.size:
        return None
    cdef Layout layout
    cdef tuple shape = tuple_of(<Py_ssize_t *>cnp.PyArray_DIMS(data), ndim)
    read_shape(&layout, shape)
    access = AS_ARRAY if cnp.PyArray_ISWRITEABLE(data) else Access.READ_ONLY
    cdef Handle x = new_handle(cell_on(data, 0, shape, shares), &layout, access)
    x.window = None
    return x


cdef inline Node settled(Node node):
    return snapshot(node, 0, node.count) if is_shared(node) else node


cdef tuple with_snapshots(op, tuple parents):
    """The operation and its operands, of which some are shared, as they can be kept."""
    if type(op) is View:
        op, parent = above.snapshot_part(parents[0], op)
        return op, (parent,)
    taken = {parent: settled(parent) for parent in dict.fromkeys(parents)}
    return op, tuple([taken[parent] for parent in parents])


cpdef Node snapshot(Node node, Py_ssize_t start, Py_ssize_t stop):
    if not listeners and stopwatch is None:
        return kept_or_copied(node, start, stop)
    with timing.span("transfer", "shared memory"):
        return kept_or_copied(node, start, stop)


cdef Node kept_or_copied(Node node, Py_ssize_t start, Py_ssize_t stop):
    cdef Py_ssize_t itemsize = node.dtype.itemsize, nbytes = node.count * itemsize, skipped = start * itemsize
    cdef Block memory
    last = snapshots.get(<size_t>node.data)
    cdef Node taken = None if last is None else last()
    if (
        taken is not None and taken.is_intact and taken.data and taken.shape == node.shape
        and taken.dtype == node.dtype and taken.device == node.device and taken.label == node.label
        and passes(compare_bytes, node.data + skipped, taken.data + skipped, (stop - start) * itemsize)
    ):
        return taken
    memory = new_block(nbytes)
    passes(copy_bytes, node.data, memory.data, nbytes)
    taken = new_input(node.shape, node.dtype, node.count, memory, memory.data)
    taken.device, taken.label, taken.known_origin = node.device, node.label, node.origin
    taken.is_snapshot = taken.is_intact = True
    remember_snapshot(<size_t>node.data, taken)
    return taken


cdef int remember_snapshot(size_t address, Node taken) except -1:
    """Not by a WeakValueDictionary: a Ctrl-C in its callbacks would be lost."""
    global snapshots, most_snapshots
    if len(snapshots) >= most_snapshots:
        snapshots = {key: each for key, each in snapshots.copy().items() if each() is not None}
        most_snapshots = 2 * len(snapshots) + 64
    snapshots[address] = PyWeakref_NewRef(taken, None)
    return 0


cdef int64_t compare_bytes(int64_t *words, char *workspace, int64_t first, int64_t end, int64_t phase) noexcept nogil:
    cdef int64_t start = first * TASK_BYTES
    return memcmp(<char *>words[0] + start, <char *>words[1] + start, min(end * TASK_BYTES, words[2]) - start) != 0


cdef int64_t copy_bytes(int64_t *words, char *workspace, int64_t first, int64_t end, int64_t phase) noexcept nogil:
    cdef int64_t start = first * TASK_BYTES
    memcpy(<char *>words[1] + start, <char *>words[0] + start, min(end * TASK_BYTES, words[2]) - start)
    return 0


cdef bint passes(KernelFunction kernel, char *shared, char *own, Py_ssize_t nbytes) except -1:
    """Run one of those two as the processor's threads run a kernel, and say whether no task failed."""
    global checked_bytes
    cdef int64_t words[3]
    cdef int64_t tasks = (nbytes + TASK_BYTES - 1) // TASK_BYTES
    checked_bytes += nbytes
    words[0], words[1], words[2] = <int64_t>shared, <int64_t>own, nbytes
    if nbytes < THREADED_BYTES:
        return not kernel(words, NULL, 0, tasks, 0)
    return share(kernel, words, tasks, nbytes // BYTES_PER_NANOSECOND)


cdef bint may_overlap(Strided *a, Strided *b) noexcept:
    return reach(a, False) < reach(b, True) and reach(b, False) < reach(a, True)


cdef char *reach(Strided *x, bint upwards) noexcept:
    cdef char *end = x.data + upwards * itemsizes[x.kind]
    cdef int axis
    for axis in range(x.ndim):
        if (x.strides[axis] > 0) == upwards:
            end += (x.shape[axis] - 1) * x.strides[axis]
    return end
