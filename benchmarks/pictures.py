"""The pictures in docs/images, other than the paper's.

python benchmarks/pictures.py [PART]... [--into FOLDER]

`plots` and the tutorials run the code in their pages, so those pictures are what a reader gets.
`report` needs `chromium` on the PATH.
"""

import argparse
import contextlib
import io
import re
import shutil
import tempfile
from functools import partial
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib import pyplot
from PIL import Image
from playwright.sync_api import sync_playwright
from pyarrow import csv

from evostream import Columns, EvolvingGaussianClusterer, Monitor, MultivariateGaussianAnomaly, plot
from evostream.generators import Servers
from evostream.plot.common import ALARM, MUTED
from evostream.report import RunLog, write_report

DOCS = Path(__file__).resolve().parents[1] / "docs"
DOTS_PER_INCH = 100
# A palette makes a file a third of the size.
COLOURS = 256
# A gradual split is found a few thousand samples after its halves come to rest.
STAGE_SAMPLES, SHOWN_SAMPLES = 8000, 250
# Sources travel for this share of a stage, so that each panel shows where a change has led.
TRAVEL = 0.5
# At the default rate the per-feature model's region would be larger than the picture.
FALSE_ALARM_RATE = 0.01


def save(source, target):
    with Image.open(source) as image:
        small = image.convert("RGB").quantize(COLOURS, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE)
    small.save(target, optimize=True)
    print(f"{target.name}: {target.stat().st_size / 1000:.0f} kB")


def save_figure(figure, target):
    figure.savefig(file := io.BytesIO(), format="png", dpi=DOTS_PER_INCH)
    save(file, target)


def shop_log():
    table, names = csv.read_csv(DOCS.parent / "datasets" / "shop.csv"), ["requests", "latency", "cpu"]
    X, t = (
        Columns(names, np.column_stack([table[name].to_numpy() for name in names])),
        table["time"].to_numpy(),
    )
    monitor, log = Monitor(), RunLog()
    log.add(monitor, X, None, monitor.process_many(X, t), t=t)
    return log


def incident(folder):
    """The shop's incident that no fixed limit would catch: a night's traffic at noon."""
    log = shop_log()
    rank, found = next(
        (rank, one) for rank, one in enumerate(log.incidents, 1) if "requests" in one.incident.reasons
    )
    figure = pyplot.figure(figsize=(9, 3.6), layout="constrained")
    panels = plot.incident(log, rank, figure=figure)
    figure.suptitle(
        f"{log.axis.moment(found.start)}   {found.sentence}", x=0.01, ha="left", size=11, color=ALARM
    )
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower left", ncols=3, frameon=False)
    save_figure(figure, folder / "incident.png")


def report(folder):
    """The top of the shop's page, as Chromium shows it."""
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        path, log = Path(scratch, "shop.html"), shop_log()
        write_report(log.model, path, log, "The shop")
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1200, "height": 900})
        page.goto(path.as_uri())
        page.wait_for_selector("#charts[aria-busy=false]")
        height = page.locator("#charts + p").bounding_box()["y"]
        shot = page.screenshot(clip={"x": 0, "y": 0, "width": 1200, "height": height}, full_page=True)
    save(io.BytesIO(shot), folder / "report.png")


def evolving_stream():
    """Each stage's title and samples. A source is its start, its end, and the root of its covariance."""
    rng = np.random.default_rng(0)
    tilted, round_, flat = np.array([[[0.9, 0.5], [0, 0.6]], 0.7 * np.eye(2), [[1.0, 0], [-0.3, 0.5]]])

    def still(place, root):
        return place, place, root

    halves = [still((14, 6.5), round_), still((14, -0.5), round_)]
    stages = {
        "Three clusters": [still((2, 2), tilted), still((14, 3), round_), still((8, 12), flat)],
        "One moves": [((2, 2), (1, 11), tilted), still((14, 3), round_), still((8, 12), flat)],
        "One splits": [
            still((1, 11), tilted),
            *(((14, 3), end, round_) for end, _, _ in halves),
            still((8, 12), flat),
        ],
        "One is born, one stops": [still((1, 11), tilted), *halves, still((4, 2), flat)],
    }
    progress = np.linspace(0, 1 / TRAVEL, STAGE_SAMPLES).clip(max=1)[:, None]
    for title, sources in stages.items():
        chosen = rng.integers(len(sources), size=STAGE_SAMPLES)
        start, end, root = (np.array(part)[chosen] for part in zip(*sources, strict=True))
        noise = np.einsum("ni,nij->nj", rng.normal(size=(STAGE_SAMPLES, 2)), root)
        yield title, start + progress * (end - start) + noise


def evolving(folder):
    model = EvolvingGaussianClusterer()
    figure, panels = pyplot.subplots(1, 4, figsize=(11, 3.2), layout="constrained")
    for ax, (title, X) in zip(panels, evolving_stream(), strict=True):
        model.learn_many(X)
        ax.scatter(*X[:-SHOWN_SAMPLES:5].T, s=4, color="#e2e4e8", linewidths=0)
        plot.clusters(model, X[-SHOWN_SAMPLES:], ax=ax)
        ax.set(xlim=(-3, 18), ylim=(-4, 16), xticks=[], yticks=[], ylabel="", title=title, aspect="equal")
        ax.set_title("", loc="right")
        ax.set_xlabel(f"after {model.n_samples:,} samples", color=MUTED)
        ax.spines[:].set(visible=True, color="#c4c8cf")
    save_figure(figure, folder / "evolving.png")


def cpu_memory(folder):
    servers, odd = Servers(samples=3000, anomaly_rate=0.0), {"cpu": 38.0, "memory": 19.5}
    X = np.vstack([block.values for block in servers.blocks()])
    cpu, memory = np.meshgrid(np.linspace(5, 95, 300), np.linspace(2.5, 29.5, 300))
    grid = Columns(servers.names, np.column_stack([cpu.ravel(), memory.ravel()]))
    figure, panels = pyplot.subplots(1, 2, figsize=(8.4, 3.8), layout="constrained", sharey=True)
    for ax, density in zip(panels, ("independent", "single"), strict=True):
        detector = MultivariateGaussianAnomaly(density=density, false_alarm_rate=FALSE_ALARM_RATE)
        detector.learn_many(Columns(servers.names, X))
        reader = detector.clone({"learn": False}, include_attributes=True)
        is_normal = ~reader.process_many(grid).anomaly.reshape(cpu.shape)
        ax.contourf(cpu, memory, is_normal, [0.5, 1.5], colors=["#dcebf7"])
        ax.scatter(*X[:1000].T, s=5, color="#1f6fb2", alpha=0.5, linewidths=0)
        verdict, colour = ("flagged", ALARM) if detector.is_anomaly(odd) else ("missed", "black")
        ax.scatter(*odd.values(), marker="x", s=70, linewidths=2.2, color=colour)
        ax.annotate(
            verdict, tuple(odd.values()), (0, 9), textcoords="offset points", ha="center", color=colour
        )
        ax.set(title=f'density="{density}"', xlabel="CPU load, %")
        ax.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("memory use, GB")
    note = f"shaded: no alarm at\nfalse_alarm_rate={FALSE_ALARM_RATE}"
    panels[1].text(0.98, 0.03, note, transform=panels[1].transAxes, ha="right", color=MUTED)
    save_figure(figure, folder / "cpu-memory.png")


def from_page(name, folder):
    """Run a page's code, and keep each picture that it saves as PAGE-PICTURE.png."""
    blocks = re.findall(r"^```python\n(.*?)^```", (DOCS / f"{name}.md").read_text("utf-8"), re.S | re.M)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        with contextlib.redirect_stdout(io.StringIO()):
            exec("\n".join(blocks), {})
        for picture in sorted(Path().glob("*.png")):
            save(picture, folder / f"{name}-{picture.name}")


PARTS = {
    "incident": incident,
    "report": report,
    "evolving": evolving,
    "cpu-memory": cpu_memory,
    **{page: partial(from_page, page) for page in ("plots", "tutorial-segments", "tutorial-triage")},
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}; by default all")
    parser.add_argument("--into", type=Path, default=DOCS / "images", metavar="FOLDER")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)!r}; choose from {', '.join(PARTS)}")
    matplotlib.use("agg")
    arguments.into.mkdir(parents=True, exist_ok=True)
    for part in arguments.parts or PARTS:
        PARTS[part](arguments.into.resolve())
        pyplot.close("all")


if __name__ == "__main__":
    main()
