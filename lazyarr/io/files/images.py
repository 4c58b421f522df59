"""Reads and writes pictures whole, or refuses them.

Pillow knows a format by its content and finds the orientation, but holds colour in 8 bits. So it decodes only the
formats that have no more; PNG, AVIF and JPEG 2000 go to imagecodecs, PGM and PPM to netpbmfile, and TIFF to tifffile.
"""

from __future__ import annotations

from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

import numpy
from numpy.typing import NDArray

from lazyarr import extras

Pixels = NDArray[Any]

ORIENTATION_TAG = 274
# By Pillow's names. It opens others too, but cuts some to 8 bits or to one of their pictures.
READ_FORMATS = "JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP", "AVIF", "JPEG2000", "QOI", "SUN", "XBM", "DIB", "PCX", "TGA"
CHANNEL_NAMES = {1: "grey", 2: "grey with alpha", 3: "RGB", 4: "RGBA"}


class Format(NamedTuple):
    name: str
    suffixes: str
    dtypes: str
    channels: tuple[int, ...] = (1, 2, 3, 4)
    has_pages: bool = False


TIFF_SUFFIXES = ".tif", ".tiff"
WRITTEN_FORMATS = {
    suffix: format
    for format in [
        Format("PNG", ".png .apng", "bool uint8 uint16", has_pages=True),
        Format("JPEG", ".jpg .jpeg .jpe .jfif", "bool uint8", (1, 3)),
        Format("JPEG2000", ".jp2 .j2k .j2c .jpc .jpf .jpx", "uint8 uint16 int8 int16"),
        Format("AVIF", ".avif", "uint8 uint16"),
        Format("WEBP", ".webp", "bool uint8", has_pages=True),
        Format("GIF", ".gif", "bool uint8", has_pages=True),
        Format("BMP", ".bmp", "bool uint8", (1, 3, 4)),
        Format("PPM", ".pbm .pgm .ppm .pnm", "bool uint8 uint16", (1, 3)),
        Format("PPM", ".pfm", "float32", (1,)),
        Format("TGA", ".tga", "uint8"),
        Format("PCX", ".pcx", "bool uint8", (1, 3)),
        Format("QOI", ".qoi", "uint8", (3, 4)),
    ]
    for suffix in format.suffixes.split()
}


def _library(module: str) -> Any:
    return extras.needed(module, "images", "Pipeline: an image, with no reader or writer,")


def _cause(error: Exception) -> str:
    return str(error).partition("\n")[0] or type(error).__name__


def read(path: Path) -> Pixels:
    """Upright, with the axes (pages, rows, columns, channels), of which one page and one channel are left out."""
    is_tiff = _library("imagecodecs").tiff_check
    try:
        with path.open("rb") as file:
            pixels = _read_tiff(path) if is_tiff(file.read(16)) else _read_other(path)
    except (ImportError, MemoryError):
        raise
    except Exception as error:  # each decoder has its own
        raise ValueError(f"{path} cannot be read as an image: {_cause(error)}") from None
    return numpy.require(pixels, pixels.dtype.newbyteorder("="), ["C", "W"])


def _upright(pixels: Pixels, orientation: Any, rows: int) -> Pixels:
    """`orientation` is the tag that EXIF and TIFF share, and `rows` is the axis before that of the columns."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(rows, rows + 1)
    if orientation in (3, 4, 7, 8):
        pixels = numpy.flip(pixels, rows)
    return numpy.flip(pixels, rows + 1) if orientation in (2, 3, 6, 7) else pixels


def _stacked(pages: list[Pixels]) -> Pixels:
    kinds = list(dict.fromkeys(f"{page.dtype.name} {page.shape}" for page in pages))
    if len(kinds) > 1:
        raise ValueError(f"its pages differ, as {kinds[0]} and {kinds[1]}, so they are not one array; give a reader")
    return numpy.stack(pages) if len(pages) > 1 else pages[0]


def _other_colours(space: str) -> ValueError:
    return ValueError(f"its colours are {space}, which would be mistaken for RGB or RGBA; give a reader")


def _read_other(path: Path) -> Pixels:
    pillow, codecs, data = _library("PIL.Image"), _library("imagecodecs"), path.read_bytes()
    try:
        image = pillow.open(BytesIO(data), formats=READ_FORMATS)
    except pillow.UnidentifiedImageError:
        raise ValueError(f"it is damaged, or is none of TIFF, {', '.join(READ_FORMATS)}; give a reader") from None
    if image.mode == "CMYK":
        raise _other_colours(image.mode)
    # To find EXIF that follows a PNG's pixels, Pillow decodes them, so the plain search is used where there is none.
    exif = image.getexif() if image.format != "PNG" or b"eXIf" in data else pillow.Image.getexif(image)
    orientation, frames = exif.get(ORIENTATION_TAG), _frame_numbers(image, path)
    if image.format == "PNG" and len(frames) > 1:
        pixels = _read_animated_png(image, data)
    elif image.format == "PNG":
        pixels = codecs.png_decode(data)
        pixels = pixels != 0 if image.mode == "1" and pixels.ndim == 2 else pixels
    elif image.format == "AVIF":
        pixels = codecs.avif_decode(data)
    elif image.format == "JPEG2000":
        pixels = codecs.jpeg2k_decode(data, planar=False)
    elif image.format == "PPM" and image.mode not in ("1", "F"):
        pixels = _read_netpbm(image, data)
    elif image.format == "BMP" and image.tile[0].args[0] == "BGRX":
        pixels = _read_bmp_with_spare_byte(image, data)
    else:
        pixels = _read_frames(image, frames)
    if image.format == "GIF" and len(frames) == 1:
        return pixels[None]  # so that still and moving ones have the same axes
    return _upright(pixels, orientation, rows=int(len(frames) > 1))


def _frame_numbers(image: Any, path: Path) -> list[int]:
    if image.format != "MPO":
        return list(range(getattr(image, "n_frames", 1)))
    if path.suffix.lower() != ".mpo":  # what follows a phone's photograph is a preview, or a map of depth or gain
        return [0]
    return [k for k, entry in enumerate(image.mpinfo[0xB002]) if "Thumbnail" not in entry["Attribute"]["MPType"]]


def _read_animated_png(image: Any, data: bytes) -> Pixels:
    """imagecodecs does not restore an earlier frame rightly, and neither library blends partial alpha rightly."""
    png, pixels = _library("PIL.PngImagePlugin"), numpy.asarray(_library("imagecodecs").apng_decode(data))
    steps = [dict(frame.info) for frame in _library("PIL.ImageSequence").Iterator(image)]
    blended = [k for k, step in enumerate(steps) if k and step.get("blend") == png.Blend.OP_OVER]
    if blended and pixels.shape[3:] in ((2,), (4,)):
        is_partial = (pixels[blended, ..., -1] > 0) & (pixels[blended, ..., -1] < numpy.iinfo(pixels.dtype).max)
        if (is_partial & (pixels[blended] != pixels[[k - 1 for k in blended]]).any(-1)).any():
            raise ValueError("its frames are blended by partial alpha, which is not decoded exactly; give a reader")
    if all(step.get("disposal") != png.Disposal.OP_PREVIOUS for step in steps[:-1]):
        return pixels
    if pixels.dtype != numpy.uint8:
        raise ValueError("it restores earlier frames, which is decoded only in 8 bits; give a reader")
    return _read_frames(_library("PIL.Image").open(BytesIO(data)), list(range(len(steps))))


def _read_netpbm(image: Any, data: bytes) -> Pixels:
    pixels: Pixels = _library("netpbmfile").imread(BytesIO(data))
    rest = data[image.tile[0].offset + pixels.nbytes :] if data.startswith((b"P5", b"P6")) else b""
    if rest.strip() or pixels.size > image.width * image.height * len(image.getbands()):
        raise ValueError("it has more than one picture; give a reader")  # netpbmfile takes their headers for pixels
    return pixels


def _read_bmp_with_spare_byte(image: Any, data: bytes) -> Pixels:
    """Pillow writes alpha to that byte, and does not read it. Others fill it with 0 or 255."""
    _, _, offset, (_, *layout) = image.tile[0]
    pixels = numpy.asarray(_library("PIL.Image").frombytes("RGBA", image.size, data[offset:], "raw", "BGRA", *layout))
    return pixels if pixels[..., 3].any() and pixels[..., 3].min() < 255 else pixels[..., :3]


def _read_frames(image: Any, numbers: list[int]) -> Pixels:
    frames = []
    for number in numbers:
        image.seek(number)
        frames.append(image.copy() if len(numbers) > 1 else image)
    modes = {frame.mode for frame in frames}
    if any(frame.has_transparency_data for frame in frames) and modes != {"LA"}:
        frames = [frame.convert("RGBA") for frame in frames]
    elif "P" in modes or len(modes) > 1:
        frames = [frame.convert("RGB") for frame in frames]
    return _stacked([numpy.asarray(frame) for frame in frames])


def _read_tiff(path: Path) -> Pixels:
    with _library("tifffile").TiffFile(path) as tiff:
        pages = [page.aspage() for page in tiff.pages]
        _check_complete(tiff, pages)
        pages = [page for page in pages if not page.is_reduced] or pages
        parts = [each for each in tiff.series if not each.keyframe.is_reduced and each.name != "Thumbnail"]
        kind, size = tiff.series[0].kind, sum(page.size for page in pages)
        # With no description to go by, tifffile regroups pages, and takes one of half the size for a pyramid's level.
        is_guess = not parts or kind in ("generic", "uniform")
        is_partial = kind in ("shaped", "imagej") and parts and parts[0].size < size >= sum(s.size for s in parts)
        return _stacked([_tiff_pixels(tiff, part) for part in (pages if is_guess or is_partial else parts)])


def _check_complete(tiff: Any, pages: list[Any]) -> None:
    """tifffile only logs these, and gives fewer pages or blank ones."""
    file = tiff.filehandle
    ends = (start + count for page in pages for start, count in zip(page.dataoffsets, page.databytecounts, strict=True))
    if not pages or max(ends) > file.size:
        raise ValueError("it is truncated")
    file.seek(tiff.pages.next_page_offset)
    if any(file.read(tiff.tiff.offsetsize)) and not tiff.is_scanimage:
        raise ValueError(f"it is truncated or damaged after page {len(pages)}")
    is_short = tiff.series[0].kind == "generic" and (tiff.imagej_metadata or {}).get("images", 0) > len(pages)
    if is_short or (tiff.is_ome and any(page is None for series in tiff.series for page in series)):
        raise ValueError("it lacks pages that its description lists")


def _tiff_pixels(tiff: Any, part: Any) -> Pixels:
    """Of a page or a series."""
    pixels: Pixels = part.asarray()
    if pixels.shape != part.shape:  # which tifffile only logs
        raise ValueError("its samples are of an unknown type, or do not fill its shape")
    page, tifffile = part.keyframe, _library("tifffile")
    space = tifffile.PHOTOMETRIC(page.photometric).name
    is_decoded_to_rgb = (
        page.compression in (tifffile.COMPRESSION.JPEG, tifffile.COMPRESSION.OJPEG) and page.axes[-1] == "S"
    )
    if space == "SEPARATED" or space.endswith("LAB") or (space == "YCBCR" and not is_decoded_to_rgb):
        raise _other_colours("CMYK" if space == "SEPARATED" else space)
    # An array that tifffile saved keeps its axes and its booleans, which it marks as planar RGB and as min-is-white.
    is_saved_array = tiff.is_shaped
    orientation = page.tags.valueof(ORIENTATION_TAG, 1)
    if orientation != 1:
        rows = part.axes.find("YX")
        pixels = _upright(pixels, orientation, rows if rows >= 0 else pixels.ndim - 2 - (page.axes[-1] == "S"))
    if space == "RGB" and part.axes.endswith("SYX") and not is_saved_array:
        pixels = numpy.moveaxis(pixels, -3, -1)
    if tifffile.EXTRASAMPLE.ASSOCALPHA in page.extrasamples and not is_saved_array:
        alpha = pixels.take(-1, -1 if space == "RGB" else part.axes.index("S"))
        if ((alpha != 0) & (alpha != (1 if pixels.dtype.kind == "f" else 2**page.bitspersample - 1))).any():
            raise _other_colours("premultiplied by alpha")
    if space == "MINISWHITE" and not (tiff.is_imagej or (is_saved_array and pixels.dtype == bool)):
        if pixels.dtype.kind not in "bu" or page.samplesperpixel > 1:
            raise ValueError("it is min-is-white, which is inverted only for unsigned grey; give a reader")
        pixels = pixels ^ pixels.dtype.type(2**page.bitspersample - 1)
    if space == "PALETTE" and not tiff.is_imagej:  # whose tables only colour the display of measurements
        if page.samplesperpixel > 1:
            raise ValueError("it has both a palette and further channels; give a reader")
        colours = page.colormap.T
        high, low = numpy.divmod(colours, 256)
        pixels = (high.astype("uint8") if (low == high).all() or not low.any() else colours).take(pixels, 0)
    return pixels


def check_suffix(suffix: str) -> None:
    if suffix.lower() not in (*TIFF_SUFFIXES, *WRITTEN_FORMATS):
        raise ValueError(
            f"Pipeline: the suffix {suffix!r} is not .npy, .zarr or that of an image kept whole; give a writer"
        )
    for module in "imagecodecs", "PIL.Image", "tifffile":
        _library(module)


def write(path: Path, image: Any) -> None:
    """A last axis of up to 4 holds channels, and any before the rows and columns holds pages."""
    suffix, pixels = path.suffix.lower(), numpy.asarray(image)
    check_suffix(suffix)
    pixels = numpy.asarray(pixels, pixels.dtype.newbyteorder("="), order="C")
    try:
        if numpy.ma.is_masked(image):
            raise ValueError("an image has no mask; fill it, or give a writer")
        if pixels.ndim < 2 or not pixels.size or pixels.dtype.kind not in "biufc":
            raise ValueError("an image has rows and columns of numbers; use the suffix .npy")
        if suffix in TIFF_SUFFIXES:
            _write_tiff(path, pixels)
        else:
            _write_other(path, _as_pages(pixels), WRITTEN_FORMATS[suffix])
    except (ImportError, MemoryError):
        raise
    except Exception as error:  # each encoder has its own
        if isinstance(error, OSError) and error.errno:  # the disk's fault, and not the value's
            raise
        cause = _cause(error).replace(str(path), path.name)
        raise ValueError(f"{pixels.dtype} {pixels.shape} cannot be written to {path.name}: {cause}") from None


def _has_channels(pixels: Pixels) -> bool:
    return pixels.ndim > 2 and pixels.shape[-1] in CHANNEL_NAMES


def _as_pages(pixels: Pixels) -> Pixels:
    """With the axes of pages and of channels, even if there is one of each."""
    pixels = pixels if _has_channels(pixels) else pixels[..., None]
    return pixels[None] if pixels.ndim == 3 else pixels


def _write_tiff(path: Path, pixels: Pixels) -> None:
    if pixels.dtype.char in "gG":
        raise ValueError("TIFF holds floats of 64 bits at most; use astype, or the suffix .npy")
    channels = pixels.shape[-1] if _has_channels(pixels) and pixels.dtype != bool else 1
    _library("tifffile").imwrite(
        path,
        pixels,
        photometric="rgb" if channels > 2 else "minisblack",
        planarconfig="contig" if channels > 1 else None,
        extrasamples=["unassalpha"] if channels in (2, 4) else None,
        ome=False,  # which a name like a.ome.tif would turn on, with a random identifier
    )


def _write_other(path: Path, pages: Pixels, format: Format) -> None:
    if pages.ndim > 4 or (len(pages) > 1 and not format.has_pages):
        held = "one axis of pages" if format.has_pages else "one page, with any channels last"
        raise ValueError(f"{format.name} holds {held}; use the suffix .tif")
    if pages.dtype.name not in (dtypes := format.dtypes.split()):
        raise ValueError(f"{format.name} holds {', '.join(dtypes)}; scale it and use astype, or use the suffix .tif")
    if (channels := pages.shape[-1]) not in format.channels:
        raise ValueError(f"{format.name} cannot hold {CHANNEL_NAMES[channels]}; use the suffix .png or .tif")
    if pages.dtype == bool and (channels > 1 or len(pages) > 1):
        raise ValueError(f"{format.name} holds bool as one grey page; scale it and use astype, or use the suffix .tif")
    if format.name == "AVIF" and pages.max() >= 1 << 12:
        raise ValueError("AVIF holds 12 bits at most; use the suffix .png or .tif")
    _encode(path, pages[..., 0] if channels == 1 else pages, format.name)
    # What the others keep depends on the values: GIF has 256 colours, and animations merge frames that repeat.
    if format.name not in ("PNG", "JPEG") and not _looks_the_same(pages, _as_pages(read(path))):
        path.unlink()
        raise ValueError(f"{format.name} would change its colours, alpha or frames; use the suffix .png or .tif")


def _encode(path: Path, pages: Pixels, name: str) -> None:
    codecs, first, is_deep = _library("imagecodecs"), pages[0], pages.dtype == numpy.uint16
    if name == "PNG" and len(pages) > 1:
        path.write_bytes(codecs.apng_encode(pages if pages.ndim == 4 else pages[..., None]))
    elif name == "PNG" and is_deep:
        path.write_bytes(codecs.png_encode(first))
    elif name == "JPEG2000":
        container = "jp2" if path.suffix.lower() in (".jp2", ".jpf", ".jpx") else "j2k"
        path.write_bytes(codecs.jpeg2k_encode(first, codecformat=container, reversible=True, planar=False))
    elif name == "AVIF":
        path.write_bytes(codecs.avif_encode(first, level=100, bitspersample=12 if is_deep else 8, numthreads=1))
    elif name == "BMP" and first.shape[2:] == (4,):
        path.write_bytes(codecs.bmp_encode(first))  # whose header declares the alpha, as Pillow's does not
    elif name == "PPM" and is_deep:
        _library("netpbmfile").imwrite(path, first, magicnumber="P6" if first.ndim == 3 else "P5", maxval=65535)
    else:
        image, *others = map(_library("PIL.Image").fromarray, pages)
        options = {"lossless": True, "exact": True} if name == "WEBP" else {}
        image.save(path, name, save_all=bool(others), append_images=others, **options)


def _looks_the_same(pages: Pixels, found: Pixels) -> bool:
    """Grey may come back as RGB, and alpha that hides nothing may come or go."""

    def rgba(pixels: Pixels) -> Pixels:
        pixels = pixels * numpy.uint8(255) if pixels.dtype == bool else pixels
        if pixels.shape[-1] in (1, 3):
            pixels = numpy.insert(pixels, pixels.shape[-1], 255, -1)
        return pixels[..., [0, 0, 0, 1]] if pixels.shape[-1] == 2 else pixels

    if pages.shape == found.shape and pages.dtype == found.dtype:
        return numpy.array_equal(pages, found, equal_nan=True)
    return numpy.array_equal(rgba(pages), rgba(found))
