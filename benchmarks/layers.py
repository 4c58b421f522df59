"""The convolutions that are measured."""

BATCHES = 1, 32

# By kind: the input's space, channels, filters, the kernel's side, and any options.
LAYERS = {
    "1 x 1": [
        ((56, 56), 64, 256, 1, {}),
        ((14, 14), 1024, 256, 1, {}),
        ((28, 28), 144, 24, 1, {}),
        ((7, 7), 320, 1280, 1, {}),
    ],
    "dense": [
        ((56, 56), 64, 64, 3, {}),
        ((7, 7), 512, 512, 3, {}),
        ((32, 32), 16, 16, 3, {}),
        ((28, 28), 32, 48, 5, {}),
        ((64, 64), 64, 3, 3, {}),
    ],
    "strided": [
        ((56, 56), 64, 128, 3, {"stride": 2}),
        ((28, 28), 256, 512, 1, {"stride": 2}),
        ((32, 32), 64, 128, 4, {"stride": 2, "padding": 1}),
    ],
    "dilated": [
        ((33, 33), 128, 128, 3, {"dilation": 6}),
        ((64, 64), 32, 32, 3, {"dilation": 2}),
    ],
    "depthwise": [
        ((112, 112), 32, 32, 3, {"groups": 32}),
        ((56, 56), 144, 144, 3, {"groups": 144, "stride": 2}),
        ((28, 28), 240, 240, 5, {"groups": 240}),
        ((14, 14), 384, 384, 7, {"groups": 384}),
    ],
    "grouped": [
        ((28, 28), 256, 256, 3, {"groups": 32}),
        ((14, 14), 256, 256, 3, {"groups": 4}),
    ],
    "three channels": [
        ((224, 224), 3, 64, 7, {"stride": 2}),
        ((224, 224), 3, 32, 3, {"stride": 2}),
        ((32, 32), 3, 64, 3, {}),
        ((224, 224), 3, 192, 16, {"stride": 16, "padding": 0}),
    ],
    "1-D": [
        ((1024,), 64, 128, 5, {}),
        ((16000,), 1, 64, 10, {"stride": 5, "padding": 0}),
        ((2048,), 64, 64, 3, {"dilation": 8}),
        ((500,), 256, 256, 31, {"groups": 256}),
    ],
    "3-D": [
        ((16, 16, 16), 32, 32, 3, {}),
        ((8, 14, 14), 64, 128, 3, {"stride": 2}),
        ((24, 24, 24), 1, 16, 3, {}),
    ],
}


def geometry(batch, space, channels, filters, taps, options):
    """The shapes of the input, the kernel and the result; and all of the options."""
    same = taps // 2 * options.get("dilation", 1)
    options = {"stride": 1, "padding": same, "dilation": 1, "groups": 1} | options
    stride, padding, dilation, groups = options.values()
    out = [(side + 2 * padding - (taps - 1) * dilation - 1) // stride + 1 for side in space]
    kernel = (*[taps] * len(space), channels // groups, filters)
    return ((batch, *space, channels), kernel, (batch, *out, filters)), options
