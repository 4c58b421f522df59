# The host's memory, and its pool. A block costs a fraction of what a NumPy array and a `HostBuffer` do, and no Python
# code runs when it is freed: the exception of a signal's handler would be lost there.

cdef enum:
    ALIGNMENT = 64
    LEAST_KEPT = 1 << 9  # bytes; Python's own allocator is quick below this
    MOST_KEPT = 1 << 22  # and larger blocks are kept apart, so that small ones do not push them out
    KEPT_BLOCKS = 24

above.largest_block = MOST_KEPT

cdef void *kept_memory[KEPT_BLOCKS]
cdef Py_ssize_t kept_bytes[KEPT_BLOCKS]
cdef int kept_count = 0  # the newest is last
cdef list kept_arrays = []  # likewise
cdef Py_ssize_t pool_capacity = pool.CAPACITY, most_arrays = pool.MAX_BLOCKS
cdef Py_ssize_t kept_on_a_miss = pool.CAPACITY // pool.KEPT_ON_A_MISS
cdef Py_ssize_t bytes_in_use = 0, most_in_use = 0  # of large blocks


@cython.final
@cython.no_gc
@cython.freelist(32)
cdef class Block:
    cdef void *memory
    cdef char *data
    cdef Py_ssize_t nbytes
    cdef object array  # which has the memory of a large one, since NumPy asks for huge pages

    def __getbuffer__(self, Py_buffer *view, int flags):
        PyBuffer_FillInfo(view, self, self.data, self.nbytes, False, flags)

    def __dealloc__(self):
        global kept_count, bytes_in_use
        if self.array is not None:
            bytes_in_use -= self.nbytes
        if self.array is not None and self.nbytes <= pool_capacity and not IS_SANITIZED:
            kept_arrays.append(self.array)
            trim_arrays(pool_capacity)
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


cdef Py_ssize_t trim_arrays(Py_ssize_t nbytes) noexcept:
    """Lets the oldest go until at most `nbytes` are kept, and gives how many are."""
    cdef Py_ssize_t total = 0, place = len(kept_arrays)
    while place and len(kept_arrays) - place < most_arrays:
        if total + len(kept_arrays[place - 1]) - ALIGNMENT > nbytes:
            break
        place -= 1
        total += len(kept_arrays[place]) - ALIGNMENT
    del kept_arrays[:place]
    return total


cdef object large_array(Py_ssize_t nbytes):
    """What is kept makes way for new memory, so that it never raises the peak."""
    cdef Py_ssize_t place
    for place in range(len(kept_arrays) - 1, -1, -1):
        if 0 <= len(kept_arrays[place]) - ALIGNMENT - nbytes <= nbytes // 8:
            return kept_arrays.pop(place)
    for kept in (min(most_in_use - bytes_in_use - nbytes, kept_on_a_miss), 0):
        trim_arrays(kept)
        try:
            return numpy.empty(<size_t>nbytes + ALIGNMENT, numpy.uint8)
        except MemoryError:
            pass
    raise MemoryError(f"unable to allocate {nbytes:,} bytes")


cdef Block new_block(Py_ssize_t nbytes):
    global bytes_in_use, most_in_use
    cdef Block block = Block.__new__(Block)
    cdef int place
    cdef size_t padding = 0 if nbytes < LEAST_KEPT else ALIGNMENT - 1
    block.nbytes = nbytes
    if nbytes > MOST_KEPT:
        block.array = large_array(nbytes)
        block.nbytes = len(block.array) - ALIGNMENT
        bytes_in_use += block.nbytes
        most_in_use = max(most_in_use, bytes_in_use)
        block.data = <char *>((<size_t>cnp.PyArray_DATA(block.array) + padding) & ~padding)
        return block
    for place in range(kept_count - 1 if padding else -1, -1, -1):
        if nbytes <= kept_bytes[place] <= nbytes + nbytes // 2:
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
    """A `HostBuffer` for a block, or for a C-ordered NumPy array that nothing else refers to. It runs no Python."""
    if type(memory) is not Block and type(memory) is not ndarray:
        return memory
    block = numpy.frombuffer(memory, numpy.uint8) if type(memory) is Block else memory.reshape(-1).view(numpy.uint8)
    buffer = HostBuffer.__new__(HostBuffer)
    buffer.block, buffer.borrowed, buffer.address = block, False, <size_t>cnp.PyArray_DATA(block)
    return buffer


class _HostPool:
    """As one of the devices' pools."""

    def allocate(self, nbytes):
        return as_buffer(new_block(nbytes))

    @property
    def nbytes(self):
        return sum([kept_bytes[place] for place in range(kept_count)]) + trim_arrays(pool_capacity)

    def trim(self, nbytes):
        trim_arrays(nbytes)
        while kept_count and self.nbytes > nbytes:
            PyMem_Free(take_kept(0))


buffers.host_pool = _HostPool()
pool.register(buffers.host_pool)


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
