"""`viz.graph`, `viz.plan` and `to_networkx`, and what a report says of kernels."""

import inspect
import itertools
import re
import sys
from xml.etree import ElementTree

import graphviz
import networkx
import numpy as np
import pygraphviz
import pytest
from hardware import device_named
from support import AWKWARD_TEXT, counting, layout_by, normal, sample

import lazyarr as la
from lazyarr import nn, viz
from lazyarr.viz import costs, loops
from lazyarr.viz.outline import Outline

pytestmark = pytest.mark.kernels


def texts(picture):
    root = ElementTree.fromstring(picture.pipe("svg"))
    return [each.text.replace("\xa0", " ") for each in root.iter("{http://www.w3.org/2000/svg}text")]


def names(*arrays):
    return [name for _, name in viz.to_networkx(*arrays).nodes("name")]


def test_a_call_is_one_node_with_its_line_whatever_it_records():
    x = la.array(sample((64, 10))).named("x")
    scale = la.exp(x[0]).eval()
    y, line = nn.softmax(x * scale - 2).named("chances"), inspect.currentframe().f_lineno
    with counting() as counts:
        graph, picture = viz.to_networkx(y), viz.graph(y)
    assert not y.evaluated and not counts.kernels_launched and not counts.kernels_compiled
    found = {each["name"]: each for _, each in graph.nodes(data=True)}
    assert {name: each["role"] for name, each in found.items()} == {
        "input": "input",
        "exp": "stored",
        **dict.fromkeys(["multiply", "subtract", "softmax"], "operation"),
    }
    wanted = {"label": "chances", "shape": (64, 10), "dtype": "float64", "output": True, "file": __file__, "line": line}
    assert wanted.items() <= found["softmax"].items()
    assert sorted(nbytes for *_, nbytes in graph.edges(data="nbytes")) == [80, 5120, 5120, 5120]
    assert isinstance(picture, graphviz.Digraph)
    assert {"x", "softmax", "chances", "subtract(·, 2.0)", "float64[64, 10]"} <= set(texts(picture))
    looks = {line.partition("</TABLE>>")[2].partition("tooltip")[0] for line in picture.body if "TABLE" in line}
    assert len({re.sub(r"\w*color=\S+", "", look) for look in looks}) == 4


@pytest.mark.parametrize("traced", [False, True])
def test_calls_in_a_loop_stay_apart_and_a_debugger_still_hears(traced):
    def tracer(frame, event, arg):
        events[event] += frame.f_code.co_name == "softmax"
        return tracer

    x, events, before = (
        la.array(sample((4, 4))),
        dict.fromkeys(["call", "line", "return", "exception"], 0),
        sys.gettrace(),
    )
    sys.settrace(tracer if traced else before)
    try:
        for _ in range(3):
            x = nn.softmax(x)
    finally:
        sys.settrace(before)
    assert names(x.std(0)) == ["input", *["softmax"] * 3, "std"]
    # The recipe runs for the first call and for the template, each time inside two wrappers of the same name.
    assert events["call"] == events["return"] == 6 * traced


def test_a_derivative_goes_by_its_operation_and_the_graph_has_no_cycle():
    def loss(w):
        return la.tanh(w @ w).sum()

    gradient = la.grad(lambda w: la.grad(loss)(w * 2).sum())(la.array(normal((4, 4))) + 1)
    graph = viz.to_networkx(gradient)
    assert networkx.is_directed_acyclic_graph(graph)
    lines = {each["name"]: each["line"] for _, each in graph.nodes(data=True)}
    assert lines["grad(tanh)"] == lines["grad(grad(tanh))"] == lines["tanh"] == loss.__code__.co_firstlineno + 1


def test_every_output_has_a_node_with_its_own_shape():
    x, w = la.array(sample((5, 4))), la.array(sample((4, 3)))
    y = x * 2
    for arrays in (la.grad(lambda x, w: (x @ w).sum(), (0, 1))(x, w), (y, y[:1], y.T), la.modf(x), (x[1], x)):
        found = [each["shape"] for _, each in viz.to_networkx(arrays).nodes(data=True) if each["output"]]
        assert sorted(found) == sorted(each.shape for each in arrays)


def test_fallbacks_and_vectorized_functions_have_their_names():
    x = la.unwrap(la.array(sample(50)))
    assert names(la.vectorize(lambda v: v * 2)(x)) == ["unwrap (fallback)", "vectorize"]


def test_a_value_that_was_not_asked_for_is_no_result():
    e = la.exp(la.arange(99.0))
    float(e.sum())
    assert "kept, since" in str(la.plan(e.max())) and " ".join(texts(viz.plan(e.max()))).count("a result") == 1


def test_the_critical_path_is_the_most_expensive_chain_and_not_the_longest():
    x = la.array(sample((200, 200)))
    graph = viz.to_networkx(abs(abs(abs(x))) + x @ x)
    assert [graph.nodes[node]["name"] for node in graph.graph["critical_path"]] == ["input", "matmul", "add"]
    graph = viz.to_networkx(la.exp(x) + la.linalg.det(x))
    assert [graph.nodes[node]["name"] for node in graph.graph["critical_path"]] == ["input", "det", "add"]


def test_a_plan_has_a_cluster_for_each_step_with_bytes_reasons_and_buffers():
    x = la.array(sample((256, 256)), device=device_named("grid"))
    y = la.cumsum(la.sort(la.exp(x[:128]) + 1, 0) * 2)
    plan, picture = la.plan(y), viz.plan(y)
    assert {step.kind for step in plan.steps} == {"kernel", "host", "transfer"}
    assert len(pygraphviz.AGraph(picture.source).subgraphs()) == len(plan.steps)
    shown = " ".join(texts(picture))
    for number, step in enumerate(plan.steps, 1):
        assert f"{number} · {step.kind}" in shown
        assert all(reason in shown for reason in step.outputs.values())
    assert "256.0 KiB" in shown and not y.evaluated
    a = la.array(sample((64, 64)))
    shown = " ".join(texts(viz.plan(la.exp((a @ a) @ a @ a))))
    assert "1 · library" in shown and "buffer 1, reused after t1" in shown and "buffer 1, in place over t3" in shown


def test_bytes_moved_count_what_is_touched():
    x, n = la.array(sample((100, 100))), 8 * 100
    y = la.exp(x[:10]) * x[50] + 1
    plan = la.plan(y)
    assert Outline(plan, None).moved([1]) == 11 * n + 10 * n
    assert costs.eager_traffic(plan.program.instructions) == (10 + 10) * n + (10 + 1 + 10) * n + (10 + 10) * n


def written(xp, x):
    y = x * 2
    y[1:3, ::2] = y[2:4, ::2] - 1
    return y


KERNELS = {
    "softmax": lambda xp, x: (e := xp.exp(x - x.max(-1, keepdims=True))) / e.sum(-1, keepdims=True),
    "stencil": lambda xp, x: x[2:, 1:] - (x[:-2, :-1] - x[1:-1, 1:]) / (2 * (x[::-1][2:, 1:] + 9)),
    "columns": lambda xp, x: x.T.std(1) + x.argmax(0) + (x > 0).any(0),
    "gather": lambda xp, x: xp.roll(x, 2, 1).astype("float32") * xp.arange(7),
    "write": written,
    "pool": lambda xp, x: nn.max_pool(la.array(x)[None, ..., None], 3, stride=2, padding=1),
}


@pytest.mark.parametrize("name", KERNELS)
def test_a_kernels_loops_are_python_that_computes_its_result(name):
    class Padded:
        def __init__(self, array, value):
            self.array, self.value = array, value

        def __getitem__(self, key):
            return (
                self.array[key] if all(0 <= i < n for i, n in zip(key, self.array.shape, strict=True)) else self.value
            )

    data = normal((6, 7))
    y = KERNELS[name](la, la.array(data))
    outline = Outline(la.plan(y), None)
    scope = {**vars(np), "parallel": range, "range": range, "padded": Padded, "x1": data}
    for step in outline.plan.steps:
        for value in step.outputs:
            _, shape, dtype, args = outline.plan.program.instructions[value]
            is_written = name == "write" and args[0] in step.inputs
            scope[outline.names[value]] = scope[outline.names[args[0]]].copy() if is_written else np.zeros(shape, dtype)
        text = loops.as_python(outline, step.work)
        scope |= {row: {} for row in re.findall(r"row\d*", text)}
        scope["staged"] = np.zeros(99)
        exec(text, scope)
        for copy in step.memory.copies_after:
            target, window = scope[outline.names[copy.target.value]], copy.target.window
            for number, index in enumerate(itertools.product(*map(range, window.shape))):
                target.flat[window.offset + np.dot(index, window.strides)] = scope["staged"][number]
    np.testing.assert_allclose(scope["y1"].reshape(y.shape), np.asarray(KERNELS[name](np, data)), rtol=1e-6)


def wide(count):
    parts = [la.array(sample(8, seed=seed % 3)) for seed in range(count)]
    return [la.sort(la.exp(part) * 2) for part in parts]


@pytest.mark.slow
def test_what_repeats_or_lies_side_by_side_is_folded():
    x = la.array(sample((8, 8)))
    for _ in range(100):
        x = la.tanh(x @ x)
    for arrays, count in [(x, 100), (wide(2000), 2000)]:
        for picture in (viz.graph(arrays), viz.plan(arrays)):
            assert len(pygraphviz.AGraph(picture.source)) < 12
            assert any(re.search(rf"× {count}\b|× {count - 1}\b", text) for text in texts(picture))
    assert len(pygraphviz.AGraph(viz.graph(x, max_nodes=None).source)) == len(viz.to_networkx(x)) == 201


def test_a_graph_in_which_nothing_repeats_is_drawn_in_runs():
    scope = {"v0": la.array(sample(8)), "la": la}
    exec("\n".join(f"v{n} = la.sin(v{n - 1}) + v{n // 2}" for n in range(1, 200)), scope)
    for picture in (viz.graph(scope["v199"]), viz.plan(scope["v199"])):
        assert 5 < len(pygraphviz.AGraph(picture.source)) <= 100


@pytest.mark.parametrize("layout", ["dot", "pygraphviz"])
@pytest.mark.parametrize("text", AWKWARD_TEXT)
def test_users_text_stays_text(text, layout, monkeypatch, tmp_path):
    layout_by(layout, monkeypatch)
    (file := tmp_path / (text.replace("/", "") + ".py")).write_text(f"y = (x + 1).named({text!r})  # {text}", "utf-8")
    exec(compile(file.read_text("utf-8"), str(file), "exec"), scope := {"x": la.array(sample(8))})
    for picture in (viz.graph(scope["y"]), viz.plan(scope["y"])):
        shown = "\n".join(texts(picture)).replace("\u2060", "")
        assert text in shown and f"{file.name}:1" in shown
        links = ElementTree.fromstring(picture.pipe("svg")).iter("{http://www.w3.org/2000/svg}a")
        tips = [link.get("{http://www.w3.org/1999/xlink}title", "").replace("\u2060", "") for link in links]
        assert any(tip.replace("\xa0", " ").endswith(f"# {text}") for tip in tips)


def test_control_characters_are_shown_as_escapes():
    assert r"a\n\x00\ud800" in texts(viz.graph(la.array(sample(3)).named("a\n\0\ud800")))


@pytest.mark.parametrize("layout", ["dot", "pygraphviz"])
def test_svg_and_png_files_are_written_with_either_layout(layout, monkeypatch, tmp_path):
    layout_by(layout, monkeypatch)
    picture = viz.plan(la.exp(la.arange(9.0)))
    assert picture.render(tmp_path / "a", format="png", cleanup=True) == str(tmp_path / "a.png")
    assert picture.render(outfile=tmp_path / "b.svg") == str(tmp_path / "b.svg")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.png", "b.gv", "b.svg"]
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    assert "exp" in (tmp_path / "b.svg").read_text() and "<svg" in picture._repr_mimebundle_()["image/svg+xml"]


def test_with_no_layout_the_error_says_what_to_install(monkeypatch, tmp_path):
    layout_by("pygraphviz", monkeypatch)
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    y = la.exp(la.arange(9.0))
    assert "exp" in viz.graph(y).source
    for draw in (lambda: viz.graph(y).pipe("svg"), lambda: viz.report(y, path=tmp_path / "a.html", profile=True)):
        with pytest.raises(ImportError, match="pip install 'pygraphviz"):
            draw()
    assert not y.evaluated and not list(tmp_path.iterdir())


def test_stored_empty_and_wrong_arguments(tmp_path):
    for x in (la.array(sample(3)), la.zeros((0, 3)), la.array(2.0)):
        assert "Nothing to compute" in texts(viz.plan(x))
        assert len(viz.to_networkx(x)) == bool(x.size)
        assert "Nothing to compute" in viz.report(x, path=tmp_path / "a.html", profile=True).read_text()
    with pytest.raises(TypeError, match=r"viz\.graph: takes lazy arrays.* not numpy\.ndarray"):
        viz.graph(np.ones(3))
    with pytest.raises(ValueError, match="max_steps"):
        viz.plan(x, max_steps=0)
    with pytest.raises(FileNotFoundError, match="nowhere"):
        viz.report(x, path=tmp_path / "nowhere" / "a.html")
