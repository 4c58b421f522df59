# Tells the flush which arrays to look at, and when. `runtime.flush` has the limits and their reasons.

cdef enum:
    SHRINKAGE = 4  # from which a value is a summary of its operand
    REMEMBERED_SUMMARIES = 2048
    LEAST_SUSPECT = 1 << 15  # pinned bytes

globals()["SHRINKAGE"] = SHRINKAGE
is_flush_held_back = ContextVar("lazyarr_flush_held_back", default=False)
cdef object held_back_now = is_flush_held_back, per_thread = threading.local()


@cython.final
cdef class Watch:
    cdef readonly object deep, lines, suspects, summaries
    cdef public object newest
    cdef public int64_t measured_at
    cdef int64_t last_line

    def __init__(self):
        self.deep, self.lines = deque(maxlen=16 * above.max_depth), deque(maxlen=16 * above.max_depth)
        self.suspects, self.summaries = deque(maxlen=4 * above.max_depth), deque(maxlen=REMEMBERED_SUMMARIES)


cpdef Watch watch():
    found = getattr(per_thread, "watch", None)
    if found is None:
        found = per_thread.watch = Watch()
    return <Watch>found


cdef bint is_captured() except -1:
    capture = get_value(capturing_now)
    return capture is not None and not capture.is_spoiled


cdef bint waits(Node node) except -1:
    """Whether it is part of a recording, which stays whole as long as it can."""
    return (get_value(held_back_now) or is_captured()) and node.depth < above.held_depth


cpdef int consider(Cell cell) except -1:
    cdef Node node = cell.node if type(cell) is Cell else (<object>cell).node
    cdef int64_t line
    cdef bint is_suspect = node.pinned > LEAST_SUSPECT and (
        node.pinned > above.suspect_bytes or node.pinned // 2 > node.count * node.dtype.itemsize
    )
    if node.depth < above.watched_depth and not is_suspect:
        return 0
    if node.op is INPUT or (node.site is None and node.known_origin is None):
        return 0
    if is_captured() and waits(node):
        node.pinned = min(node.pinned, above.suspect_bytes)
        return 0
    if postponed is not None and is_main_thread():
        postponed[:] = [cell]
        return 0
    cdef Watch state = watch()
    if is_suspect:
        node.pinned = min(node.pinned, above.suspect_bytes + 1)  # it would double at each shared operand
        state.suspects.append(PyWeakref_NewRef(cell, None))
        if stored_bytes - state.measured_at >= above.remeasure_bytes:
            above.release_pinned()
    if node.depth < above.watched_depth or waits(node):
        return 0
    if node.site is not None:
        line = <int64_t>node.site.code.co_firstlineno << 32 | node.site.instruction
    else:
        line = <int64_t>node.known_origin[0].co_firstlineno << 32 | <int64_t>node.known_origin[1]
    earlier = state.newest and state.newest()
    if earlier is None or (<Node>earlier).op is INPUT:  # nothing of an earlier loop has a say
        state.lines.clear()
        state.last_line = line
    earlier = None
    state.newest = PyWeakref_NewRef(node, None)
    state.deep.append(PyWeakref_NewRef(cell, None))
    state.lines.append(line)
    if node.depth < above.usual_depth:
        state.last_line = max(state.last_line, line)
    elif node.depth >= above.max_depth or line == state.last_line:
        above.flush(node)
    return 0


cpdef int note_summary(Node node) except -1:
    cdef Node parent
    cdef int64_t largest = 0
    for parent in node.parents:
        largest = max(largest, parent.count)
    if not 0 < node.count <= largest // SHRINKAGE:
        return 0
    if waits(node):
        if is_captured():
            get_value(capturing_now).summaries.append(node)
        return 0
    cdef Watch state = watch()
    if stored_bytes - state.measured_at >= above.remeasure_bytes:
        parent = None
        above.release_pinned()
    if type(node.op) is View or node.count <= above.summary_bytes // node.dtype.itemsize:
        state.summaries.append(PyWeakref_NewRef(node, None))
    return 0


cpdef list pending_summaries():
    cdef list nodes = []
    latest = watch().summaries
    for _ in range(len(latest)):
        reference = latest.popleft()
        node = reference()
        if node is not None and (<Node>node).op is not INPUT:
            nodes.append(node)
            latest.append(reference)
    return nodes


cpdef int remeasure(list nodes) except -1:
    """Of an ancestry, of which some has been stored: what stays pending is no longer as deep, and pins other bytes."""
    cdef Node node, parent
    for node in nodes:
        if node.parents:
            node.depth = node.pinned = 0
            for parent in node.parents:
                node.depth = max(node.depth, parent.depth)
                node.pinned = min(node.pinned + parent.pinned, INT64_MAX // 4)
            node.depth += 1
    return 0
