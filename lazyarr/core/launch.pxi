# Evaluation: the walk that keys a graph, and the executable that runs a graph which has come before.

cdef enum:
    TIMED_RUNS = 4  # of a brief kernel in one thread, since only its time tells whether more would help
    STACK_WORDS = 1024  # of a kernel's arguments
    STACK_WORKSPACE = 1024  # bytes

cdef enum:  # in a node's word of the key
    IS_HELD = 1
    IS_UNSHARED = 8
    IS_KEPT = 16
    IS_KEPT_IF_REACHED = 32

cdef enum:
    NOT_DONE, DONE, NEEDS_HOLD, HAS_SMALL_WORK  # the first two are False and True

known = {}  # by key: see `runtime.tracing`
cdef dict known_graphs = known
cdef dict row_numbers = {}, inexact_rows = {}
cdef Words graph_words  # no Python code runs while it is in use


def ancestry(roots, ends=None):
    return ancestry_of(list(roots), set(ends) if ends else None)


cdef bint is_worth_keeping(Node node) except -1:
    """Whether a held value is stored the first time. A loop mostly needs it again, and it costs little."""
    kind = type(node.op)
    if (kind is not Map and kind is not Reduce and kind is not Gather and kind is not Library) or node.kind == OTHER:
        return False
    cdef Site site = None if node.marks else node.line()  # a tape holds far more than variables do
    return site is not None and site.runs >= LOOP_VISITS and node.count <= above.largest_kept // itemsizes[node.kind]


@cython.final
cdef class Graph:
    cdef readonly list nodes
    cdef readonly object key
    cdef bint is_placed, is_hashed_by_python

    def __init__(self, roots, bint keeps=False):
        self.nodes = ancestry_of(roots)
        self.find_key(roots, keeps)

    cpdef list held(self):
        return self.having(IS_HELD)

    cpdef list kept(self):
        return self.having(IS_KEPT)

    def kept_if_reached(self):
        return self.having(IS_KEPT_IF_REACHED)

    def unshared(self):
        return self.having(IS_UNSHARED)

    cdef list having(self, int64_t flag):
        cdef bytes words = self.key[0]
        cdef Py_ssize_t place
        return [bool((<int64_t *><char *>words)[place] & flag) for place in range(len(self.nodes))]

    cdef int find_key(self, roots, bint keeps) except -1:
        """A word for each node comes first. Its lowest bit says that something outside the graph refers to it."""
        cdef Words *words = &graph_words
        cdef list others = [None]
        cdef Py_ssize_t place
        cdef PyObject *each
        cdef Node node, parent
        cdef int64_t word
        cdef bint is_shape_known
        words.count = 0
        for place in range(len(self.nodes)):
            each = <PyObject *>self.nodes[place]
            word = is_held(each)
            word |= (<Node>each).computed << 1 | (<Node>each).dtype.type_num << 8 | ((<Node>each).kind == OTHER) << 2
            word |= IS_KEPT * (keeps and word & IS_HELD != 0 and is_worth_keeping(<Node>each))
            word |= IS_UNSHARED * (not word & IS_HELD and (<Node>each).op is INPUT and (<Node>each).owns_buffers())
            put(words, word | IS_KEPT_IF_REACHED * (keeps and type((<Node>each).op) is Library))
        for node in self.nodes:
            op = node.op
            kind, is_shape_known = type(op), False
            self.is_placed |= node.device is not None or (op is INPUT and (not node.data or len(node.copies or ()) > 1))
            put(words, len(node.parents))
            for parent in node.parents:
                put(words, parent.position)
                is_shape_known |= kind is Map and len(parent.shape) > 0
            if is_shape_known:
                put(words, -1)
            else:
                put_all(words, node.shape)
            if kind is Map and (<tuple>op)[1] is None:
                row = PyDict_GetItem(row_numbers, (<tuple>op)[0])
                put(words, <object>row if row else row_numbers.setdefault((<tuple>op)[0], len(row_numbers)))
            elif kind is View:
                parent = <Node>node.parents[0]
                put(words, -1)
                put_all(words, (<tuple>(<tuple>op)[0])[1])
                # The offset into an input that stays as it is is bound for each run.
                if parent.op is not INPUT or words.data[parent.position] & IS_UNSHARED:
                    put(words, (<tuple>(<tuple>op)[0])[2])
            elif op is INPUT or op is SCALAR:
                put(words, -2 - (op is INPUT))
            else:
                put(words, -4)
                others.append(op)
                self.is_hashed_by_python |= kind is not Reduce and kind is not Update and kind is not Gather
        for node in roots:
            put(words, node.position)
        others[0] = bytes_of(words)
        self.key = tuple(others)
        return 0


@cython.final
cdef class Step:
    cdef list placements, before, after, freed, phases, values
    cdef object planned, call, keeps, routine
    cdef dict options
    cdef tuple by_columns
    cdef list arrays  # of a routine: its operands and its result
    cdef KernelFunction kernel
    cdef bytes words, patches
    cdef Py_ssize_t workspace_bytes, partials_at, pitch, helpers, nanoseconds, runs_to_time
    cdef bint is_host_step, is_kernel, is_threaded, is_timed

    def __init__(self, step, native=None, call=None, routine=None, list arrays=None):
        self.planned, memory = step, step.memory
        self.placements = [(*each, each.replaces in step.inputs) for each in memory.placements]
        self.freed = [each.replaces for each in memory.placements if each.replaces is not None] + memory.releases
        self.before, self.after, self.call = memory.copies_before, memory.copies_after, call
        self.values = [*step.inputs, *[each.value for each in memory.placements]]
        self.is_host_step, self.is_kernel = step.kind == "host", step.kind == "kernel"
        if routine is not None:
            self.routine, self.arrays, self.options = routine, arrays, dict(step.work.op.options)
            self.by_columns = step.work.op.by_columns
        if native is not None:
            self.keeps, self.kernel = native, <KernelFunction><size_t>native.address
            self.words, self.patches, self.phases = native.words, native.patches, native.phases
            self.helpers, self.nanoseconds = max([phase[4] for phase in self.phases]), native.nanoseconds
            self.is_timed = self.helpers > 0 and self.nanoseconds < BRIEF_TIME
            self.runs_to_time = TIMED_RUNS * self.is_timed
            self.workspace_bytes, self.partials_at = native.workspace_bytes, native.partials_at
            self.pitch, self.is_threaded = native.pitch, native.is_long

    cdef void bind(self, int64_t *words, char **addresses, Py_ssize_t *offsets) noexcept:
        cdef int64_t *patch = <int64_t *>PyBytes_AS_STRING(self.patches)
        cdef int64_t *end = patch + len(self.patches) // sizeof(int64_t)
        memcpy(words, PyBytes_AS_STRING(self.words), len(self.words))
        while patch < end:  # a word, a value, and how that goes into it
            if patch[2] == 0:
                words[patch[0]] += <int64_t>addresses[patch[1]]
            elif patch[2] > 0:
                words[patch[0]] += offsets[patch[1]] * patch[2]
            else:
                memcpy(&words[patch[0]], addresses[patch[1]], -patch[2])
            patch += 3

    cdef bint run_kernel(self, char **addresses, Py_ssize_t *offsets, Claim pause) except -1:
        """Says whether the kernel took its data. After its first write it can raise only if it is given a `pause`."""
        cdef int64_t few_words[STACK_WORDS]
        cdef Block many_words = new_block(len(self.words)) if <size_t>len(self.words) > sizeof(few_words) else None
        cdef int64_t *words = &few_words[0] if many_words is None else <int64_t *>many_words.data
        cdef char on_stack[STACK_WORKSPACE]
        cdef Job job
        cdef int64_t at_hand = 0, wanted, tasks, span, start
        cdef int64_t began = perf_counter_ns() if self.is_timed else 0
        if not self.runs_to_time:
            at_hand = hire(min(self.helpers, self.nanoseconds // KERNEL_THREAD_TIME - 1), self.nanoseconds)
        cdef bint fits_on_stack = self.workspace_bytes <= STACK_WORKSPACE - ALIGNMENT
        cdef Block block = None if fits_on_stack else new_block(self.workspace_bytes)
        cdef char *workspace = block.data if block is not None else <char *>(<size_t>on_stack + 63 & ~<size_t>63)
        self.copy(self.before, addresses, offsets)
        self.bind(words, addresses, offsets)
        words[0] = <int64_t>(workspace + self.partials_at)
        job.kernel, job.words, job.workspaces, job.pitch = self.kernel, words, workspace, self.pitch
        for job.phase, tasks, span, job.step, wanted in self.phases:
            start = 0
            while start < tasks:
                job.start, job.stop = start, min(start + span, tasks)
                if not self.is_threaded:
                    job.failure = job.kernel(words, workspace, job.start, job.stop, job.phase)
                else:
                    with nogil:
                        lead(&job, min(wanted, at_hand))
                    note_end_of_job()
                if job.failure:
                    return False
                start += span
                if pause is not None and self.is_threaded and start < tasks:
                    with pause:
                        PyErr_CheckSignals()
        if self.is_timed:
            self.note_time(last_job_ended - began, at_hand > 0)
        self.copy(self.after, addresses, offsets)
        return True

    cdef void note_time(self, int64_t elapsed, bint was_shared) noexcept:
        """`nanoseconds` follows the time in one thread, but not a single long run."""
        if was_shared:
            note_loss(min(elapsed - self.nanoseconds, 2 * self.nanoseconds))
        elif self.runs_to_time:
            self.nanoseconds = elapsed if self.runs_to_time == TIMED_RUNS else min(self.nanoseconds, elapsed)
            self.runs_to_time -= 1
        else:
            self.nanoseconds += (min(elapsed, 2 * self.nanoseconds) - self.nanoseconds) // 4

    cdef bint run_routine(self, char **addresses, Py_ssize_t *offsets, Claim pause) except -1:
        """Says whether it took its data."""
        cdef Strided x[MAX_AXES + 1]
        cdef int place, count = len(self.arrays) - 1
        for place, (value, window, moved_by, dtype) in enumerate(self.arrays):
            x[place].data, x[place].kind = addresses[<Py_ssize_t>value], (<cnp.dtype>dtype).type_num
            x[place].data += 0 if moved_by is None else offsets[<Py_ssize_t>moved_by] * itemsizes[x[place].kind]
            look_through(&x[place], window)
        copies = prepare_product(x, self.by_columns[0], self.by_columns[1]) if self.by_columns else None
        arrays = [as_ndarray(&x[place], copies) for place in range(count)]
        options = dict(self.options, out=as_ndarray(&x[count], None, True))
        with pause:
            try:
                quietly(self.routine, tuple(arrays), options)
            except DATA_ERRORS as error:
                if error is handlers_error:
                    raise
                return False
        return True

    cdef int copy(self, list copies, char **addresses, Py_ssize_t *offsets) except -1:
        cdef Strided sides[2]
        cdef int place
        for copy in copies:
            for place in range(2):
                operand = (<tuple>copy)[place]
                sides[place].kind = (<cnp.dtype>(<tuple>copy)[2]).type_num
                sides[place].data = addresses[<Py_ssize_t>(<tuple>operand)[0]]
                look_through(&sides[place], (<tuple>operand)[1])
            copy_into(&sides[1], &sides[0])
        return 0


@cython.final
cdef class Executable:
    cdef list steps, results, inputs, scalars, views, contested
    cdef object plan, device, capabilities, current, check
    cdef tuple settings, variables
    cdef bint overwrites, lets_others_run, takes_summaries
    cdef Py_ssize_t count

    def __init__(self, plan, list steps, tuple variables, *, device, current, takes_summaries, check):
        cdef Step step
        program = plan.program
        self.plan, self.steps, self.check = plan, steps, check
        self.device, self.capabilities, self.current = device, device.capabilities, current
        self.inputs, self.scalars, self.views = program.slots
        self.variables, self.takes_summaries = variables, takes_summaries
        self.settings = (setting(THREADS), setting(DEVICE), *[get_value(each) for each in variables])
        computed = [plan.stands_for[value] for value in program.results]
        self.results = [
            (value, source, computed.count(source) > 1 or source in self.inputs)
            for value, source in zip(program.results, computed)
        ]
        self.overwrites, self.contested = bool(program.donated), [*program.results, *program.donated]
        self.lets_others_run = any([step.is_threaded or step.kernel == NULL for step in steps])
        self.count = len(program.instructions)
        self.lets_others_run |= any([each[1] > MOST_KEPT for step in steps for each in step.placements])

    cdef bint suits_settings(self) except -1:
        cdef Py_ssize_t place
        if setting(THREADS) != self.settings[0] or setting(DEVICE) != self.settings[1]:
            return False
        for place in range(len(self.variables)):
            if get_value(self.variables[place]) != self.settings[2 + place]:
                return False
        return self.current() is self.device and self.device.capabilities is self.capabilities

    cdef bint run(self, list nodes) except -1:
        """Under the graph's lock. Says whether all went well; if not, the graph is fit to be evaluated again."""
        # Where a write is staged has a negative number, so these tables reach both ways.
        cdef list memories = [None] * (2 * self.count)
        cdef Claim claim = None
        cdef Block table = new_block(self.count * 3 * sizeof(char *))
        cdef char **addresses = <char **>table.data + self.count
        cdef Py_ssize_t *offsets = <Py_ssize_t *>(addresses + self.count)
        cdef Py_ssize_t value
        cdef Node node
        cdef bint is_done = False
        cdef Stopwatch timer = stopwatch
        for value in self.inputs:
            node = <Node>nodes[value]
            memories[value], addresses[value] = node.owner(), node.data
        for value in self.scalars:
            addresses[value] = (<Node>nodes[value]).data
        for value in self.views:
            offsets[value] = (<tuple>(<tuple>(<Node>nodes[value]).op)[0])[2]
        if self.check is not None:
            self.check({value: offsets[value] for value in self.views})
        if timer is not None:
            timer.begin_batch(self.plan, nodes)
        if self.lets_others_run:
            claim = Claim([nodes[value] for value in self.contested] if self.overwrites else [])
            if self.overwrites:
                claim.keep_progress = partial(self.keep_progress, nodes, memories, table)
            unlock_graph()
        try:
            is_done = self.run_steps(nodes, memories, addresses, offsets, claim)
        except (DataError, MemoryError, Revoked):
            pass
        finally:
            if timer is not None:
                timer.end()
            interruption = lock_whatever_comes() if self.lets_others_run else None
            try:
                if claim is None or not claim.is_revoked:
                    self.commit(nodes, memories, addresses, is_done)
            finally:
                if claim is not None:
                    claim.release()
            if interruption is not None:
                raise interruption
        return is_done

    @cython.wraparound(True)
    cdef bint run_steps(self, list nodes, list memories, char **addresses, Py_ssize_t *offsets, Claim claim) except -1:
        """However this ends, each of the `memories` holds its value."""
        global launched, host_steps
        cdef Step step
        cdef Py_ssize_t value, nbytes
        cdef list placed
        cdef bint is_in_place
        for step in self.steps:
            if stopwatch is not None:
                stopwatch.go_to_step(step.planned)
            placed, is_in_place = [], False
            for value, nbytes, replaces, is_read in step.placements:
                if replaces is not None:
                    memory, addresses[value] = memories[replaces], addresses[<Py_ssize_t>replaces]
                    is_in_place |= is_read is True
                    if is_read is not True:
                        memories[replaces] = None
                elif nbytes > above.largest_block:
                    memory = buffers.allocate(nbytes)
                    addresses[value] = <char *><size_t>memory.address
                else:
                    memory = new_block(nbytes)
                    addresses[value] = (<Block>memory).data
                placed.append((value, memory))
            if step.call is not None:
                self.call(step, nodes, memories, placed, offsets, claim)
                host_steps += step.is_host_step
                launched += step.is_kernel
            elif step.routine is not None:
                if not step.run_routine(addresses, offsets, claim):
                    return False
            elif step.run_kernel(addresses, offsets, None if is_in_place else claim):
                launched += 1
            else:
                return False
            for value, memory in placed:
                memories[value] = memory
            for value in step.freed:
                memories[value] = None
            if step.is_threaded:
                with claim:
                    PyErr_CheckSignals()
        return True

    @cython.wraparound(True)
    cdef int call(self, Step step, list nodes, list memories, list placed, Py_ssize_t *offsets, Claim claim) except -1:
        cdef Py_ssize_t value
        given = {value: as_buffer(memories[value]) for value in step.values if memories[value] is not None}
        for value, memory in placed:
            given[value] = as_buffer(memory)
        scalars = {value: nodes[value].value for value in self.scalars}
        moved = {value: offsets[value] for value in self.views}
        with claim:
            step.call(Frame(self.plan.program.instructions, given, scalars, moved))
        return 0

    def keep_progress(self, list nodes, list memories, Block table):
        self.commit(nodes, memories, <char **>table.data + self.count, False)

    cdef int commit(self, list nodes, list memories, char **addresses, bint is_done) except -1:
        """With inputs overwritten, what has been computed is the only way on for the rest of the graph."""
        cdef Py_ssize_t value, source
        cdef Node node
        results = self.results
        if not is_done and self.overwrites:
            results = [(value, source, True) for value, source in enumerate(self.plan.stands_for)]
        for value, source, is_shared in results:
            node = <Node>nodes[value]
            if memories[source] is None or node.op is INPUT or node.op is SCALAR:
                continue
            if is_shared is True:
                is_input = source < len(nodes) and source in self.inputs
                memories[source] = nodes[source].buffers[HOST] if is_input else as_buffer(memories[source])
                node.store({HOST: memories[source]})
            else:
                node.hold(memories[source], addresses[source])
        if is_done:
            for node in nodes:
                node.computed |= len(node.parents) > 0
            remeasure(nodes)
        return 0


cdef object lock_whatever_comes():
    """Gives the exception of a signal that came meanwhile, which must wait until the results are stored."""
    interruption = None
    while True:
        try:
            lock_graph()
            return interruption
        except BaseException as error:
            interruption = error


cdef bint is_inexact(Node node, bint may_ask=True) except -1:
    """Whether a kernel might round it otherwise than NumPy's loop does; or Python would have to be asked."""
    op = node.op
    if type(op) is Map:
        key = op, node.dtype, (<Node>node.parents[0]).dtype
        if key not in inexact_rows:
            if not may_ask:
                return True
            inexact_rows[key] = op.operation.is_inexact(key[2])
        return inexact_rows[key]
    if type(op) is Reduce or type(op) is Slide:
        return op.name in ("sum", "prod") and node.dtype.kind in b"fc"
    return type(op) is Library and op.name == "matmul"


cpdef bint launch(roots, bint is_asked) except -1:
    cdef list unfused = []
    cdef Node node
    if len(roots) == 1 and (not is_asked or type((<Node>roots[0]).op) is Library) and is_one_brief_step(roots[0]):
        interpret_timed(list(roots), roots)
        return True
    cdef int outcome = try_to_launch(roots, is_asked, unfused)
    if outcome == HAS_SMALL_WORK and is_on_processor():
        compute_small(roots, True, is_asked)
        roots = [node for node in roots if not node.data]
        outcome = try_to_launch(roots, is_asked, unfused) if roots else True
    if outcome == NEEDS_HOLD:
        with atomic:
            outcome = try_to_launch(roots, is_asked, unfused)
    return interpret_large(unfused, roots) if unfused else outcome == DONE


cdef int try_to_launch(roots, bint is_asked, list unfused) except -1:
    """Holding back signals would slow the shortest runs, and those need none: they run no Python code.

    If the graph is to run node by node, `unfused` gets those.
    """
    cdef Graph graph
    cdef Executable executable
    cdef Node node
    cdef int64_t cost
    cdef bint has_small_work = False
    if listeners or get_value(capturing_now) is not None:
        return False
    graph = Graph.__new__(Graph)
    lock_graph()
    try:
        graph.nodes = ancestry_of(roots)
        if has_default(JIT, AUTO) and rescale(graph.nodes):
            for node in graph.nodes:
                has_small_work |= len(node.parents) > 0 and node.scale != LARGE and is_inexact(node, False)
            for node in roots:
                has_small_work |= node.op is not INPUT and node.op is not SCALAR and node.scale == ENCLOSED
            node = None
            if has_small_work:
                for node in graph.nodes:
                    if node.device is not None or (node.op is INPUT and not node.data):
                        return False
                return HAS_SMALL_WORK
        graph.find_key(roots, not is_asked)
        if graph.is_placed or claim_on(graph.nodes) is not None:
            return False
        if graph.is_hashed_by_python and is_exposed():
            return NEEDS_HOLD
        found = known_graphs.get(graph.key)
        executable = None if found is None else found.executable
        if executable is None:
            if is_on_processor() and (cost := unfused_cost(graph.nodes)) >= 0:
                if not (repays_a_plan(graph, cost) if is_asked else is_due_for_a_plan(graph, cost)):
                    unfused += to_interpret(graph, roots)
                    return NOT_DONE if unfused else DONE
            return False
        if not executable.suits_settings() or (executable.takes_summaries and pending_summaries()):
            return False
        if (executable.lets_others_run or executable.check is not None) and not graph.is_hashed_by_python:
            if is_exposed():
                return NEEDS_HOLD
        return executable.run(graph.nodes)
    finally:
        unlock_graph()


def launch_arrays(tuple arrays not None):
    """Says whether they are stored now. They must belong on the processor, and be stored or whole."""
    cdef list roots = []
    cdef Node node
    if listeners or get_value(capturing_now) is not None or not is_processor_in_use():
        return False
    for x in arrays:
        if not is_usual(x):
            return False
        node = (<Handle>x)._cell.node
        if node.device is not None or (not node.data and elements_in(&(<Handle>x).layout) != node.count):
            return False
        if not node.data:
            roots.append(node)
    return not roots or launch(list(dict.fromkeys(roots)) if len(roots) > 1 else roots, True)
