"""The report in a headless browser, and arrays and plans in a notebook."""

import inspect
import re
import subprocess
import sys
from contextlib import ExitStack

import nbclient
import nbformat
import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright
from support import AWKWARD_TEXT, counting, layout_by, program, sample

import lazyarr as la
from lazyarr import nn, viz

pytestmark = pytest.mark.kernels

SCREENS = {
    "desktop": {"viewport": {"width": 1280, "height": 800}},
    "phone": {"viewport": {"width": 375, "height": 667}, "has_touch": True, "is_mobile": True},
}
on_both_screens = pytest.mark.parametrize("screen", SCREENS)


@pytest.fixture(scope="module")
def browser():
    path = program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-background-networking"])


@pytest.fixture
def visit(browser):
    """Opens a file. No page may complain, ask for anything, or be wider than its screen."""

    def open_file(path, screen="desktop", scheme="light"):
        page, url = stack.enter_context(browser.new_context(**SCREENS[screen], offline=True)).new_page(), path.as_uri()
        page.emulate_media(color_scheme=scheme)
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", complaints.append)
        page.on("request", lambda request: request.url == url or complaints.append(request.url))
        page.goto(url)
        assert page.evaluate("document.documentElement.scrollWidth") == SCREENS[screen]["viewport"]["width"]
        return page

    complaints = []
    with ExitStack() as stack:
        yield open_file
    assert not complaints


@pytest.fixture
def opened(visit, tmp_path):
    def open_report(*arrays, screen="desktop", scheme="light", **options):
        return visit(viz.report(*arrays, path=tmp_path / "report.html", **options), screen, scheme)

    return open_report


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


@pytest.mark.slow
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
        f"{first + 4}\t\nreturn la.sqrt(abs(product) + 2)",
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


@pytest.mark.slow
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
    assert scale_and_place(page)[2] == pytest.approx(1.25 * scale, abs=1e-4)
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


@pytest.mark.slow
def test_keys_work_on_a_fresh_page_and_a_new_query_replaces_the_old(opened):
    page = opened(three_steps())
    x, y, scale = scale_and_place(page)
    for key in ("ArrowLeft", "ArrowDown"):
        page.keyboard.press(key)
    assert scale_and_place(page) == pytest.approx([x + 60, y - 60, scale], abs=0.01)
    for query in ("tanh", "sqrt"):
        page.keyboard.press("/")
        page.keyboard.type(query)
        page.click("h1")
    assert page.input_value("#search") == "sqrt"


def slide(page, *fingers):
    """Each finger goes from one point of the screen to another."""
    session = page.context.new_cdp_session(page)
    for kind, part in [("touchStart", 0), *(("touchMove", n / 5) for n in range(1, 6))]:
        points = [{"x": x + (to_x - x) * part, "y": y + (to_y - y) * part} for x, y, to_x, to_y in fingers]
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")


@pytest.mark.slow
def test_a_phone_taps_pinches_and_swipes(opened):
    page = opened(three_steps(), screen="phone")
    before, y = scale_and_place(page), page.locator("#steps").bounding_box()["y"] + 150
    slide(page, (150, y, 100, y), (200, y, 250, y))
    zoomed = scale_and_place(page)
    assert zoomed[2] > 2 * before[2] and page.evaluate("visualViewport.scale") == 1
    slide(page, (200, y, 160, y - 100))
    assert scale_and_place(page)[1] == pytest.approx(zoomed[1] - 100, abs=1) and not page.evaluate("scrollY")
    page.reload()
    slide(page, (200, y, 200, y - 100))  # all of the picture is in its frame
    page.wait_for_function("() => scrollY > 50")
    assert scale_and_place(page) == before
    page = opened(three_steps(), screen="phone")
    page.tap("#steps [data-step='1']")
    box = page.get_by_text("centred = la.tanh(x - 1)").first.bounding_box()
    assert 0 < box["y"] < box["y"] + box["height"] < 667


@on_both_screens
def test_the_list_shows_each_steps_calls_in_full(opened, screen):
    x = la.array(sample((300, 200)))
    page = opened(la.sort(la.maximum(la.arctan2(x * 2, x) - 1, 0)), profile=True, screen=screen)
    assert page.locator("#list .calls").first.inner_text() == "multiply, arctan2, subtract, maximum"
    for part in ("#list", "#list .calls"):
        assert page.locator(part).first.evaluate("e => e.scrollWidth <= e.clientWidth")
    assert page.locator("#list .calls").first.bounding_box()["height"] < 70


@pytest.mark.slow
@on_both_screens
def test_search_finds_labels_lines_and_what_is_folded(opened, screen, tmp_path):
    lines = ["inner = la.exp(x).named('fused away')", "x = la.sort(inner * 2 +", "            inner)"]
    lines += ["#"] * 6 + ["for k in range(20):", "    x = la.sort(la.tanh(x).named(f'round {k}'))"]
    (file := tmp_path / "job.py").write_text("\n".join(lines))
    exec(compile(file.read_text(), str(file), "exec"), scope := {"x": la.array(sample(9000)), "la": la})
    page = opened(scope["x"], screen=screen)
    for query, step in {"fused away": 1, "job.py:1": 1, "job.py:3": 1, "round 17": 3, "step 38": 4}.items():
        page.click("#list [data-step='2']")
        page.fill("#search", query)
        found = page.locator("#list tbody tr:not(.missed)").evaluate_all("rows => rows.map(row => +row.dataset.step)")
        assert found == {"job.py:3": [1, 2], "round 17": [3, 4]}.get(query, [step]), query
        assert page.inner_text("#found") == f"{len(found)} found"
    assert "2-3\t\nx = la.sort(inner * 2 +\n            inner)" in shown(page)


@pytest.mark.slow
@on_both_screens
def test_work_that_ran_earlier_is_named(opened, screen, default_mode):
    for side in (100, 30):
        u, line = la.array(sample((side, side))), inspect.currentframe().f_lineno + 2
        for _ in range(30):
            u[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
        head = opened(u, screen=screen).inner_text("header")
        assert ("150 operations → 30 kernels" in head) == (side == 100)
    assert f"ran earlier at test_report.py:{line}" in head and "0 operations" not in head


@on_both_screens
def test_a_copy_that_shares_memory_is_the_same_input(opened, screen):
    y = nn.softmax(la.array(sample((1024, 1024), "float64")))
    assert "16.0 MiB" not in str(la.plan(y)).splitlines()[-1]
    page = opened(y, screen=screen)
    assert "Bytes moved\n16.0 MiB" in page.inner_text("header")
    for part in ("#steps", "#operations", "#details"):
        assert "x1" in page.text_content(part) and not re.search("x2|more", page.text_content(part).split("OpenCL")[0])


@pytest.mark.slow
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


@pytest.mark.slow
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


@pytest.mark.slow
def test_a_profile_adds_each_steps_time(opened, any_mode):
    y = three_steps()
    count, page = len(la.plan(y).steps), opened(y, profile=True)
    assert y.evaluated
    rows = page.locator("#list tbody tr").all_inner_texts()
    assert len(rows) == count and all(re.search(r"\d (µs|ms|s)\t\d+\.\d", row) for row in rows)
    page.click("[data-view=lines]")
    assert "product = centred.T @ x" in page.inner_text("#lines")


def test_each_step_has_its_time_though_small_work_splits_the_plan(opened, default_mode):
    x = la.array(sample((300, 200)))
    page = opened(la.sort(x / la.exp(la.tanh(x).mean())) * 2, profile=True)
    rows = page.locator("#list tbody tr").all_inner_texts()
    assert len(rows) == 4 and all(re.search(r"\d (µs|ms|s)\t", row) for row in rows)


@pytest.mark.slow
def test_tiny_work_and_work_in_pieces_can_be_profiled(opened, default_mode):
    assert "This work is small" in opened(la.exp(la.arange(9.0)) + 1, profile=True).inner_text("header")
    page = opened(la.from_array(sample((4000, 50))).std(0), profile=True, memory_limit="200KB")
    assert "Pass 1" in page.inner_text("header") and "std(0)" in page.text_content("#lines")


@pytest.mark.slow
def test_ten_thousand_operations_make_a_small_page(opened, tmp_path):
    parts = [la.array(sample(8)) for _ in range(2000)]
    page = opened([la.sort(la.tanh(part * 2 + 1) - 3) for part in parts])
    assert "10000 operations" in page.inner_text("header") and "× 2000" in page.text_content("#steps")
    assert page.locator("#list tbody tr").count() < 9 and (tmp_path / "report.html").stat().st_size < 500_000


@pytest.fixture(scope="module")
def run_page(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    lines = ["import time, lazyarr as la", "x = la.ones(50_000)", "for k in range(3):"]
    lines += [f"    x = la.sort(x + 1).named({text!r}); time.sleep(0.01)  # {text}" for text in AWKWARD_TEXT]
    lines += ["    y = la.unique(x.eval() *", "                  2)", "time.sleep(0.1)  # " + "long" * 60]
    (folder / "a&lt;$title.py").write_text("\n".join(lines), "utf-8")
    command = [sys.executable, "-m", "lazyarr", "script", "--report", "run.html", "a&lt;$title.py"]
    subprocess.run(command, cwd=folder, check=True, timeout=120)
    return folder / "run.html"


@pytest.mark.slow
@on_both_screens
def test_the_page_of_a_run_fits_its_screen_and_leads_from_a_line_to_its_plan(visit, run_page, screen):
    page = visit(run_page, screen)
    assert page.title().startswith("a&lt;$title.py") and page.locator("script").count() == 1
    assert all(text in page.text_content("main") for text in AWKWARD_TEXT)
    assert "y = la.unique(x.eval() *\n              2)" in page.inner_text("section:has-text('What fell back')")
    page.evaluate("document.querySelectorAll('details').forEach(each => { each.open = false })")
    link = page.get_by_role("link", name="plan 1").first
    link.tap() if screen == "phone" else link.click()
    expect(page.locator("#plan-1")).to_be_in_viewport()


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
