# The claims by which an evaluation keeps others off some nodes while it runs.
#
# Nobody else may compute with an input that is being overwritten, or with a result on its way from one. Inputs that are
# being moved are claimed too, so that threads do not each make a copy.

cdef double PATIENCE = 0.05  # seconds, after which a waiting thread looks whether a handler has stopped the owner

claimed = {}  # the claim on each node
cdef dict claimed_nodes = claimed


class Revoked(Exception):
    """The evaluation has lost its claim. What it had computed is stored, and the rest must be traced again."""


@cython.final
cdef class Claim:
    """As a context manager, a part of its evaluation that is interruptible, and changes nothing that others can see.

    The owner cannot go on while a handler runs, so whoever needs the nodes then revokes the claim.
    """

    cdef public object keep_progress
    cdef readonly bint is_revoked
    cdef list nodes
    cdef object in_force
    cdef unsigned long owner
    cdef Py_ssize_t handlers  # that were running when it was made
    cdef bint is_resting

    def __init__(self, list nodes not None):
        self.nodes, self.owner, self.handlers = nodes, PyThread_get_thread_ident(), len(running)
        if nodes:
            self.in_force = threading.Lock()
            self.in_force.acquire()
            for node in nodes:
                claimed_nodes[node] = self

    def __enter__(self):
        self.is_resting = True
        try:
            begin_block(OPEN)
        except BaseException:
            self.is_resting = False
            raise

    def __exit__(self, kind, error, traceback):
        self.is_resting = False
        end_block(error)
        if self.is_revoked and error is None:
            raise Revoked

    cpdef int release(self) except -1:
        """Under the graph's lock."""
        nodes, self.nodes, self.keep_progress = self.nodes, None, None
        if nodes:
            for node in nodes:
                claimed_nodes.pop(node, None)
            self.in_force.release()
        return 0

    cpdef int wait(self) except -1:
        """Until it has ended. If this thread has the graph's lock, it lets go of that meanwhile."""
        while self.nodes and not self.revoke():
            held = bare_lock._release_save() if bare_lock._is_owned() else None
            try:
                with interrupts.blocks.interruptible:
                    if self.in_force.acquire(True, PATIENCE):
                        self.in_force.release()
            finally:
                if held is not None:
                    bare_lock._acquire_restore(held)
        return 0

    cdef bint revoke(self) except -1:
        """Says whether it could. The owner needs the lock to trace again, and so sees the graph only afterwards."""
        with interrupts.blocks.uninterrupted, bare_lock:
            is_in_handler = self.owner == main_thread and len(running) > self.handlers
            if not (self.nodes and self.is_resting and (is_in_handler or self.owner == PyThread_get_thread_ident())):
                return False
            self.is_revoked = True
            try:
                if self.keep_progress is not None:
                    self.keep_progress()
            finally:
                self.release()
        return True


cpdef Claim claim_on(list nodes):
    if claimed_nodes:
        for node in nodes:
            if node in claimed_nodes:
                return claimed_nodes[node]
    return None


cpdef list free_ancestry(roots, set ends=None):
    """Once nobody is overwriting any of it. From then on the list holds the nodes, so nobody will."""
    cdef list nodes
    while True:
        with bare_lock:
            nodes = ancestry_of(roots, ends)
            claim = claim_on(nodes)
        if claim is None:
            return nodes
        nodes = None
        (<Claim>claim).wait()
