# Fusion with no compiler. A chain of large elementwise nodes of one shape runs a strip at a time, each node by its own
# inner loop. What only the chain reads stays in the nearest cache, and threads share the strips. It needs no plan, and
# so serves any size.

cdef enum:
    MAX_CHAIN = 48
    MAX_INSTRUCTIONS = 6 * MAX_CHAIN + 2  # a node's own, a cast, and a copy of each operand and of its result
    MAX_ARRAYS = 9 * MAX_CHAIN + 1
    STRIP_BYTES = 1 << 13
    REGISTER_BYTES = STRIP_BYTES + 5 * ALIGNMENT  # so that they fall into different sets of the cache
    LONG_LINE = 32  # elements, which repay the call of a kernel
    ACROSS_BYTES = 128  # that a strip takes of each row of a transposed operand


cdef struct Instruction:
    InnerLoop function
    void *extra
    InnerLoop *variants  # these three as in a `Loop`
    int count, dense
    bint needs_rows  # and must not be taken down the columns of short ones
    int arrays[4]  # the operands, and then the result


cdef struct Strips:
    int ndim, array_count, instruction_count, register_count
    Py_ssize_t shape[MAX_AXES]
    Py_ssize_t strip[MAX_AXES]
    Strided arrays[MAX_ARRAYS]  # one with no `data` lives in a register
    int registers[MAX_ARRAYS]
    Instruction instructions[MAX_INSTRUCTIONS]


cdef bint is_elementwise(Node node) except -1:
    """Whether it is large work that a chain can have."""
    if node.count <= SMALL_SIZE or node.kind == OTHER or len(node.shape) > MAX_AXES:
        return False
    cdef Loop loop = loop_of_map(node)
    if loop is not None:
        return not loop.may_fail
    return type(node.op) is View or (type(node.op) is Gather and (<Node>node.parents[1]).kind != OTHER)


cdef bint may_follow(Node node, list chain) except -1:
    """Whether it has the chain's shape, and reads the nodes of that only where they are computed."""
    cdef Node parent
    kind = type(node.op)
    cdef bint needs_whole = kind is not Map
    if not chain or len(chain) == MAX_CHAIN or node.shape != (<Node>chain[0]).shape:
        return False
    for parent in node.parents:
        if not parent.data and (needs_whole or not (is_view_of_stored(parent) or is_among(parent, chain))):
            return False
        needs_whole = False
    return True


cdef inline bint is_among(node, list nodes) noexcept:
    cdef Py_ssize_t place
    for place in range(len(nodes) - 1, -1, -1):
        if <PyObject *>nodes[place] == <PyObject *>node:
            return True
    return False


cdef inline bint is_view_of_stored(Node node) noexcept:
    return type(node.op) is View and (<Node>node.parents[0]).data != NULL


cdef bint writes_from(Node node, list chain) except -1:
    """Whether it is a plain write of one of the chain's nodes, to an array that is none of them."""
    if type(node.op) is not Update or len(node.parents) != 2 or (<tuple>node.op)[1] is not None:
        return False
    cdef Node base = node.parents[0], value = node.parents[1]
    cdef bint is_ready = base.data != NULL or (is_view_of_stored(base) and not is_among(base, chain))
    is_ready &= is_among(value, chain) and value.kind == node.kind
    return is_ready and value.shape == field(field(node.op, 0), 0)


cdef bint run_chain(list chain, Node write=None) except -1:
    """Stores the last node, and those that anything else refers to; and the `write` of one, if that can be in place.

    The list must be the caller's only hold on them, and is emptied. Nothing is done if another thread has stored one,
    or has given it pending parents.
    """
    global launched
    cdef Node node
    cdef list loops = [loop_of_map(node) for node in chain], held = [], stored = []
    cdef int64_t nanoseconds = unfused_cost(chain)
    cdef int64_t count = helpers_for(nanoseconds)
    cdef Block memory = new_block(sizeof(Strips))
    cdef Strips *strips = <Strips *>memory.data
    cdef Instruction instructions[2 * MAX_CHAIN + 2]
    cdef Job job
    with bare_lock:
        if claimed_nodes:
            free_ancestry(chain)
        count_readers(chain)
        if write is not None and (above.compiling or not may_overwrite(chain, write)):  # the compiler needs the GIL
            write = None
        if not read_chain(strips, instructions, chain, loops, write, held, stored):
            return False
        cut_into_strips(strips)
        schedule(strips, instructions)
        job = job_of(run_strips, strips, strip_count(strips), count)
        job.pitch = (strips.register_count + 1) * REGISTER_BYTES + strips.array_count * sizeof(Strided) & -ALIGNMENT
        workspaces = new_block((count + 1) * job.pitch)
        job.workspaces = (<Block>workspaces).data
        if write is not None:
            carry_out(job, count, nanoseconds, True)
            write.hold((<Node>write.parents[0]).owner(), (<Node>write.parents[0]).data)
            store_results(chain, stored)
    if write is None:
        carry_out(job, count, nanoseconds)
        with bare_lock:
            store_results(chain, stored)
    launched += len([loop for loop in loops if loop is not None and (<Loop>loop).kernel is not None])
    return True


cdef int store_results(list chain, list stored) except -1:
    for node, block in stored:
        (<Node>node).hold(block, (<Block>block).data)
    del chain[:]
    return 0


cdef inline bint is_in_chain(Node node) noexcept:
    return node.walk == walks and node.position >= 0


cdef int count_readers(list chain) except -1:
    """As a walk does, but of the chain and its operands alone. Those have no `position`."""
    global walks
    cdef Node node, parent
    cdef Py_ssize_t place = 0
    walks += 1
    for node in chain:
        for parent in node.parents:
            if parent.walk != walks:
                parent.walk, parent.position, parent.readers = walks, -1, 0
            parent.readers += 1
        node.walk, node.position, node.readers = walks, place, 0
        place += 1
    return 0


cdef bint may_overwrite(list chain, Node write) except -1:
    """Whether only the chain sees the write's base, and reads what is written only at the place that it is at."""
    cdef Strided target, source
    cdef Py_ssize_t place
    cdef list views = []
    if len(write.parents) != 2 or not is_in_chain(write.parents[1]) or resolve(&target, write.parents[0]) is None:
        return False
    look_through(&target, field(write.op, 0))
    for place in range(len(chain)):
        if REFERENCES(<void *>(<Node>chain[place]).parents) > 1:
            return False
        for parent in (<Node>chain[place]).parents:
            if (<Node>parent).is_view_of(write.parents[0]) and parent not in views:
                views.append(parent)
    parent = None  # so that this list is the only hold on the views, as `is_held` expects
    for place in range(len(views)):
        if is_held(<PyObject *>views[place]) or resolve(&source, views[place]) is None:
            return False
        if field((<Node>views[place]).op, 0) != field(write.op, 0) and may_overlap(&source, &target):
            return False
    return is_last_reader(write, 1 + len(views))


cdef bint read_chain(
    Strips *strips, Instruction *instructions, list chain, list loops, Node write, list held, list stored
) except -1:
    """An instruction for each node, and an array for each operand and result. An empty instruction ends them."""
    cdef Strided whole_shape
    cdef Instruction *instruction = instructions
    cdef Py_ssize_t place, last = len(chain) - 1
    cdef int results[MAX_CHAIN]
    cdef int operand
    cdef Node node, parent
    cdef Loop loop
    cdef Strided *array
    whole_shape.ndim = strips.ndim = len((<Node>chain[0]).shape)
    for operand in range(strips.ndim):
        whole_shape.shape[operand] = strips.shape[operand] = (<Node>chain[0]).shape[operand]
    strips.array_count = 0
    for place in range(len(chain)):
        is_written = write is not None and <PyObject *>chain[place] == <PyObject *>write.parents[1]
        is_needed = REFERENCES(<void *>chain[place]) > 1 + is_written + (<Node>chain[place]).readers
        node, loop = chain[place], loops[place]
        if not node.parents:
            return False
        if loop is None:
            loop = new_loop(copy_line if type(node.op) is View else gather_line, <void *>itemsizes[node.kind], 0)
            held.append(loop)
        instruction.function, instruction.extra, instruction.variants = loop.function, loop.extra, &loop.variants[0]
        instruction.count, instruction.dense = len(node.parents), loop.dense
        for operand in range(instruction.count):
            parent = node.parents[operand]
            if is_in_chain(parent):
                instruction.arrays[operand] = results[parent.position]
                continue
            instruction.arrays[operand] = new_array(strips, parent.kind)
            array = &strips.arrays[instruction.arrays[operand]]
            is_window = not operand and type(node.op) is not Map
            if (owner := resolve(array, parent)) is None or (is_window and not parent.data):
                return False
            if is_window:
                look_through(array, field(node.op, 0))
            if not stretch(array, &whole_shape):
                return False
            held.append(owner)
        if type(node.op) is Gather and itemsizes[parent.kind] != 8:
            instruction = widen_moves(strips, instruction)
        node = parent = None  # or the next node might look needed
        results[place] = instruction.arrays[instruction.count] = new_array(strips, (<Node>chain[place]).kind)
        if is_needed or (place == last and not is_written):
            stored.append((chain[place], new_block((<Node>chain[place]).count * itemsizes[(<Node>chain[place]).kind])))
            lay_out(&strips.arrays[results[place]], (<Block>stored[len(stored) - 1][1]).data, (<Node>chain[place]).kind)
        instruction += 1
    if write is not None:
        instruction = add_write(strips, instruction, results[(<Node>write.parents[1]).position], write)
    instruction.function = NULL
    return True


cdef Instruction *widen_moves(Strips *strips, Instruction *reader) noexcept:
    """Put a cast before a gather, and give its new place."""
    cdef int narrow = reader.arrays[1], wide = new_array(strips, INT64)
    cdef void *cast = cast_between(strips.arrays[narrow].kind, INT64)
    reader[1] = reader[0]
    reader[1].arrays[1] = wide
    reader[0] = Instruction(cast_line, cast, NULL, 1, ALL_DENSE, True, [narrow, wide, 0, 0])
    return reader + 1


cdef Instruction *add_write(Strips *strips, Instruction *end, int value, Node write) except NULL:
    """The last instruction puts its result straight there, if that is the value and is not stored. Gives the end."""
    cdef int target = value
    if strips.arrays[value].data or value != (end - 1).arrays[(end - 1).count]:
        target = new_array(strips, write.kind)
        end[0] = copy_of(strips, value, target)
        end += 1
    resolve(&strips.arrays[target], write.parents[0])
    look_through(&strips.arrays[target], field(write.op, 0))
    return end


cdef inline int new_array(Strips *strips, int kind) noexcept:
    cdef Strided *array = &strips.arrays[strips.array_count]
    array.data, array.ndim, array.kind = NULL, strips.ndim, kind
    memcpy(array.shape, strips.shape, sizeof(array.shape))
    strips.array_count += 1
    return strips.array_count - 1


cdef inline Instruction copy_of(Strips *strips, int source, int target) noexcept:
    cdef void *itemsize = <void *>itemsizes[strips.arrays[source].kind]
    return Instruction(copy_line, itemsize, NULL, 1, 0, False, [source, target, 0, 0])


cdef void cut_into_strips(Strips *strips) noexcept:
    """Merge the axes that every array allows, and give each array the shape of one strip."""
    cdef Strided *array
    cdef Py_ssize_t widest = 1, room
    cdef int axis, each, last = -1, nearest
    cdef bint merges, has_rows = False
    for axis in range(strips.ndim):
        if strips.shape[axis] > 1:
            merges = last >= 0
            for each in range(strips.array_count if merges else 0):
                array = &strips.arrays[each]
                merges &= not array.data or array.strides[last] == array.strides[axis] * strips.shape[axis]
            last += not merges
            strips.shape[last] = strips.shape[axis] * (strips.shape[last] if merges else 1)
            for each in range(strips.array_count):
                strips.arrays[each].strides[last] = strips.arrays[each].strides[axis]
    strips.ndim = last + 1
    for each in range(strips.array_count):
        widest = max(widest, itemsizes[strips.arrays[each].kind])
    room = STRIP_BYTES // widest
    for axis in range(strips.ndim):
        strips.strip[axis] = 1
    for each in range(strips.array_count):  # a transposed operand is read in whole lines of the cache
        array = &strips.arrays[each]
        if array.data and abs(array.strides[last]) >= ACROSS_BYTES and (nearest := contiguous_axis(array, last)) >= 0:
            strips.strip[nearest] = min(strips.shape[nearest], ACROSS_BYTES // widest)
            room, has_rows = room // strips.strip[nearest], True
            break
    for axis in range(last, -1, -1):
        room *= strips.strip[axis]
        strips.strip[axis] = min(strips.shape[axis], room)
        room //= strips.strip[axis]
    # A last strip of one column would be walked downwards, and no longer be contiguous.
    while has_rows and strips.shape[last] % strips.strip[last] == 1:
        strips.strip[last] -= 1
    for each in range(strips.array_count):
        strips.arrays[each].ndim = strips.ndim
        memcpy(strips.arrays[each].shape, strips.strip, sizeof(strips.strip))


cdef inline int contiguous_axis(Strided *array, int end) noexcept:
    cdef int axis
    for axis in range(end):
        if abs(array.strides[axis]) == itemsizes[array.kind]:
            return axis
    return -1


cdef void schedule(Strips *strips, Instruction *given) noexcept:
    """Put in the copies for loops that need dense arrays, and share out the registers."""
    cdef Instruction own
    cdef InnerLoop variant
    cdef bint is_strided
    cdef Strided *array
    cdef int place, result, last = strips.ndim - 1
    strips.instruction_count = 0
    while given.function:
        own, result = given[0], given.arrays[given.count]
        given += 1
        if (variant := variant_for(strips, &own)) != NULL:
            own.function, own.dense = variant, 0
        elif own.count == 1 and own.function != copy_line and strips.strip[last] <= SHORT_LINE:
            own.dense = ALL_DENSE  # which is quicker than a call for each row
        own.needs_rows = variant != NULL or own.dense or (own.count == 1 and own.function != copy_line)
        for place in range(own.count + 1):
            array = &strips.arrays[own.arrays[place]]
            is_strided = place == own.count and array.strides[last] != itemsizes[array.kind]
            is_strided &= own.function != copy_line  # some of NumPy's loops go wrong on such a result
            if array.data and (own.dense >> place & 1 or is_strided) and not is_dense(array):
                own.arrays[place] = new_array(strips, array.kind)
                if place < own.count:
                    append(strips, copy_of(strips, array - strips.arrays, own.arrays[place]))
        append(strips, own)
        if own.arrays[own.count] != result:
            append(strips, copy_of(strips, own.arrays[own.count], result))
    assign_registers(strips)


cdef InnerLoop variant_for(Strips *strips, Instruction *instruction) noexcept:
    """If along each row every operand is contiguous or stays put."""
    cdef Strided *array
    cdef int place, varying = 0, last = strips.ndim - 1
    if not instruction.variants or strips.strip[last] < LONG_LINE:
        return NULL
    for place in range(instruction.count + 1):
        array = &strips.arrays[instruction.arrays[place]]
        if not array.data or array.strides[last] == itemsizes[array.kind]:
            varying |= 1 << place
        elif array.strides[last] or place == instruction.count:
            return NULL
    return instruction.variants[varying ^ 1 << instruction.count]


cdef inline void append(Strips *strips, Instruction instruction) noexcept:
    strips.instructions[strips.instruction_count] = instruction
    strips.instruction_count += 1


cdef void assign_registers(Strips *strips) noexcept:
    """Backwards: an array takes one where it is last read, and gives it up where it is written."""
    cdef int free[MAX_ARRAYS]
    cdef int number, place, each, free_count = 0
    cdef Instruction *instruction
    strips.register_count = 0
    for each in range(strips.array_count):
        strips.registers[each] = -1
    for number in range(strips.instruction_count - 1, -1, -1):
        instruction = &strips.instructions[number]
        for place in range(instruction.count + 1):
            each = instruction.arrays[place]
            if not strips.arrays[each].data and strips.registers[each] < 0:
                if free_count:
                    free_count -= 1
                    strips.registers[each] = free[free_count]
                else:
                    strips.registers[each] = strips.register_count
                    strips.register_count += 1
        each = instruction.arrays[instruction.count]
        if not strips.arrays[each].data:
            free[free_count] = strips.registers[each]
            free_count += 1


cdef inline Py_ssize_t strips_along(Strips *strips, int axis) noexcept nogil:
    return (strips.shape[axis] + strips.strip[axis] - 1) // strips.strip[axis]


cdef Py_ssize_t strip_count(Strips *strips) noexcept:
    cdef Py_ssize_t count = 1
    cdef int axis
    for axis in range(strips.ndim):
        count *= strips_along(strips, axis)
    return count


cdef int64_t run_strips(int64_t *words, char *workspace, int64_t first, int64_t end, int64_t phase) noexcept nogil:
    cdef Strips *strips = <Strips *>words
    cdef Strided *arrays = <Strided *>(workspace + strips.register_count * REGISTER_BYTES)
    cdef Strided *given[4]
    cdef Instruction *instruction
    cdef Py_ssize_t start[MAX_AXES]
    cdef Py_ssize_t shape[MAX_AXES]
    cdef Py_ssize_t task, rest, extent
    cdef int axis, each, place, count
    cdef bint is_reshaped
    memcpy(arrays, strips.arrays, strips.array_count * sizeof(Strided))
    memset(shape, 0, sizeof(shape))
    for task in range(first, end):
        rest, is_reshaped = task, False
        for axis in range(strips.ndim - 1, -1, -1):
            start[axis] = rest % strips_along(strips, axis) * strips.strip[axis]
            rest //= strips_along(strips, axis)
            extent = min(strips.strip[axis], strips.shape[axis] - start[axis])
            is_reshaped, shape[axis] = is_reshaped or extent != shape[axis], extent
        for each in range(strips.array_count):
            if is_reshaped:
                memcpy(arrays[each].shape, shape, sizeof(shape))
            if strips.arrays[each].data:
                arrays[each].data = strips.arrays[each].data
                for axis in range(strips.ndim):
                    arrays[each].data += start[axis] * arrays[each].strides[axis]
            elif is_reshaped:
                lay_out(&arrays[each], workspace + strips.registers[each] * REGISTER_BYTES, arrays[each].kind)
        for each in range(strips.instruction_count):
            instruction = &strips.instructions[each]
            for place in range(instruction.count + 1):
                given[place] = &arrays[instruction.arrays[place]]
            count = instruction.count + 1
            for_each_line(instruction.function, instruction.extra, given, count, not instruction.needs_rows)
    return 0
