"""Pictures come through whole, or are refused. Files are made and checked by another library, or byte by byte."""

import struct
import subprocess
import sys
import time
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import photograph
import pytest
import tifffile
from PIL import Image, ImageOps, ImageSequence

import lazyarr as la
from lazyarr.io.files import images

every_orientation = pytest.mark.parametrize("orientation", range(1, 9))


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def noise(*shape, dtype="uint8", top=None):
    top = top or (2 if dtype == "bool" else 256 if dtype == "uint8" else 1 << 16)
    return np.random.default_rng(0).integers(0, top, shape).astype(dtype)


def same(got, want):
    np.testing.assert_array_equal(got, want, strict=True)


def read(name, data=None):
    if data is not None:
        Path(name).write_bytes(data)
    return images.read(Path(name))


def written(name, pixels):
    images.write(Path(name), pixels)
    return name


def saved(name, *frames, **options):
    first, *others = (frame if isinstance(frame, Image.Image) else Image.fromarray(frame) for frame in frames)
    first.save(name, save_all=bool(others), append_images=others, **options)
    return name


def by_pillow(name, mode=None):
    with Image.open(name) as image:
        frames = [np.array(frame.convert(mode) if mode else frame) for frame in ImageSequence.Iterator(image)]
    return np.stack(frames) if len(frames) > 1 else frames[0]


def exif(orientation):
    tags = Image.Exif()
    tags[274] = orientation
    return tags


def turned(pixels, orientation):
    image = Image.fromarray(pixels)
    image.getexif()[274] = orientation
    return np.asarray(ImageOps.exif_transpose(image))


def chunk(kind, data=b""):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def scanlines(pixels, depth):
    rows = pixels.reshape(len(pixels), -1)
    if depth < 8:
        rows = np.packbits(np.unpackbits(rows[..., None], axis=-1)[..., -depth:].reshape(len(rows), -1), axis=1)
    return b"".join(b"\0" + row.astype(">u2" if depth == 16 else "u1").tobytes() for row in rows)


def png(pixels, depth=None, before=b"", after=b"", is_interlaced=False):
    depth = depth or 8 * pixels.itemsize
    kind = 3 if b"PLTE" in before else {(): 0, (2,): 4, (3,): 2, (4,): 6}[pixels.shape[2:]]
    adam7 = (0, 8, 0, 8), (0, 8, 4, 8), (4, 8, 0, 4), (0, 4, 2, 4), (2, 4, 0, 2), (0, 2, 1, 2), (1, 2, 0, 1)
    passes = [pixels[y::down, x::across] for y, down, x, across in adam7] if is_interlaced else [pixels]
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", *pixels.shape[1::-1], depth, kind, 0, 0, is_interlaced))
    data = chunk(b"IDAT", zlib.compress(b"".join(scanlines(each, depth) for each in passes)))
    return b"\x89PNG\r\n\x1a\n" + header + before + data + after + chunk(b"IEND")


def apng(first, *patches, before=b"", dispose=0, blend=0, is_first_hidden=False):
    """Patches go at the top left corner."""
    numbers = iter(range(99))

    def control(pixels):
        return chunk(b"fcTL", struct.pack(">5I2H2B", next(numbers), *pixels.shape[1::-1], 0, 0, 1, 9, dispose, blend))

    before += chunk(b"acTL", struct.pack(">II", len(patches) + (not is_first_hidden), 0))
    before += b"" if is_first_hidden else control(first)
    after = b""
    for patch in patches:
        after += control(patch)
        after += chunk(b"fdAT", struct.pack(">I", next(numbers)) + zlib.compress(scanlines(patch, 8 * patch.itemsize)))
    return png(first, before=before, after=after)


def tiff(*pages, name="a.tif", **options):
    """A page may be a pair with options of its own."""
    with tifffile.TiffWriter(name) as file:
        for page in pages:
            pixels, own = page if isinstance(page, tuple) else (page, {})
            file.write(pixels, **options | own)
    return name


@pytest.mark.parametrize("is_interlaced", [False, True])
@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
@pytest.mark.parametrize("channels", [(), (2,), (3,), (4,)])
def test_png_keeps_its_depth_and_channels(channels, dtype, is_interlaced):
    pixels, gamma = noise(9, 11, *channels, dtype=dtype), chunk(b"gAMA", struct.pack(">I", 100_000))
    same(read("a.png", png(pixels, before=gamma, is_interlaced=is_interlaced)), pixels)


@pytest.mark.parametrize("depth", [1, 2, 4])
def test_png_of_few_bits(depth):
    same(read("a.png", png(noise(9, 11, top=2**depth), depth)), by_pillow("a.png"))


@pytest.mark.parametrize("depth", [1, 4, 8])
def test_png_with_a_palette(depth):
    indices, colours = noise(9, 11, top=2**depth), noise(2**depth, 4)
    palette = chunk(b"PLTE", colours[:, :3].tobytes())
    same(read("a.png", png(indices, depth, palette)), colours[indices, :3])
    same(read("a.png", png(indices, depth, palette + chunk(b"tRNS", colours[:, 3].tobytes()))), colours[indices])


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
@pytest.mark.parametrize("channels", [(), (3,)])
def test_a_transparent_colour_becomes_alpha(channels, dtype):
    pixels = noise(9, 11, *channels, dtype=dtype)
    alpha = (np.atleast_3d(pixels != pixels[0, 0]).any(-1) * np.iinfo(dtype).max).astype(dtype)
    key = chunk(b"tRNS", np.array(pixels[0, 0], ">u2").tobytes())
    same(read("a.png", png(pixels, before=key)), np.dstack([pixels, alpha]))


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
@pytest.mark.parametrize("channels", [(), (2,), (3,), (4,)])
@pytest.mark.parametrize("dispose", [0, 1, 2])
def test_the_frames_of_apng_are_composed(dispose, channels, dtype):
    a, b, c = noise(3, 9, 11, *channels, dtype=dtype)
    want = np.stack([a, a * (dispose == 0), a * (dispose == 0)])
    want[1, :5, :6] = b[:5, :6]
    want[2] = want[1] * (dispose == 0)
    want[2, :2, :3] = c[:2, :3]
    Path("a.png").write_bytes(apng(a, b[:5, :6], c[:2, :3], dispose=dispose))
    if (dispose, dtype) == (2, "uint16"):
        with pytest.raises(ValueError, match="restores earlier frames"):
            read("a.png")
    else:
        same(read("a.png"), want)


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_apng_blends_a_frame_over_the_last(dtype):
    a, b = noise(2, 9, 11, 4, dtype=dtype)
    with pytest.raises(ValueError, match="partial alpha"):
        read("a.png", apng(a, b, blend=1))
    b[..., 3] = b[..., 3] % 2 * np.iinfo(dtype).max
    same(read("a.png", apng(a, b, blend=1)), np.stack([a, np.where(b[..., 3:], b, a)]))


def test_apng_with_a_palette_or_a_still_picture():
    indices, colours = noise(3, 9, 11), noise(256, 3)
    same(read("a.png", apng(*indices, before=chunk(b"PLTE", colours.tobytes()))), colours[indices])
    same(read("a.png", apng(*colours[indices], is_first_hidden=True)), colours[indices])


@pytest.mark.parametrize("name", ["a.gif", "a.webp", "a.png"])
def test_every_frame_of_an_animation(name):
    frames = noise(3, 9, 11, 3)
    frames[2, 2:-2] = frames[1, 2:-2]  # which a writer leaves out
    same(read(saved(name, *frames, lossless=True))[..., :3], frames)


def test_gif_always_has_frames_and_keeps_transparency():
    same(read(saved("a.gif", noise(9, 11, 3))), noise(1, 9, 11, 3))
    image = Image.fromarray(indices := noise(9, 11, top=4))
    image.putpalette(noise(4, 3).tobytes())
    same(read(saved("a.gif", image, transparency=2))[0, ..., 3] == 0, indices == 2)


@every_orientation
@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif", "avif"])
@pytest.mark.parametrize("channels", [(), (3,)])
def test_orientation(suffix, channels, orientation):
    pixels = noise(9, 11, *channels)
    stored = read(saved(f"plain.{suffix}", pixels))
    got = read(saved(f"a.{suffix}", pixels, exif=exif(orientation)))
    same(got, turned(stored, orientation))
    assert got.flags.c_contiguous and got.flags.writeable


@every_orientation
def test_orientation_of_pages_and_after_the_pixels(orientation):
    pages, tags = noise(2, 9, 11, 3), [(274, "H", 1, orientation)]
    want = np.stack([turned(page, orientation) for page in pages])
    same(read(saved("a.webp", *pages, lossless=True, exif=exif(orientation))), want)
    same(read(tiff(pages, extratags=tags)), want)
    same(read(tiff(pages[..., 0], extratags=tags)), want[..., 0])
    planar = {"photometric": "rgb", "planarconfig": "separate", "metadata": None}
    same(read(tiff(*np.moveaxis(pages, -1, 1), extratags=tags, **planar)), want)
    same(read("a.png", png(pages[0], after=chunk(b"eXIf", exif(orientation).tobytes()[6:]))), want[0])


@pytest.mark.parametrize("metadata", [{}, None])
@pytest.mark.parametrize("shape", [(5, 9, 11), (3, 9, 11), (2, 9, 11, 3), (12, 9, 11)])
def test_every_page_of_a_tiff_in_order(shape, metadata):
    pages = noise(*shape, dtype="uint16")
    same(read(tiff(*pages, metadata=metadata)), pages)
    mixed = [(page, {"compression": "zlib" if k == 2 else None}) for k, page in enumerate(pages)]
    same(read(tiff(*mixed, metadata=metadata)), pages)
    photometric = "rgb" if pages.ndim == 4 else "minisblack"
    same(read(tiff(pages[:-1], pages[-1], metadata=metadata, photometric=photometric)), pages)


@pytest.mark.parametrize(
    "options", [{"imagej": True}, {"imagej": True, "truncate": True}, {"ome": True}, {"bigtiff": True}]
)
def test_a_tiff_stack_keeps_its_axes(options):
    tifffile.imwrite("a.tif", stack := noise(2, 5, 9, 11, dtype="uint16"), byteorder=">", **options)
    same(read("a.tif"), stack)


def test_the_images_of_an_ome_tiff_are_stacked():
    stacks = noise(2, 5, 9, 11)
    same(read(tiff(*stacks, name="a.ome.tif")), stacks)


@pytest.mark.parametrize("metadata", [{}, None])
@pytest.mark.parametrize("other", [noise(32, 32), noise(9, 11), noise(64, 64, 3), noise(64, 64, dtype="uint16")])
def test_pages_that_differ_are_refused(other, metadata):
    with pytest.raises(ValueError, match=r"a\.tif.*pages differ.*\(64, 64\).*give a reader"):
        read(tiff(noise(64, 64), other, metadata=metadata))


@pytest.mark.parametrize("options", [{}, {"metadata": None}, {"name": "a.ome.tif"}])
def test_pyramids_and_thumbnails_are_not_pages(options):
    full, reduced = noise(64, 64, 3), {"subfiletype": 1}
    same(read(tiff((full, {"subifds": 1}), (full[::2, ::2], reduced), **options)), full)
    same(read(tiff(full, (full[:9, :11], reduced), **options)), full)
    same(read(tiff((full[:9, :11], reduced), full, **options)), full)


@pytest.mark.parametrize("compression", ["tiff_lzw", "jpeg", "packbits", "tiff_adobe_deflate"])
@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_compressed_tiff(mode, compression):
    name = saved("a.tif", Image.fromarray(noise(16, 24, 3)).convert(mode), compression=compression)
    same(read(name), by_pillow(name))


def test_the_colours_of_a_tiff():
    pixels, colours = noise(16, 24, 3), noise(3, 256, dtype="uint16")
    same(read(tiff(pixels, compression="jpeg")), by_pillow("a.tif"))  # stored as YCbCr
    same(read(saved("a.tif", Image.fromarray(pixels).quantize())), by_pillow("a.tif", "RGB"))
    same(read(tiff(pixels[..., 0], colormap=colours)), colours.T[pixels[..., 0]])
    same(read(tiff(pixels[..., 0], photometric="miniswhite")), by_pillow("a.tif"))
    same(read(tiff(pixels[..., 0] > 99, photometric="miniswhite", metadata=None)), by_pillow("a.tif"))
    same(read(saved("a.tif", pixels[..., 0] > 99, compression="group4")), pixels[..., 0] > 99)
    tifffile.imwrite("a.tif", pixels[..., 0], imagej=True, colormap=colours)
    same(read("a.tif"), pixels[..., 0])


def test_an_array_that_tifffile_saved_is_that_array():
    same(read(tiff(noise(3, 9, 11), photometric="rgb", planarconfig="separate")), noise(3, 9, 11))
    same(read(tiff(noise(9, 11, dtype="bool"))), noise(9, 11, dtype="bool"))


@pytest.mark.parametrize(("name", "mode"), [("a.jpg", "CMYK"), ("a.tif", "CMYK"), ("a.tif", "LAB"), ("a.tif", "YCbCr")])
def test_other_colour_spaces_are_refused(name, mode):
    with pytest.raises(ValueError, match=f"(?i){name}.*{mode}.*give a reader"):
        read(saved(name, Image.new(mode, (9, 11))))


def test_premultiplied_alpha_is_refused_where_it_matters():
    pixels, options = noise(9, 11, 4), {"extrasamples": ["assocalpha"], "metadata": None}
    with pytest.raises(ValueError, match="premultiplied"):
        read(tiff(pixels, **options))
    pixels[..., 3] = 255
    same(read(tiff(pixels, **options)), pixels)


def test_a_phones_jpeg_is_its_photograph_and_a_stereo_pair_is_two():
    left, right = noise(2, 16, 24, 3)
    want = turned(by_pillow(saved("plain.jpg", left)), 6)
    same(read(saved("a.jpg", left, right[::2, ::2], format="MPO", exif=exif(6))), want)
    same(read(saved("a.mpo", left, right)), by_pillow("a.mpo"))


@pytest.mark.parametrize(("dtype", "top"), [("uint8", 255), ("uint16", 1023), ("uint16", 65535)])
@pytest.mark.parametrize(("magic", "channels"), [(5, ()), (6, (3,))])
def test_netpbm(magic, channels, dtype, top):
    pixels = noise(9, 11, *channels, dtype=dtype, top=top)
    data = b"P%d\n# a remark\n11 9\n%d\n" % (magic, top) + pixels.astype(pixels.dtype.newbyteorder(">")).tobytes()
    same(read("a.pnm", data), pixels)
    same(read("a.pnm", f"P{magic - 3} 11 9 {top}\n{' '.join(map(str, pixels.flat))}\n".encode()), pixels)
    with pytest.raises(ValueError, match="more than"):
        read("a.pnm", data * 2)


def test_bmp_with_alpha():
    pixels = noise(9, 11, 4)
    same(read(saved("a.bmp", pixels)), pixels)
    same(read("a.bmp", imagecodecs.bmp_encode(pixels)), pixels)
    pixels[..., 3] = 0
    same(read(saved("a.bmp", pixels)), pixels[..., :3])


@pytest.mark.parametrize("channels", [(), (3,), (4,)])
def test_deep_jpeg_2000_and_avif(channels):
    """No other library here writes these, so Pillow vouches for their high bits."""
    pixels = noise(16, 24, *channels, dtype="uint16", top=1 << 12)
    same(read("a.jp2", imagecodecs.jpeg2k_encode(pixels << 4, reversible=True)), pixels << 4)
    same(read("a.avif", imagecodecs.avif_encode(pixels, level=100, bitspersample=12)), pixels)
    np.testing.assert_allclose(by_pillow("a.avif", None if channels else "L"), pixels / 4095 * 255, atol=1.5)


@pytest.mark.parametrize("format", ["PNG", "JPEG", "TIFF", "BMP", "WEBP", "JPEG2000", "PPM", "TGA", "QOI", "PCX"])
@pytest.mark.parametrize("name", ["a.PNG", "a.tif", "a"])
def test_a_format_is_known_by_its_content(name, format):
    same(read(saved(name, noise(16, 24, 3), format=format)), by_pillow(name))


@pytest.mark.parametrize(
    ("name", "count"),
    [(f"a.{suffix}", 1) for suffix in ("png", "jpg", "tif", "bmp", "webp", "jp2", "ppm", "avif", "gif", "tga")]
    + [(f"a.{suffix}", 3) for suffix in ("png", "tif", "webp", "gif", "avif")],
)
def test_a_truncated_file_is_refused(name, count):
    data = Path(saved(name, *noise(count, 16, 24, 3))).read_bytes()
    for size in range(0, len(data) - 40, len(data) // 60):
        with pytest.raises(ValueError, match=f"{name} cannot be read as an image: ."):
            read(name, data[:size])


@pytest.mark.parametrize(
    "options", [{}, {"compression": "jpeg"}, {"imagej": True}, {"imagej": True, "truncate": True}, {"ome": True}]
)
def test_a_truncated_stack_never_gives_part(options):
    tifffile.imwrite("a.tif", noise(5, 16, 24), **options)
    data, whole = Path("a.tif").read_bytes(), tifffile.imread("a.tif")
    for size in range(0, len(data), 37):
        try:
            got = read("a.tif", data[:size])
        except ValueError:
            continue
        same(got, whole)


def test_a_tiff_of_unknown_samples_is_refused():
    with pytest.raises(ValueError, match=r"a\.tif"):
        read(tiff(np.ones((9, 11), np.longdouble)))


def test_what_pillow_would_cut_down_is_refused():
    for name in saved("a.sgi", noise(9, 11, 3), bpc=2), saved("a.ico", noise(32, 32, 3)):
        with pytest.raises(ValueError, match="give a reader"):
            read(name)


@pytest.mark.parametrize(
    ("suffix", "channels"),
    [(suffix, channels) for suffix in ("png", "PNG", "tif", "jp2", "j2k", "tga") for channels in [(), (2,), (3,), (4,)]]
    + [(suffix, channels) for suffix in ("bmp", "avif") for channels in [(), (3,), (4,)]]
    + [("webp", (3,)), ("webp", (4,)), ("qoi", (4,)), ("pgm", ()), ("ppm", (3,)), ("pcx", (3,))],
)
@pytest.mark.parametrize("size", [(16, 24), (3, 6)])
def test_pillow_reads_what_was_written(suffix, channels, size):
    pixels = noise(*size, *channels)
    if channels == (4,):
        pixels[0, :, 3] = 0  # WebP drops the colours under these by default
    same(by_pillow(written(f"a.{suffix}", pixels), None if channels else "L"), pixels)


@pytest.mark.parametrize("suffix", ["png", "tif", "bmp", "pbm"])
def test_writing_booleans(suffix):
    mask = noise(9, 11, dtype="bool")
    same(by_pillow(written(f"a.{suffix}", mask)), mask)
    same(read(f"a.{suffix}"), mask)


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("suffix", ["png", "tif", "jp2", "pgm"])
def test_writing_16_bits_of_either_byte_order(suffix, order):
    pixels = noise(9, 11, 4, dtype="uint16")
    odd = np.asfortranarray(pixels.astype(order + "u2"))
    assert (by_pillow(written(f"a.{suffix}", odd[..., 0])) == pixels[..., 0]).all()
    same(read(written(f"a.{suffix}", odd[..., :3])), pixels[..., :3])
    if suffix != "jp2":  # whose brightest values Pillow wraps to 0
        np.testing.assert_allclose(by_pillow(f"a.{suffix}"), pixels[..., :3] / 257, atol=1.01)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16", ">f8", "complex64"])
@pytest.mark.parametrize("shape", [(9, 11), (9, 3), (9, 11, 1), (9, 11, 2), (9, 11, 3), (1, 9, 11), (2, 3, 9, 11, 4)])
def test_tiff_holds_any_numbers(shape, dtype):
    pixels = noise(*shape, top=99 if dtype != "bool" else 2).astype(dtype)
    want = pixels.astype(pixels.dtype.newbyteorder("="))
    same(tifffile.imread(written("a.tif", pixels)), want)
    same(read("a.tif"), want)


@pytest.mark.parametrize("suffix", ["tif", "png", "gif", "webp"])
@pytest.mark.parametrize("shape", [(3, 9, 11), (4, 9, 11), (2, 9, 11, 3)])
def test_pages_are_not_mistaken_for_colours(suffix, shape):
    pages = noise(*shape)
    same(by_pillow(written(f"a.{suffix}", pages), "L" if len(shape) == 3 else "RGB"), pages)


@pytest.mark.parametrize("shape", [(3, 9, 11), (2, 9, 11, 2), (2, 9, 11, 4), (2, 3, 5)])
def test_png_keeps_deep_frames_that_repeat(shape):
    pages = noise(*shape, dtype="uint16")[[0, 0, 1]]
    same(read(written("a.png", pages)), pages)


def test_jpeg_is_written_as_pillow_writes_it():
    pixels = noise(16, 24, 3)
    assert Path(written("a.jpg", pixels)).read_bytes() == Path(saved("b.jpg", pixels)).read_bytes()


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("a.jpg", noise(9, 11, dtype="uint16"), "holds bool, uint8; scale"),
        ("a.jpg", noise(9, 11, 4), "cannot hold RGBA; use"),
        ("a.jpg", noise(9, 11, 2), "cannot hold grey with alpha; use"),
        ("a.jpg", noise(3, 9, 11), "one page.*tif"),
        ("a.bmp", noise(2, 9, 11, 3), "one page.*tif"),
        ("a.png", noise(9, 11) / 255, "float64.*astype"),
        ("a.png", noise(9, 11, dtype="int64"), "int64.*astype"),
        ("a.png", noise(9, 11, dtype="int16"), "int16.*astype"),
        ("a.png", noise(9, 11, 3, dtype="bool"), "one grey page"),
        ("a.png", noise(2, 2, 9, 11), "one axis of pages"),
        ("a.png", noise(9), "rows and columns"),
        ("a.png", noise(0, 9), "rows and columns"),
        ("a.tif", np.array([["a"]]), "rows and columns"),
        ("a.tif", np.ma.masked_less(noise(9, 11), 99), "no mask"),
        ("a.tif", np.ones((9, 11), np.longdouble), "64 bits at most"),
        ("a.gif", noise(32, 32, 3), "would change.*png"),
        ("a.gif", noise(9, 11, 4), "would change.*png"),
        ("a.gif", noise(2, 9, 11)[[0, 0, 1]], "would change.*frames"),
        ("a.webp", noise(2, 9, 11)[[0, 0, 1]], "would change.*frames"),
        ("a.webp", noise(1, 20000), "16383"),
        ("a.avif", noise(9, 11, dtype="uint16"), "12 bits"),
    ],
)
def test_what_a_format_cannot_hold_is_refused(name, value, cause, tmp_path):
    with pytest.raises(ValueError, match=cause) as raised:
        images.write(tmp_path / name, value)
    assert name in str(raised.value) and str(tmp_path) not in str(raised.value)
    assert not (tmp_path / name).exists()


@pytest.mark.parametrize("suffix", [".csv", ".pdf", ".ico", ".mp4", "png", ""])
def test_a_suffix_that_is_not_written(suffix):
    with pytest.raises(ValueError, match=r"give a writer$"):
        images.check_suffix(suffix)


def test_the_same_array_gives_the_same_bytes():
    def contents(stem):
        still = {suffix: noise(9, 12, 3) for suffix in {*images.WRITTEN_FORMATS, ".ome.tif"} - {".pfm"}}
        moving = {f".moving{suffix}": noise(2, 9, 12, 3) for suffix in (".png", ".gif", ".webp", ".tif")}
        return {end: Path(written(stem + end, pixels)).read_bytes() for end, pixels in (still | moving).items()}

    first = contents("a")
    time.sleep(1)  # so that a date in a header would differ
    assert contents("b") == first


def test_threads_may_be_the_first_to_load_the_libraries():
    script = """
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
import numpy
from lazyarr.io.files import images

def round_trip(name):
    images.write(Path(name), pixels := numpy.arange(240, dtype="uint8").reshape(8, 10, 3))
    assert (images.read(Path(name)) == pixels).all()

names = [f"{k}.{suffix}" for k in range(6) for suffix in ("png", "tif", "webp", "jp2", "ppm", "bmp")]
list(ThreadPoolExecutor(12).map(round_trip, names))
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def copied(name, suffix):
    assert la.Pipeline(lambda image: image).run(name, "out", suffix=suffix, on_error="stop").done == ["a"]
    return f"out/a{suffix}"


def test_a_16_bit_colour_png_through_a_pipeline():
    Path("a.png").write_bytes(png(pixels := np.full((9, 11, 3), 3480, "uint16")))
    same(np.load(copied("a.png", ".npy")), pixels)
    same(tifffile.imread(copied("a.png", ".tif")), pixels)
    same(read(copied("a.png", ".png")), pixels)


def test_a_jpeg_on_its_side_through_a_pipeline():
    pixels = np.zeros((16, 32, 3), "uint8")
    pixels[:8, :8] = 255
    with Image.open(copied(saved("a.jpg", pixels, exif=exif(6)), ".jpg")) as image:
        np.testing.assert_allclose(ImageOps.exif_transpose(image), np.rot90(pixels, -1), atol=4)


def test_five_series_of_a_tiff_through_a_pipeline():
    pages = noise(5, 9, 11)
    same(by_pillow(copied(tiff(*pages), ".tif")), pages)


@every_orientation
@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_the_examples_read_a_photograph_upright(suffix, orientation):
    pixels = noise(16, 24, 3)
    same(photograph.read(saved(f"a.{suffix}", pixels, exif=exif(orientation))), turned(pixels, orientation))


def test_the_examples_show_nothing_hidden_and_drop_no_page():
    pixels = noise(16, 24, 4)
    pixels[..., 3] = pixels[..., 3] % 2 * 255
    same(photograph.read(saved("a.png", pixels)), np.where(pixels[..., 3:], pixels[..., :3], 255))
    with pytest.raises(ValueError, match=r"a\.tif has 5 pages"):
        photograph.read(tiff(*noise(5, 16, 24)))
    assert photograph.read(saved("a.jpg", pixels[..., :3], pixels[::2, ::2, :3], format="MPO")).shape == (16, 24, 3)
