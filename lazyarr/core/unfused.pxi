# Evaluation node by node: of small work always, and of large work until a plan has earned its cost.
# `runtime.warming` has the limits and their reasons.

cdef enum:
    KNOWN_COSTS = 1 << 12
    BRIEF_COST = 10_000  # nanoseconds
    NODE_COST = 500
    WEIGHT_PER_NANOSECOND = 32  # an element's weight is its bytes and its additions

cdef dict spent_on = {}  # nanoseconds, by the hash of a graph's key
cdef int64_t spent_in_all = 0
cdef dict additions = {name: row.additions for name, row in OPERATIONS.items()}


cdef int forget_costs() except -1:
    global spent_in_all
    spent_on.clear()
    spent_in_all = 0
    return 0


cdef int rescale(list nodes) except -1:
    """Says whether any is small. More may be so than when they were recorded, since more is stored."""
    cdef Node node
    cdef bint has_small = False
    for node in nodes:
        if node.op is not INPUT and node.op is not SCALAR:
            node.scale = scale_of(node) if node.count <= SMALL_SIZE else LARGE
            has_small |= node.scale != LARGE
    return has_small


def are_small(roots):
    cdef Node node
    rescale(ancestry_of(roots))
    return all([node.stored or node.scale == ENCLOSED for node in roots])


cpdef int compute_small(roots, bint with_roots=True, bint is_asked=False) except -1:
    cdef list nodes = free_ancestry(roots)
    cdef Node node, parent
    if not rescale(nodes):
        return 0
    if with_roots and all([node.stored or node.scale == ENCLOSED for node in roots]):
        return interpret(nodes, roots)
    wanted = [node for node in nodes if node.parents and node.scale != LARGE and is_inexact(node)]
    nodes = first_operands(nodes, wanted) if len(wanted) > 1 and any(map(above.is_streamed, roots)) else None
    if nodes:  # together, or each would read its own chunks of a file
        above.evaluate(nodes, is_asked=is_asked)
    nodes = None
    wanted.sort(key=serial_of, reverse=True)
    while wanted:
        node = wanted.pop()
        if node.scale == EXPOSED:
            nodes = free_ancestry(node.parents)
            rescale(nodes)
            nodes = [parent for parent in node.parents if not parent.data and parent.scale != ENCLOSED]
            if nodes:
                above.evaluate(nodes, is_asked=is_asked)
        interpret(free_ancestry((node,)), no_arguments)
    if with_roots:
        rescale(free_ancestry(roots))
        wanted = [node for node in roots if node.op is not INPUT and node.op is not SCALAR and node.scale == ENCLOSED]
        if wanted:
            interpret(free_ancestry(wanted), wanted)
    return 0


def serial_of(Node node):
    return node.serial


cdef int interpret(list nodes, roots) except -1:
    """Store each in turn, and empty the list. A view is looked through, unless it is a root."""
    global unfused_steps
    cdef Node node
    cdef set views = {node for node in roots if type(node.op) is View}
    cdef list chain = []
    nodes[:] = [
        node for node in nodes
        if node.op is not INPUT and node.op is not SCALAR and (type(node.op) is not View or node in views)
    ]
    if len(nodes) > 1:  # in the program's order, no more is alive at once than under NumPy
        nodes.sort(key=serial_of, reverse=True)
    while nodes:
        node = nodes.pop()
        unfused_steps += node.scale == LARGE
        if is_elementwise(node):
            if not may_follow(node, chain):
                finish(chain)
                compute_operands(node)
            chain.append(node)
            continue
        if chain and writes_from(node, chain):
            compute(node.parents[0])
            finish(chain, node)
        elif chain and (type(node.op) is Update or missing_operand(node) is not None):
            finish(chain)
        if claimed_nodes:
            free_ancestry((node,))
        compute(node)
        if node.scale == LARGE:
            let_handlers_run()
    node = None
    return finish(chain)


cdef int compute_operands(Node node) except -1:
    if claimed_nodes:
        free_ancestry((node,))
    while (missing := missing_operand(node)) is not None:
        compute(missing)
    return 0


cdef int finish(list chain, Node write=None) except -1:
    if chain and not run_chain(chain, write):
        while chain:
            compute(chain.pop(0))
    return let_handlers_run()


cdef int let_handlers_run() except -1:
    """Between two nodes every array can be had."""
    PyErr_CheckSignals()
    if arrived:
        with interrupts.blocks.interruptible:
            pass
    return 0


cdef int64_t unfused_cost(list nodes) except -2:
    """Nanoseconds, roughly; or -1 if the work needs a plan."""
    cdef Node node, parent
    cdef int64_t cost = 0, count, weight
    for node in nodes:
        op = node.op
        kind = type(op)
        if node.kind == OTHER or node.device is not None or len(node.shape) > MAX_AXES:
            return -1
        if op is INPUT or op is SCALAR:
            continue
        count, weight = node.count, itemsizes[node.kind]
        if kind is Update:
            count = size_of((<tuple>(<tuple>op)[0])[0])
        elif count >= above.largest_unfused // weight:
            return -1
        if kind is Map:
            if (<tuple>op)[1] is not None or (len(node.parents) > MAX_OPERANDS and count > SMALL_SIZE):
                return -1
            weight += <int64_t>additions[(<tuple>op)[0]]
        elif kind is Reduce:
            parent = <Node>node.parents[0]
            count, weight = parent.count, itemsizes[parent.kind]
            if count > above.largest_unfused // weight or (node.scale == LARGE and not is_ordered(op[0], parent.kind)):
                return -1
        elif kind is Library or kind is View:
            continue  # it takes as long in a plan
        elif (kind is Slide and node.scale == LARGE) or kind is Choice:
            return -1
        cost += NODE_COST + min(count, INT64_MAX >> 32) * weight // WEIGHT_PER_NANOSECOND
    return cost


cdef bint is_one_brief_step(Node node) except -1:
    """Whether there is nothing to fuse, and too little to share among threads."""
    cdef Node parent
    if not node.parents or listeners or get_value(capturing_now) is not None:
        return False
    for parent in node.parents:
        if not parent.data and not (type(parent.op) is View and (<Node>parent.parents[0]).data):
            return False
    if not (<Node>node.parents[0]).data and type(node.op) is not Map and type(node.op) is not Library:
        return False
    node.scale = scale_of(node)
    return 0 <= unfused_cost([node]) < BRIEF_COST and is_on_processor()


cdef inline bint is_ordered(name, int kind) except -1:
    """Whether a kernel's bits are known for this reduction."""
    if cnp.PyTypeNum_ISCOMPLEX(kind):
        return name == "sum"
    return name != "prod" or not cnp.PyTypeNum_ISFLOAT(kind)


cdef inline int64_t cost_of_compiling(Graph graph) noexcept:
    return above.compiling_cost * (8 + len(graph.nodes))


cdef inline int64_t cost_of_planning(Graph graph) noexcept:
    return above.planning_cost * (4 + len(graph.nodes))


cdef bint repays_a_plan(Graph graph, int64_t cost) except -1:
    """For work that was asked for. It is expected to come again, unless its line has shown otherwise."""
    if not graph.nodes or cost >= cost_of_planning(graph):
        return True
    return not keeps_resizing(graph, (<Node>graph.nodes[len(graph.nodes) - 1]).line())


cdef bint is_due_for_a_plan(Graph graph, int64_t cost) except -1:
    """Like one who rents skis: once the graph has cost as much as a plan would.

    This run counts for a quarter, since a plan will serve it only if the kernels happen to be there.
    """
    global spent_in_all
    if len(spent_on) >= KNOWN_COSTS:
        spent_on.clear()
    digest = hash(graph.key)
    spent = spent_on.get(digest, 0)
    spent_on[digest] = spent + cost
    spent_in_all += cost
    if cost >= cost_of_compiling(graph):
        return True
    if above.compiling:  # its kernels would only wait for their turn
        return False
    return spent_in_all >= above.start_cost and spent + cost // 4 >= cost_of_planning(graph)


def is_quicker_than_compiling(roots):
    cdef Graph graph = Graph(roots)
    rescale(graph.nodes)
    if graph.is_placed or listeners or not is_on_processor():
        return False
    return 0 <= unfused_cost(graph.nodes) < cost_of_compiling(graph)


def compute_unfused(roots):
    cdef Graph graph
    with bare_lock:
        graph = Graph(roots, True)
        rescale(graph.nodes)
        nodes = None if claim_on(graph.nodes) is not None else to_interpret(graph, roots)
    graph = None
    return nodes is not None and interpret_large(nodes, roots)


cdef bint interpret_large(list nodes, roots) except -1:
    with atomic:  # a handler's error is not the work's
        try:
            interpret_timed(nodes, roots)
        except MemoryError:  # a plan may need less
            return False
    return True


cdef int interpret_timed(list nodes, roots) except -1:
    cdef Stopwatch timer = stopwatch
    if timer is None or (len(nodes) == 1 and (<Node>nodes[0]).scale != LARGE):
        return interpret(nodes, roots)
    timer.begin_batch(None, nodes)
    try:
        return interpret(nodes, roots)
    finally:
        timer.end()


cdef list to_interpret(Graph graph, roots):
    """Under the graph's lock. What a plan would leave pending stays so, and a twin is computed in its place.

    A node is `staying` if it is held and not to be stored, or if such a node needs it.
    """
    cdef list nodes = graph.nodes, twins = [None] * len(nodes), staying = graph.held()
    cdef list kept = graph.kept()
    cdef Node node, parent
    cdef Py_ssize_t place
    for node in roots:
        kept[node.position] = True
    for place in range(len(nodes) - 1, -1, -1):
        node = <Node>nodes[place]
        if staying[place] is True:
            kind = type(node.op)
            # These are what `runtime.tracing` stores beside the roots.
            is_stored = kept[place] is True or node.computed or kind is Update or kind is Library or node.count == 1
            if is_stored or node.op is INPUT:
                staying[place] = False
            else:
                for parent in node.parents:
                    staying[parent.position] = True
    if True not in staying:
        return nodes
    for place in range(len(nodes)):
        node = <Node>nodes[place]
        parents = tuple([twins[parent.position] or parent for parent in node.parents])
        if staying[place] is True:
            nodes[place] = twins[place] = parent = node.again(parents)
            parent.serial, parent.label, node.computed = node.serial, node.label, len(parents) > 0
        else:
            node.parents = parents
    return nodes


cdef list first_operands(list nodes, list readers):
    """Of an ancestry: the pending operands of some of its nodes, unless they are computed from one of those."""
    cdef set later = set(readers)
    cdef Node node
    for node in nodes:
        if not later.isdisjoint(node.parents):
            later.add(node)
    found = dict.fromkeys([parent for reader in readers for parent in (<Node>reader).parents])
    return [node for node in found if node not in later and not node.stored and node.scale != ENCLOSED]
