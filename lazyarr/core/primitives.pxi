# One node at a time, with no plan. Small nodes get NumPy's arithmetic, and large ones the very bits of a kernel.

cdef enum:
    SHARED_BYTES = 1 << 20  # of a result, for each further thread

cdef dict row_loops = {}, line_kernels = {}  # by the row's name and the operands' kinds
cdef object copyto = numpy.copyto, ufunc_type = numpy.ufunc, nothing = nullcontext()


cdef int compute(Node node) except -1:
    """Whenever Python code runs, another thread may store the node, or give it pending twins for parents."""
    while node.op is not INPUT and node.op is not SCALAR:
        if (missing := missing_operand(node)) is not None:
            compute(missing)
        elif not compute_here(node):
            with graph_lock:
                if missing_operand(node) is None:
                    above.compute(node)
    return 0


cdef Node missing_operand(Node node):
    """One that must be stored first. A view of what is stored need not be, unless it is needed whole."""
    cdef Node parent
    cdef bint needs_whole = type(node.op) is View or type(node.op) is Gather or type(node.op) is Update
    for parent in node.parents:
        if type(parent.op) is View and not needs_whole:
            parent = <Node>parent.parents[0]
        if parent.op is not INPUT and parent.op is not SCALAR:
            return parent
        needs_whole = False
    return None


cdef bint compute_here(Node node) except -1:
    """False if Python must."""
    cdef Strided operands[MAX_AXES]
    cdef Strided out
    cdef Layout layout
    cdef int place
    op, parents = node.op, node.parents
    kind = type(op)
    if node.kind == OTHER or len(node.shape) > MAX_AXES or len(parents) > MAX_AXES:
        return False
    if kind is Update:
        parents = None
        return op[1] is None and update(node)
    held = [resolve(&operands[place], parents[place]) for place in range(len(parents))]
    for owner in held:
        if owner is None:
            return False
    cdef Block block = new_block(node.count * itemsizes[node.kind])
    read_shape(&layout, node.shape)
    locate(&out, &layout, node)
    out.data = block.data
    if kind is Map:
        is_done = apply_map(node, op, operands, len(parents), &out)
    elif kind is Reduce:
        is_done = reduce_node(op, &operands[0], &out)
    elif kind is Library:
        is_done = call_routine(node, op, operands, held, &out, block)
    elif kind is View or kind is Gather:
        is_done = look_through(&operands[0], op[0]) and move(&operands[0], &operands[1], &out, kind is Gather, False)
    else:
        is_done = op is EMPTY or (op is IOTA and node.kind == INT64)
        for place in range(node.count if is_done and op is IOTA else 0):
            (<int64_t *>out.data)[place] = place
    if is_done:
        with bare_lock:
            node.hold(block, block.data)
    return is_done


cdef object resolve(Strided *view, Node node):
    """Gives what keeps the memory of a stored node, or of a pending view of one. None if it is not usual."""
    cdef Layout layout
    cdef Node base = node
    cdef tuple parents = node.parents
    if node.data:
        read_shape(&layout, node.shape)
    elif type(node.op) is View and (<Node>parents[0]).data:
        read_window(&layout, node.op[0])
        base = <Node>parents[0]
    else:
        return None
    if layout.ndim < 0 or base.kind == OTHER or not node.count:
        return None
    locate(view, &layout, base)
    return base.owner()


cdef bint look_through(Strided *x, window) except -1:
    """Make a whole value a window onto it."""
    cdef Layout layout
    cdef int axis
    read_window(&layout, window)
    x.data, x.ndim = x.data + layout.offset * itemsizes[x.kind], layout.ndim
    for axis in range(layout.ndim):
        x.shape[axis], x.strides[axis] = layout.shape[axis], layout.strides[axis] * itemsizes[x.kind]
    return layout.ndim >= 0


cdef struct Lines:  # the arguments of `for_each_line`, and the axis along which threads share them
    InnerLoop function
    void *extra
    Strided **arrays
    int count, axis
    bint in_any_order


cdef int64_t some_lines(int64_t *words, char *workspace, int64_t first, int64_t end, int64_t phase) noexcept nogil:
    cdef Lines *lines = <Lines *>words
    cdef Strided parts[4]
    cdef Strided *arrays[4]
    cdef int each
    for each in range(lines.count):
        parts[each], arrays[each] = lines.arrays[each][0], &parts[each]
        parts[each].data += first * parts[each].strides[lines.axis]
        parts[each].shape[lines.axis] = end - first
    for_each_line(lines.function, lines.extra, arrays, lines.count, lines.in_any_order)
    return 0


cdef int for_all(InnerLoop function, void *extra, Strided **arrays, int count, bint in_any_order=True) except -1:
    """Of a loop that cannot fail, and whose result nothing sees yet."""
    cdef Lines lines = Lines(function, extra, arrays, count, 0, in_any_order)
    cdef Py_ssize_t size = count_of(arrays[0])
    if size <= SMALL_SIZE:
        for_each_line(function, extra, arrays, count, in_any_order)
        return 0
    while lines.axis + 1 < arrays[0].ndim and arrays[0].shape[lines.axis] < 8:
        lines.axis += 1
    return share(some_lines, <int64_t *>&lines, arrays[0].shape[lines.axis], size * itemsizes[arrays[count - 1].kind])


cdef int share(KernelFunction kernel, int64_t *words, int64_t tasks, int64_t nbytes) except -1:
    """Among threads, if they are free and the work is worth it. It lets go of the GIL, which the compiler needs."""
    cdef Job job
    cdef size_t lead = 0, mailboxes = 0
    cdef int64_t helpers = 0
    if nbytes >= SHARED_BYTES and spent_in_all >= above.start_cost and not above.compiling:
        with atomic:
            lead, mailboxes, helpers = above.wake_threads()
        helpers = min(helpers, nbytes // SHARED_BYTES)
    memset(&job, 0, sizeof(job))
    job.kernel, job.words, job.stop, job.step = kernel, words, tasks, (tasks + helpers) // (helpers + 1)
    with nogil:
        if helpers:
            (<Lead>lead)(&job, <void *>mailboxes, helpers)
        else:
            kernel(words, NULL, 0, tasks, 0)
    return 0


# Maps.

cdef bint apply_map(Node node, op, Strided *operands, int count, Strided *out) except -1:
    cdef Strided *arrays[4]
    cdef int place
    cdef int64_t signature = node.kind
    name = (<tuple>op)[0]
    for place in range(count):
        signature = signature * KINDS + operands[place].kind
        if not stretch(&operands[place], out):
            return False
    if (<tuple>op)[1] is not None:
        return False
    if name == "where":
        arrays[0], arrays[1], arrays[2], arrays[3] = &operands[0], &operands[1], &operands[2], out
        for_all(choose_line, <void *>itemsizes[out.kind], arrays, 4)
        return True
    if node.count > SMALL_SIZE and is_vague(name, operands[0].kind, out.kind):
        return run_line_kernel(op, signature, operands, count, out)
    if name == "cast" or name == "real" or name == "imag" or name == "complex":
        return convert(name, operands, out)
    key = name, signature
    if key not in row_loops:
        row_loops[key] = above.loop_of(op, [dtypes[operands[place].kind] for place in range(count)], node.dtype)
    cdef Loop loop = row_loops[key]
    if node.count > SMALL_SIZE and (loop is None or loop.is_inexact):
        return run_line_kernel(op, signature, operands, count, out)
    for place in range(count if node.count > SMALL_SIZE and (name == "maximum" or name == "minimum") else 0):
        if not operands[place].strides[out.ndim - 1]:  # with such an operand their loops are no vectors
            copy = gathered(&operands[place])
            break
    return loop is not None and run_loop(loop, operands, out, name != "power")  # which may raise


cdef inline bint is_vague(name, int operand, int result) except -1:
    """Whether NumPy's loop may differ from a kernel in a corner: a float that does not fit its cast, or two zeros."""
    if name == "cast":
        return cnp.PyTypeNum_ISFLOAT(operand) and cnp.PyTypeNum_ISUNSIGNED(result) and itemsizes[result] >= 4
    return name == "fmax" or name == "fmin"


cdef bint convert(name, Strided *operands, Strided *out) except -1:
    cdef Strided part = out[0]
    cdef int place
    if name == "cast" and operands[0].kind != out.kind:
        quietly(copyto, (as_ndarray(out, None, True), as_ndarray(&operands[0], None), "unsafe"), None)
    elif name == "complex":
        for place in range(2):
            part.kind, part.data = operands[place].kind, out.data + place * itemsizes[operands[place].kind]
            copy_into(&part, &operands[place])
    else:
        operands[0].kind = out.kind
        operands[0].data += itemsizes[out.kind] if name == "imag" else 0
        copy_into(out, &operands[0])
    return True


cdef bint run_line_kernel(op, int64_t signature, Strided *operands, int count, Strided *out) except -1:
    """A kernel of this one operation, which serves every shape: its operands are contiguous, or single numbers."""
    cdef char *addresses[MAX_AXES + 1]
    cdef int place, axis, varying = 0
    cdef list copies = []
    for place in range(count):
        for axis in range(out.ndim):
            varying |= (operands[place].strides[axis] != 0 or (place == count - 1 and not varying)) << place
        if varying >> place & 1 and not is_dense(&operands[place]):
            copies.append(gathered(&operands[place]))
        addresses[place] = operands[place].data
    addresses[count] = out.data
    key = op, signature, varying
    if key not in line_kernels:
        given = [(dtypes[operands[place].kind], bool(varying >> place & 1)) for place in range(count)]
        with atomic:
            line_kernels[key] = above.line_kernel(op, given, dtypes[out.kind])
    return line_kernels[key] is not None and (<Step>line_kernels[key]).run_line(addresses, count_of(out), out.kind)


ctypedef fused Word:
    uint8_t
    uint16_t
    uint32_t
    uint64_t


cdef inline void choose_each(
    char *mask, Word *yes, Word *no, Word *out, Py_ssize_t length, Py_ssize_t mask_step, Py_ssize_t yes_step,
    Py_ssize_t no_step, Py_ssize_t out_step,
) noexcept nogil:
    """With no branch, since a mask is often random."""
    cdef Py_ssize_t at
    cdef Word chosen
    for at in range(length):
        chosen = <Word>-(mask[at * mask_step] != 0)
        out[at * out_step] = yes[at * yes_step] & chosen | no[at * no_step] & ~chosen


cdef inline void choose(char **places, Py_ssize_t length, Py_ssize_t *strides, Word *out) noexcept nogil:
    """The usual strides are constants, so that those loops are vectors."""
    cdef Word *yes = <Word *>places[1]
    cdef Word *no = <Word *>places[2]
    cdef Py_ssize_t size = sizeof(Word), yes_step = strides[1] // size, no_step = strides[2] // size
    cdef bint is_dense = strides[0] == 1 and strides[3] == size
    if is_dense and yes_step == 1 and no_step == 1:
        choose_each(places[0], yes, no, out, length, 1, 1, 1, 1)
    elif is_dense and yes_step == 0 and no_step == 1:
        choose_each(places[0], yes, no, out, length, 1, 0, 1, 1)
    elif is_dense and yes_step == 1 and no_step == 0:
        choose_each(places[0], yes, no, out, length, 1, 1, 0, 1)
    else:
        choose_each(places[0], yes, no, out, length, strides[0], yes_step, no_step, strides[3] // size)


cdef void choose_line(char **places, Py_ssize_t *length, Py_ssize_t *strides, void *extra) noexcept nogil:
    cdef Py_ssize_t itemsize = <Py_ssize_t>extra
    cdef int place = 1 if places[0][0] else 2
    cdef char *ends[2]
    cdef Py_ssize_t steps[2]
    if not strides[0]:
        ends[0], ends[1], steps[0], steps[1] = places[place], places[3], strides[place], strides[3]
        copy_line(ends, length, steps, extra)
    elif itemsize == 1:
        choose(places, length[0], strides, <uint8_t *>places[3])
    elif itemsize == 2:
        choose(places, length[0], strides, <uint16_t *>places[3])
    elif itemsize == 4:
        choose(places, length[0], strides, <uint32_t *>places[3])
    else:
        for _ in range(itemsize // 8):
            choose(places, length[0], strides, <uint64_t *>places[3])
            for place in range(1, 4):
                places[place] += 8


# Gathers and writes.

cdef inline void move_each(
    char **places, Py_ssize_t length, Py_ssize_t *strides, size_t itemsize, bint writes
) noexcept nogil:
    cdef char *window = places[0]
    cdef char *moves = places[1]
    cdef char *values = places[2]
    cdef char *moved
    cdef Py_ssize_t at, window_step = strides[0], move_step = strides[1], value_step = strides[2]
    for at in range(length):
        moved = window + at * window_step + (<int64_t *>(moves + at * move_step))[0] * <Py_ssize_t>itemsize
        if writes:
            memcpy(moved, values + at * value_step, itemsize)
        else:
            memcpy(values + at * value_step, moved, itemsize)


cdef inline void move_line(
    char **places, Py_ssize_t *length, Py_ssize_t *strides, Py_ssize_t itemsize, bint writes
) noexcept nogil:
    cdef char *moved = places[0] + (<int64_t *>places[1])[0] * itemsize
    if not strides[1] and strides[0] == strides[2] == itemsize:
        memcpy(moved if writes else places[2], places[2] if writes else moved, length[0] * itemsize)
    elif itemsize == 8:  # constants, so that each copy is one instruction
        move_each(places, length[0], strides, 8, writes)
    elif itemsize == 4:
        move_each(places, length[0], strides, 4, writes)
    elif itemsize == 2:
        move_each(places, length[0], strides, 2, writes)
    elif itemsize == 1:
        move_each(places, length[0], strides, 1, writes)
    else:
        move_each(places, length[0], strides, 16, writes)


cdef void gather_line(char **places, Py_ssize_t *length, Py_ssize_t *strides, void *extra) noexcept nogil:
    move_line(places, length, strides, <Py_ssize_t>extra, False)


cdef void scatter_line(char **places, Py_ssize_t *length, Py_ssize_t *strides, void *extra) noexcept nogil:
    move_line(places, length, strides, <Py_ssize_t>extra, True)


cdef object widened(Strided *moves, owner):
    """Point them at a copy as int64, in which what repeats is there once."""
    cdef int axis
    for axis in range(moves.ndim):
        moves.shape[axis] = moves.shape[axis] if moves.strides[axis] else 1
    return converted(moves, INT64, owner)


cdef bint move(Strided *window, Strided *moves, Strided *values, bint is_moved, bint writes) except -1:
    """Between the window and the values, which have its shape. A write runs no Python code, and keeps the GIL."""
    cdef Strided *arrays[3]
    if not is_moved and writes:
        copy_into(window, values)
        return True
    if not is_moved:
        arrays[0], arrays[1] = window, values
        for_all(copy_line, <void *>itemsizes[window.kind], arrays, 2)
        return True
    copy = None if writes or itemsizes[moves.kind] == 8 else widened(moves, None)
    if not stretch(moves, window):
        return False
    arrays[0], arrays[1], arrays[2] = window, moves, values
    if writes:  # in order, since of the writes to one place the last stays
        for_each_line(scatter_line, <void *>itemsizes[window.kind], arrays, 3, False)
    else:
        for_all(gather_line, <void *>itemsizes[window.kind], arrays, 3)
    return True


cdef inline bint is_last_reader(Node node, int references=1) except -1:
    """Of its first parent's memory, if that parent has so many references."""
    return (
        REFERENCES(<void *>node.parents) == 1 and REFERENCES(<void *>node.parents[0]) == references
        and (<Node>node.parents[0]).op is INPUT and len((<Node>node.parents[0]).copies or ()) <= 1
        and (<Node>node.parents[0]).owns_buffers()
    )


cdef int release_base(Node node) except -1:
    """Store the pending views that would cost an update a copy of its base: its own operands, and summaries."""
    cdef Node reader, base
    cdef list readers = list(node.parents)
    if len(readers) < 2:  # another thread has stored it
        return 0
    base = readers.pop(0)
    own = 2 + (<Node>readers[0]).is_view_of(base)  # the update, the name here, and perhaps the value
    if REFERENCES(<void *>base) > own and base.count > SMALL_SIZE:
        readers += [each for each in pending_summaries() if (<Node>each).is_view_of(base) and each.device is None]
    for reader in readers:
        if reader.is_view_of(base):
            compute(reader)
    return 0


cdef bint update(Node node) except -1:
    cdef Strided target, values, moves
    cdef Block block
    release_base(node)
    cdef tuple parents = node.parents
    if len(parents) < 2:
        return True
    cdef bint is_moved = len(parents) == 3
    window, held = node.op[0], resolve(&values, parents[1])
    other = resolve(&moves, parents[2]) if is_moved else held
    if held is None or other is None or values.kind != node.kind or len(window[0]) > MAX_AXES:
        return False
    if is_moved and itemsizes[moves.kind] != 8:
        other = widened(&moves, other)
    parents = None
    with bare_lock:
        if node.op is INPUT or not (<Node>node.parents[0]).data:
            return node.op is INPUT
        if is_last_reader(node):
            memory, target.data = (<Node>node.parents[0]).owner(), (<Node>node.parents[0]).data
        else:
            memory = block = new_block(node.count * itemsizes[node.kind])
            target.data = <char *>memcpy(block.data, (<Node>node.parents[0]).data, node.count * itemsizes[node.kind])
        address, target.kind = <size_t>target.data, node.kind
        if not (look_through(&target, window) and stretch(&values, &target)):
            return False
        if not move(&target, &moves, &values, is_moved, True):
            return False
        node.hold(memory, <char *><size_t>address)
    return True


cdef inline bint is_plain_arithmetic(Node node) except -1:
    return cnp.PyTypeNum_ISFLOAT(node.kind) and node.op[0] in ("add", "subtract", "multiply", "divide")


cdef bint map_into(Node node, Node value) except -1:
    """`base[window] += other` and the like, by one loop in place. The caller holds the value, and nobody else may."""
    cdef Strided operands[2]
    cdef Node part, other
    if type(node.op) is not Update or len(node.parents) != 2 or node.parents[1] is not value:
        return False
    if value.scale != LARGE or type(value.op) is not Map or len(value.parents) != 2:
        return False
    cdef Loop loop = loop_of_row(value.op[0], value.kind) if is_plain_arithmetic(value) else None
    if loop is None or not (node.parents and value.parents):  # another thread may have stored them
        return False
    part, other = value.parents
    if not part.is_view_of(node.parents[0]) or part.op[0] != node.op[0]:
        return False
    held = resolve(&operands[1], other)
    if held is None or resolve(&operands[0], part) is None or not stretch(&operands[1], &operands[0]):
        return False
    with bare_lock:  # the value and the part each have one reader and one name; the base has two readers
        if REFERENCES(<void *>value) > 2 or REFERENCES(<void *>part) > 2 or len(node.parents) != 2:
            return False
        if not is_last_reader(node, 2):
            return False
        run_loop(loop, operands, &operands[0])
        node.hold((<Node>node.parents[0]).owner(), (<Node>node.parents[0]).data)
    return True


# Routines.

cdef bint call_routine(Node node, op, Strided *operands, list held, Strided *out, Block block) except -1:
    cdef int place
    cdef Loop loop
    if op.by_columns:
        held[0] = held[1] = held[0], held[1], prepare_product(operands, op.by_columns[0], op.by_columns[1])
    if op.name == "matmul" and node.scale != LARGE and product_shape(operands, out):
        key = op.name, node.kind
        if key not in row_loops:
            row_loops[key] = above.loop_of(op, [node.dtype] * 2, node.dtype)
        loop = row_loops[key]
        if loop is not None:
            return run_product(loop, operands, out)
    arrays = tuple([as_ndarray(&operands[place], held[place]) for place in range(len(held))])
    routine, options = LIBRARY[op.name], dict(op.options, out=as_ndarray(out, block, True))
    if node.count > SMALL_SIZE:  # threads may share it
        routine = above.routine_of(op.name)
    with nothing if type(routine) is ufunc_type else atomic:  # a handler's error is not the routine's
        try:
            quietly(routine, arrays, options)
        except DATA_ERRORS:
            return False  # Python does it again, and names the line
    return True
