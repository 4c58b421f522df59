"""libtorch's operations, and their derivatives, against PyTorch. `make test` runs these once it is installed."""

import os
from functools import partial

import numpy as np
import pytest
import resnet
import scipy.sparse
import skimage.data
from support import FLOATS, assert_same, counting, kinds, normal, peak_bytes, sample

import lazyarr as la

pytestmark = pytest.mark.also_kernels

torch = __import__("torch") if os.environ.get("CI") else pytest.importorskip("torch")
F = torch.nn.functional


def compare(mine, theirs, *arrays, rtol=1e-12):
    """Values, and cotangents for a random one of the result."""
    tensors = [torch.tensor(x, requires_grad=True) for x in arrays]
    wanted, (got, pull) = theirs(*tensors), la.vjp(mine, *arrays)
    g = normal(got.shape, got.dtype, seed=7)
    assert_same(got, wanted.detach().resolve_conj().numpy(), rtol)
    for found, want in zip(pull(g), torch.autograd.grad(wanted, tensors, torch.tensor(g)), strict=True):
        assert_same(found, want.resolve_conj().numpy(), rtol)


ACTIVATIONS = {
    **{name: (getattr(la.nn, name), getattr(F, name)) for name in "relu relu6 rrelu gelu hardshrink selu celu".split()},  # noqa: SIM905
    **{name: (getattr(la.nn, name), getattr(F, name)) for name in ("silu", "mish", "sigmoid", "softsign")},
    "softplus": (la.nn.softplus, lambda x: F.softplus(x, threshold=50)),
    "gelu tanh": (lambda x: la.nn.gelu(x, "tanh"), lambda x: F.gelu(x, approximate="tanh")),
    "options": (lambda x: la.nn.celu(x, 2.0) + la.nn.hardshrink(x, 1), lambda x: F.celu(x, 2.0) + F.hardshrink(x, 1)),
    "logit": (lambda x: la.nn.logit(x / 9, eps=0.01), lambda x: torch.logit(x / 9, 0.01)),
    "softmax": (lambda x: la.nn.softmax(x) + la.nn.softmax(x, 0), lambda x: x.softmax(-1) + x.softmax(0)),
    "log_softmax": (lambda x: la.nn.log_softmax(x, axis=1), lambda x: x.log_softmax(1)),
    "prelu": (
        lambda x: la.nn.prelu(x, x[0, :, 0]) + la.nn.prelu(x, x[0, :1, 1]),
        lambda x: F.prelu(x, x[0, :, 0]) + F.prelu(x, x[0, :1, 1]),
    ),
    "sat01": (la.nn.sat01, lambda x: F.hardtanh(x, 0.0, 1.0)),
    "special": (
        lambda x: la.sinc(x) + la.erf(x) * la.erfc(x) + la.rsqrt(x * x + 1) + la.fma(x, x, x) / 99,
        lambda x: x.sinc() + x.erf() * x.erfc() + (x * x + 1).rsqrt() + (x * x + x) / 99,
    ),
    "turns": (lambda x: la.sinpi(x / 99) + la.cospi(x / 99), lambda x: (x * np.pi / 99).sin() + (x * np.pi / 99).cos()),
    "corners": (
        lambda x: abs(x) + la.maximum(x, 1) + x.max(-1, keepdims=True) + la.hypot(x, 3) + la.std(x, correction=1),
        lambda x: abs(x) + x.maximum(x.new_ones(())) + x.amax(-1, True) + x.hypot(x.new_tensor(3)) + x.std(),
    ),
}


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations_and_their_derivatives(name, dtype, any_kernels):
    x = normal((2, 3, 20), dtype) * 3
    x[1, 1, :9] = 0, 0.5, -0.5, 1, 6, 30, 30, -30, -0.0
    with counting() as counts:
        compare(*ACTIVATIONS[name], x, rtol=2e-5 if dtype == "float32" else 1e-12)
    assert not counts.host_steps


@pytest.mark.parametrize("name", ["sigmoid", "softplus", "silu", "mish", "gelu", "gelu tanh", "softmax", "turns"])
def test_second_derivatives(name, default_mode):
    mine, theirs = ACTIVATIONS[name]

    def slope(x):
        return torch.autograd.grad((theirs(x) ** 2).sum(), x, create_graph=True)[0]

    compare(la.grad(lambda x: (mine(x) ** 2).sum()), slope, np.array([[0, 1, -2.5], [-0.0, 0.1, 9]]), rtol=1e-10)


@pytest.mark.parametrize("dtype", ["float16", *FLOATS])
@pytest.mark.parametrize(
    "name", ["sigmoid", "softplus", "softsign", "silu", "mish", "gelu", "gelu tanh", "celu", "relu"]
)
def test_nothing_overflows_and_nan_stays(name, dtype):
    function, top = ACTIVATIONS[name][0], np.finfo(dtype).max
    x = np.array([top, -top, 1000, -1000, np.nan], dtype)
    value, slope = function(x).numpy(), la.grad(lambda x: function(x).astype(float).sum())(x).numpy()
    assert value.dtype == dtype
    assert np.isfinite([value[:4], slope[:4]]).all()
    assert np.isnan(value[4])


def test_an_activation_and_its_derivative_are_one_kernel():
    x, g = la.array(normal((50, 60))), la.array(normal((50, 60), seed=1))
    for name in ("gelu", "silu", "mish", "hardshrink", "softmax", "log_softmax"):
        value, pull = la.vjp(getattr(la.nn, name), x)
        assert kinds(value) == kinds(*pull(g)) == ["kernel"]


def test_random_slopes_and_weights():
    slopes = la.nn.rrelu(-la.ones(9000, "float32"), training=True, rng=la.random.default_rng(0)).numpy()
    assert (slopes.dtype, slopes.min(), slopes.max()) == (
        "float32",
        pytest.approx(-1 / 3, 1e-2),
        pytest.approx(-1 / 8, 1e-2),
    )
    weights = la.nn.init_uniform((4, 25, 90), la.random.default_rng(0)).numpy()
    assert (weights.dtype, weights.min(), weights.max()) == (
        "float32",
        pytest.approx(-0.1, 1e-2),
        pytest.approx(0.1, 1e-2),
    )


@pytest.mark.parametrize(
    "call",
    [
        "xp.slice_scatter(x, y[:, :2], 1, 1, 5, 2)",
        "xp.slice_scatter(x, y[:1], start=-1)",
        "xp.select_scatter(x, y[:, 0], 1, -2)",
        "xp.diagonal_scatter(x, y[0, :3], 2)",
        "xp.diagonal_scatter(x, y[0, :3], 1, 1, 0)",
    ],
)
def test_scatters(call, any_mode):
    compare(*(eval(f"lambda x, y: {call}", {"xp": xp}) for xp in (la, torch)), normal((4, 5)), normal((4, 5), seed=1))


def test_a_strided_scatter(any_mode):
    """PyTorch's own derivative of this keeps the part of `x` that is overwritten, and drops the rest."""

    def by_assignment(x, y):
        copy = x.clone()
        copy.as_strided((3, 2), (2, 3), 4).copy_(y)
        assert copy.equal(torch.as_strided_scatter(x, y, (3, 2), (2, 3), 4))
        return copy

    compare(lambda x, y: la.as_strided_scatter(x, y, (3, 2), (2, 3), 4), by_assignment, normal((4, 5)), normal((3, 2)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("la.as_strided_scatter(x, x[:2, :2], (2, 2), (1, 1))", "twice"),
        ("la.as_strided_scatter(x, x[:2, :2], (2, 2), (5, 1), 14)", "20 elements"),
        ("la.slice_scatter(x, x[:1], 0, 0, 2)", r"\(1, 5\).*\(2, 5\)"),
        ("la.split_sizes(x, [1, 2])", "add up to 3, not to 4"),
        ("la.interleave(x, x.T)", "differ"),
        ("la.nn.prelu(x, [1, 2])", "axis 1"),
        ("la.nn.gelu(x, 'fast')", "'fast'"),
        ("la.signal.stft(x, 16)", "too short"),
        ("la.signal.istft(la.ones((9, 5), complex), 16, 16, window=np.hanning(16))", "cannot be inverted"),
        ("la.signal.istft(la.ones((9, 50), complex), 16, 9, 8)", "cannot be inverted"),
        ("la.sparse.smm(scipy.sparse.eye(3), x)", "not aligned"),
        ("la.sparse.smm(scipy.sparse.eye(3), x, sparse=True)", r"shapes \(3, 3\) and .* not aligned"),
        ("la.sparse.smm(scipy.sparse.eye(3), la.eye(3), sparse=True, out=x)", "cannot be written to out"),
        ("la.sparse.sspaddmm(*[scipy.sparse.eye(3)] * 2, la.eye(3), [1, 2, 3], sparse=True)", "must be numbers"),
        ("la.sparse.sspaddmm(*[scipy.sparse.eye(3)] * 2, la.eye(3), [1, 2, 3])", "must be numbers"),
        ("la.sparse.sspaddmm(*[scipy.sparse.eye(3)] * 2, la.ones((3, 2)), sparse=True)", "input has shape"),
    ],
)
def test_mistakes_raise_at_the_call(call, message):
    with pytest.raises(ValueError, match=message):
        eval(call, globals(), {"x": la.ones((4, 5))})


def test_cutting_weaving_and_ranges(any_mode):
    x = normal((7, 4))
    for sizes, axis in ((3, 0), ([1, 0, 3], 1), (9, -1)):
        for got, want in zip(la.split_sizes(x, sizes, axis), torch.tensor(x).split(sizes, axis), strict=True):
            assert_same(got, want.numpy())
    assert_same(la.interleave(*la.deinterleave(x)), x)
    assert_same(la.interleave(x, -x, 0)[1::2], -x)
    assert_same(la.offsets((2, 3)), np.arange(6).reshape(2, 3))
    assert [la.arange(*args, endpoint=True).tolist() for args in [(1, 4), (0, 1, 0.5), (5, 0, -2), (0,)]] == [
        [1, 2, 3, 4], [0, 0.5, 1], [5, 3, 1], [0]
    ]  # fmt: skip


@pytest.mark.filterwarnings("ignore:A window was not provided", "ignore:The length of signal")
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"hop_length": 5, "win_length": 11, "normalized": True},
        {"hop_length": 3, "center": False, "onesided": False},
        {"pad_mode": "constant", "length": 70},
        {"pad_mode": "circular", "length": 50, "n_fft": 15},
    ],
    ids=str,
)
def test_stft_and_back(options, dtype, default_mode):
    options = {"n_fft": 16} | options
    forward = {key: options[key] for key in options.keys() - {"length"}} | {"return_complex": True}
    back = {key: options[key] for key in options.keys() - {"pad_mode"}} | {"return_complex": dtype == "complex128"}
    x, window = normal((2, 61), dtype), np.hamming(options.get("win_length", options["n_fft"]))
    compare(*(lambda x, w, f=f: f(x, window=w, **forward) for f in (la.signal.stft, torch.stft)), x, window, rtol=1e-10)
    spectrum = normal(la.signal.stft(x, **forward).shape, "complex128")
    compare(
        *(lambda z, w, f=f: f(z, window=w, **back) for f in (la.signal.istft, torch.istft)),
        spectrum,
        window,
        rtol=1e-10,
    )


def test_stft_on_each_device(any_mode):
    x, window = normal((2, 3, 200), "float32"), np.hanning(33)[:-1].astype("float32")
    spectrum = la.signal.stft(x, 32, window=window)
    assert (spectrum.shape, spectrum.dtype, spectrum.evaluated) == ((2, 3, 17, 26), "complex64", False)
    assert_same(la.signal.istft(spectrum, 32, window=window), x, 1e-5)


@pytest.mark.parametrize("form", ["csr", "coo", "csc"])
def test_sparse_products(form, any_mode):
    s, t = (scipy.sparse.random_array(shape, density=0.2, format=form, rng=0) for shape in ((9, 40), (9, 37)))
    dense, tensors = normal((37, 40)).T, [torch.tensor(each.toarray()) for each in (t, s)]
    with counting() as counts:
        compare(lambda x: la.sparse.smm(s, x), lambda x: tensors[1] @ x, dense[:, 0])
        compare(
            lambda x: la.sparse.sspaddmm(t, s, x, 2, -3), lambda x: torch.addmm(*tensors, x, beta=2, alpha=-3), dense
        )
    assert any_mode not in ("compiled", "opencl") or not counts.host_steps


@pytest.mark.parametrize(("beta", "alpha"), [(1, 1), (2, -3)])
def test_sparse_results(beta, alpha, any_mode):
    s, t = (scipy.sparse.random_array(shape, density=0.1, rng=1) for shape in ((30, 7), (30, 5)))
    t = scipy.sparse.coo_array((np.tile(t.data, 2), np.tile(t.coords, 2)), t.shape)  # duplicates add up
    dense = normal((7, 5))
    tensors = [torch.tensor(each.toarray()).to_sparse() for each in (t, s)] + [torch.tensor(dense)]
    with counting() as counts:
        results = la.sparse.smm(s, dense, sparse=True), la.sparse.sspaddmm(t, s, dense, beta, alpha, sparse=True)
    assert any_mode not in ("compiled", "opencl") or (counts.kernels_launched and not counts.host_steps)
    torchs = torch.smm(*tensors[1:]), torch.sspaddmm(*tensors, beta=beta, alpha=alpha)
    scipys = s @ dense, beta * t + alpha * (s @ dense)
    for got, theirs, wanted in zip(results, torchs, scipys, strict=True):
        assert isinstance(got, scipy.sparse.coo_array)
        assert got.nnz < 30 * 5
        np.testing.assert_array_equal(got.coords, theirs.coalesce().indices())  # which are sorted, and distinct
        np.testing.assert_allclose(got.data, theirs.coalesce().values(), 1e-12)
        np.testing.assert_allclose(got.toarray(), wanted, 1e-12)


def test_a_sparse_result_takes_memory_for_its_entries_alone():
    rows, dense, height = np.arange(0, 10**18, 10**15), normal((4, 100)), 10**18 + 1
    s = scipy.sparse.coo_array((normal(1000), (rows, np.arange(1000) % 4)), (height, 4))
    t = scipy.sparse.coo_array(([1.0, 2.0], ([10**15, 10**18], [7, 99])), (height, 100))
    total = la.sparse.sspaddmm(t, s, dense, sparse=True)
    wanted = s.data[:, None] * dense[s.col]
    wanted[1, 7] += 1
    assert total.shape == t.shape
    np.testing.assert_array_equal(total.coords, [[*rows.repeat(100), 10**18], [*np.arange(100_000) % 100, 99]])
    np.testing.assert_allclose(total.data, [*wanted.flat, 2], 1e-14)
    assert peak_bytes(lambda: la.sparse.sspaddmm(t, s, dense, sparse=True)) < 3 * 24 * total.nnz


def test_corners_of_sparse_results():
    s, nothing = scipy.sparse.csr_matrix([[0, 2], [0, 0]]), scipy.sparse.csr_array((2, 2), dtype="float32")
    dense, nans = np.array([[1, 2], [3, 4]]), scipy.sparse.eye_array(2) * np.nan
    vector = la.sparse.smm(s, dense[0], sparse=True)
    assert (vector.toarray().tolist(), vector.dtype, vector.nnz) == ([4, 0], "int64", 1)
    assert la.sparse.smm(nothing, dense, sparse=True).nnz == la.sparse.smm(s, dense[:, :0], sparse=True).nnz == 0
    assert la.sparse.sspaddmm(s, nothing, dense, 0.5, sparse=True).toarray().tolist() == [[0, 1], [0, 0]]
    ignoring = la.sparse.sspaddmm(nans, s, dense, 0, sparse=True)
    ignoring.data += 1  # it is the caller's own
    assert ignoring.toarray().tolist() == [[7, 9], [0, 0]]
    with pytest.raises(TypeError, match="second factor must be dense"):
        la.sparse.smm(s, s, sparse=True)
    with pytest.raises(TypeError, match="sparse result is SciPy's, and has no derivative"):
        la.grad(lambda x: la.sparse.smm(s, x, sparse=True).sum())(dense * 1.0)


def test_a_sparse_matrix_is_never_made_dense():
    product = la.sparse.smm(scipy.sparse.eye(10**6) * 2, la.array(np.ones((10**6, 3))))
    assert la.plan(product).peak_bytes <= product.nbytes
    assert product.sum() == 6e6


NESTED = {
    "sum": (lambda x: x.sum(-1, keepdims=True), lambda x: x.sum(-1, keepdim=True)),
    "select a row": (lambda x: x[2], lambda x: x.select(0, 2)),
    # PyTorch has the derivative of `select` on the first axis alone, so these go row by row.
    "select a position": (lambda x: x[:, 1], lambda x: torch.stack([row[1] for row in x.unbind()])),
    "select along the last axis": (lambda x: x[..., 1], lambda x: torch.cat([row[:, 1] for row in x.unbind()])),
    "maps": (lambda x: la.nn.gelu(x * x) + la.nn.relu(x), lambda x: F.gelu(x * x) + x.relu()),
}


def compare_nested(mine, theirs, rows):
    """As `compare`, with the rows of a nested result end to end."""
    nested = torch.nested.nested_tensor(list(map(torch.tensor, rows)), requires_grad=True)
    wanted, (got, pull) = theirs(nested), la.vjp(mine, la.Ragged.from_rows(rows))
    flat = torch.cat([row.reshape(-1) for row in wanted.unbind()])
    values = got.values if isinstance(got, la.Ragged) else got
    assert_same(values.reshape(-1), flat.detach().numpy(), 1e-12)
    g = normal(values.shape, seed=7)
    (found,) = pull(got.with_values(g) if isinstance(got, la.Ragged) else g)
    (slopes,) = torch.autograd.grad(flat, nested, torch.tensor(g.reshape(-1)))
    for row, want in zip(found, slopes.unbind(), strict=True):
        assert_same(row, want.numpy(), 1e-12)


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.parametrize("name", NESTED)
def test_ragged_batches_and_their_derivatives(name, any_kernels):
    rows = [normal((length, 3), seed=length) for length in (2, 5, 40, 9)]
    compare_nested(*NESTED[name], rows)


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_the_derivative_of_sums_over_the_ragged_axis(any_kernels):
    rows = [normal(length, seed=length) for length in (2, 0, 40, 9, 300)]
    compare_nested(*NESTED["sum"], rows)


def channels_first(function):
    return lambda x, *others: function(x.movedim(-1, 1), *others).movedim(1, -1)


def torch_conv(x, w, **options):
    return channels_first(lambda x: getattr(F, f"conv{w.ndim - 2}d")(x, w.movedim((-1, -2), (0, 1)), **options))(x)


@pytest.mark.parametrize("algorithm", ["auto", "direct", "im2col", "mec"])
@pytest.mark.parametrize(
    ("x", "w", "dtype", "options"),
    [
        ((2, 17, 6), (4, 3, 10), "complex128", {"stride": 3, "padding": 2, "groups": 2}),
        ((2, 9, 8, 5), (3, 2, 5, 7), "float64", {"stride": (2, 1), "padding": (1, 2), "dilation": (1, 3)}),
        ((1, 5, 6, 7, 4), (2, 3, 3, 1, 4), "float64", {"stride": 2, "padding": 1, "groups": 4}),
    ],
)
@pytest.mark.long
def test_convolutions_and_their_derivatives_to_second_order(x, w, dtype, options, algorithm):
    mine, theirs = partial(la.nn.conv, **options, algorithm=algorithm), partial(torch_conv, **options)
    compare(mine, theirs, normal(x, dtype), normal(w, dtype, 1))

    def my_slopes(x, w):
        return la.concatenate(la.grad(lambda x, w: (abs(mine(x, w)) ** 2).sum(), (0, 1))(x, w), axis=None)

    def their_slopes(x, w):
        found = torch.autograd.grad((abs(theirs(x, w)) ** 2).sum(), (x, w), create_graph=True)
        return torch.cat([each.ravel() for each in found])

    compare(my_slopes, their_slopes, normal(x, dtype), normal(w, dtype, 1), rtol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "window", "stride", "padding"),
    [((2, 11, 3), 2, 3, 0), ((2, 9, 8, 20), (3, 2), (2, 1), 1), ((1, 5, 6, 7, 2), 3, 2, 1), ((2, 6, 6, 9), 6, 6, 0)],
)
def test_pooling_and_its_derivatives(shape, window, stride, padding):
    x, rank = sample(shape), len(shape) - 2  # with many ties
    for name, options in ("max_pool", {}), ("avg_pool", {"count_include_pad": False}):
        theirs = partial(getattr(F, f"{name}{rank}d"), kernel_size=window, stride=stride, padding=padding, **options)
        mine = partial(getattr(la.nn, name), window=window, stride=stride, padding=padding)
        compare(mine, channels_first(theirs), x)


@pytest.mark.slow
def test_resnet_with_its_published_weights(default_mode, capsys):
    published = resnet.published_weights()
    network, images = resnet.ResNet18(published), resnet.prepared(skimage.data.chelsea())
    weights = {name: torch.tensor(value) for name, value in published.items()}

    def layer(x, conv, norm, stride, padding):
        statistics = (weights[f"{norm}.{each}"] for each in ("running_mean", "running_var", "weight", "bias"))
        return F.batch_norm(F.conv2d(x, weights[f"{conv}.weight"], None, stride, padding), *statistics)

    x = F.max_pool2d(layer(torch.tensor(images.numpy()).movedim(-1, 1), "conv1", "bn1", 2, 3).relu(), 3, 2, 1)
    for name in (f"layer{stage}.{block}." for stage in "1234" for block in "01"):
        narrows = f"{name}downsample.0.weight" in weights
        y = layer(layer(x, f"{name}conv1", f"{name}bn1", 1 + narrows, 1).relu(), f"{name}conv2", f"{name}bn2", 1, 1)
        x = (y + (layer(x, f"{name}downsample.0", f"{name}downsample.1", 2, 0) if narrows else x)).relu()
    wanted = F.linear(x.mean((2, 3)), weights["fc.weight"], weights["fc.bias"]).numpy()

    logits = network(images)
    assert set(kinds(logits)) == {"kernel"} and 5 * la.plan(logits).peak_bytes <= network.intermediate_bytes
    np.testing.assert_allclose(logits.numpy(), wanted, rtol=0, atol=1e-3)
    resnet.main([])
    assert "Egyptian cat" in capsys.readouterr().out
