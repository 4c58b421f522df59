"""`load` and `save`, against NumPy's and Zarr's own readers and writers."""

import io
import os
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import zarr
from support import assert_same, needs_modes, normal, output_of, sample

import lazyarr as la
from lazyarr.io.files import npy

DATA = sample((300, 40))
ORDINARY = {
    "plain": DATA,
    "Fortran": np.asfortranarray(sample((30, 4, 5), "int16")),
    "big-endian": DATA.astype(">f4"),
    "big-endian complex": sample((9, 5), "complex64").astype(">c8"),
    "bool": DATA > 0,
    "0-d": np.array(2.5),
    "empty": np.empty((0, 3), "float16"),
    "one row": DATA[:1],
}


def read(path):
    return zarr.open_array(path)[...] if path.suffix == ".zarr" else np.load(path)


def bytes_read():
    with open("/proc/self/io") as file:
        return int(file.readline().split()[1])


@pytest.fixture(params=["x.npy", "x.zarr"])
def saved(request, tmp_path):
    la.save(path := tmp_path / request.param, DATA, **({"chunks": (64, 16)} if "zarr" in request.param else {}))
    return path


@pytest.mark.parametrize("name", ORDINARY)
@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_ordinary_npy_files_load_and_are_saved_as_numpy_saves_them(name, version, tmp_path):
    data, path = ORDINARY[name], tmp_path / "é [1] b.npy"
    with path.open("wb") as file:
        np.lib.format.write_array(file, data, version)
    np.save(tmp_path / "numpys", data)
    for mode in (None, "r"):
        assert_same(la.load(path, mode), data)
        assert not data.size or la.load(path, mode).strides == data.strides
        la.save(tmp_path / "ours", la.load(path, mode), 1 << 15)
        assert (tmp_path / "ours.npy").read_bytes() == (tmp_path / "numpys.npy").read_bytes()


@pytest.mark.parametrize("name", ORDINARY)
@pytest.mark.parametrize("version", [2, 3])
def test_ordinary_zarr_arrays_load_and_save(name, version, tmp_path):
    data, path = ORDINARY[name], tmp_path / "é [1] #b.zarr"
    options = {"order": "F"} if version == 2 and name == "Fortran" else {}
    zarr.create_array(path, shape=data.shape, dtype=data.dtype, zarr_format=version, **options)[...] = data
    for mode in (None, "r"):
        assert_same(la.load(path, mode), read(path))
        la.save(tmp_path / "y.zarr", la.load(path, mode), zarr_format=version)
        np.testing.assert_array_equal(read(tmp_path / "y.zarr"), read(path), strict=True)
        np.testing.assert_array_equal(read(tmp_path / "y.zarr"), data)


def test_zarr_takes_chunks_shards_and_codecs_and_no_two_pieces_share_a_shard(tmp_path, monkeypatch):
    from lazyarr.io.files.zarrs import ZarrSink

    boxes, write = [], ZarrSink.write
    monkeypatch.setattr(ZarrSink, "write", lambda self, box, data: boxes.append(box) or write(self, box, data))
    options = {"chunks": (7, 10), "shards": (21, 20), "compressors": zarr.codecs.BloscCodec(cname="lz4")}
    la.save(tmp_path / "y.zarr", la.from_array(DATA) + 1, 60_000, **options)
    array = zarr.open_array(tmp_path / "y.zarr")
    assert (array.chunks, array.shards, array.compressors[0].to_dict()["configuration"]["cname"]) == (
        (7, 10),
        (21, 20),
        "lz4",
    )
    np.testing.assert_array_equal(array[...], DATA + 1)
    assert len(boxes) > 3
    assert not any(rows.start % 21 or columns.start % 20 for rows, columns in boxes)


def test_an_array_in_a_zarr_group(tmp_path):
    zarr.open_group(tmp_path / "g.zarr").create_array("a", data=DATA)
    la.save(tmp_path / "g.zarr" / "b", la.load(tmp_path / "g.zarr" / "a") * 2)
    np.testing.assert_array_equal(zarr.open_group(tmp_path / "g.zarr")["b"][...], DATA * 2)
    with pytest.raises(ValueError, match=r"g\.zarr is not a Zarr array"):
        la.load(tmp_path / "g.zarr")
    with pytest.raises(FileExistsError, match="not replaced"):
        la.save(tmp_path / "g.zarr", DATA)


def test_all_that_numpys_functions_take(tmp_path):
    np.savez(tmp_path / "z.npz", a=DATA, text=["x"])
    with la.load(tmp_path / "z.npz") as archive:
        assert_same(archive.f.a, DATA)
        la.ravel(member := dict(archive)["a"])[0] = -1
        assert (member.flat[0], archive["text"].tolist()) == (-1, ["x"])
    la.save(file := io.BytesIO(), la.array(DATA) + 1)
    file.seek(0)
    assert_same(la.load(file), DATA + 1)
    la.save(file=str(tmp_path / "a.b"), arr=[1, 2], allow_pickle=False)
    la.save(path=os.fsencode(tmp_path / "words"), x=np.array(["a", "bc"]))
    np.save(tmp_path / "lazy", la.array(DATA) * 2, False)
    assert la.load(path=tmp_path / "words.npy").tolist() == ["a", "bc"]
    assert_same(la.load(tmp_path / "lazy.npy", "c"), DATA * 2)
    with pytest.raises(ValueError, match="read-only"):
        la.load(tmp_path / "a.b.npy", mmap_mode="r")[0] = 5
    la.load(tmp_path / "a.b.npy", mmap_mode="r+")[0] = 5
    assert np.load(tmp_path / "a.b.npy").tolist() == [5, 2]


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's count of bytes read")
def test_a_map_reads_the_header_and_a_slice_its_part(tmp_path):
    np.save(tmp_path / "x", data := normal((1000, 8000), "float32"))
    for pick in (
        lambda x: x[:0],
        lambda x: x[500],
        lambda x: x[::-250, 5:] * 2,
        lambda x: x[:, 7],
        lambda x: x[[9, 800, 3]],
    ):
        assert_same(pick(la.load(tmp_path / "x.npy", "r")), pick(data))
        before = bytes_read()
        pick(la.load(tmp_path / "x.npy", "r")).eval()
        assert bytes_read() - before < 175_000 + 3 * io.DEFAULT_BUFFER_SIZE  # a buffer for each look at the header


@pytest.mark.parametrize("seed", range(3))
def test_any_slice_of_a_file(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(npy, "CALL_BYTES", 64)
    monkeypatch.setattr(npy, "BLOCK_BYTES", 1000)
    rng = np.random.default_rng(seed)
    np.save(tmp_path / "x", data := np.arange(9 * 20 * 31).reshape(9, 20, 31).copy("CF"[seed % 2]))
    with la.use_device("numpy"):
        for _ in range(40):
            key = tuple(slice(*sorted(rng.integers(0, n, 2)), rng.choice([1, 1, 2, 7])) for n in data.shape)
            assert_same(la.load(tmp_path / "x.npy", "r")[key][::-1], data[key][::-1])


@pytest.mark.skipif(not sys.platform.startswith("linux"), reason="only Linux maps")
def test_a_thread_that_would_wait_to_write_goes_through_a_map(tmp_path, monkeypatch):
    monkeypatch.setattr(npy, "BLOCK_BYTES", 1)
    monkeypatch.setattr(npy, "MAPPED_BYTES", 5000)
    sink = npy.NpySink(tmp_path / "x.npy", DATA.shape, DATA.dtype, False)
    sink.begin(DATA.shape)
    if not sink._may_map:
        pytest.skip("this file system reserves no blocks")
    with npy._writing:
        sink.write((range(101, 300), range(40)), DATA[101:])
    sink.write((range(101), range(40)), DATA[:101])
    np.testing.assert_array_equal(np.load(tmp_path / "x.npy"), DATA)


def test_zarr_keeps_the_version_attributes_and_chunks_of_what_it_replaces(tmp_path):
    group = zarr.open_group(tmp_path / "g.zarr", zarr_format=2)
    la.save(path := tmp_path / "g.zarr" / "a", DATA, chunks=(7, 9))
    x = la.load(path)
    group["a"].attrs["unit"] = "m"
    la.save(path, x * 2)
    assert (dict(group["a"].attrs), group["a"].chunks) == ({"unit": "m"}, (7, 9))
    np.testing.assert_array_equal(group["a"][...], DATA * 2)


def test_bad_files_are_named_with_the_cause(tmp_path):
    class Bomb:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "unpickled"),)

    np.save(tmp_path / "good", DATA)
    np.save(tmp_path / "objects", np.array([Bomb()]))
    good = (tmp_path / "good.npy").read_bytes()
    for name, contents, cause in [
        ("short", good[:-8], "truncated"),
        ("header", good[:30], "EOF"),
        ("nothing", b"", "No data"),
        ("claims", good.replace(b"(300, 40), }" + b" " * 12, b"(300000000000000, 40), }"), "claims more"),
        ("overflows", good.replace(b"(300, 40), }" + b" " * 22, b"(3" + b"0" * 24 + b", 40), }"), "claims more"),
        ("text", b"1,2,3,4,5,6,7,8", "pickle"),
        ("objects", (tmp_path / "objects.npy").read_bytes(), "allow_pickle"),
    ]:
        (tmp_path / f"{name}.npy").write_bytes(contents)
        for mode in (None, "r")[: 1 if name == "objects" else 2]:
            with pytest.raises((ValueError, EOFError), match=rf"{name}\.npy.*{cause}"):
                la.load(tmp_path / f"{name}.npy", mode)
    assert not (tmp_path / "unpickled").exists()
    with pytest.raises(FileNotFoundError, match="missing"):
        la.load(tmp_path / "missing.npy")
    la.save(tmp_path / "x.zarr", DATA)
    (tmp_path / "x.zarr/c/0/0").write_bytes(b"junk")
    for mode in (None, "r"):
        with pytest.raises(ValueError, match=r"x\.zarr is damaged"):
            la.load(tmp_path / "x.zarr", mode).eval()


@pytest.mark.parametrize(
    "url",
    ["memory://b/out", "ftp://key:secret@b/x.zarr", "simplecache::s3://b/x", Path("gs://b/x.npy"), "s3://k:secret/x"],
)
def test_a_bad_url_is_not_taken_for_a_folder(url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("a.npy", DATA)
    pipeline = la.Pipeline(abs)
    for call in (
        lambda: la.load(url),
        lambda: la.save(url, DATA),
        lambda: pipeline.run("a.npy", url),
        lambda: pipeline.run(url, "out"),
        lambda: pipeline.run([url], "out"),
        lambda: pipeline.reduce("a.npy", np.add, state=url),
    ):
        with pytest.raises(ValueError, match="URL") as raised:
            call()
        assert "secret" not in str(raised.value)
    assert os.listdir() == ["a.npy"]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows allows no colon in a name")
def test_a_name_with_a_colon_is_no_url(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    la.save("at 12:30.npy", DATA)
    assert_same(la.load("at 12:30.npy"), DATA)


@pytest.mark.parametrize("failure", [KeyboardInterrupt, OSError, ValueError])
def test_an_older_file_survives_a_failed_save(saved, failure):
    class Failing:
        shape, dtype = DATA.shape, DATA.dtype

        def __getitem__(self, key):
            if key[0].stop == 300:
                raise failure("no more")
            return DATA[key]

    with pytest.raises(failure, match="no more"):
        la.save(saved, la.from_array(Failing()) + 1, 60_000, **({"chunks": (20, 40)} if saved.is_dir() else {}))
    np.testing.assert_array_equal(read(saved), DATA)
    assert list(saved.parent.iterdir()) == [saved]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no limit on a process's files")
@pytest.mark.parametrize("value", ["la.arange(1e6)", "la.from_array(np.random.random(1_000_000))"])
def test_an_older_file_survives_when_the_disk_takes_no_more(saved, value, python):
    script = f"""
        import resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        try:
            la.save({saved.name!r}, la.sqrt({value}))
        except OSError as error:
            print(error)
    """
    assert saved.name in " ".join(output_of(python(script)))
    np.testing.assert_array_equal(read(saved), DATA)
    assert not list(saved.parent.glob(".*"))


@pytest.mark.slow
def test_a_file_is_whole_whenever_its_writer_is_killed(saved, python):
    script = f"""
        while True:
            la.save({saved.name!r}, la.load({saved.name!r}, "r") + 1, 1 << 19)
            print(flush=True)
    """
    for delay in (0, 0.013, 0.05):
        with python(script) as process:
            process.stdout.readline()
            time.sleep(delay)
            process.kill()
        (added,) = np.unique(read(saved) - DATA)
        assert added >= 1
    la.save(saved, la.zeros((1 << 12, 1 << 12)))
    assert not list(saved.parent.glob(".*"))


@needs_modes
def test_saving_keeps_links_and_permissions(tmp_path):
    np.save(tmp_path / "real", DATA)
    (tmp_path / "real.npy").chmod(0o640)
    (tmp_path / "link.npy").symlink_to("real.npy")
    la.save(tmp_path / "link", la.load(tmp_path / "link.npy") + 1)
    np.testing.assert_array_equal(np.load(tmp_path / "real.npy"), DATA + 1)
    assert (tmp_path / "real.npy").stat().st_mode & 0o777 == 0o640


def test_saving_replaces_no_folder_and_makes_none(tmp_path):
    (tmp_path / "folder.npy").mkdir()
    with pytest.raises(FileExistsError, match="folder"):
        la.save(tmp_path / "folder", DATA)
    with pytest.raises(FileNotFoundError, match="nowhere"):
        la.save(tmp_path / "nowhere" / "x", DATA)
    with pytest.raises(ValueError, match="one path"):
        la.save([tmp_path / "a", tmp_path / "a.npy"], [DATA, DATA])
    with pytest.raises(TypeError, match="chunks"):
        la.save(tmp_path / "a", DATA, chunks=(3, 3))


@pytest.mark.parametrize("axis", [None, 0, -1, (0, 2)])
@pytest.mark.parametrize("dtype", ["float32", "int16"])
def test_medians_and_quantiles_are_lazy(axis, dtype):
    data = sample((5, 6, 7), dtype).transpose(1, 0, 2)
    for f in (
        lambda xp, x: xp.median(x, axis),
        lambda xp, x: xp.percentile(x, 30, axis, keepdims=True),
        lambda xp, x: xp.quantile(x, 0.9, axis=axis, method="lower"),
    ):
        got = f(la, la.array(data))
        assert not got.evaluated
        assert_same(got, f(np, data))
