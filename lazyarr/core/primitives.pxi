# One node at a time, with no plan.

cdef dict row_loops = {}  # of reductions and products, by the name and the operands' kinds
cdef object add = numpy.add, ufunc_type = numpy.ufunc, nothing = nullcontext()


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
    if is_elementwise(node):
        return run_chain([node])
    op, parents = node.op, node.parents
    kind = type(op)
    if node.kind == OTHER or len(node.shape) > MAX_AXES or len(parents) > MAX_AXES:
        return False
    if kind is Update:
        adds_floats = field(op, 1) is add and len(parents) == 3 and node.kind in (cnp.NPY_DOUBLE, cnp.NPY_FLOAT)
        parents = None
        return (field(op, 1) is None or adds_floats) and update(node)
    held = [resolve(&operands[place], parents[place]) for place in range(len(parents))]
    for owner in held:
        if owner is None:
            return False
    cdef Block block = new_block(node.count * itemsizes[node.kind])
    read_shape(&layout, node.shape)
    locate(&out, &layout, node)
    out.data = block.data
    if kind is Map:
        is_done = apply_map(node, operands, &out)
    elif kind is Reduce:
        is_done = reduce_node(op, &operands[0], &out)
    elif kind is Library:
        is_done = call_routine(node, op, operands, held, &out, block)
    elif kind is Gather:
        is_done = look_through(&operands[0], field(op, 0)) and gather(&operands[0], &operands[1], &out)
    elif kind is View:
        if is_done := look_through(&operands[0], field(op, 0)):
            copy_into(&out, &operands[0])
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
        read_window(&layout, field(node.op, 0))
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


# Gathers and writes.

cdef object widened(Strided *moves, owner):
    """Point them at a copy as int64, in which what repeats is there once."""
    cdef int axis
    for axis in range(moves.ndim):
        moves.shape[axis] = moves.shape[axis] if moves.strides[axis] else 1
    return converted(moves, INT64, owner)


cdef bint gather(Strided *window, Strided *moves, Strided *out) except -1:
    _copy = None if itemsizes[moves.kind] == 8 else widened(moves, None)
    if not stretch(moves, window):
        return False
    for_each_line(gather_line, <void *>itemsizes[window.kind], [window, moves, out], 3, True)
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
    op = node.op
    window, held = field(op, 0), resolve(&values, parents[1])
    other = resolve(&moves, parents[2]) if is_moved else held
    if held is None or other is None or values.kind != node.kind or len(field(window, 0)) > MAX_AXES:
        return False
    if is_moved and itemsizes[moves.kind] != 8:
        other = widened(&moves, other)
    parents, adds = None, field(op, 1) is not None
    cdef int64_t count = helpers_for_scatter(window, &moves, node.kind) if is_moved else 0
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
        if is_moved and not scatter(&target, &moves, &values, adds, count):
            return False
        if not is_moved:
            copy_into(&target, &values)
        node.hold(memory, <char *><size_t>address)
    return True


# Routines.

cdef bint call_routine(Node node, op, Strided *operands, list held, Strided *out, Block block) except -1:
    cdef int place
    cdef Loop loop
    if op is COMPACTION and node.parents and move_listed(node.parents[0], &operands[1], out, False):
        return True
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
