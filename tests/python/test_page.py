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


def test_a_box_expands_in_place(open_page, gpt):
    page = open_page(gpt[0])
    diagram = show(page, "Diagram")
    box = diagram.get_by_role("button", name="blocks.*.mlp.up").first
    below = diagram.get_by_role("button", name="blocks.*.mlp.down").first
    picture = diagram.locator(".canvas svg").first
    height = "svg => svg.viewBox.baseVal.height"
    closed = picture.evaluate(height)
    box.click()
    expect(box).to_have_attribute("aria-expanded", "true")
    expect(diagram.locator(".members")).to_be_in_viewport()
    frame = diagram.locator(".members .frame").bounding_box()
    assert box.bounding_box()["y"] < frame["y"]
    assert frame["y"] + frame["height"] < below.bounding_box()["y"]
    diagram.locator(".member.saved").get_by_text("view_7").click()
    expect(page.locator("#details h2")).to_have_text("view_7")
    box.click()
    expect(diagram.locator(".members")).to_have_count(0)
    assert picture.evaluate(height) == closed


def test_a_link_opens_a_node_with_its_reason_first(open_page, gpt):
    path, report = gpt
    page, remark = open_page(path), largest(report, "saved")
    show(page, "Memory")
    search_and_click(page, remark["node"])
    assert page.locator("#node-link").evaluate("link => link.href") == page.url
    assert page.url.endswith(f"#memory/{remark['node']}")
    page.reload()
    expect(page.get_by_role("tabpanel", name="Memory")).to_be_visible()
    details = page.locator("#details")
    expect(details.locator("h2")).to_have_text(remark["node"])
    expect(details.locator(".reason, dl").first).to_contain_text(remark["reason"])


def test_a_decision_that_every_layer_gets_is_one_row(open_page, gpt):
    summary = show(open_page(gpt[0]), "Summary")
    summary.locator("summary", has_text="saved").click()
    row = summary.locator("tbody tr", has_text="addmm_2").first
    expect(row).to_contain_text("16.0 MiB")
    row.get_by_text("and 3 like it").click()
    expect(row.locator("li button")).to_have_text(["view_17", "view_27", "view_37"])


def test_host_memory_is_plotted(open_page, graphopt, root, tmp_path):
    options = "--max-offload=1GiB", "--offload=addmm", "--emit=html", "-o", tmp_path
    graphopt(MAIN_JOB, *options, root / "testdata/models/mlp.json")
    memory = show(open_page(tmp_path / "report.html"), "Memory")
    outline = memory.get_by_role("img", name="offloaded to host memory").locator("path")
    assert len(set(re.findall(r"V([\d.]+)H", outline.get_attribute("d")))) == 2
    expect(memory).to_contain_text("on the host")


def test_the_memory_plot_zooms(open_page, gpt):
    page = open_page(gpt[0])
    memory = show(page, "Memory")
    plot = memory.get_by_role("slider")
    whole, area = plot.text_content(), plot.bounding_box()

    def steps_across():
        steps = []
        for x in (80, area["width"] - 60):
            plot.click(position={"x": x, "y": 100})
            steps.append(int(plot.get_attribute("aria-valuenow")))
        return steps[1] - steps[0]

    before = steps_across()
    page.mouse.move(area["x"] + 300, area["y"] + 100)
    page.mouse.down()
    page.mouse.move(area["x"] + 400, area["y"] + 100)
    page.mouse.up()
    zoomed = steps_across()
    assert 0 < zoomed < before / 4
    memory.get_by_role("button", name="Zoom out").click()
    assert steps_across() == pytest.approx(2 * zoomed, abs=3)
    memory.get_by_role("button", name="Show the whole step").click()
    assert plot.text_content() == whole


def test_a_run_has_an_index(open_page, graphopt, root, tmp_path):
    log = root / "testdata/dumps/torch-2.16/gate.log"
    graphopt("--passes=partition", "--graph=all", "--emit=html", "-o", tmp_path, log)
    index = open_page(tmp_path / "index.html")
    expect(index.get_by_role("link")).to_have_count(6)
    target = index.get_by_role("link", name="joint").get_attribute("href")
    expect(show(open_page(tmp_path / target), "Saved").locator("tbody tr")).not_to_have_count(0)


@pytest.fixture
def rewritten(tmp_path):
    """Two programs that differ in one node, each in a file with markup in its name."""
    paths = [tmp_path / "<img>a.txt", tmp_path / "<img>b.txt"]
    for path, op in zip(paths, ["add", "sub"], strict=True):
        path.write_text(
            'def forward(self, x: "f32[4]"):\n'
            '    y: "f32[4]" = torch.ops.aten.sin.default(x)\n'
            f'    z: "f32[4]" = torch.ops.aten.{op}.Tensor(y, x)\n'
            "    return (z,)\n"
        )
    return paths


def test_a_diff_stands_side_by_side(open_page, graphopt, rewritten, tmp_path):
    graphopt("diff", *rewritten, "--emit=html", "-o", tmp_path, status=1)
    page = open_page(tmp_path / "compare.html")
    expect(page.locator(".changed code")).to_contain_text(["aten.add", "aten.sub"])
    expect(page.locator(".canvas svg")).to_have_count(2)
    assert page.locator("img").count() == 0


def test_a_refutation_marks_the_node_that_goes_wrong(open_page, graphopt, rewritten, tmp_path):
    done = graphopt("equiv", *rewritten, "--emit=html", "-o", tmp_path, status=1)
    page = open_page(tmp_path / "compare.html")
    expect(page.locator("h1")).to_have_text("not equivalent")
    message = re.search(r"error: (.*) \[", done.stderr)[1]
    expect(page.locator(".diagnostic.error")).to_contain_text(message)
    expect(page.locator(".blamed", has_text="aten.sub")).to_have_count(1)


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
    expect(page.locator("#details .reason").first).to_contain_text(message.split(": ", 1)[1])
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
        assert any("<svg" in path.read_text() for path in tmp_path.glob("out/*.svg"))
    assert (tmp_path / "out/report.html").exists()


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
