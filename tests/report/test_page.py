import base64
import html
import json
import os
import re
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest

from evostream import Columns, EvolvingGaussianClusterer, Monitor, MultivariateGaussianAnomaly, PerKey
from tests.report.conftest import HOSTILE
from tests.report.support import NAMES, detector, logged, readings

matplotlib = pytest.importorskip("matplotlib")
pytest.importorskip("jinja2")

from evostream.report import RunLog, pictures, write_report  # noqa: E402
from evostream.report.modes import describe_clusters  # noqa: E402

pytestmark = pytest.mark.filterwarnings("error")


class Page(HTMLParser):
    """A written report's tags, addresses, text, tables by id, and the text in its pictures."""

    def __init__(self, folder, model, log=None, title=None):
        super().__init__()
        self.path = folder / "report.html"
        write_report(model, self.path, log=log, title=title)
        self.tags, self.ids, self.addresses, self.text, self.tables = set(), [], [], "", {}
        self.source, self._cell = self.path.read_text(encoding="utf-8"), None
        self.feed(self.source)
        self.text = " ".join(self.text.split())
        files = [base64.b64decode(a.partition(",")[2]) for a in self.addresses if "svg" in a[:20]]
        self.pictures = [" ".join(ElementTree.fromstring(file).itertext()) for file in files]

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "srcset", "href")]
        self.ids += [value for name, value in attributes if name == "id"]
        if tag == "table":
            self._rows = self.tables[dict(attributes)["id"]] = []
        elif tag == "tr":
            self._rows.append([])
        elif tag in ("td", "th"):
            self._cell = ""

    def handle_endtag(self, tag):
        if tag in ("td", "th"):
            self._rows[-1].append(" ".join(self._cell.split()))
            self._cell = None

    def handle_data(self, data):
        self.text += data
        if self._cell is not None:
            self._cell += data


@pytest.fixture(scope="module")
def pump_page(pump, tmp_path_factory):
    return Page(tmp_path_factory.mktemp("pump"), *pump)


@pytest.fixture(scope="module")
def hosts_page(hosts, tmp_path_factory):
    return Page(tmp_path_factory.mktemp("hosts"), *hosts[:2], title="</title><iframe>\udcff")


def test_the_worst_incident_comes_first_with_its_time_metric_and_size(pump_page, pump):
    assert next(id for id in pump_page.ids if id in ("incident-1", "timeline", "modes")) == "incident-1"
    told = re.search(
        r" 1 2025-03-02 (\d\d:\d\d) to [^a-z]*\(.*?\) flow rose to (\S+), usually (\S+) ± ", pump_page.text
    )
    assert "10:10" <= told[1] <= "11:00"
    assert (float(told[2]), float(told[3])) == pytest.approx((90, 50), rel=0.1)
    assert "flow" in pump_page.pictures[0]
    assert "2025-03-02" in pump_page.pictures[0]


def test_the_clusters_are_listed_with_what_sets_them_apart(pump_page, pump):
    header, *rows = pump_page.tables["clusters"]
    assert header == ["cluster", "weight", "share", *NAMES]
    clusterer = pump[0].clusterer
    assert {row[0]: row[1] for row in rows if row[0] != "noise"} == {
        str(id): f"{cluster.weight:,.0f}" for id, cluster in (clusterer.clusters | clusterer.dormant).items()
    }
    assert re.search(r"volts high: (289|290)\.\d ± \d\.\d; others 2[23]\d", pump_page.text)
    drawn = set(pump[1].series[None].drawn_clusters.ravel().tolist()) - {-1}
    assert {f"cluster-{id}" for id in drawn} <= set(pump_page.ids)
    assert any("separation" in picture for picture in pump_page.pictures)


def test_a_cluster_that_has_gone_is_still_listed(pump):
    assert describe_clusters(pump[0].clusterer, {-1, 999})["ended"] == {999: "ended earlier"}


@pytest.mark.parametrize("name", ["pump_page", "hosts_page"])
def test_a_page_holds_all_that_it_names(name, request):
    page = request.getfixturevalue(name)
    assert len(set(page.ids)) == len(page.ids)
    assert all(address.startswith("data:") or address[1:] in page.ids for address in page.addresses)
    assert page.tags.isdisjoint({"script", "iframe"})
    assert "url(" not in page.source


def test_a_fleets_page_ranks_its_keys_and_their_text_stays_text(hosts_page, hosts):
    rows = hosts_page.tables["fleet"][1:]
    assert [row[0] for row in rows] == hosts[2][::-1]
    assert [row[1].startswith("open") for row in rows] == [True, False, False]
    assert {"key-1", "key-2", "key-3"} <= {address[1:] for address in hosts_page.addresses}
    assert hosts_page.text.count("</title><iframe>") == 2
    assert all(f"{name} rose to" in hosts_page.text for name in HOSTILE)
    assert HOSTILE[0] in hosts_page.pictures[0]


def test_the_page_depends_on_the_model_alone(tmp_path, monkeypatch):
    model = EvolvingGaussianClusterer(n_clusters=1, categorical=["<i>"])
    model.learn_many(Columns([HOSTILE[0], "<i>"], np.array([[1.0, "<script>"], [2.0, "<script>"]], object)))
    page = Page(tmp_path, model)
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    monkeypatch.delattr(matplotlib, "pyplot", raising=False)
    with matplotlib.rc_context({"font.size": 30, "text.usetex": True}):
        assert Page(tmp_path, model).source == page.source
        assert matplotlib.rcParams["font.size"] == 30
    header, row, *_ = page.tables["clusters"]
    assert (header[3:], row[4], page.tags & {"script", "i"}) == ([HOSTILE[0], "<i>"], "<script> 100%", set())


def test_empty_models_and_a_quiet_run(tmp_path):
    assert "no clusters yet" in Page(tmp_path, MultivariateGaussianAnomaly(), RunLog()).text
    assert "no incident" in Page(tmp_path, Monitor()).text
    assert "no keys yet" in Page(tmp_path, PerKey(EvolvingGaussianClusterer(), by="host")).text
    model = detector()
    assert "No row raised an alarm" in Page(tmp_path, model, logged(model, readings(1))).text


def test_forty_features_are_all_in_the_table_and_the_telling_ones_named():
    X = np.random.default_rng(0).normal(size=(600, 40))
    X[::2, [7, 30, 39]] += 30
    model = EvolvingGaussianClusterer(n_clusters=2, max_cells=32)
    model.learn_many(X)
    described = describe_clusters(model, ())
    assert described["names"] == list(range(40))
    assert [{name for name, _ in mode.traits} for mode in described["modes"][:2]] == [{7, 30, 39}] * 2


def test_a_page_that_would_be_too_large_loses_its_mildest_chart(tmp_path, monkeypatch):
    X, monitor = readings(900), Monitor()
    X[600:640, 0] += 90
    X[800:810, 1] += 40
    log = logged(monitor, X)
    monkeypatch.setattr(
        pictures, "of_incident", lambda log, finding: f"data:,{finding.row}" + "x" * 2_500_000
    )
    page = Page(tmp_path, monitor, log)
    assert page.path.stat().st_size < 5e6
    assert [address[6:9] for address in page.addresses if address.endswith("xxx")] == ["600"]
    assert "incident-2" in page.ids
    assert "charts stop at 1" in page.text


def test_a_path_is_shortened_and_not_moved():
    path = b'<path d="M 10.987654 3 \nL 120.123456 -4.500001 \nL 7 8.25 \n"/>'
    assert pictures.shortened(path) == b'<path d="M 10.987654 3 L 120.1 -4.5L 7 8.2\n"/>'


def test_bad_arguments_name_the_cause_and_write_nothing(tmp_path, pump, hosts):
    for call, message in [
        (lambda: write_report(pump[0], tmp_path / "a.html", log=[]), "must be a RunLog"),
        (lambda: write_report(tmp_path / "a.html", pump[0]), "The first argument must be"),
        (lambda: write_report(pump[0], tmp_path / "a.html", hosts[1]), "model that made the run"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            call()
    assert not list(tmp_path.iterdir())


def test_a_missing_extra_says_what_to_install(monkeypatch):
    monkeypatch.delitem(sys.modules, "evostream.report")
    monkeypatch.setitem(sys.modules, "jinja2", None)
    with pytest.raises(ImportError, match=r'pip install "\.\[plot\]"'):
        __import__("evostream.report")


# Each page is opened in a frame, whose width can be smaller than any window's.
MEASURING = """
<script>
const opened = () => [...document.querySelectorAll("iframe")];
onload = () => document.body.textContent = JSON.stringify(opened().map(frame => {
  const page = frame.contentDocument, pictures = [...page.images];
  page.querySelectorAll("details").forEach(part => part.open = true);
  return {
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    broken: pictures.filter(picture => !picture.naturalWidth).length,
    least_scale: Math.min(...pictures.map(picture => picture.width / picture.naturalWidth)),
    fetched: frame.contentWindow.performance.getEntriesByType("resource").length,
  };
}));
</script>
"""
OFFLINE = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --allow-file-access-from-files"
)


def test_in_a_browser_the_pages_fit_a_phone_and_a_desk(pump_page, hosts_page, tmp_path):
    if not (browser := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    frames = [
        f'<iframe src="{page.path.as_uri()}" width="{width}" height="800"></iframe>'
        for page in (pump_page, hosts_page)
        for width in (375, 1280)
    ]
    (harness := tmp_path / "frames.html").write_text(MEASURING + "".join(frames))
    command = [browser, *OFFLINE.split(), "--host-resolver-rules=MAP * ~NOTFOUND"]
    command += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command += [f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom", harness.as_uri()]
    shown = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    measures = json.loads(html.unescape(re.search(r"<body>(.*)</body>", shown, re.S)[1]))
    assert len(measures) == len(frames)
    for measure in measures:
        # The smallest text in a picture is 11.7 pixels high at full size.
        assert measure.pop("least_scale") > 0.7
        assert measure == {"overflow": 0, "broken": 0, "fetched": 0}
