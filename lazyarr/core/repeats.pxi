# Whether the layouts of large operands have come before. If not, as when a window moves or a selection shrinks, no plan
# would serve twice. A loop's work whose bits are the same either way then runs at once at larger sizes too.

cdef uint64_t met_layouts[1 << SIGNATURE_BITS]  # their hashes; two neighbours share their places


cdef void forget_layouts() noexcept:
    memset(met_layouts, 0, sizeof(met_layouts))


cdef bint is_new(where, uint64_t digest) noexcept:
    """To a gate or a line."""
    digest = mixed(digest, <int64_t><void *>where)
    cdef Py_ssize_t place = place_for(digest)
    if met_layouts[place] == digest or met_layouts[place ^ 1] == digest:
        return False
    if met_layouts[place]:
        met_layouts[place ^ 1] = met_layouts[place]
    met_layouts[place] = digest
    return True


cdef uint64_t with_shape(uint64_t digest, Handle x) noexcept:
    cdef int axis
    for axis in range(x.layout.ndim):
        digest = mixed(mixed(digest, x.layout.shape[axis]), x.layout.strides[axis])
    return digest


cdef inline uint64_t with_window(uint64_t digest, x) noexcept:
    if not is_usual(x):
        return digest
    return with_shape(mixed(mixed(digest, (<Handle>x)._cell.node.count), (<Handle>x).layout.offset), <Handle>x)


cdef bint never_repeats(Gate gate, Site site, a, b) except -1:
    """For an operator. Only visits with new layouts count towards its line's being in a loop.

    Each line keeps its own, or in `a[k:] * 2 + b[k:] * 3` the second product would look like a repeat.
    """
    return is_new(gate, with_window(with_window(<size_t><void *>site, a), b)) and runs_at_once(site)


cdef Py_ssize_t unplanned_size(a, b) except -1:
    """Up to which such an operator runs at once. On whole arrays a template serves any size, and strips soon gain."""
    for x in (a, b):
        if is_usual(x) and not is_whole_cell(<Handle>x):
            return UNPLANNED_SIZE
    return STRIPPED_SIZE if not (is_large(a) and is_large(b)) or a.shape == b.shape else UNPLANNED_SIZE


cdef bint has_new_shapes(Gate gate, tuple args) except -1:
    cdef uint64_t digest = 0
    for x in args:
        if is_large(x):
            digest = with_shape(digest + 1, <Handle>x)
        elif (type(x) is list or type(x) is tuple) and len(x) <= MAX_ITEMS:
            for item in x:
                if is_large(item):
                    digest = with_shape(digest + 1, <Handle>item)
    return digest != 0 and is_new(gate, digest)


cdef bint keeps_resizing(Graph graph, Site site) except -1:
    """Whether the graph is new, as so many before it that ended at this line and differed in their layouts alone."""
    cdef Node node, parent
    cdef uint64_t structure = 0
    if site is None or site.is_own or not is_new(site, hash(graph.key)):
        return False
    for node in graph.nodes:
        name = (<tuple>node.op)[0] if type(node.op) is Map or type(node.op) is Reduce else type(node.op)
        structure = mixed(mixed(mixed(structure, hash(name)), node.kind), len(node.shape))
        for parent in node.parents:
            structure = mixed(structure, parent.position)
    site.resizes = min(site.resizes + 1, LOOP_VISITS) if structure == site.structure else 0
    site.structure = structure
    return site.resizes == LOOP_VISITS
