# What an operation must know beside its operands: its line, the settings, and what is being recorded.

cdef enum:
    LOOP_VISITS = 16  # after which a line is taken to be in a loop
    SITE_SLOTS = 1 << 14


class Access(Enum):
    WRITABLE = "writable"
    READ_ONLY = "read-only"
    SCALAR = "scalar"  # where NumPy gives a scalar: `s += 1` makes a new one


cdef object AS_ARRAY = Access.WRITABLE, AS_SCALAR = Access.SCALAR, UNKNOWN = object()

# Guards the graph while it is traced or results are stored, but not while steps run.
cdef object bare_lock = threading.RLock()  # for where no Python code runs, and so no handler
graph_lock = Hold(ATOMIC | LOCKED, bare_lock)
capturing = ContextVar("lazyarr_capture", default=None)
tapes = ContextVar("lazyarr_tapes", default=())  # that are being written or walked in this thread, the innermost last

cdef object lock_graph = bare_lock.acquire, unlock_graph = bare_lock.release
cdef object capturing_now = capturing, tapes_now = tapes
cdef list listeners = timing.listeners
cdef int64_t calls = 0, launched = 0, host_steps = 0, unfused_steps = 0

counters.register(lambda: {"kernels_launched": launched, "host_steps": host_steps, "unfused_steps": unfused_steps})

# `numpy.geterr` takes longer than an operation does, so the variable behind it is read.
cdef object quiet = quiet_context.copy()
(error_state,) = quiet
cdef object errors_now = error_state, lenient = Context().run(error_state.get)

# `os.environ` takes longer still.
cdef dict environment = os.environ._data
cdef object JIT = os.environ.encodekey("LAZYARR_JIT"), FALLBACK = os.environ.encodekey("LAZYARR_FALLBACK")
cdef object THREADS = os.environ.encodekey("LAZYARR_NUM_THREADS"), DEVICE = os.environ.encodekey("LAZYARR_DEVICE")
cdef object AUTO = os.environ.encodevalue("auto"), ALLOW = os.environ.encodevalue("allow")
cdef object CPU = os.environ.encodevalue("cpu"), device_now = registry.in_use


def next_call():
    """A call's number, in the order of all calls."""
    global calls
    calls += 1
    return calls


cdef inline object setting(name):
    cdef PyObject *value = PyDict_GetItem(environment, name)
    return <object>value if value else None


cdef inline bint has_default(name, default) except -1:
    cdef PyObject *value = PyDict_GetItem(environment, name)
    return not value or not <object>value or <object>value == default


cdef bint is_processor_in_use() except -1:
    name = get_value(device_now)
    return has_default(DEVICE, CPU) if name is None else name == "cpu"


cdef inline bint is_on_processor() except -1:
    """Whether work that is not placed goes there, and need not be compiled."""
    return has_default(JIT, AUTO) and is_processor_in_use()


cdef inline bint is_lenient() except -1:
    """Whether `errstate` asks for no errors."""
    global lenient
    state = get_value(errors_now)
    if state is not lenient:
        if above.is_strict():
            return False
        lenient = state
    return True


cdef inline bint is_plain() except -1:
    """Whether nothing needs an operation to be in the graph, or to be run by NumPy itself."""
    return get_value(capturing_now) is None and not <tuple>get_value(tapes_now) and is_lenient()


cdef object quietly(function, tuple args, dict options):
    """With no floating-point warnings, as the same work would give none when it is evaluated."""
    context = quiet if REFERENCES(<void *>quiet) == 1 else quiet.copy()  # another thread may be inside
    PyContext_Enter(context)
    try:
        return function(*args, **options) if options else function(*args)
    finally:
        PyContext_Exit(context)


@cython.final
@cython.no_gc
cdef class Site:
    """An instruction of some code."""

    cdef object code, signature  # that of its last call
    cdef int instruction, visits  # those with small work
    cdef int64_t runs, line
    cdef dict offsets  # of the latest parts that it took or wrote
    cdef tuple written  # the shape of the last of those writes that had moved
    cdef uint64_t structure  # a hash, without sizes, of the last graph that ended here and had no executable
    cdef int resizes  # how many new keys have had that structure
    cdef bint is_own, was_flushed


cdef list sites = [None] * SITE_SLOTS
cdef int site_count = 0


cdef int forget_sites() except -1:
    global sites, site_count
    site_count, sites = 0, [None] * SITE_SLOTS
    return 0


cdef int64_t line_of(code, int64_t instruction) except -1:
    """A number that grows down a file."""
    return <int64_t>code.co_firstlineno << 32 | instruction & 0xFFFFFFFF


cdef inline size_t slot_of(void *code, int instruction) noexcept:
    """Where its site is, or would go."""
    cdef size_t slot = ((<size_t>code >> 4) * 2654435761U + instruction) % SITE_SLOTS
    while sites[slot] is not None:
        if <void *>(<Site>sites[slot]).code == code and (<Site>sites[slot]).instruction == instruction:
            break
        slot = (slot + 1) % SITE_SLOTS
    return slot


cdef inline Site current_site():
    """That of the innermost Python frame, if there is one."""
    return site_in(PyEval_GetFrame())


cdef Site users_site():
    """That of the innermost frame outside lazyarr."""
    cdef Site site = current_site()
    frame = None if site is None else <object><PyObject *>PyEval_GetFrame()
    while site is not None and site.is_own and (frame := frame.f_back) is not None:
        site = site_in(<PyFrameObject *>frame)
    return site


cdef Site site_in(PyFrameObject *frame):
    global site_count
    if not frame:
        return None
    cdef PyCodeObject *code = PyFrame_GetCode(frame)
    Py_XDECREF(<PyObject *>code)  # the frame holds it
    cdef int instruction = PyFrame_GetLasti(frame)
    cdef size_t slot = slot_of(code, instruction)
    cdef Site site = <Site>sites[slot]
    if site is not None:
        site.runs += 1
        return site
    site = Site.__new__(Site)
    site.code, site.instruction = <object><PyObject *>code, instruction
    site.line = line_of(site.code, instruction)
    site.is_own = str(PyFrame_GetGlobals(frame).get("__package__")).partition(".")[0] == "lazyarr"
    sites[slot] = site
    site_count += 1
    if 2 * site_count > SITE_SLOTS:
        forget_sites()
    return site


cdef inline bint runs_at_once(Site site) except -1:
    """Whether small work of this line does. That decides when a value is computed, and never how."""
    if site is None or site.is_own:
        return False
    if site.visits < LOOP_VISITS:
        site.visits += 1
        return False
    note_call(True, 0)
    return has_default(JIT, AUTO) and is_plain()
