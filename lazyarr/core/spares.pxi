# A loop's small results die young, so the next ones move into their cells, with node and memory.

cdef enum:
    SPARE_CELLS = 8

cdef PyObject *spare_cells[SPARE_CELLS]
cdef Py_ssize_t spare_bytes[SPARE_CELLS]
cdef int spare_count = 0


cdef inline void keep_spare(Cell cell) noexcept:
    """Of the last array that has it."""
    global spare_count
    if not is_reusable(cell):
        return
    cdef PyObject *oldest = spare_cells[0] if spare_count == SPARE_CELLS else NULL
    if oldest:
        unlist_spare(0)
    Py_INCREF(cell)
    spare_cells[spare_count], spare_bytes[spare_count] = <PyObject *>cell, (<Block>cell.node.memory).nbytes
    spare_count += 1
    Py_XDECREF(oldest)


cdef inline void unlist_spare(int place) noexcept:
    global spare_count
    cdef int later
    spare_count -= 1
    for later in range(place, spare_count):
        spare_cells[later], spare_bytes[later] = spare_cells[later + 1], spare_bytes[later + 1]


cdef inline bint is_reusable(Cell cell) noexcept:
    return (
        REFERENCES(<void *>cell.node) == 1 and type(cell.node.memory) is Block and cell.node.count <= SMALL_SIZE
        and REFERENCES(<void *>cell.node.memory) == 1 and not cell.node.marks and cell.node.label is None
        and cell.node.device is None and cell.node.known_origin is None and cell.node.site is None
        and not cell.node.is_snapshot and not cell.node.borrowed and not cell.node.varies
    )


cdef inline Cell take_spare(Py_ssize_t nbytes):
    cdef int place
    cdef Cell cell
    for place in range(spare_count - 1, -1, -1):
        if nbytes <= spare_bytes[place] <= nbytes + nbytes // 4:
            cell = <Cell>spare_cells[place]
            Py_XDECREF(spare_cells[place])
            unlist_spare(place)
            return cell if is_reusable(cell) else None  # a weak reference may have led someone to it
    return None
