"""Paths that differ only in case or in Unicode form: on disks that take them for one file, and on the others."""

import os
import pickle
from pathlib import Path, PurePath
from unicodedata import normalize

import numpy as np
import pytest
from support import assert_same, sample

import lazyarr as la
from lazyarr.io.batch import items
from lazyarr.io.files import downloads, held, loading, paths
from lazyarr.io.files.spellings import Spellings, folded, share_a_file

DATA = sample((30, 4))


@pytest.fixture(autouse=True)
def ignores_case(tmp_path, monkeypatch):
    """What the disk of the tests really does."""
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    np.save("in/a.npy", DATA)
    return Path("IN").exists()


@pytest.fixture
def tells_case(ignores_case):
    if ignores_case:
        pytest.skip("this disk ignores case")


@pytest.fixture
def one_file(ignores_case, monkeypatch):
    """A disk that tells case is made to answer `stat` as one of macOS does."""

    def as_stored(path):
        found = os.sep
        for part in PurePath(os.path.abspath(path)).parts[1:]:
            names = (each for each in os.listdir(found) if plain(each) == plain(part))
            found = os.path.join(found, next(names, part))
        return found

    def plain(name):
        return normalize("NFD", name).lower()

    def answering(stat):
        return lambda path, **options: stat(path if isinstance(path, int) or options else as_stored(path), **options)

    if not ignores_case:
        stat = os.stat
        monkeypatch.setattr(os, "lstat", answering(os.lstat))
        monkeypatch.setattr(os, "stat", lambda path, follow_symlinks=True, **rest: answering(stat)(path, **rest))


@pytest.mark.parametrize(
    ("one", "other"),
    [("a.npy", "A.NPY"), ("\xe9", "E\u0301"), ("\u03c3", "\u03c2"), ("\u0131", "I"), ("\u212a", "k"), ("\xdf", "SS")],
)
def test_spellings_that_any_disk_may_confuse_fold_alike(one, other):
    assert folded(Path(one)) == folded(Path(other)) != folded(Path("e"))


PAIRS = [("in/a.npy", "IN/A.npy"), ("in/new.npy", "in/NEW.npy"), ("new/deep/b.npy", "NEW/deep/B.npy")]


@pytest.mark.parametrize(("one", "other"), PAIRS)
def test_a_file_keeps_its_first_name_whether_or_not_it_exists(one, other, one_file):
    spellings = Spellings()
    assert spellings.first(Path(one)) == os.path.realpath(one)
    assert pickle.loads(pickle.dumps(spellings)).first(Path(other)) == os.path.realpath(one)
    assert not share_a_file([Path(one), Path("in/c.npy")])
    assert (os.listdir(), os.listdir("in")) == (["in"], ["a.npy"])


@pytest.mark.parametrize(("one", "other"), PAIRS)
def test_they_are_two_files_on_a_disk_that_tells_case(one, other, tells_case):
    assert not share_a_file([Path(one), Path(other)])
    assert share_a_file([Path(one), Path(other), Path("in/..", one)])
    assert (os.listdir(), os.listdir("in")) == (["in"], ["a.npy"])


def test_two_arrays_are_not_saved_to_one_file(one_file):
    with pytest.raises(ValueError, match="one path"):
        la.save(["x.npy", "X.npy"], [DATA, -DATA])
    assert os.listdir() == ["in"]


def test_no_output_replaces_an_input(one_file):
    summary = la.Pipeline(lambda x: {"IN": -x}).run("in/*.npy", ".")
    assert "would replace an input" in summary.failed["a"]
    np.testing.assert_array_equal(np.load("in/a.npy"), DATA)


def test_no_output_replaces_that_of_another_item(one_file):
    def writer(path, x):
        np.save(path.with_stem({"a": "x", "b": "X"}[path.stem]), x)

    np.save("in/b.npy", -DATA)
    summary = la.Pipeline(abs).run("in", "out", writer=writer)
    assert ["that of the item" in cause for cause in summary.failed.values()] == [True]


@pytest.mark.parametrize("writer", [None, np.save])
def test_no_output_replaces_another_of_its_own_item(writer, one_file):
    summary = la.Pipeline(lambda x: {"t": x, "T": -x}).run("in", "out", writer=writer)
    assert "t/a.npy, T/a.npy would be one file" in summary.failed["a"]


def test_the_objects_of_a_folder_are_not_downloaded_to_one_file(s3, one_file):
    la.save({f"{s3.url}/store/t.npy": DATA, f"{s3.url}/store/T.npy": -DATA})
    with pytest.raises(ValueError, match="would be one file"):
        downloads.download(paths.place("test", f"{s3.url}/store"), Path("copy"))


def test_outputs_are_no_inputs_however_their_folder_is_spelt(one_file):
    Path("in/out").mkdir()
    np.save("in/out/old.npy", DATA)
    found = items.find("in", Path("IN/OUT"), None)
    assert [item.name for item in found] == ["a"]


def test_outputs_that_differ_by_case_are_all_written_where_the_disk_tells_it(tells_case):
    np.save("in/A.npy", DATA + 1)
    assert sorted(la.Pipeline(lambda x: {"IN": -x, "In": x}).run("in/*.npy", ".").done) == ["A", "a"]
    np.testing.assert_array_equal([np.load("IN/a.npy"), np.load("In/A.npy")], [-DATA, DATA + 1])


def test_a_held_file_is_kept_before_a_write_by_another_spelling(one_file, ignores_case, monkeypatch):
    monkeypatch.setattr(loading, "MAX_SNAPSHOT_BYTES", 100)
    x = la.load("in/a.npy")
    if ignores_case:
        np.save("IN/A.npy", -DATA)
    else:  # as that would
        held.keep(Path("IN/A.npy").absolute(), in_place=True)
        np.load("in/a.npy", "r+")[...] = -DATA
    assert_same(x, DATA)


def test_it_is_not_copied_for_a_write_to_another_file(tells_case, monkeypatch):
    monkeypatch.setattr(loading, "MAX_SNAPSHOT_BYTES", 100)
    x = la.load("in/a.npy")
    np.save("in/A.npy", -DATA)
    assert sorted(os.listdir("in")) == ["A.npy", "a.npy"]
    assert_same(x, DATA)
