# Memory for values that fit in a cache, at a fraction of what a NumPy array and a `HostBuffer` cost.

cdef enum:
    ALIGNMENT = 64
    LEAST_KEPT = 1 << 9  # bytes; Python's own allocator is quick below this
    MOST_KEPT = 1 << 22  # and above this, the devices' pool is quick enough
    KEPT_BLOCKS = 12

above.largest_block = MOST_KEPT

cdef void *kept_memory[KEPT_BLOCKS]
cdef Py_ssize_t kept_bytes[KEPT_BLOCKS]
cdef int kept_count = 0  # the newest is last


@cython.final
@cython.no_gc
@cython.freelist(32)
cdef class Block:
    cdef void *memory
    cdef char *data
    cdef Py_ssize_t nbytes

    def __getbuffer__(self, Py_buffer *view, int flags):
        PyBuffer_FillInfo(view, self, self.data, self.nbytes, False, flags)

    def __dealloc__(self):
        global kept_count
        if self.nbytes < LEAST_KEPT or not self.memory or IS_SANITIZED:
            PyMem_Free(self.memory)
            return
        if kept_count == KEPT_BLOCKS:
            PyMem_Free(take_kept(0))
        kept_memory[kept_count], kept_bytes[kept_count] = self.memory, self.nbytes
        kept_count += 1


cdef void *take_kept(int place) noexcept:
    global kept_count
    cdef void *memory = kept_memory[place]
    cdef int later
    kept_count -= 1
    for later in range(place, kept_count):
        kept_memory[later], kept_bytes[later] = kept_memory[later + 1], kept_bytes[later + 1]
    return memory


cdef Block new_block(Py_ssize_t nbytes):
    cdef Block block = Block.__new__(Block)
    cdef int place
    cdef size_t padding = 0 if nbytes < LEAST_KEPT else ALIGNMENT - 1
    block.nbytes = nbytes
    for place in range(kept_count - 1 if padding else -1, -1, -1):
        if nbytes <= kept_bytes[place] <= nbytes + nbytes // 8:
            block.nbytes = kept_bytes[place]
            block.memory = take_kept(place)
            break
    else:
        block.memory = PyMem_Malloc(nbytes + padding)
        if not block.memory:
            raise MemoryError(f"unable to allocate {nbytes:,} bytes")
    block.data = <char *>((<size_t>block.memory + padding) & ~padding)
    return block


cdef object as_buffer(memory):
    """A `HostBuffer` for a block, or for a C-ordered NumPy array that nothing else refers to."""
    if type(memory) is Block:
        return HostBuffer(numpy.frombuffer(memory, numpy.uint8))
    return HostBuffer(memory.reshape(-1).view(numpy.uint8)) if type(memory) is ndarray else memory


class _KeptBlocks:
    """As one of the devices' pools."""

    @property
    def nbytes(self):
        return sum([kept_bytes[place] for place in range(kept_count)])

    def trim(self, nbytes):
        while self.nbytes > nbytes:
            PyMem_Free(take_kept(0))


_kept_blocks = _KeptBlocks()
pool.register(_kept_blocks)


cdef struct Words:
    int64_t *data
    Py_ssize_t count, room


cdef inline int put(Words *words, int64_t word) except -1:
    cdef void *larger
    if words.count == words.room:
        larger = PyMem_Realloc(words.data, (2 * words.room + 256) * sizeof(int64_t))
        if not larger:
            raise MemoryError
        words.data, words.room = <int64_t *>larger, 2 * words.room + 256
    words.data[words.count] = word
    words.count += 1
    return 0


cdef int put_all(Words *words, tuple numbers) except -1:
    put(words, len(numbers))
    for number in numbers:
        put(words, number)
    return 0


cdef inline bytes bytes_of(Words *words):
    return (<char *>words.data)[:words.count * sizeof(int64_t)]
