# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True, auto_pickle=False
# cython: c_api_binop_methods=True
"""What runs for every operation. Whatever is unusual is declined, and left to Python through the `hooks`."""

cimport cython
cimport numpy as cnp
from cpython.buffer cimport PyBuffer_FillInfo, PyObject_GetBuffer
from cpython.bytes cimport PyBytes_AS_STRING
from cpython.complex cimport PyComplex_ImagAsDouble, PyComplex_RealAsDouble
from cpython.contextvars cimport get_value
from cpython.dict cimport PyDict_GetItem
from cpython.exc cimport PyErr_CheckSignals
from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.mem cimport PyMem_Free, PyMem_Malloc, PyMem_Realloc
from cpython.object cimport PyObject, PyTypeObject
from cpython.pythread cimport (
    NOWAIT_LOCK,
    WAIT_LOCK,
    PyThread_acquire_lock,
    PyThread_allocate_lock,
    PyThread_free_lock,
    PyThread_release_lock,
    PyThread_type_lock,
)
from cpython.ref cimport Py_INCREF, Py_XDECREF
from cpython.sequence cimport PySequence_Fast_ITEMS
from cpython.slice cimport PySlice_AdjustIndices, PySlice_Unpack
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM
from cpython.weakref cimport PyWeakref_NewRef
from cython cimport floating
from libc.math cimport fabs, log, sqrt, sqrtf
from libc.stdint cimport (
    INT32_MIN,
    INT64_MAX,
    INT64_MIN,
    int8_t,
    int16_t,
    int32_t,
    int64_t,
    uint8_t,
    uint16_t,
    uint32_t,
    uint64_t,
)
from libc.string cimport memcmp, memcpy, memset, strcmp

import _signal
import os
import sys
import threading
from collections import deque
from contextlib import nullcontext
from contextvars import Context, ContextVar
from copy import copy as shallow_copy
from enum import Enum
from functools import lru_cache, partial, wraps
from math import prod
from operator import is_
from time import perf_counter_ns
from traceback import walk_tb

import numpy

from lazyarr.devices import buffers, corners, counters, interrupts, locks, pool, registry, settings, thread_pool, timing
from lazyarr.devices.base import DATA_ERRORS, DataError, Frame
from lazyarr.devices.libraries import LIBRARY
from lazyarr.devices.quiet import quiet_context
from lazyarr.scheduler import primitives, program, window
from lazyarr.scheduler.operations import OPERATIONS

cdef extern from "Python.h":
    """
    #define REFERENCES(object) Py_REFCNT((PyObject *)(object))
    #define ALLOCATE(type) (((PyTypeObject *)(type))->tp_new((PyTypeObject *)(type), NO_ARGUMENTS, NULL))
    static PyObject *NO_ARGUMENTS;
    #ifndef __SANITIZE_ADDRESS__
    #define __SANITIZE_ADDRESS__ 0
    #endif
    """
    PyObject *NO_ARGUMENTS
    bint IS_SANITIZED "__SANITIZE_ADDRESS__"
    ctypedef struct PyFrameObject
    ctypedef struct PyCodeObject
    Py_ssize_t REFERENCES(void *)
    object ALLOCATE(object)
    PyFrameObject *PyEval_GetFrame()
    PyCodeObject *PyFrame_GetCode(PyFrameObject *)
    int PyFrame_GetLasti(PyFrameObject *)
    object PyFrame_GetGlobals(PyFrameObject *)
    int PyContext_Enter(object) except -1
    int PyContext_Exit(object) except -1
    object PyMethod_New(object, object)
    void *PyErr_Occurred()
    void PyErr_Clear()

cdef extern from "numpy/arrayobject.h":
    object PyArray_NewFromDescr(PyTypeObject *, cnp.dtype, int, cnp.npy_intp *, cnp.npy_intp *, void *, int, void *)
    object PyArray_Scalar(void *, cnp.dtype, void *)
    int PyArray_Pack(cnp.dtype, void *, object) except -1

cdef extern from "numpy/arrayscalars.h":
    """
    static PyObject *new_float64(double value) {
        PyObject *number = PyArrayScalar_New(Double);
        if (number) PyArrayScalar_ASSIGN(number, Double, value);
        return number;
    }
    """
    object new_float64(double)

cnp.import_array()
cnp.import_ufunc()

if not getattr(sys, "_is_gil_enabled", lambda: True)():
    raise ImportError(
        "lazyarr needs Python's global lock, since reference counts tell it what it may overwrite. "
        "Run this free-threaded build as `python -X gil=1`, or use an ordinary one"
    )

cdef enum:
    SMALL_SIZE = 4096  # elements; up to here NumPy's loop is done before a kernel would have started
    STRIPPED_SIZE = 1 << 15  # and up to here, before a graph would have been cut into strips
    UNPLANNED_SIZE = 1 << 20  # and up to here, before a recipe would have run
    IN_PLACE = 1 << 20  # bytes of shared memory, from which a snapshot costs more than an evaluation of its own
    MAX_AXES = 8  # of an array that is handled here

SMALL, UNPLANNED, IN_PLACE_BYTES = SMALL_SIZE, UNPLANNED_SIZE, IN_PLACE
globals()["MAX_AXES"] = MAX_AXES

cdef tuple no_arguments = ()
NO_ARGUMENTS = <PyObject *>no_arguments

cdef object INPUT = primitives.INPUT, SCALAR = primitives.SCALAR, IOTA = primitives.IOTA, EMPTY = primitives.EMPTY
cdef object Map = primitives.Map, View = primitives.View, Update = primitives.Update, Gather = primitives.Gather
cdef object Reduce = primitives.Reduce, Library = primitives.Library, Slide = primitives.Slide
cdef object Choice = primitives.Choice
cdef object HOST = program.HOST, Window = window.Window, whole = window.whole, HostBuffer = buffers.HostBuffer
cdef object ndarray = numpy.ndarray, generic = numpy.generic


@cython.final
cdef class Hooks:
    """What the layers above give the core, which imports none of them. The stub says what each is."""

    cdef object array_type
    cdef public object asarray, read, write, store, evaluate, compute, loop_of, caller, template_of
    cdef public object store_readers, snapshot_part, for_buffer, note_read, step, realise, settle
    cdef public object flush, release_pinned, fall_back, is_strict, array_ufunc, routine_of, sum_order
    cdef public object precompiled_loop, compiled_loop
    cdef public Py_ssize_t watched_depth, usual_depth, max_depth, held_depth, sooner, least_pinned
    cdef public int64_t suspect_bytes, remeasure_bytes, summary_bytes, regenerated_size, largest_block
    cdef public int64_t most_pinned_bytes
    cdef public object compiling, is_streamed
    cdef public int64_t start_cost, planning_cost, compiling_cost, largest_unfused, largest_kept


cdef Hooks above = Hooks()
hooks = above

include "memory.pxi"
include "signals.pxi"
include "state.pxi"
include "threads.pxi"
include "nodes.pxi"
include "claims.pxi"
include "spares.pxi"
include "loops.pxi"
include "handle.pxi"
include "indexing.pxi"
include "eager.pxi"
include "picking.pxi"
include "reductions.pxi"
include "allowance.pxi"
include "lending.pxi"
include "watch.pxi"
include "templates.pxi"
include "tape.pxi"
include "repeats.pxi"
include "gate.pxi"
include "launch.pxi"
include "casts.pxi"
include "elementwise.pxi"
include "strips.pxi"
include "scatters.pxi"
include "primitives.pxi"
include "folds.pxi"
include "unfused.pxi"
include "compaction.pxi"
include "masks.pxi"
include "sharing.pxi"
include "draws.pxi"
include "adapters.pxi"
include "steps.pxi"
include "stopwatch.pxi"
include "trees.pxi"
