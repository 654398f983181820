"""Times the pictures of large graphs, and how soon their page can be used.

    python tools/bench/pictures.py GRAPH ...

SVG and HTML are each a whole process, from exec to exit: reading, reinplace, partition, the check
and the picture. `usable` runs from asking headless Chromium for the page until a node has been
searched for, clicked, and its reason is shown. `slowest view` is the longest that any tab then
takes to open. Each figure is a median of wall times; in brackets is the processor time, of
graphopt with Graphviz's child, or of the page's process.
"""

import argparse
import resource
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from playwright.sync_api import Browser, CDPSession, sync_playwright

ROOT = Path(__file__).resolve().parents[2]
PAINTED = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"


def children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def time_command(command: list[str]) -> tuple[float, ...]:
    start, before = time.perf_counter(), children_seconds()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - start, children_seconds() - before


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


def measure(browser: Browser, graphopt: str, graph: Path, runs: int) -> list[str]:
    cells = [graph.name.split(".")[0]]
    with tempfile.TemporaryDirectory() as out:
        for form in ("svg", "html"):
            job = [graphopt, "--passes=reinplace,partition", f"--emit={form}", "-o", out]
            wall, processor = medians([time_command([*job, str(graph)]) for _ in range(runs)])
            cells.append(f"{wall:.2f} s ({processor:.2f})")
        page = Path(out) / "report.html"
        cells.append(f"{page.stat().st_size / 1e6:.1f} MB")
        usable, processor, slowest = medians([time_page(browser, page) for _ in range(runs)])
        cells += [f"{usable:.2f} s ({processor:.2f})", f"{slowest:.2f} s"]
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("graphs", nargs="+", type=Path, metavar="GRAPH")
    parser.add_argument("--graphopt", default=str(ROOT / "build" / "graphopt"))
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    print("| Graph | SVG | HTML | Page | Usable | Slowest view |\n|---|---|---|---|---|---|")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for graph in args.graphs:
            print("|", " | ".join(measure(browser, args.graphopt, graph, args.runs)), "|")


if __name__ == "__main__":
    main()
