# Derivatives: marking nodes as they are made, and stamping out stretches of the backward pass. See `graph.tape`.

cdef enum:
    KNOWN_STRETCHES = 512

# Told from other casts by identity alone, so nothing but a tape needs to know of it.
DETACH = Map("cast")
cdef object detach = DETACH
cdef int64_t tapes_made = 0


@cython.final
cdef class Mark:
    cdef readonly Tape tape
    cdef readonly object op, origin
    cdef readonly tuple shape, parents
    cdef readonly cnp.dtype dtype
    cdef readonly bint follows_a_read
    cdef public tuple values

    def __init__(self, Tape tape not None, op, tuple shape not None, cnp.dtype dtype not None, origin):
        self.tape, self.op, self.shape, self.dtype, self.origin = tape, op, shape, dtype, origin
        self.parents = self.values = no_arguments

    def link(self, tuple parents not None, tuple values not None):
        self.parents, self.values = parents, values

    cpdef object backward_origin(self, dict numbers):
        code, instruction, name, number = <tuple>self.origin
        if number not in numbers:
            numbers[number] = next_call()
        return code, instruction, f"grad({name})", numbers[number]

    cpdef forget(self):
        self.op, self.parents, self.values = "a value that leaked from an earlier derivative", (), ()


@cython.final
cdef class Tape:
    cdef object needs
    cdef readonly object origin
    cdef readonly list marks
    cdef readonly int64_t number
    cdef public bint is_recording
    cdef public object read_at

    def __init__(self, needs, tuple origin not None):
        global tapes_made
        tapes_made += 1
        self.needs, self.origin, self.marks, self.number = needs, origin, [], tapes_made

    cpdef Mark mark_of(self, Node node):
        for mark in node.marks:
            if (<Mark>mark).tape is self:
                return mark
        return None

    cpdef Mark add(self, Node node, op):
        cdef Mark mark = Mark.__new__(Mark)
        mark.tape, mark.op, mark.shape, mark.origin = self, op, node.shape, node.origin or self.origin
        mark.dtype, mark.follows_a_read = dtypes[node.dtype.type_num], self.read_at is not None
        mark.parents = mark.values = no_arguments
        node.marks += (mark,)
        self.marks.append(mark)
        return mark

    cdef int note(self, Node node, op, operands) except -1:
        cdef tuple parents = tuple([self.mark_of(each) for each in operands])
        needed = self.needs(op, tuple([parent is not None for parent in parents]))
        if needed is NotImplemented:
            self.add(node, "")
        elif needed is not None:
            values = [None] * (len(parents) + 1)
            for place in needed:
                values[place] = node if place == len(parents) else settled(operands[place])
            mark = self.add(node, op)
            mark.parents, mark.values = parents, tuple(values)
        return 0

    def clear(self):
        while self.marks:
            (<Mark?>self.marks.pop()).forget()


cpdef list tapes_of(nodes):
    cdef list found = []
    cdef Node node
    cdef Mark mark
    for node in nodes:
        for mark in node.marks:
            if mark.tape.is_recording and mark.tape not in found:
                found.append(mark.tape)
    return found


cdef int mark_from(Node node, op, operands) except -1:
    if op is not detach and node.dtype.kind in b"fc":
        for tape in tapes_of(operands):
            (<Tape>tape).note(node, op, operands)
    return 0


@cython.final
cdef class Structure:
    cdef public bint has_come
    cdef public object template


cdef object structure_for = lru_cache(KNOWN_STRETCHES)(lambda _: Structure())


cdef bint describe_operand(Node node, list key, list operands) except -1:
    """Whether a placeholder can stand for it. If not, a recipe may look at where it comes from."""
    if not node.count or node.count == INT64_MAX or node.device is not None or is_shared(node):
        return False
    if not node.pinned and node.count > above.regenerated_size:
        return False
    for mark in node.marks:
        if (<Mark>mark).tape.is_recording:
            return False
    key += (node.shape, node.dtype, node.borrowed)
    operands.append(node)
    return True


def describe_stretch(list marks not None, dict cotangents not None):
    cdef list key = [len(marks), has_default(JIT, AUTO)], operands = []
    cdef dict places = {each: place for place, each in enumerate(marks)}
    cdef Mark mark
    cdef Handle g
    for mark in marks:
        key += (mark.op, len(mark.parents))
        for parent in mark.parents:
            key.append(None if parent is None else places.setdefault(parent, len(places)))
        for node in mark.values:
            if node is None:
                key.append(None)
            elif not describe_operand(node, key, operands):
                return None
    for mark in places:
        g = cotangents.get(mark)
        key += (mark.shape, mark.dtype, g is None)
        if g is not None:
            if type(g._cell) is not Cell or not describe_operand(g._cell.node, key, operands):
                return None
            key += (g._window, g._access)
    return structure_for(tuple(key)), list(places), operands


@cython.final
cdef class Subgraph:
    cdef list constants, parts, owners, roots, summaries

    def __init__(self, list arguments, list roots, list summaries, dict owners):
        cdef Node node
        cdef list nodes = [node for node in ancestry_of(roots) if node not in arguments]
        cdef list pending = sorted([(node.serial, node) for node in nodes if not node.stored])
        pending = [node for _, node in pending]  # in the order of recording, which evaluation may follow
        self.constants = [node for node in nodes if node.stored]
        places = {node: place for place, node in enumerate(arguments + self.constants + pending)}
        self.parts = [Part(node, tuple([places[each] for each in node.parents]), False, -1, 0) for node in pending]
        self.owners = [owners[node.origin] for node in pending]
        self.roots = [places[node] for node in roots]
        self.summaries = [places[node] for node in summaries if node in places]

    def stamp(self, list operands not None, list marks not None, dict numbers not None):
        cdef list values = operands + self.constants
        cdef Py_ssize_t number, place
        cdef Part part
        cdef Node node
        cdef tuple parents
        owner = origin = None
        for number in range(len(self.parts)):
            part = <Part>self.parts[number]
            if self.owners[number] != owner:
                owner = self.owners[number]
                origin = (<Mark?>marks[owner]).backward_origin(numbers)
            parents = PyTuple_New(part.arity)
            for place in range(part.arity):
                PyTuple_SET_ITEM(parents, place, <object>owned(values[part.parents[place]]))
            node = Node.__new__(Node)
            node.known_origin = origin
            node.begin(part.op, parents, part.shape, part.dtype, part.count)
            values.append(node)
        return [values[place] for place in self.roots], [values[place] for place in self.summaries]
