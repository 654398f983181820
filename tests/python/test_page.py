"""The HTML report in headless Chromium, and the SVG as XML."""

import json
import re
import shutil
from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect, sync_playwright

VIEWS = ["Summary", "Diagram", "Memory", "Saved", "Frontier", "Passes"]
MAIN_JOB = "--passes=reinplace,partition"
MARKUP = r'</script><img src=x onerror="hit()">&lt;\N]]>'

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        yield chromium
        chromium.close()


@pytest.fixture
def open_page(browser):
    """Opens a file, and afterwards checks that it logged nothing and asked for nothing else."""
    pages, trouble = [], []

    def open_file(path, **options):
        page = browser.new_page(offline=True, viewport={"width": 1400, "height": 900}, **options)
        page.set_default_timeout(60_000)
        page.on("console", lambda message: trouble.append(message.text))
        page.on("pageerror", lambda error: trouble.append(error.stack))
        page.on("request", lambda r: r.url == path.as_uri() or trouble.append(r.url))
        page.goto(path.as_uri())
        pages.append(page)
        return page

    yield open_file
    for page in pages:
        page.close()
    assert not trouble


@pytest.fixture(scope="module")
def gpt(graphopt, root, tmp_path_factory):
    out = tmp_path_factory.mktemp("gpt")
    model = root / "testdata/models/gpt.json"
    graphopt(MAIN_JOB, "--emit=html", f"--report={out}/report.json", "-o", out, model)
    return out / "report.html", json.loads((out / "report.json").read_text())


def show(page, view):
    page.get_by_role("tab", name=view).click()
    return page.get_by_role("tabpanel", name=view)


def search_and_click(page, query):
    page.get_by_role("combobox", name="Search nodes").fill(query)
    page.locator("#matches [role=option]").first.click()
    return page.locator("#details")


def largest(report, verdict):
    return max((r for r in report["remarks"] if r["verdict"] == verdict), key=lambda r: r["bytes"])


def mebibytes(count):
    return f"{count / 2**20:.1f} MiB"


def test_search_click_and_read_the_reason(open_page, gpt):
    path, report = gpt
    page = open_page(path)
    for verdict in ["saved", "recomputed", "in-place", "removed"]:
        remark = largest(report, verdict)
        details = search_and_click(page, remark["node"])
        expect(details.locator("h2")).to_have_text(remark["node"])
        expect(details).to_contain_text(remark["reason"])
        expect(details).to_contain_text(remark["source"].split(": ", 1)[1])
    details = search_and_click(page, "addmm")
    details.locator("h3:text('Users in the forward') + ul button").first.click()
    expect(details.locator("h3:text('Inputs in the forward') + ul")).to_contain_text("addmm")


def test_the_views_show_the_reports_figures(open_page, gpt):
    path, report = gpt
    page, figures = open_page(path), report["partition"]

    memory = show(page, "Memory")
    expect(memory).to_contain_text(f"Alive at the peak: {mebibytes(figures['peak_bytes'])}")

    saved = show(page, "Saved")
    expect(saved.locator("h2")).to_contain_text(mebibytes(figures["saved_bytes"]))
    saved.get_by_label("Group by").select_option("module")
    rows, top = saved.locator("tbody tr"), figures["saved_by_module"][0]
    expect(rows).to_have_count(len(figures["saved_by_module"]))
    expect(rows.first).to_contain_text(mebibytes(top["bytes"]))
    saved.get_by_role("button", name="Bytes").click()
    expect(rows.last).to_contain_text(mebibytes(top["bytes"]))

    frontier = show(page, "Frontier")
    frontier.get_by_role("slider").press("Home")
    least = report["frontier"]["saved"][-1]["saved_bytes"]
    expect(frontier).to_contain_text(f"--max-saved={least} ")

    diagram = show(page, "Diagram")
    diagram.get_by_role("button", name="blocks.*.mlp.up").first.click()
    expect(page.locator("#details .remark").first).to_contain_text("saved")


def test_passes_stand_side_by_side_with_changes_marked(open_page, graphopt, root, tmp_path):
    graphopt(
        "--passes=cse,partition", "--emit=html", "-o", tmp_path, root / "testdata/models/mlp.json"
    )
    passes = show(open_page(tmp_path / "report.html"), "Passes")
    titles = ["input", "after cse", "after partition: forward", "after partition: backward"]
    expect(passes.locator("h3")).to_contain_text(titles)
    after_cse = passes.get_by_role("listbox", name="after cse")
    expect(after_cse.locator(".gone b")).to_have_text(["mul_5", "erf_1", "add_1"])
    expect(after_cse.locator(".changed b")).to_have_text(["mul_6"])
    after_cse.locator("b").get_by_text("erf", exact=True).click()
    expect(passes.locator(".chosen b")).to_have_text(["erf"] * len(titles))
    passes.get_by_label("Only changes").check()
    expect(after_cse.get_by_role("option")).to_have_count(4)


def test_the_keyboard_is_enough(open_page, gpt):
    path, report = gpt
    page, remark = open_page(path), largest(report, "saved")
    details, keys = page.locator("#details"), page.keyboard
    keys.press("/")
    keys.type(remark["node"])
    keys.press("Enter")
    expect(details).to_be_focused()
    expect(details).to_contain_text(remark["reason"])
    keys.press("6")
    expect(page.locator(".line.chosen b").first).to_have_text(remark["node"])
    expect(page.locator(".line.chosen b").first).to_be_in_viewport()
    keys.press("Escape")
    expect(details).to_be_hidden()
    keys.press("Home")
    keys.press("ArrowRight")
    expect(page.get_by_role("tab", name="Diagram")).to_be_focused()
    for _ in range(12):
        keys.press("Tab")
    expect(page.locator("g.node:focus")).to_have_count(1)
    keys.press("Enter")
    expect(details).to_be_focused()


def test_light_and_dark(open_page, gpt):
    page = open_page(gpt[0], color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(18, 18, 18)")
    page.get_by_role("button", name="Light").click()
    expect(page.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")


def test_an_invalid_output_with_its_kernel(open_page, graphopt, root, tmp_path):
    model = root / "testdata/kernels/softmax.json"
    done = graphopt("--passes=check-invalid", "--emit=html", "-o", tmp_path, model, status=1)
    page = open_page(tmp_path / "report.html")
    message = re.search(r"error: (.*) \[", done.stderr)[1]
    expect(page.locator(".diagnostic.error")).to_contain_text(message)
    show(page, "Diagram").get_by_role("button", name=", invalid,").click()
    expect(page.locator("#details .reason").first).to_have_text(message.split(": ", 1)[1])
    expect(page.locator("#details")).to_contain_text("@triton.jit")
    for view in VIEWS:
        expect(show(page, view)).not_to_be_empty()


def test_a_limit_out_of_reach(open_page, graphopt, root, tmp_path):
    job = ["--passes=partition", "--max-peak=1KiB", "--emit=html", "-o", tmp_path]
    graphopt(*job, root / "testdata/models/mlp.json", status=1)
    page = open_page(tmp_path / "report.html")
    expect(page.locator(".diagnostic.error")).to_contain_text("limit-out-of-reach")
    for view in VIEWS:
        expect(show(page, view)).not_to_contain_text(re.compile("NaN|undefined"))


def test_a_graph_without_shapes_or_passes(open_page, graphopt, tmp_path):
    text = "def forward(self, x):\n    y = torch.ops.demo.f.default(x)\n    return (y,)\n"
    (tmp_path / "page.html").write_text(graphopt("--emit=html", "-", input=text).stdout)
    page = open_page(tmp_path / "page.html")
    expect(search_and_click(page, "demo")).to_contain_text("demo.f.default(x)")
    for view in VIEWS:
        expect(show(page, view)).not_to_contain_text(re.compile("NaN|undefined"))


@pytest.fixture(scope="module")
def marked_up(root, tmp_path_factory):
    """The MLP, with markup in every name that may hold it. A node's own must be an identifier."""
    module = json.loads((root / "testdata/models/mlp.json").read_text())
    module["modules"] = [MARKUP + name for name in module["modules"]]
    for source in module["sources"]:
        source.update(file=MARKUP[2:], function=MARKUP, code=MARKUP + "\x01\uffff&x;\\")
    text = json.dumps(module).replace('"hidden.weight"', json.dumps(MARKUP))
    path = tmp_path_factory.mktemp("markup") / "<b>&amp;{{data}}.json"
    path.write_text(text)
    return path


@pytest.mark.parametrize("boxes", [64, 12])
def test_markup_stays_text_in_the_page(open_page, graphopt, marked_up, tmp_path, boxes):
    graphopt(MAIN_JOB, f"--max-boxes={boxes}", "--emit=html", "-o", tmp_path, marked_up)
    page = open_page(tmp_path / "report.html")
    assert page.title() == f"{marked_up.name} · graphopt"
    details = search_and_click(page, "onerror addmm saved")
    expect(details.locator("dl")).to_contain_text(MARKUP + "hidden")
    expect(details.locator(".reason").first).not_to_be_empty()
    expect(show(page, "Diagram")).to_contain_text(MARKUP[:20])
    for view in VIEWS:
        show(page, view)
    assert page.locator("img").count() == 0
    assert page.locator("script").count() == 2


def test_markup_stays_text_in_svg(graphopt, marked_up):
    picture = graphopt(MAIN_JOB, "--max-boxes=12", "--emit=svg", marked_up).stdout
    elements = list(ElementTree.fromstring(picture).iter())
    tags = {element.tag.split("}")[1] for element in elements}
    assert tags <= {"svg", "g", "a", "title", "text", "path", "polygon", "polyline"}
    texts = [element.text or "" for element in elements]
    assert {"forward", "backward", marked_up.name} <= set(texts)
    assert any(text.startswith(MARKUP) for text in texts)
    tooltips = [element.get("{http://www.w3.org/1999/xlink}title", "") for element in elements]
    assert any(MARKUP in tooltip.replace("\u2060", "") for tooltip in tooltips)


def test_the_manuals_commands_work(graphopt, root, tmp_path):
    manual = (root / "docs/pictures.md").read_text()
    commands = re.findall(r"^build/graphopt (.*?)(?: +# status (\d))?$", manual, re.MULTILINE)
    assert len(commands) >= 3
    (tmp_path / "testdata").symlink_to(root / "testdata")
    for words, status in commands:
        graphopt(*words.split(), status=int(status or 0), cwd=tmp_path)
    assert (tmp_path / "out/report.html").exists()
    assert "<svg" in (tmp_path / "out/graph.svg").read_text()


def test_a_branch_is_drawn_and_searched(graphopt, root, open_page, tmp_path):
    source = root / "testdata/dumps/branches.txt"
    graphopt("--passes=remove-clones,partition", "--emit=html,dot", "-o", tmp_path, source)
    assert "erf" in (tmp_path / "forward.dot").read_text()
    assert "erf" not in (tmp_path / "backward.dot").read_text()
    focused = graphopt("--emit=dot", "--focus=no.erf", "--radius=1", source).stdout
    assert "erf" in focused and "clone" not in focused

    page = open_page(tmp_path / "report.html")
    page.fill("#search", "clone")
    page.click("#match-0")
    for text in ("yes.clone", "removed", "no graph now"):
        expect(page.locator("#details")).to_contain_text(text)
    show(page, "Diagram").get_by_role("button", name=re.compile("^erf")).click()
    expect(page.locator("#details")).to_contain_text("no.x")
