# The stopwatch of `lazyarr script --report`. Each moment of one thread goes to exactly one account.
# Unlike a profile, it changes nothing about how work runs.

from cpython.time cimport PyTime_PerfCounterRaw


cdef enum:
    MAX_BATCHES = 256

cdef Stopwatch stopwatch = None  # the one that is running


@cython.final
cdef class Account:
    cdef readonly int64_t count, nanoseconds, readings, small_calls, largest_bytes
    cdef readonly dict parts

    def __init__(self):
        self.parts = {}

    cdef Account part(self, str kind, name):
        account = self.parts.get((kind, name))
        return self.parts.setdefault((kind, name), Account()) if account is None else account


@cython.final
cdef class Batch:
    cdef readonly Account planned, unplanned, trigger
    cdef readonly object plan
    cdef readonly list operations
    cdef readonly dict steps
    cdef readonly int64_t changes
    cdef object last_plan
    cdef double lead

    def __init__(self, Account trigger):
        self.planned, self.unplanned, self.trigger, self.steps = Account(), Account(), trigger, {}

    cdef int vote(self, plan, list nodes) except -1:
        """For the plan to be shown: the one with most of the work, if there is such."""
        cdef Node node
        cdef Account account
        cdef double work = 1
        if plan is None and self.operations is not None:
            return 0
        for node in nodes:
            work += node.count
        if plan is not None:
            self.changes += plan is not self.last_plan
            self.last_plan = plan
            self.lead += work if plan is self.plan else -work
            if self.lead >= 0:
                return 0
            for account in self.steps.values():
                self.planned.nanoseconds += account.nanoseconds
            self.plan, self.lead, self.steps = plan, -self.lead, {id(step): Account() for step in plan.steps}
        self.operations = [
            (node.origin, node.label, node.op, node.shape, node.dtype, [parent.shape for parent in node.parents])
            for node in nodes
        ]
        return 0


@cython.final
cdef class Stopwatch:
    cdef readonly Account outside
    cdef readonly dict batches
    cdef Account statement, charged
    cdef Batch batch  # that is running
    cdef list suspended  # those three, for each `push`
    cdef int64_t latest
    cdef unsigned long thread

    def __init__(self):
        self.outside = self.statement = self.charged = Account()
        self.batches, self.suspended = {}, []

    def __enter__(self):
        global stopwatch
        self.thread, self.latest = PyThread_get_thread_ident(), PyTime_PerfCounterRaw()
        timing.stopwatch = stopwatch = self
        return self

    def __exit__(self, *failure):
        global stopwatch
        self.charge(self.outside)
        timing.stopwatch = stopwatch = None

    cdef inline void charge(self, Account account) noexcept:
        """From now on."""
        cdef int64_t now = PyTime_PerfCounterRaw()
        self.charged.nanoseconds += now - self.latest
        self.charged.readings += 1
        self.charged, self.latest = account, now

    cdef int push(self, Account account) except -1:
        """Until the next `end`. With None, the same account goes on."""
        self.suspended.append((self.statement, self.charged, self.batch))
        if account is not None:
            account.count += 1
            self.charge(account)
        return 0

    cpdef int end(self) except -1:
        if is_timed() and self.suspended:
            self.statement, account, self.batch = <tuple>self.suspended.pop()
            self.charge(account)
        return 0

    cpdef int begin(self, str kind, name) except -1:
        if is_timed():
            self.push((self.statement if self.batch is None else self.batch.planned).part(kind, name))
        return 0

    cpdef int go_to_step(self, step) except -1:
        if is_timed() and self.batch is not None:
            self.charge(self.batch.steps.get(id(step), self.batch.planned))
            self.charged.count += self.charged is not self.batch.planned
        return 0

    cpdef int begin_batch(self, plan, list nodes) except -1:
        """No Python code runs in it, so the core may call it anywhere."""
        cdef Batch batch = self.batch_of(nodes)
        if batch is None:
            return self.begin("run", "unfused" if plan is None else "kernel")
        batch.vote(plan, nodes)
        cdef Account account = batch.unplanned if plan is None else batch.planned
        if is_timed():
            self.push(account)
            self.batch = batch
        else:
            account.count += 1
        return 0

    cdef Batch batch_of(self, list nodes):
        """None once there are too many."""
        cdef Node node
        cdef set places = set()
        for node in nodes:
            if node.op is INPUT or node.op is SCALAR:
                continue
            if node.site is not None:
                places.add(mixed(<size_t><void *>node.site.code, node.site.instruction))
            elif node.known_origin is not None:
                places.add(mixed(<size_t><void *>(<tuple>node.known_origin)[0], (<tuple>node.known_origin)[1]))
        key = frozenset(places)
        if key not in self.batches and len(self.batches) < MAX_BATCHES:
            self.batches[key] = Batch(self.statement)
        return self.batches.get(key)


cdef inline bint is_timed() noexcept:
    return stopwatch is not None and stopwatch.thread == PyThread_get_thread_ident()


cdef inline void note_call(bint is_small, int64_t nbytes) noexcept:
    if is_timed():
        stopwatch.statement.small_calls += is_small
        stopwatch.statement.largest_bytes = max(stopwatch.statement.largest_bytes, nbytes)


cdef object call_mark(PyObject *account, PyObject **args, Py_ssize_t count):
    if is_timed():
        stopwatch.statement = <Account>account
        stopwatch.statement.count += 1
        stopwatch.charge(<Account>account)


cdef object call_enter(PyObject *unused, PyObject **args, Py_ssize_t count):
    if is_timed():
        stopwatch.push(None)
        stopwatch.batch = None


cdef object call_leave(PyObject *unused, PyObject **args, Py_ssize_t count):
    if stopwatch is not None:
        stopwatch.end()


cdef PyMethodDef mark_method = PyMethodDef("mark", <void *>call_mark, METH_FASTCALL)
cdef PyMethodDef enter_method = PyMethodDef("enter_code", <void *>call_enter, METH_FASTCALL)
cdef PyMethodDef leave_method = PyMethodDef("leave_code", <void *>call_leave, METH_FASTCALL)

enter_code = PyCFunction_New(&enter_method, None)
leave_code = PyCFunction_New(&leave_method, None)


def marker(Account account not None):
    return PyCFunction_New(&mark_method, account)
