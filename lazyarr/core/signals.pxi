# Holds back the handlers of signals; `devices/interrupts.py` has the blocks that ask for it.
#
# Python runs a handler in the main thread: between two bytecodes, or where C code asks, as `signal.signal` and a wait
# for a lock do. A mask would not stop that, since any other thread may take the signal. So for the length of the
# outermost block, each handler has a stand-in.

cdef extern from *:
    """
    #include <signal.h>

    /* `signal.signal`, but the system keeps what `siginterrupt` or a C library has told it. */
    static PyObject *change_handler(PyObject *signal, int number, PyObject *handler) {
    #ifndef _WIN32
        struct sigaction action;
        int is_known = !sigaction(number, NULL, &action);
    #endif
        PyObject *previous = PyObject_CallFunction(signal, "iO", number, handler);
    #ifndef _WIN32
        if (previous && is_known && PyCallable_Check(previous) && PyCallable_Check(handler))
            sigaction(number, &action, NULL);
    #endif
        return previous;
    }
    """
    object change_handler(object, int, object)
    unsigned long PyThread_get_thread_ident()
    bint PyCallable_Check(object)

cdef enum:
    OPEN, ATOMIC, UNINTERRUPTED  # levels: what is held back is nothing, the program's own handlers, or all
    LEVEL = 3
    LOCKED = 4  # nothing inside may lower the level to OPEN
    BUSY = 8  # times the number of `running` handlers that wait for this block, and so must not run inside it

# The module `signal` wraps these in Python code.
cdef object get_handler = _signal.getsignal, set_handler = _signal.signal, on_ctrl_c = _signal.default_int_handler
cdef tuple signal_numbers = tuple(sorted(_signal.valid_signals() if os.name == "posix" else range(1, _signal.NSIG)))

# All of this is the main thread's.
cdef unsigned long main_thread = threading.main_thread().ident
cdef int64_t holding = OPEN
cdef Words outer_holdings
cdef set stood_in_for = set()  # signals
cdef dict arrived = {}  # handlers that are still to run, by signal
cdef list running = []  # signals whose handlers are running
cdef object handlers_error = None
cdef list postponed = None  # the last cell of a recipe that handlers wait for, since a flush would let them in


class Interruption(BaseException):
    """Carries a handler's exception past lazyarr's own `except` clauses, to the end of the outermost block."""


@cython.final
cdef class StandIn:
    cdef object handler

    def __call__(self, number, frame):
        if is_main_thread():
            arrived[number] = self.handler
            run_handlers()
        else:
            self.handler(number, frame)


cdef inline bint is_main_thread() noexcept:
    return PyThread_get_thread_ident() == main_thread


cdef inline int level_for(handler) noexcept:
    """From which it is held back."""
    return UNINTERRUPTED if handler is on_ctrl_c else ATOMIC


cdef bint is_exposed() except -1:
    """Whether one of the program's own handlers could run in Python code that is called from here."""
    if holding & LEVEL == OPEN and is_main_thread():
        for number in signal_numbers:
            handler = get_handler(number)
            if type(handler) is StandIn:
                handler = (<StandIn>handler).handler
            if type(handler) is not int and handler is not on_ctrl_c and PyCallable_Check(handler):
                return True
    return False


cdef int swap_handler(number, old, new) except -1:
    """A handler that is due runs first, and may choose a successor, which then stays."""
    previous = change_handler(set_handler, number, new)
    return 0 if previous is old else swap_handler(number, new, previous)


cdef int put_in_stand_ins() except -1:
    cdef StandIn stand_in
    cdef bint may_have_changed = True
    while may_have_changed:
        may_have_changed = False
        for number in signal_numbers:
            handler = get_handler(number)
            if type(handler) is StandIn:  # perhaps put back by a handler that had saved it
                stood_in_for.add(number)
            elif type(handler) is not int and level_for(handler) <= holding & LEVEL and PyCallable_Check(handler):
                stand_in, may_have_changed = StandIn.__new__(StandIn), True
                stand_in.handler = handler
                stood_in_for.add(number)
                swap_handler(number, handler, stand_in)
    return 0


cdef int take_out_stand_ins() except -1:
    while stood_in_for:
        number = min(stood_in_for)
        handler = get_handler(number)
        if type(handler) is StandIn:
            swap_handler(number, handler, (<StandIn>handler).handler)
        else:
            stood_in_for.discard(number)
    return 0


cdef object next_to_run():
    """A handler does not interrupt its own evaluation, or under a quick timer none would ever end."""
    for number, handler in arrived.items():
        if holding & LEVEL < level_for(handler) and number not in running[:holding // BUSY]:
            return number
    return None


cdef int run_handlers() except -1:
    """All that may, even if one raises."""
    global handlers_error, postponed
    cdef PyFrameObject *frame
    try:
        if not outer_holdings.count:
            take_out_stand_ins()
        while arrived and (number := next_to_run()) is not None:
            frame = PyEval_GetFrame()
            running.append(number)
            interrupted, postponed = postponed, None
            try:
                arrived.pop(number)(number, <object><PyObject *>frame if frame else None)
            finally:
                running.pop()
                postponed = interrupted
    except BaseException as error:
        run_handlers()
        handlers_error = error if outer_holdings.count and isinstance(error, Exception) else None
        raise
    return 0


cdef int begin_block(int64_t kind) except -1:
    """`kind` is a level, and perhaps LOCKED."""
    global holding
    if not is_main_thread():
        return 0
    cdef int64_t before = holding, locked = (holding | kind) & LOCKED
    put(&outer_holdings, before)
    try:
        if kind == OPEN:
            holding = before & ~LEVEL | (ATOMIC if locked else OPEN)
            if arrived:
                run_handlers()
        else:
            holding = max(before & LEVEL, kind & LEVEL) | locked | len(running) * BUSY
            if holding & LEVEL > before & LEVEL:
                put_in_stand_ins()
    except BaseException as error:
        end_block(error)
        raise
    return 0


cdef int end_block(error) except -1:
    """`error` is what the block raised, or None."""
    global holding, handlers_error
    if not is_main_thread() or not outer_holdings.count:  # a fork may have made this thread the main one
        return 0
    cdef int64_t inner = holding & LEVEL
    outer_holdings.count -= 1
    holding = outer_holdings.data[outer_holdings.count]
    if holding & LEVEL > inner:
        raised, handlers_error = handlers_error, None
        put_in_stand_ins()  # for handlers that were set meanwhile
        while raised is not None and error is not None:
            if error is raised:
                raise Interruption(raised)
            error = error.__context__
        return 0
    if not outer_holdings.count:
        handlers_error = None
    if arrived or (stood_in_for and not outer_holdings.count):
        run_handlers()
    if holding & LEVEL == OPEN and type(error) is Interruption:
        raised = error.args[0]
        context, handlers_error = raised.__context__, raised if outer_holdings.count else None
        try:
            raise raised
        finally:
            raised.__context__ = context
    return 0


@cython.final
cdef class Hold:
    """A kind of block, which may also take a lock."""

    cdef int64_t kind
    cdef readonly object lock

    def __init__(self, kind, lock=None):
        self.kind, self.lock = kind, lock

    def __enter__(self):
        begin_block(self.kind)
        if self.lock is not None:
            try:
                self.lock.acquire()
            except BaseException as error:
                end_block(error)
                raise

    def __exit__(self, kind, error, traceback):
        if self.lock is not None:
            self.lock.release()
        end_block(error)


@cython.final
cdef class Setting:
    """Gives context variables their values for a block, or for each call of a function that it decorates."""

    cdef dict values
    cdef list tokens

    def __init__(self, dict values not None):
        self.values, self.tokens = values, []

    def __enter__(self):
        for variable, value in self.values.items():
            self.tokens.append(variable.set(value))

    def __exit__(self, kind, error, traceback):
        for variable in reversed(self.values):
            variable.reset(self.tokens.pop())

    def __call__(self, function):
        @wraps(function)
        def within(*args, **options):
            with Setting(self.values):
                return function(*args, **options)

        return within


cdef Hold atomic = Hold(ATOMIC), indivisible = Hold(ATOMIC | LOCKED)
one_step = indivisible
interrupts.blocks.atomic, interrupts.blocks.setting = atomic, Setting
interrupts.blocks.uninterrupted, interrupts.blocks.interruptible = Hold(UNINTERRUPTED), Hold(OPEN)


def _forget_the_parents_signals():
    """A child that another thread forked will never end the main thread's blocks."""
    global main_thread, holding, postponed
    arrived.clear()
    if not is_main_thread():
        main_thread, holding, outer_holdings.count, postponed = PyThread_get_thread_ident(), OPEN, 0, None
        running.clear()
        take_out_stand_ins()


locks.at_fork(after_in_child=_forget_the_parents_signals)
