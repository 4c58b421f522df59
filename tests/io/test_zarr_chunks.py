"""Zarr's chunks, which lazyarr decodes and encodes itself where it can. The oracle is zarr-python."""

import asyncio
import threading
from pathlib import Path

import numcodecs
import numpy as np
import pytest
import zarr
from support import assert_same, peak_bytes, sample
from zarr.codecs import BloscCodec, BytesCodec, Crc32cCodec, GzipCodec, TransposeCodec, ZstdCodec

import lazyarr as la
from lazyarr.io.files import zarrs
from lazyarr.io.files.held import Held
from lazyarr.scheduler.boxes import all_of, extents, slices

PLAIN = {
    "zstd": {},
    "checked zstd": {"compressors": ZstdCodec(level=1, checksum=True)},
    "blosc": {"compressors": BloscCodec(cname="lz4", shuffle="bitshuffle")},
    "gzip": {"compressors": GzipCodec(level=1)},
    "none": {"compressors": None},
    "big-endian": {"serializer": BytesCodec(endian="big")},
    "dotted keys": {"chunk_key_encoding": {"name": "default", "separator": "."}},
    "2, zstd": {"zarr_format": 2},
    "2, blosc": {"zarr_format": 2, "compressors": numcodecs.Blosc()},
    "2, zlib": {"zarr_format": 2, "compressors": numcodecs.Zlib()},
    "2, Fortran": {"zarr_format": 2, "order": "F"},
    "2, none, Fortran": {"zarr_format": 2, "order": "F", "compressors": None},
}
LAYOUTS = PLAIN | {
    "transposed": {"filters": TransposeCodec(order=(1, 0))},
    "two compressors": {"compressors": [ZstdCodec(), Crc32cCodec()]},
    "2, filtered": {"zarr_format": 2, "filters": [numcodecs.Shuffle(2)]},
}
SHARDED = {"sharded": {"shards": (16, 10)}}
DATA = sample((21, 23), "float32")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def files(folder):
    return {path.relative_to(folder): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def source_of(name):
    return zarrs.ZarrSource(Held(Path(name).resolve(), True))


def sink_of(name, data, **options):
    given = {"shape": data.shape, "dtype": data.dtype, "config": zarrs.EVERY_CHUNK}
    return zarrs.ZarrSink(Path(name), given | options)


@pytest.mark.parametrize("layout", LAYOUTS | SHARDED)
@pytest.mark.parametrize(("dtype", "fill_value"), [("f4", np.nan), (">i2", 7), ("?", True), ("c16", None)])
def test_any_box_is_read_as_zarr_reads_it(layout, dtype, fill_value):
    options, data = (LAYOUTS | SHARDED)[layout], sample(DATA.shape, dtype)
    if dtype == "?" and layout == "2, filtered":
        data = data.astype("i2")
    array = zarr.create_array(
        "x.zarr", shape=data.shape, dtype=data.dtype, chunks=(8, 5), fill_value=fill_value, **options
    )
    array[:8], array[16:, 5:] = data[:8], data[16:, 5:]  # the other chunks are missing
    want, x = zarr.open_array("x.zarr")[...], la.load("x.zarr", "r")
    for key in [np.s_[:], np.s_[:8, 5:10], np.s_[:16, :5], np.s_[16:, 20:], np.s_[1::3, 2::11], np.s_[7:9, 4]]:
        assert_same(x[key], want[key], context=str(key))


@pytest.mark.parametrize("layout", LAYOUTS | SHARDED)
def test_boxes_are_written_as_zarr_writes_them(layout):
    options = (LAYOUTS | SHARDED)[layout] | {"chunks": (8, 5), "fill_value": 3}
    zarr.create_array("want.zarr", data=DATA, config=zarrs.EVERY_CHUNK, **options)
    sink = sink_of("x.zarr", DATA, **options)
    assert not Path("x.zarr").exists()
    sink.begin((16, 10))
    for rows in (range(16), range(16, 19), range(19, 21)):  # the last two share their chunks
        for columns in (range(5), range(5, 23)):
            sink.write((rows, columns), DATA[slices((rows, columns))].copy())
    np.testing.assert_array_equal(zarr.open_array("x.zarr")[...], DATA)
    assert files("x.zarr").keys() == files("want.zarr").keys()
    assert layout in ("gzip", "sharded") or files("x.zarr") == files("want.zarr")  # those have a time, or any order


@pytest.mark.parametrize("layout", PLAIN)
def test_a_damaged_chunk_is_named(layout):
    def chunk_of(name, rows):
        zarr.create_array(name, data=sample((rows, 50)), chunks=(rows, 50), overwrite=True, **PLAIN[layout])
        return max((path for path in Path(name).rglob("*0") if path.is_file()), key=str)

    shorter, longer = (chunk_of("other.zarr", rows).read_bytes() for rows in (39, 41))
    good = (path := chunk_of("x.zarr", 40)).read_bytes()
    for contents in (shorter, longer, good[:-9], good[:5], b"", b"junk" * 50):
        path.write_bytes(contents)
        with pytest.raises(ValueError, match=r"x\.zarr is damaged"):
            la.load("x.zarr", "r").eval()


def test_a_chunk_of_several_zstd_frames():
    zarr.create_array("x.zarr", data=DATA, chunks=DATA.shape)
    Path("x.zarr/c/0/0").write_bytes(b"".join(map(numcodecs.Zstd().encode, (DATA[:9], DATA[9:]))))
    assert_same(la.load("x.zarr", "r"), DATA)


@pytest.mark.parametrize("layout", PLAIN)
def test_plain_chunks_need_no_thread_and_no_loop(layout, monkeypatch):
    (sink := sink_of("x.zarr", DATA, **PLAIN[layout])).begin((8, 5))
    sink.write(all_of(DATA.shape), DATA)
    source, out = source_of("x.zarr"), np.empty_like(DATA)
    monkeypatch.delattr(threading.Thread, "start")
    monkeypatch.delattr(asyncio, "run")
    source.read(all_of(DATA.shape), out)
    sink.write(all_of(DATA.shape), DATA)
    np.testing.assert_array_equal(out, DATA)


@pytest.mark.parametrize("layout", [*LAYOUTS, "sharded"])
def test_the_workspace_bounds_the_memory(layout):
    noise = np.random.default_rng(0).integers(0, 1 << 32, (640, 2048), "u4")
    options = LAYOUTS.get(layout, {"shards": (512, 1024)}) | {"chunks": (256, 1024)}
    (sink := sink_of("x.zarr", noise, **options)).begin((512, 1024))

    def check(call, bound):
        peak = peak_bytes(call)
        assert peak <= bound + (150 << 10)
        return peak

    for box in [(range(512), range(1024)), (range(512, 640), range(2048)), (range(512), range(1024, 2048))]:
        data = noise[slices(box)].copy()
        check(lambda: sink.write(box, data), sink.workspace(box))  # noqa: B023
    source = source_of("x.zarr")
    for box in [(range(256), range(1024)), (range(512), range(2048)), (range(3, 640, 2), range(1000, 1100))]:
        out = np.empty(extents(box), noise.dtype)
        peak = check(lambda: source.read(box, out), source.workspace(box))  # noqa: B023
        np.testing.assert_array_equal(out, noise[slices(box)])
        assert layout not in ("zstd", "blosc", "none") or source.workspace(box) <= 1.1 * peak


def test_chunks_follow_the_pieces_unless_they_are_named_or_inherited(monkeypatch):
    data = sample((300, 40, 10))
    zarr.create_array("x.zarr", data=data, chunks=(30, 40, 10))
    x, boxes, write = la.load("x.zarr", "r") + 1, [], zarrs.ZarrSink.write
    monkeypatch.setattr(zarrs.ZarrSink, "write", lambda self, box, data: boxes.append(box) or write(self, box, data))

    def saved(name, value, **options):
        boxes.clear()
        la.save(name, value, "1MiB", **options)
        np.testing.assert_array_equal((array := zarr.open_array(name))[...], data + 1)
        return array

    assert saved("y.zarr", x).chunks == extents(min(boxes, key=lambda box: [each.start for each in box]))
    assert len(boxes) > 1
    assert saved("y.zarr", x, chunks=(7, 40, 10)).chunks == saved("y.zarr", x).chunks == (7, 40, 10)
    assert saved("whole.zarr", data + 1).chunks == zarr.create_array({}, data=data).chunks
    assert saved("auto.zarr", x, shards="auto").shards in map(extents, boxes)


def test_shards_with_no_chunks_and_huge_pieces_are_divided():
    la.save("x.zarr", data := sample((700, 900)), shards=(600, 750))
    array = zarr.open_array("x.zarr")
    assert (array.shards, array.chunks) == ((600, 750), (300, 375))
    np.testing.assert_array_equal(array[...], data)
    (sink := sink_of("y.zarr", np.broadcast_to(0.0, (10**6, 30001)))).begin((9973, 30001))
    assert sink.chunks == zarr.open_array("y.zarr").chunks == (9973, 469)


def test_empty_chunks_are_left_out_on_request():
    la.save("x.zarr", np.zeros((4, 4)), chunks=(2, 2), config={"write_empty_chunks": False})
    assert list(files("x.zarr")) == [Path("zarr.json")]


@pytest.mark.parametrize("decimals", [None, 1])
def test_a_faster_level_of_zstd_is_taken_only_where_it_packs_as_tightly(decimals, tmp_path):
    noise = np.random.default_rng(0).normal(288, 5, 1 << 19).astype("float32")
    data = noise if decimals is None else noise.round(decimals)
    la.save(tmp_path / "x.zarr", data, chunks=data.shape)
    stored, usual = (tmp_path / "x.zarr/c/0").read_bytes(), numcodecs.Zstd(0).encode(data)
    np.testing.assert_array_equal(zarr.open_array(tmp_path / "x.zarr")[...], data)
    assert len(stored) <= 1.01 * len(usual)
    assert decimals or stored == numcodecs.Zstd(1).encode(data) != usual
