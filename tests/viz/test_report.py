"""The report in a headless browser, and arrays and plans in a notebook."""

import inspect
import re

import nbclient
import nbformat
import numpy as np
import pytest
from playwright.sync_api import sync_playwright
from support import AWKWARD_TEXT, counting, layout_by, program, sample

import lazyarr as la
from lazyarr import viz

pytestmark = pytest.mark.kernels


@pytest.fixture(scope="module")
def browser():
    path = program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-background-networking"])


@pytest.fixture
def opened(browser, tmp_path):
    """Writes a report and opens it. No page may complain, or ask for anything."""

    def open_report(*arrays, scheme="light", **options):
        page = context.new_page()
        page.emulate_media(color_scheme=scheme)
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", complaints.append)
        page.on("request", lambda request: request.url == url or complaints.append(request.url))
        viz.report(*arrays, path=tmp_path / "report.html", **options)
        page.goto(url)
        return page

    complaints, url = [], (tmp_path / "report.html").as_uri()
    with browser.new_context(viewport={"width": 1400, "height": 900}, offline=True) as context:
        yield open_report
    assert not complaints


def three_steps():
    x = la.array(sample((300, 200))).named("table")
    centred = la.tanh(x - 1)
    product = centred.T @ x
    return la.sqrt(abs(product) + 2)


def shown(page):
    return page.locator("#details > section:visible").inner_text()


def scale_and_place(page):
    return [
        float(each) for each in re.findall(r"-?[\d.]+", page.locator("#steps svg").evaluate("e => e.style.transform"))
    ]


@pytest.mark.parametrize("layout", ["dot", "pygraphviz"])
def test_a_click_on_a_step_shows_its_source_and_kernel(opened, layout, monkeypatch):
    layout_by(layout, monkeypatch)
    y, first = three_steps(), inspect.getsourcelines(three_steps)[1]
    with counting() as counts:
        page = opened(y)
    assert not y.evaluated and not counts.kernels_compiled and not counts.kernels_launched
    assert "6 operations → 2 kernels" in page.inner_text("header")
    page.click("#steps [data-step='3']")
    for text in (
        f"{first + 4}\treturn la.sqrt(abs(product) + 2)",
        "a result",
        "in place over t2",
        "in parallel(40000)",
    ):
        assert text in shown(page)
    assert "tanh" not in shown(page)
    page.click("#step-3 summary:has-text('OpenCL C')")
    assert "kernel void run" in shown(page)
    for view, part in [("operations", ".node"), ("calls", ".node"), ("steps", ".life")]:
        page.click("#list [data-step='2']")
        assert "centred.T @ x" in shown(page)
        page.click(f"[data-view={view}]")
        page.click("[data-key='0']")
        page.locator(f"{part}[data-step='1']:visible").first.click()
        assert "centred = la.tanh(x - 1)" in shown(page)


def test_pan_zoom_and_search_by_mouse_and_by_keyboard(opened):
    page = opened(three_steps())
    (x, y, scale), box = scale_and_place(page), page.locator("#steps").bounding_box()
    page.mouse.move(box["x"] + 9, box["y"] + 9)
    page.mouse.down()
    page.mouse.move(box["x"] + 49, box["y"] + 29, steps=4)
    page.mouse.up()
    assert scale_and_place(page) == pytest.approx([x + 40, y + 20, scale], abs=0.01)
    page.mouse.wheel(0, -200)
    page.wait_for_timeout(500)
    assert scale_and_place(page)[2] > scale
    for key in ("0", "ArrowRight"):
        page.keyboard.press(key)
    assert scale_and_place(page) == pytest.approx([x - 60, y, scale], abs=0.01)
    page.keyboard.press("+")
    assert scale_and_place(page)[2] == pytest.approx(1.25 * scale)
    for key in ("Tab", "Enter"):  # to the list
        page.keyboard.press(key)
    assert shown(page).startswith("Step 1")
    page.keyboard.press("/")
    page.keyboard.type("SQRT")
    page.keyboard.press("Enter")
    assert (page.inner_text("#found"), page.locator("#steps .missed").count()) == ("1 found", 2)
    assert shown(page).startswith("Step 3")
    page.focus("#list [data-step='3'] button")
    page.keyboard.press("ArrowUp")
    assert shown(page).startswith("Step 2")


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_text_stands_out_in_both_schemes(opened, scheme):
    def brightness(selector, part):
        colour = page.locator(selector).first.evaluate(f"e => getComputedStyle(e).{part}")
        linear = ((np.array(re.findall(r"\d+", colour)[:3], float) / 255 + 0.055) / 1.055) ** 2.4
        return linear @ [0.2126, 0.7152, 0.0722] + 0.05

    page = opened(three_steps(), scheme=scheme)
    assert (brightness("body", "backgroundColor") > 0.5) == (scheme == "light")
    for ink, ground in [
        (("body", "color"), ("body", "backgroundColor")),
        ((".soft", "color"), ("#details", "backgroundColor")),
        (("#steps [data-step='1'] text", "fill"), ("#steps [data-step='1'] path", "fill")),
        (("#steps [data-step='1'] text >> nth=-1", "fill"), ("#steps [data-step='1'] path", "fill")),
    ]:
        low, high = sorted([brightness(*ink), brightness(*ground)])
        assert high / low > 4.5


def test_users_text_stays_text(opened, tmp_path):
    source = "\n".join(f"x = la.sort(x + 1).named({text!r})  # {text}" for text in AWKWARD_TEXT)
    (file := tmp_path / '<b>"$title{}.py').write_text(source, "utf-8")
    exec(compile(source, str(file), "exec"), scope := {"x": la.array(sample(9000)), "la": la})
    page = opened(scope["x"], profile=True, title="</title><script>x()</script>")
    assert page.locator("script").count() == 1
    assert page.title().startswith("</title><script>")
    for line in (*source.splitlines(), file.name):
        assert line in page.text_content("#details")
    assert all(text in page.text_content("#lines") for text in AWKWARD_TEXT[:3])


def test_a_profile_adds_each_steps_time(opened, any_mode):
    y = three_steps()
    count, page = len(la.plan(y).steps), opened(y, profile=True)
    assert y.evaluated
    rows = page.locator("#list tbody tr").all_inner_texts()
    assert len(rows) == count and all(re.search(r"\d (µs|ms|s)\t\d+\.\d", row) for row in rows)
    page.click("[data-view=lines]")
    assert "product = centred.T @ x" in page.inner_text("#lines")


def test_tiny_work_and_work_in_pieces_can_be_profiled(opened, default_mode):
    assert "This work is small" in opened(la.exp(la.arange(9.0)) + 1, profile=True).inner_text("header")
    page = opened(la.from_array(sample((4000, 50))).std(0), profile=True, memory_limit="200KB")
    assert "Pass 1" in page.inner_text("header") and "std(0)" in page.text_content("#lines")


def test_ten_thousand_operations_make_a_small_page(opened, tmp_path):
    parts = [la.array(sample(8)) for _ in range(2000)]
    page = opened([la.sort(la.tanh(part * 2 + 1) - 3) for part in parts])
    assert "10000 operations" in page.inner_text("header") and "× 2000" in page.text_content("#steps")
    assert page.locator("#list tbody tr").count() < 9 and (tmp_path / "report.html").stat().st_size < 500_000


def test_a_notebook_shows_arrays_plans_pictures_and_profiles(tmp_path):
    cells = [
        "import lazyarr as la\ny = (la.exp(la.linspace(0, 1, 9000)) + 1).named('<i>y')\ny",
        "la.plan(y)",
        "la.viz.graph(y)",
        "y.evaluated",
        "with la.profile() as p:\n    top = y.max() * 2\n    la.eval(top, y)\np",
        "y",
        "la.arange(3) * 2",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    nbclient.execute(notebook, cwd=tmp_path, timeout=120)
    pending, plan, graph, evaluated, profile, stored, small = (cell.outputs[-1]["data"] for cell in notebook.cells)
    assert "<b>float64[9000]</b> · &lt;i&gt;y · 70.3 KiB · pending" in pending["text/html"]
    assert "<table>" in plan["text/html"] and "&lt;i&gt;y" in plan["text/html"] and "linspace" in graph["image/svg+xml"]
    assert evaluated["text/plain"] == "False"
    assert "top = y.max() * 2" in profile["text/html"]
    assert "3.71828183" in stored["text/html"] and small["text/plain"] == "Array([0, 2, 4])"
