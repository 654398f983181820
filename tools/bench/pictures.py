"""Times the pictures of large graphs, and how soon their page can be used.

    python tools/bench/pictures.py GRAPH ...

SVG and HTML are each a whole process, from exec to exit: reading, reinplace, partition, the check
and the picture. `usable` runs from asking headless Chromium for the page until a node has been
searched for, clicked, and its reason is shown. `slowest view` is the longest that any tab then
takes to open. Each figure is a median of wall times; in brackets is the processor time, of
graphopt with Graphviz's child, or of the page's process.
"""

import shutil
import statistics
import tempfile
import time
from pathlib import Path

from harness import command_line, header, name_of, row, run
from playwright.sync_api import Browser, CDPSession, sync_playwright

PAINTED = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"


def page_seconds(session: CDPSession) -> float:
    metrics = session.send("Performance.getMetrics")["metrics"]
    return float(next(metric["value"] for metric in metrics if metric["name"] == "ProcessTime"))


def time_page(browser: Browser, path: Path) -> tuple[float, ...]:
    page = browser.new_page(viewport={"width": 1400, "height": 900})
    start = time.perf_counter()
    page.goto(path.as_uri())
    page.fill("#search", "saved")
    page.click("#match-0")
    page.wait_for_selector("#details .reason")
    usable, slowest = time.perf_counter() - start, 0.0
    session = page.context.new_cdp_session(page)
    session.send("Performance.enable")
    processor = page_seconds(session)
    for tab in page.locator("[role=tab]").all():
        start = time.perf_counter()
        tab.click()
        page.evaluate(PAINTED)
        slowest = max(slowest, time.perf_counter() - start)
    page.close()
    return usable, processor, slowest


def medians(samples: list[tuple[float, ...]]) -> list[float]:
    return [statistics.median(column) for column in zip(*samples, strict=True)]


def measure(browser: Browser, graphopt: Path, graph: Path, runs: int) -> None:
    cells = []
    with tempfile.TemporaryDirectory() as out:
        for form in ("svg", "html"):
            job = [graphopt, "--passes=reinplace,partition", f"--emit={form}", "-o", out, graph]
            cells.append("{:.2f} s ({:.2f})".format(*medians([run(*job)[1:] for _ in range(runs)])))
        page = Path(out) / "report.html"
        cells.append(f"{page.stat().st_size / 1e6:.1f} MB")
        usable, processor, slowest = medians([time_page(browser, page) for _ in range(runs)])
    row(name_of(graph), *cells, f"{usable:.2f} s ({processor:.2f})", f"{slowest:.2f} s")


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("graphs", nargs="+", type=Path, metavar="GRAPH")
    args = parser.parse_args()
    header("Graph", "SVG", "HTML", "Page", "Usable", "Slowest view")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for graph in args.graphs:
            measure(browser, args.graphopt, graph, args.runs)


if __name__ == "__main__":
    main()
