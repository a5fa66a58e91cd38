import base64
import pickle
import sys
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest

from evostream import Columns, EvolvingGaussianClusterer, MultivariateGaussianAnomaly
from evostream.estimators.detector import Processed
from evostream.rounding import spread

matplotlib = pytest.importorskip("matplotlib")
pytest.importorskip("jinja2")

from evostream.report import RunLog, write_report  # noqa: E402
from evostream.report.log import RECENT_ROWS, TOP_ANOMALIES  # noqa: E402
from evostream.report.page import SHOWN_FEATURES  # noqa: E402

pytestmark = pytest.mark.filterwarnings("error")
NAMES = "volts", "amps"


class Page(HTMLParser):
    """A written report's tags, addresses, text, tables by id, and the text in its pictures."""

    def __init__(self, folder, model, log=None, title=None):
        super().__init__()
        write_report(model, folder / "report.html", log=log, title=title)
        self.tags, self.addresses, self.text, self.tables, self._cell = set(), [], "", {}, None
        self.source = (folder / "report.html").read_text(encoding="utf-8")
        self.feed(self.source)
        files = [base64.b64decode(a.partition(",")[2]) for a in self.addresses if "svg" in a[:20]]
        self.pictures = [" ".join(ElementTree.fromstring(file).itertext()) for file in files]

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "srcset", "href")]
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


def readings(n):
    return np.random.default_rng(0).normal([230, 5], [2, 0.1], (n, 2))


def run(X, names=NAMES, batch=500, **settings):
    detector = MultivariateGaussianAnomaly(EvolvingGaussianClusterer(max_cells=32), **settings)
    log = RunLog()
    for start in range(0, len(X), batch):
        columns = Columns(names, X[start : start + batch])
        log.add(detector, columns, start + np.arange(len(columns.values)), detector.process_many(columns))
    return detector, log


def test_a_run_shows_its_clusters_and_explains_its_worst_alarm(tmp_path):
    X = readings(3000)
    X[2345, 1] = 40
    detector, log = run(X)
    page = Page(tmp_path, detector, log, "Mains")
    header, *rows = page.tables["clusters"]
    assert header == ["cluster", "weight", "share", *NAMES]
    clusters = detector.clusterer.clusters
    assert {row[0]: row[1] for row in rows if row[0] != "noise"} == {
        str(id): f"{cluster.weight:,.0f}" for id, cluster in clusters.items()
    }
    assert sum(float(row[2].rstrip("%")) for row in rows) == pytest.approx(100, abs=0.5)
    row, _, _, why = page.tables["anomalies"][1]
    assert row == "2345"
    assert "% amps 40.0" in why
    assert "volts" not in why
    assert len(page.pictures) == 4
    assert all(address.startswith("data:") for address in page.addresses)
    assert "script" not in page.tags
    assert "url(" not in page.source


def test_users_text_stays_text(tmp_path):
    names = "<script>x()</script> $\\oops{$", "{{ 7 * 7 }} & 温度\x01"
    X = readings(1000)
    X[900] = 0, 500
    page = Page(tmp_path, *run(X, names), title="</title><iframe>\udcff")
    assert page.tags.isdisjoint({"script", "iframe"})
    assert page.tables["clusters"][0][3:] == list(names)
    assert any(name in page.tables["anomalies"][1][3] for name in names)
    assert page.text.count("</title><iframe>") == 2
    assert names[0] in page.pictures[0]
    assert names[1][:-1] in page.pictures[0]


def test_the_page_depends_on_the_model_alone(tmp_path, monkeypatch):
    model = run(readings(300))[0].clusterer
    page = Page(tmp_path, model)
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    monkeypatch.delattr(matplotlib, "pyplot", raising=False)
    with matplotlib.rc_context({"font.size": 30, "text.usetex": True}):
        assert Page(tmp_path, model).source == page.source
        assert matplotlib.rcParams["font.size"] == 30
    assert (list(page.tables), len(page.pictures)) == (["clusters"], 2)


def test_an_empty_model_and_a_quiet_run(tmp_path):
    assert "no clusters yet" in Page(tmp_path, MultivariateGaussianAnomaly(), RunLog()).text
    assert "No row raised an alarm" in Page(tmp_path, *run(readings(1))).text


def test_a_wide_table_keeps_the_features_that_differ(tmp_path):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 100))
    X[::2, 90:95] += 30
    model = EvolvingGaussianClusterer(n_clusters=2, max_cells=32)
    model.learn_many(X)
    header = Page(tmp_path, model).tables["clusters"][0][3:]
    assert len(header) == SHOWN_FEATURES
    assert set(header) >= {"90", "91", "92", "93", "94"}


@pytest.mark.parametrize("density", ["mixture", "single"])
def test_a_burst_is_not_its_own_measure_of_what_is_usual(density):
    X = readings(3000)
    X[2900:, 0] += 100
    reason = run(X, density=density)[1].anomalies[0].reasons[0]
    assert reason.feature == "volts"
    assert reason.value > 320
    assert reason.mean == pytest.approx(230, abs=5)


def test_the_log_is_bounded_and_keeps_the_worst_of_the_whole_run():
    detector, log, sizes = run(readings(300))[0], RunLog(), []
    X, scores = readings(10_000), np.random.default_rng(1).random((50, 10_000))
    for batch, score in enumerate(scores):
        result = Processed(np.zeros(10_000, int), score, score > 0.9)
        log.add(detector, X + batch, batch * 10_000 + np.arange(10_000), result)
        sizes.append(len(pickle.dumps(log)))
    assert sizes[-1] < 1.01 * sizes[0]
    assert (log.rows, log.alarms) == (scores.size, (scores > 0.9).sum())
    assert [a.row for a in log.anomalies] == np.argsort(-scores.ravel())[:TOP_ANOMALIES].tolist()
    columns, anomaly = log.recent()
    np.testing.assert_array_equal(columns.values, X[-RECENT_ROWS:] + 49)
    np.testing.assert_array_equal(anomaly, scores[-1, -RECENT_ROWS:] > 0.9)


def test_columns_may_change_between_batches():
    detector, log = MultivariateGaussianAnomaly(), RunLog()
    for names, values in ((["a"], [[1.0]]), (["b", "a"], [[2.0, 3]]), (["a"], np.empty((0, 1)))):
        columns = Columns(names, np.array(values))
        log.add(detector, columns, range(len(values)), detector.process_many(columns))
    np.testing.assert_equal(tuple(log.recent()[0]), (("a", "b"), [[1, np.nan], [3, 2]]))


@pytest.mark.parametrize(
    ("mean", "deviation", "text"),
    [
        (20.1234, 1.56, "20.1 ± 1.6"),
        (1_700_000_000.25, 0.5, "1,700,000,000.25 ± 0.50"),
        (-0.001, 3.0, "0.0 ± 3.0"),
        (5.0, 0.0, "5 ± 0"),
        (0.1, 1e-18, "0.1 ± 1.0e-18"),
        (2.5e-9, 1.2e-10, "2.50e-09 ± 1.2e-10"),
        (3e90, 1e89, "3.00e+90 ± 1.0e+89"),
        (np.nan, np.nan, "–"),
    ],
)
def test_numbers_show_the_digits_that_matter(mean, deviation, text):
    assert spread(mean, deviation) == text


def test_bad_arguments_name_the_cause_and_change_nothing(tmp_path):
    X = readings(5)
    detector, log = run(X)
    result = detector.process_many(X)
    for call, message in [
        (lambda: log.add(detector.clusterer, X, range(5), result), "takes the detector"),
        (lambda: log.add(detector, X, range(4), result), "rows must have one value for each of the 5"),
        (lambda: log.add(detector, X[:4], range(4), result), "result.cluster must have"),
        (lambda: write_report(detector, tmp_path / "a.html", log=result), "must be a RunLog"),
        (lambda: write_report(tmp_path / "a.html", detector), "The first argument must be"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            call()
    assert log.rows == 5
    assert not list(tmp_path.iterdir())


def test_a_missing_extra_says_what_to_install(monkeypatch):
    monkeypatch.delitem(sys.modules, "evostream.report")
    monkeypatch.setitem(sys.modules, "jinja2", None)
    with pytest.raises(ImportError, match=r'pip install "\.\[plot\]"'):
        __import__("evostream.report")
