"""The short-time Fourier transform and its inverse, with PyTorch's arguments."""

from __future__ import annotations

import numpy

from lazyarr import fft
from lazyarr.graph import arguments
from lazyarr.graph.array import Array, ArrayLike
from lazyarr.graph.conversion import asarray
from lazyarr.graph.evaluation import to_show
from lazyarr.graph.recording import view
from lazyarr.ops.creation import ones, zeros
from lazyarr.ops.indexing import add_into
from lazyarr.ops.joining import stack
from lazyarr.ops.manipulation import pad
from lazyarr.ops.mathematical import imag, real
from lazyarr.scheduler.operations import DType, part_dtype
from lazyarr.scheduler.window import Window

__all__ = ["istft", "stft"]
__dir__ = __all__.copy

PAD_MODES = {"reflect": "reflect", "constant": "constant", "replicate": "edge", "circular": "wrap"}
LEAST_OVERLAP = 1e-11


def stft(
    x: ArrayLike,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: ArrayLike = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
) -> Array:
    """The short-time Fourier transform of `x[..., time]`, as a complex array `[..., frequency, frame]`.

    - `n_fft`: the samples in a frame.
    - `hop_length`: those from one frame to the next; by default `n_fft // 4`.
    - `window`, `win_length`: the weights, and their number, which is by default `n_fft`. They lie in the middle of the
      frame, and are by default ones.
    - `center`: whether to pad both ends by `n_fft // 2`, in the `pad_mode` "reflect", "constant", "replicate" or
      "circular".
    - `normalized`: whether to divide by `sqrt(n_fft)`.
    - `onesided`: whether to give only `n_fft // 2 + 1` frequencies; by default so for a real signal and window.
    - `return_complex`: if False, the result is real, with a last axis for the two parts.
    """
    signal = asarray(x)
    signal = signal if signal.dtype.kind in "fc" else signal.astype(float)
    n_fft, hop, weights = _framing("stft", n_fft, hop_length, win_length, window, signal.dtype)
    if pad_mode not in PAD_MODES:
        raise ValueError(f"stft: pad_mode must be one of {', '.join(PAD_MODES)}, not {pad_mode!r}")
    margin = n_fft // 2 if center else 0
    if (
        not signal.ndim
        or signal.shape[-1] + 2 * margin < n_fft
        or (pad_mode == "reflect" and signal.shape[-1] <= margin)
    ):
        raise ValueError(f"stft: a signal of shape {signal.shape} is too short for n_fft={n_fft}")
    if margin:
        signal = pad(signal, [(0, 0)] * (signal.ndim - 1) + [(margin, margin)], PAD_MODES[pad_mode])
    frames = view(signal, _frames(signal._layout, 1 + (signal.shape[-1] - n_fft) // hop, n_fft, hop)) * weights
    is_complex = frames.dtype.kind == "c"
    if onesided and is_complex:
        raise ValueError("stft: a complex signal or window has no one-sided transform")
    transform = fft.fft if is_complex or onesided is False else fft.rfft
    spectrum = transform(frames, norm="ortho" if normalized else None).mT
    return stack([real(spectrum), imag(spectrum)], -1) if return_complex is False else spectrum


def istft(
    x: ArrayLike,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: ArrayLike = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: int | None = None,
    return_complex: bool = False,
) -> Array:
    """The signal `[..., time]` whose `stft` with these options is nearest to `x[..., frequency, frame]`.

    It is cut or padded to `length`, and is real unless `return_complex`. The window is evaluated at the call, and one
    that leaves samples with no weight raises `ValueError`.
    """
    spectrum = asarray(x)
    if spectrum.dtype.kind != "c":
        raise TypeError(f"istft: the spectrum must be complex, not {spectrum.dtype}")
    n_fft, hop, weights = _framing("istft", n_fft, hop_length, win_length, window, spectrum.dtype)
    if spectrum.ndim < 2 or not spectrum.shape[-1]:
        raise ValueError(f"istft: a spectrum is [..., frequency, frame], with a frame or more, not {spectrum.shape}")
    *batch, bins, count = spectrum.shape
    onesided = bins != n_fft if onesided is None else onesided
    if bins != (n_fft // 2 + 1 if onesided else n_fft):
        raise ValueError(f"istft: n_fft={n_fft} with onesided={onesided} does not give {bins} frequencies")
    if return_complex and onesided:
        raise ValueError("istft: a one-sided spectrum is that of a real signal")
    if weights.dtype.kind == "c" and not return_complex:
        raise ValueError("istft: a complex window needs return_complex=True")
    total, start = n_fft + hop * (count - 1), n_fft // 2 if center else 0
    wanted = total - 2 * start if length is None else arguments.shape("istft", length)[0]
    kept = slice(start, start + wanted)
    if not _can_be_inverted(weights, count, hop, kept):
        raise ValueError(f"istft: at a hop of {hop}, this window leaves samples with no weight, and cannot be inverted")
    inverse = fft.ifft if return_complex else fft.irfft
    frames = inverse(spectrum.mT, n_fft, norm="ortho" if normalized else None) * weights
    signal = _overlap_added(frames, count, hop)[..., kept] / _overlap_added(weights * weights, count, hop)[kept]
    return (
        pad(signal, [(0, 0)] * len(batch) + [(0, wanted - signal.shape[-1])]) if wanted > signal.shape[-1] else signal
    )


def _framing(
    name: str, n_fft: int, hop_length: int | None, win_length: int | None, window: ArrayLike, dtype: DType
) -> tuple[int, int, Array]:
    """`n_fft` and the hop as Python's integers, and the window in the middle of `n_fft` samples."""
    size = arguments.integer(name, "n_fft", n_fft)
    hop = size // 4 if hop_length is None else arguments.integer(name, "hop_length", hop_length)
    width = size if win_length is None else arguments.integer(name, "win_length", win_length)
    if hop < 1 or not 0 < width <= size:
        raise ValueError(f"{name}: needs hop_length > 0 and 0 < win_length <= n_fft, not {hop}, {width} and {size}")
    weights = ones(width, part_dtype(dtype)) if window is None else asarray(window)
    if weights.shape != (width,):
        raise ValueError(f"{name}: the window has shape {weights.shape}, but win_length is {width}")
    before = (size - width) // 2
    return size, hop, pad(weights, (before, size - width - before)) if width < size else weights


def _frames(signal: Window, count: int, size: int, hop: int) -> Window:
    step = signal.strides[-1]
    return Window((*signal.shape[:-1], count, size), (*signal.strides[:-1], hop * step, step), signal.offset)


def _overlap_added(frames: Array, count: int, hop: int) -> Array:
    size = frames.shape[-1]
    signal = zeros((*frames.shape[:-2], size + hop * (count - 1)), frames.dtype)
    add_into(signal, _frames(signal._layout, count, size, hop), frames)
    return signal


def _can_be_inverted(weights: Array, count: int, hop: int, kept: slice) -> bool:
    """Between its ends the sum of squared weights repeats, so a few frames tell."""
    squares = to_show(weights) ** 2
    few = min(count, 2 * -(-len(squares) // hop) + 2)
    sums = numpy.zeros(len(squares) + hop * (few - 1), squares.dtype)
    for start in range(0, few * hop, hop):
        sums[start : start + len(squares)] += squares
    stop = max(kept.stop - hop * (count - few), min(kept.stop, len(sums) - len(squares)))
    return bool(numpy.all(abs(sums[kept.start : stop]) > LEAST_OVERLAP))
