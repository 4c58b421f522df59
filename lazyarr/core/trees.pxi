# The walks of nested lists, tuples and dicts, which every compiled call and fallback makes. See `lazyarr.trees`.

cdef enum:
    MAX_DEPTH = 128

globals()["MAX_DEPTH"] = MAX_DEPTH


cpdef int deeper(int depth) except -1:
    if depth >= MAX_DEPTH:
        raise ValueError(f"lists, tuples and dicts nest at most {<int>MAX_DEPTH} deep, and none may hold itself")
    return depth + 1


cdef inline object branches_of(x, is_leaf):
    """None for a leaf."""
    if not isinstance(x, (list, tuple, dict)):
        return None
    branches = x.values() if isinstance(x, dict) else x
    return None if is_leaf is not None and is_leaf(branches) else branches


cdef int walk_into(x, is_leaf, int depth, list ends, list containers) except -1:
    branches = branches_of(x, is_leaf)
    if branches is not None:
        containers.append(x)
        depth = deeper(depth)
        for branch in branches:
            walk_into(branch, is_leaf, depth, ends, containers)
    elif x is not None:
        ends.append(x)
    return 0


def walk(tree, is_leaf=None):
    ends, containers = [], []
    walk_into(tree, is_leaf, 0, ends, containers)
    return ends, containers


def mapped(change, tree, is_leaf=None, bint copies=True):
    return map_tree(change, tree, is_leaf, copies, 0)


cdef object map_tree(change, tree, is_leaf, bint copies, int depth):
    old = branches_of(tree, is_leaf)
    if old is None:
        return None if tree is None else change(tree)
    cdef list new = [map_tree(change, branch, is_leaf, copies, deeper(depth)) for branch in old]
    if not copies and all(map(is_, old, new)):
        return tree
    if type(tree) is tuple or type(tree) is list:
        return tuple(new) if type(tree) is tuple else new
    if isinstance(tree, dict):
        twin = {} if type(tree) is dict else shallow_copy(tree)
        if new:
            twin.update(dict(zip(tree, new)))
        return twin
    return getattr(type(tree), "_make", type(tree))(new)
