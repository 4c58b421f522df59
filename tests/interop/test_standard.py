"""What the Array API standard adds to NumPy. Its own suite is run in a checkout of array-api-tests:

    ARRAY_API_TESTS_MODULE=lazyarr ARRAY_API_TESTS_VERSION=2024.12 pytest --derandomize --disable-deadline

These fail there, since lazyarr follows NumPy: `meshgrid` and `broadcast_arrays` give tuples, `finfo` has NumPy's
scalars, and complex `expm1` and `tanh` differ at infinities, NaNs and zeros.
"""

import numpy as np
import pytest
from support import assert_same, check, sample

import lazyarr as la

pytestmark = pytest.mark.also_kernels


def test_the_namespace_and_its_inspection():
    x = la.ones(3)
    assert x.__array_namespace__() is x.sum().__array_namespace__(api_version="2024.12") is la
    with pytest.raises(ValueError, match=r"2019\.12"):
        x.__array_namespace__(api_version="2019.12")
    info = la.__array_namespace_info__()
    assert info.default_device() == x.device
    assert {"cpu", "numpy"} <= set(info.devices())
    assert info.default_dtypes(device="numpy")["complex floating"] == la.complex128
    assert list(info.dtypes(kind="real floating")) == ["float32", "float64"]
    with pytest.raises(ValueError, match="nonesuch"):
        info.dtypes(device="nonesuch")


def test_dlpack_shares_memory(any_mode):
    x = (la.array(sample((3, 4))) * 2).T
    before, lent = x + 0, np.from_dlpack(x)
    x += 1
    lent += 1
    np.from_dlpack(x, copy=True)[:] = 0
    assert_same(x - 2, before.numpy())
    assert_same(la.from_dlpack(x), lent)


def test_from_dlpack_shares_unless_told_to_copy():
    data = np.arange(3.0)
    copied, shared = la.from_dlpack(data, copy=True), la.from_dlpack(data)
    data[:] = 0
    assert (copied.tolist(), shared.tolist()) == ([0, 1, 2], [0, 0, 0])


def test_corners_that_the_standards_suite_found():
    check(lambda xp, x: (x[xp.zeros(0, bool)], xp.eye(2, k=2**63), xp.eye(2, 3, -2)), sample(3))


def test_a_descending_sort_is_stable(any_mode):
    x = la.asarray([[1, 3, 1, 2, 3]])
    assert la.sort(x, descending=True).tolist() == [[3, 3, 2, 1, 1]]
    assert la.argsort(x, descending=True).tolist() == [[1, 4, 3, 0, 2]]
