# `x[mask]` and `x[mask] = value`, for one mask on the leading axes of a large array on the processor.
#
# The read is a pending selection. A write of what was computed from such selections, element by element, needs none of
# them: it is a `where` over the whole array, in one pass, and its plan does not depend on how many places are true.

cdef enum:
    SPARSENESS = 32  # if fewer than one place in so many is true, the rest are not worth computing
    LISTED_SPARSENESS = 8  # and from here, a list of them is quicker to follow than the mask
    MAX_SPREAD = 64  # operations

cdef object WHERE = Map("where")


cdef tuple with_mask(Handle x, key):
    """For such a mask, which only slices and integers may follow: the view that those make, and the mask."""
    cdef Layout layout
    mask = key[0] if type(key) is tuple and key else key
    if type(mask) is ndarray and (<cnp.ndarray>mask).descr.type_num == cnp.NPY_BOOL:
        mask = as_operand(mask)
    if not is_usual(mask) or (<Handle>mask)._cell.node.kind != cnp.NPY_BOOL:
        return None
    cdef int ndim = (<Handle>mask).layout.ndim
    if not 0 < ndim <= x.layout.ndim or memcmp((<Handle>mask).layout.shape, x.layout.shape, ndim * sizeof(Py_ssize_t)):
        return None
    if type(key) is tuple and len(<tuple>key) > 1:
        if select(&x.layout, (slice(None),) * ndim + key[1:], &layout) != WINDOW:
            return None
        x = new_view(x, &layout)
    if elements_in(&x.layout) <= (SMALL_SIZE if has_default(JIT, AUTO) else 0) or is_shared(x._cell.node):
        return None
    if not (is_in_memory(x._cell.node) and is_in_memory((<Handle>mask)._cell.node)):
        return None
    return (x, mask) if is_processor_in_use() and is_plain() else None


cdef inline bint is_in_memory(Node node) except -1:
    return not node.marks and node.device is None and (node.data != NULL or not above.is_streamed(node))


cdef Node node_at(Site site, str name, op, tuple parents, tuple shape, cnp.dtype dtype):
    global calls
    cdef Node node = Node.__new__(Node)
    calls += 1
    if site is None or site.is_own:
        node.known_origin = above.caller(name, 1)
    else:
        node.site, node.name, node.call = site, name, calls
    node.begin(op, parents, shape, dtype, size_of(shape))
    return node


cdef Node value_of(Handle x, Site site, str name):
    if is_whole_cell(x):
        return settled(x._cell.node)
    return node_at(site, name, View(x._layout), (x._cell.node,), x.shape, x._cell.node.dtype)


cdef Py_ssize_t count_true(Node mask) except -2:
    """Evaluates it. Gives -1 if it is not on the host."""
    store(mask, True)
    if not mask.data:
        return -1
    if mask.chosen is not None:
        return len(mask.chosen) // sizeof(uint32_t)
    cdef Py_ssize_t count = count_set(mask.data, mask.count)
    if count * LISTED_SPARSENESS <= mask.count < 1LL << 32 and not mask.borrowed:
        mask.chosen = listed(mask.data, mask.count, count)
    return count


cdef object read_masked(Handle x, Handle key, Site site):
    """None if this needs a gather."""
    if x.layout.ndim > key.layout.ndim + 1 and not x._layout.is_contiguous:  # the result would have another order
        return None
    cdef Node mask = value_of(key, site, "getitem")
    cdef Py_ssize_t count = count_true(mask)
    if count < 0:
        return None
    shape, dtype = (count, *x.shape[key.layout.ndim:]), x._cell.node.dtype
    if not count:
        return new_empty(shape, x._cell.node.kind)
    cdef Node node = node_at(site, "getitem", COMPACTION, (mask, value_of(x, site, "getitem")), shape, dtype)
    node.varies = VARYING
    note_summary(node)
    return result_of(node)


cdef bint write_masked(Handle x, Handle key, value, Site site) except -1:
    """Says whether it could."""
    cdef Node new
    cdef Py_ssize_t count
    if not is_usual(value) or not is_in_memory((<Handle>value)._cell.node) or (<Handle>value)._cell is x._cell:
        return False
    if (<Handle>value).layout.ndim != x.layout.ndim - key.layout.ndim + 1:
        return False
    cdef Node mask = value_of(key, site, "setitem")
    if (count := count_true(mask)) < 0:
        return False
    if value.shape != (count, *x.shape[key.layout.ndim:]) or (<Handle>value)._cell.node.kind != x._cell.node.kind:
        return False
    if not count:
        return True
    if count * SPARSENESS >= mask.count and is_whole_cell(value):
        with bare_lock:
            new = spread((<Handle>value)._cell.node, mask, x.shape, {}, 0)
        if new is not None and choose_where(x, mask, new, site):
            return True
        new = None
    return site is not None and site.runs >= LOOP_VISITS and expand_at_once(x, mask, value)


cdef bint choose_where(Handle x, Node mask, Node new, Site site) except -1:
    if not is_whole_cell(x):
        return False
    shape = x.shape
    if mask.shape != shape:
        strides = whole(mask.shape).strides + (0,) * (len(shape) - len(mask.shape))
        mask = node_at(site, "setitem", View(Window(shape, strides)), (mask,), shape, mask.dtype)
    with indivisible, bare_lock:  # threads may write to separate parts of one array
        if is_shared(x._cell.node):
            return False
        x._cell.node = node_at(site, "setitem", WHERE, (mask, new, x._cell.node), shape, new.dtype)
    mask = new = None
    consider(x._cell)
    return True


cdef Node spread(Node node, Node mask, tuple shape, dict made, int depth):
    """From `f(a[mask], b[mask])`, make `f(a, b)`. None unless that is what the node is, and the bits stay the same."""
    cdef Node operand
    cdef list operands = []
    op, parents = node.op, node.parents
    if not node.shape or node in made:
        return made.get(node, node)
    if op is COMPACTION:
        operand = parents[0]
        is_equal = operand.shape == mask.shape and operand.data and not memcmp(operand.data, mask.data, mask.count)
        return parents[1] if is_equal else None
    if type(op) is not Map or op[1] is not None or len(made) + depth > MAX_SPREAD or op.operation.may_fail(node.dtype):
        return None
    if node.count <= SMALL_SIZE and (is_inexact(node) or is_vague(field(op, 0), (<Node>parents[0]).kind, node.kind)):
        return None
    for parent in parents:
        if (operand := spread(parent, mask, shape, made, depth + 1)) is None:
            return None
        operands.append(operand)
    made[node] = Node(op, tuple(operands), shape, node.dtype, node.origin)
    return made[node]


cdef bint expand_at_once(Handle x, Node mask, Handle value) except -1:
    cdef Strided target, source
    if not prepare_write(x._cell, value):
        return False
    held = look_into(&source, value)
    copy = None if held is None or is_dense(&source) else gathered(&source)
    if held is None or not may_write(x._cell):
        return False
    locate(&target, &x.layout, x._cell.node)
    return move_listed(mask, &target, &source, True) or move_chosen(mask.data, mask.count, &target, &source, True)
