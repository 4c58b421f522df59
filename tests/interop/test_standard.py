"""What the Array API standard adds to NumPy. Its own suite is run from outside: see docs/array-api.md."""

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


def test_dlpack_lends_memory_only_to_be_read(any_mode):
    x = (la.asarray(sample((3, 4))) * 2).T
    lent = np.from_dlpack(x)
    assert np.shares_memory(lent, x.numpy())
    assert not lent.flags.writeable
    x += 1
    assert_same(x - 1, lent)
    np.from_dlpack(x, copy=True)[:] = 0
    assert_same(la.from_dlpack(x), lent + 1)


def test_a_consumer_that_cannot_be_told_so_gets_a_copy():
    class Old:
        def __dlpack__(self, stream=None):
            return x.__dlpack__()

    x = la.arange(3)
    assert not np.shares_memory(np.from_dlpack(Old()), x.numpy())
    with pytest.raises(BufferError):
        x.__dlpack__(copy=False)


def test_from_dlpack_copies_unless_told_to_borrow():
    data = np.arange(3.0)
    copied, borrowed = la.from_dlpack(data), la.from_dlpack(data, copy=False)
    assert np.shares_memory(borrowed.numpy(), data)
    data[:] = 0
    assert copied.tolist() == [0, 1, 2]


def test_corners_that_the_standards_suite_found():
    check(lambda xp, x: (x[xp.zeros(0, bool)], xp.eye(2, k=2**63), xp.eye(2, 3, -2)), sample(3))


def test_a_descending_sort_is_stable(any_mode):
    x = la.asarray([[1, 3, 1, 2, 3]])
    assert la.sort(x, descending=True).tolist() == [[3, 3, 2, 1, 1]]
    assert la.argsort(x, descending=True).tolist() == [[1, 4, 3, 0, 2]]
