# Tells the flush which arrays to look at, and when. `runtime.flush` has the limits and their reasons.

cdef enum:
    SHRINKAGE = 4  # from which a value is a summary of its operand
    REMEMBERED_SUMMARIES = 2048
    KNOWN_OFFSETS = 32
    VAST = 16  # times the pinned bytes that are allowed
    WATCHED_CELLS = 4096
    LEAST_SUSPECT = 1 << 15  # pinned bytes

globals()["SHRINKAGE"] = SHRINKAGE
is_flush_held_back = ContextVar("lazyarr_flush_held_back", default=False)
cdef object held_back_now = is_flush_held_back, per_thread = threading.local()


@cython.final
cdef class Watch:
    cdef Link deep, suspects  # the heads of rings of cells, the latest last
    cdef readonly object summaries
    cdef int64_t measured_at, last_line

    def __init__(self):
        self.deep.next = self.deep.previous = &self.deep
        self.suspects.next = self.suspects.previous = &self.suspects
        self.summaries = deque(maxlen=REMEMBERED_SUMMARIES)

    def __dealloc__(self):
        empty_ring(&self.deep)
        empty_ring(&self.suspects)

    def forget_suspects(self):
        empty_ring(&self.suspects)


cdef inline void unlink(Link *link) noexcept:
    if link.next:
        link.next.previous, link.previous.next = link.previous, link.next
        link.next = NULL


cdef inline void put_last(Link *head, Link *link, Cell cell) noexcept:
    unlink(link)
    link.cell, link.next, link.previous = <PyObject *>cell, head, head.previous
    head.previous.next = link
    head.previous = link


cdef void empty_ring(Link *head) noexcept:
    while head.next and head.next != head:
        unlink(head.next)


cdef list pending_in(Link *head):
    """The nodes of the latest cells that are still pending; the others are watched no longer."""
    cdef list cells = []
    cdef Link *link = head.previous
    cdef Link *earlier
    while link != head:
        earlier = link.previous
        if len(cells) < WATCHED_CELLS and REFERENCES(link.cell) and not is_known_to_be_stored(<Cell>link.cell):
            cells.append(<Cell>link.cell)
        else:
            unlink(link)
        link = earlier
    return [node for node in [cell.node for cell in reversed(cells)] if not node.stored]


cdef inline bint is_known_to_be_stored(Cell cell) noexcept:
    return type(cell) is Cell and (cell.node.op is INPUT or cell.node.op is SCALAR)


cdef Watch last_watch
cdef unsigned long last_watcher = 0


cpdef Watch watch():
    global last_watch, last_watcher
    if last_watcher != PyThread_get_thread_ident():
        found = getattr(per_thread, "watch", None)
        if found is None:
            found = per_thread.watch = Watch()
        last_watch, last_watcher = found, PyThread_get_thread_ident()
    return last_watch


cdef bint is_captured() except -1:
    capture = get_value(capturing_now)
    return capture is not None and not capture.is_spoiled


cdef bint waits(Node node) except -1:
    """Whether it is part of a recording, which stays whole as long as it can."""
    return (get_value(held_back_now) or is_captured()) and node.depth < above.held_depth


cdef bint has_moved(Node node) except -1:
    """Whether a loop's view or write is at a new place. A plan is for one place, unless it only reads an input."""
    cdef Site site = node.line()
    if site is None or node.device is not None:
        return False
    offset = field(field(node.op, 0), 2)
    if site.offsets is None or len(site.offsets) > KNOWN_OFFSETS:
        site.offsets = {}
    if offset in site.offsets:
        return False
    site.offsets[offset] = None
    return site.runs >= LOOP_VISITS and is_on_processor()


cpdef int consider(Cell cell) except -1:
    cdef Node node = cell.node if type(cell) is Cell else (<object>cell).node
    cdef bint is_suspect = node.pinned > LEAST_SUSPECT and (
        node.pinned > above.suspect_bytes or node.pinned // 2 > node.count * node.dtype.itemsize
    )
    if type(node.op) is Update and node.count > SMALL_SIZE and has_moved(node):
        node.varies = AFTER_VARYING
    if node.depth * above.sooner < above.watched_depth and not is_suspect and node.varies != AFTER_VARYING:
        return 0
    if node.op is INPUT or (node.site is None and node.known_origin is None):
        return 0
    cdef Site site = node.line()
    cdef Py_ssize_t scale = above.sooner if site is not None and site.was_flushed and not node.marks else 1
    cdef bint ends_varying = node.varies == AFTER_VARYING and site is not None and site.runs >= LOOP_VISITS
    if node.depth * scale < above.watched_depth and not is_suspect and not ends_varying:
        return 0
    if is_captured() and waits(node):
        node.pinned = min(node.pinned, above.suspect_bytes)
        return 0
    if postponed is not None and is_main_thread():
        postponed[:] = [cell]
        return 0
    if ends_varying and not waits(node):
        if type(node.op) is Update and not (<Node>node.parents[1]).varies:
            last, site.written = site.written, (<Node>node.parents[1]).shape
            if last == site.written:  # the value's graph may well come again
                store(node.parents[1], False)
        return store(node, False)
    cdef Watch state = watch()
    if is_suspect:
        node.pinned = min(node.pinned, above.suspect_bytes + 1)  # it would double at each shared operand
        put_last(&state.suspects, &cell.suspect, cell)
        if stored_bytes - state.measured_at >= above.remeasure_bytes:
            release_pinned(state, site)
    if node.depth * scale < above.watched_depth or node.op is INPUT or waits(node):
        return 0
    cdef int64_t line = site.line if site is not None else line_of(node.known_origin[0], node.known_origin[1])
    if state.deep.previous == &state.deep or is_known_to_be_stored(<Cell>state.deep.previous.cell):
        state.last_line = line  # nothing of an earlier loop has a say
    put_last(&state.deep, &cell.deep, cell)
    if node.depth * scale < above.usual_depth:
        state.last_line = max(state.last_line, line)
    elif node.depth * scale >= above.max_depth or line == state.last_line:
        flush(state, node, scale)
    return 0


cdef int flush(Watch state, Node newest, Py_ssize_t scale) except -1:
    cdef list roots = pending_in(&state.deep)
    cdef Node node
    cdef Site site
    empty_ring(&state.deep)
    with bare_lock:
        nodes = ancestry_of(roots)
        remeasure(nodes)
    if newest.depth * scale < above.watched_depth:  # some of its chain has been evaluated since it was recorded
        return 0
    for node in nodes:
        site = node.line() if node.parents and node.count <= above.largest_kept // node.dtype.itemsize else None
        if site is not None and site.runs >= LOOP_VISITS:
            site.was_flushed = True
    node = nodes = None
    above.flush(roots, newest)
    return 0


cdef int release_pinned(Watch state, Site site) except -1:
    """Evaluate what alone keeps many large inputs alive; or a few very large ones, if this line has run before."""
    cdef list arrays = pending_in(&state.suspects), small = pending_summaries(), pinned = []
    cdef Py_ssize_t place
    cdef int64_t nbytes = 0
    with bare_lock:
        nodes = ancestry_of(arrays + small)
        for place in range(len(nodes)):
            if (<Node>nodes[place]).op is INPUT and not is_held(<PyObject *>nodes[place]):
                pinned.append(nodes[place])
                nbytes += (<Node>nodes[place]).pinned
    nodes = None
    cdef bint is_vast = nbytes > VAST * above.most_pinned_bytes and site is not None and site.runs > 1
    if is_vast or (len(pinned) >= above.least_pinned and nbytes > above.most_pinned_bytes):
        above.release_pinned(arrays, small, pinned)
    state.measured_at = stored_bytes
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
    parent = None
    if type(node.op) is View and postponed is None and has_moved(node):
        store(node.parents[0], False)
    if stored_bytes - state.measured_at >= above.remeasure_bytes:
        release_pinned(state, node.line())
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
