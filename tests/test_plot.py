import io
import sys
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from evostream import (
    Cluster,
    Columns,
    Event,
    EvolvingGaussianClusterer,
    Monitor,
    MultivariateGaussianAnomaly,
    PerKey,
)
from evostream.core.skew import Skew
from evostream.models.clusters import Hierarchy

matplotlib = pytest.importorskip("matplotlib")

from matplotlib.figure import Figure  # noqa: E402

from evostream import plot  # noqa: E402
from evostream.limits import REMEMBERED_EVENTS  # noqa: E402
from evostream.plot import models, runs  # noqa: E402
from tests.report.support import detector, logged, minutes, readings  # noqa: E402

pytestmark = pytest.mark.filterwarnings("error")


class Given(EvolvingGaussianClusterer):
    """A model that says what a test tells it to."""

    clusters = dormant = features = events = n_samples = hierarchy = None

    def __init__(self, clusters=(), events=(), n_samples=0):
        clusters = clusters if isinstance(clusters, dict) else dict(enumerate(clusters))
        self.clusters = {
            id: Cluster(float(w), *map(np.array, moments)) for id, (w, *moments) in clusters.items()
        }
        self.features = tuple(f"f{i}" for c in [*self.clusters.values()][:1] for i in range(len(c.mean)))
        self.events, self.n_samples, self.dormant = list(events), n_samples, {}

    def working_clusters(self):
        return Skew.linear(len(self.features)), self.clusters


def drawn(function, *arguments, **keywords):
    """The axes, after Matplotlib has rendered them, which is when it finds most faults."""
    figure = Figure(dpi=40)
    ax = function(*arguments, **keywords, ax=figure.subplots())
    figure.savefig(io.BytesIO(), format="png")
    return ax


def texts(ax):
    return [text.get_text() for text in ax.texts]


def trained(X, names=None, **settings):
    model = EvolvingGaussianClusterer(half_life=None, max_cells=32, **settings)
    model.learn_many(X if names is None else Columns(names, X))
    return model


def blobs(n, d):
    rng = np.random.default_rng(0)
    return rng.normal(size=(n, d)) + 20 * rng.integers(2, size=(n, 1))


def alarms_in(ax):
    return np.vstack(
        [np.empty((0, 2)), *(c.get_offsets() for c in ax.collections if c.get_label() == "alarm")]
    )


@pytest.mark.parametrize("units", [(1, 1), (1e-9, 1e12)])
def test_an_ellipse_is_two_deviations_from_its_mean(units):
    mean, covariance = np.array([3.0, -1]), np.array([[4, -1.5], [-1.5, 1]])
    ax = drawn(plot.clusters, Given({7: (10, mean * units, covariance * np.outer(units, units))}))
    gaps = ax.patches[0].get_xy() / units - mean
    assert np.einsum("ij,jk,ik->i", gaps, np.linalg.inv(covariance), gaps) == pytest.approx(4)
    assert np.ptp(gaps, axis=0) == pytest.approx([8, 4], rel=0.01)
    assert (texts(ax), ax.get_xlabel(), ax.get_ylabel()) == (["7"], "f0", "f1")


def test_chosen_features_of_a_diagonal_model():
    ax = drawn(plot.clusters, Given([(10, [1.0, 2, 3], [1.0, 4, 9])]), features=["f2", "f0"])
    outline = ax.patches[0].get_xy()
    assert (*outline.min(axis=0), *outline.max(axis=0)) == pytest.approx((-3, -1, 9, 3))


def test_principal_axes_are_those_of_the_standardised_samples():
    rng = np.random.default_rng(0)
    X = blobs(1000, 4) @ rng.normal(size=(4, 4)) * [1, 1e3, 1e-3, 1] + [0, 1e6, 0, 5]
    X = X[X[:, 0].argsort()]
    halves = Given([(500, half.mean(axis=0), np.cov(half.T, bias=True)) for half in np.split(X, 2)])
    standard = (X - X.mean(axis=0)) / X.std(axis=0)
    expected = standard @ np.linalg.svd(standard, full_matrices=False)[2][:2].T
    ax = drawn(plot.clusters, halves)
    for patch, half in zip(ax.patches, np.split(expected, 2), strict=True):
        centre = (patch.get_xy().min(axis=0) + patch.get_xy().max(axis=0)) / 2
        assert np.abs(centre) == pytest.approx(np.abs(half.mean(axis=0)))
        assert np.ptp(patch.get_xy(), axis=0) == pytest.approx(4 * half.std(axis=0), rel=0.01)
    assert ax.get_xlabel().startswith(f"principal axis 1 ({expected[:, 0].var() / 4:.0%})")


def test_a_very_wide_model_is_drawn_along_what_separates_it():
    means = np.zeros((2, 20_000))
    means[1, [12_345, 19_999]] = 10
    ax = drawn(plot.clusters, Given([(50, mean, np.ones(20_000)) for mean in means]))
    left, right = (patch.get_xy()[:, 0] for patch in ax.patches)
    assert left.max() < right.min()
    assert "f12345" in ax.get_xlabel()


def test_one_feature_gives_a_bell_for_each_cluster():
    ax = drawn(plot.clusters, Given([(300, [0.0], [[1.0]]), (100, [10.0], [[4.0]]), (5, [20.0], [[0.0]])]))
    areas = [np.trapezoid(*patch.get_xy()[:-1].T[::-1]) for patch in ax.patches]
    assert areas == pytest.approx([300, 100, 5], rel=0.001)


def test_clusters_that_lack_a_feature():
    gappy = np.eye(3)
    gappy[1] = gappy[:, 1] = np.nan
    model = Given([(9, [0, np.nan, 0], gappy), (8, [9.0, 1, 4], np.eye(3))])
    ax = drawn(plot.clusters, model, features=["f0", "f1"])
    assert (texts(ax), ax.get_title("right")) == (["1"], "1 of 2 clusters")
    assert [np.isfinite(patch.get_xy()).all() for patch in drawn(plot.clusters, model).patches] == [True] * 2
    alone = drawn(plot.clusters, Given([(9, [0, np.nan, 0], gappy)]), features=["f1"])
    assert texts(alone) == ["No cluster has had these features"]


def test_of_many_clusters_the_heaviest_are_drawn():
    ax = drawn(plot.clusters, Given([(1 + i, [i % 30 * 5.0, i // 30 * 5.0], np.eye(2)) for i in range(900)]))
    assert (len(ax.patches), len(ax.texts)) == (models.MOST_ELLIPSES, models.MOST_IDS)
    assert texts(ax)[0] == "899"
    assert "of 900 clusters" in ax.get_title("right")


def test_clusters_in_one_place_each_have_an_id_that_covers_no_other():
    ax = drawn(plot.clusters, Given([(30 - i, [i / 100, 0.0], np.eye(2)) for i in range(20)]))
    assert texts(ax) == list(map(str, range(20)))
    spots = np.array([text.xyann for text in ax.texts])
    gaps = np.abs(spots[:, None] - spots).max(axis=2)
    assert gaps[np.triu_indices(20, 1)].min() >= models.ID_GAP - 1e-9


def test_alarms_lie_beneath_the_ellipses():
    X = blobs(400, 2)
    ax = drawn(plot.clusters, trained(X), X, anomaly=np.arange(400) < 200)
    assert len(alarms_in(ax)) == 200
    assert max(c.get_zorder() for c in ax.collections) < min(p.get_zorder() for p in ax.patches)


def test_a_profile_is_the_gap_to_the_other_clusters_in_deviations_of_the_whole():
    rng = np.random.default_rng(0)
    parts = [rng.normal(mean, 1, (n, 3)) * [1, 1e6, 0] for n, mean in [(300, 0), (200, [9, 0, 0]), (100, 4)]]
    ax = drawn(plot.profiles, Given([(len(part), part.mean(axis=0), part.var(axis=0)) for part in parts]))
    deviation = np.vstack(parts).std(axis=0) + np.array([0, 0, 1])
    expected = [
        (part.mean(axis=0) - np.vstack(parts[:at] + parts[at + 1 :]).mean(axis=0)) / deviation
        for at, part in enumerate(parts)
    ]
    np.testing.assert_allclose(ax.images[0].get_array().T, expected, atol=1e-9)


def test_a_dendrogram_joins_at_the_linkages_heights():
    model = Given()
    linkage = np.array([[0, 2, 0.5, 2], [1, 4, 30, 3], [3, 5, 2000, 4]])
    model.hierarchy = Hierarchy(linkage, np.array([7, 4, 7, 9]), np.ones(4), [3, 2])
    ax = drawn(plot.dendrogram, model)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["9", "4", "7"]
    assert sorted(link[1, 0] for lines in ax.collections for link in lines.get_segments()) == [0.5, 30, 2000]
    assert ax.get_title("right").endswith("3, 2")


@pytest.mark.parametrize(
    "X",
    [
        np.ones((1, 1)),
        np.zeros((1, 2)),
        np.full((50, 4), 0.1),
        blobs(200, 1) * [1, 2, 3],
        blobs(200, 3) * 1e90,
    ],
    ids=["one value", "one row", "constant", "collinear", "huge"],
)
def test_degenerate_models_are_in_the_frame(X):
    model = trained(X)
    ax = drawn(plot.clusters, model, X)
    assert sorted(map(int, texts(ax))) == sorted(model.clusters)
    assert all(ax.viewLim.contains(*text.xy) for text in ax.texts)


def test_samples_follow_their_names_and_a_wild_one_is_counted():
    X = blobs(400, 2) * [1, 100]
    detector = MultivariateGaussianAnomaly(trained(X, ["z", "a"]))
    X[:3] = [[10, 500], [1e9, 0], [np.nan, 0]]
    ax = drawn(plot.clusters, detector, Columns(["a", "z"], X[:, ::-1]), anomaly=np.arange(400) < 3)
    np.testing.assert_array_equal(ax.collections[0].get_offsets(), X[3:])
    np.testing.assert_array_equal(alarms_in(ax), X[:1])
    assert ax.get_title("right") == "1 far sample outside the frame"


def test_names_are_not_formulas():
    ax = drawn(plot.clusters, trained(blobs(50, 2), [r"$\nonsense{$", "two\nlines" + "!" * 500]))
    assert ax.get_xlabel() == r"$\nonsense{$"
    assert ax.get_ylabel().startswith("two lines")
    assert len(ax.get_ylabel()) < 50


def test_nothing_to_draw():
    for function in (plot.clusters, plot.history, plot.profiles, plot.dendrogram):
        assert texts(drawn(function, EvolvingGaussianClusterer())) == ["No clusters yet"]
    assert texts(drawn(plot.scores, [], [])) == ["No scores"]


def test_short_scores_are_drawn_as_they_are():
    ax = drawn(plot.scores, [0.1, np.nan, 0.9, 0.3], [False, False, True, False], t=[10, 20, 40, 30])
    assert ax.lines[0].get_xydata().tolist() == [[10, 0.1], [30, 0.3], [40, 0.9]]
    assert alarms_in(ax).tolist() == [[40, 0.9]]


@pytest.mark.parametrize("zone", [None, UTC])
def test_scores_by_date(zone):
    times = [datetime(2024, 5, 1, tzinfo=zone) + timedelta(hours=hour) for hour in range(3)]
    ax = drawn(plot.scores, [0.1, 0.9, 0.2], [False, True, False], t=times)
    assert alarms_in(ax)[0, 0] == pytest.approx(matplotlib.dates.date2num(times[1]), abs=1e-9)


def test_a_long_run_keeps_its_alarms():
    score = np.random.default_rng(0).uniform(0, 0.5, 100_001)
    score[[5, 6, 70_000, 100_000]] = 0.9, 0.8, 0.7, 0.95
    ax = drawn(plot.scores, score, score > 0.6)
    assert runs.STRETCHES / 2 < len(ax.lines[0].get_xdata()) <= runs.STRETCHES
    assert alarms_in(ax).tolist() == [[5, 0.9], [70_000, 0.7], [100_000, 0.95]]


def lives_in(ax):
    ids = [int(label.get_text()) for label in ax.get_yticklabels()]
    segments = [segment for collection in ax.collections for segment in collection.get_segments()]
    return {ids[int(y)]: (start, end) for (start, y), (end, other) in segments if y == other}


def test_history_follows_the_events():
    events = [
        Event("birth", 1, (), (0,)),
        Event("birth", 2, (), (1,)),
        Event("removal", 3, (1,), ()),
        Event("split", 200, (0,), (0, 2)),
        Event("birth", 300, (), (3,)),
        Event("merge", 600, (2, 0), (2,)),
        Event("removal", 800, (3,), ()),
    ]
    ax = drawn(plot.history, Given({2: (9, [0.0], [1.0])}, events, 1000))
    assert lives_in(ax) == {0: (1, 600), 2: (200, 1000), 3: (300, 800)}
    assert ax.get_ylabel() == "cluster (3 of 4)"


def test_history_shows_a_cluster_that_stops_and_returns():
    events = [Event("birth", 1, (), (0,)), Event("dormancy", 300, (0,), ()), Event("return", 700, (), (0,))]
    ax = drawn(plot.history, Given([(9, [0.0], [1.0])], events, 1000))
    assert [segment[:, 0].tolist() for segment in ax.collections[0].get_segments()] == [[1, 300], [700, 1000]]
    assert [text.get_text() for text in ax.get_legend().texts] == ["birth", "dormancy", "return"]


def test_history_starts_where_the_events_are_cut_off():
    events = [
        event
        for id in range(1, 1 + REMEMBERED_EVENTS // 2)
        for event in (Event("birth", 5000 + id, (), (id,)), Event("removal", 5500 + id, (id,), ()))
    ]
    lives = lives_in(drawn(plot.history, Given([(9, [0.0], [1.0])], events, 7000)))
    assert len(lives) == models.MOST_CLUSTERS
    assert lives[0] == (5001, 7000)


def test_a_real_model_shows_every_living_cluster():
    model = trained(blobs(500, 2))
    lives = lives_in(drawn(plot.history, model))
    assert {id for id, (_, end) in lives.items() if end == 500} >= set(model.clusters) != set()


@pytest.mark.parametrize(("sign", "offset"), [(1, 0), (-1, 0), (1, -500), (1, 1e6)])
def test_a_skewed_clusters_outline_holds_its_share_of_the_samples_in_the_users_units(sign, offset):
    logarithms = np.random.default_rng(0).multivariate_normal([3, 0], [[1, 0.5], [0.5, 0.8]], 3000)
    X = offset + sign * np.exp(logarithms)
    model = trained(X)
    assert model.skewed == model.features
    ax = drawn(plot.clusters, model, X)
    (outline,) = ax.patches
    assert outline.get_path().contains_points(X).mean() == pytest.approx(0.865, abs=0.03)
    assert (sign * (outline.get_xy() - offset) > 0).all()
    places = ax.transLimits.transform(ax.transScale.transform([(x, offset) for x in ax.get_xticks()]))[:, 0]
    assert len(places) >= 5 and 0 < places[0] < places[-1] < 1 and np.diff(places).min() > 0.05


def test_a_table_sorted_by_class_shows_its_dormant_cluster():
    model = EvolvingGaussianClusterer(max_cells=32)
    model.learn_many(np.random.default_rng(0).normal(np.repeat([0, 30], [500, 5000])[:, None], 1, (5500, 2)))
    assert len(model.dormant) == 1
    assert sorted(patch.get_linestyle() for patch in drawn(plot.clusters, model).patches) == [
        "dashed",
        "solid",
    ]
    assert "dormancy" in [text.get_text() for text in drawn(plot.history, model).get_legend().texts]


def line_in(ax):
    return next(line for line in ax.lines if line.get_label() == "reading").get_ydata()


@pytest.mark.parametrize("make", [detector, Monitor])
def test_an_incident_and_the_whole_run(make):
    X, rows = readings(2000), np.r_[:500, 503:2000]
    X[1500:1520, 1] += 40
    log = logged(make(), X[rows], t=minutes(2000)[rows])
    flow, *_ = plot.incident(log, figure=Figure())
    assert (flow.get_title("left"), line_in(flow).max()) == ("flow", X[:, 1].max())
    (shade,) = [patch for patch in flow.patches if patch.get_label() == "incident"]
    assert shade.get_x() == pytest.approx(matplotlib.dates.date2num(minutes(2000)[1500]), abs=1e-6)
    panels = plot.overview(log, figure=(figure := Figure(dpi=40)))
    figure.savefig(io.BytesIO(), format="png")
    assert [ax.get_title("left") for ax in panels] == ["flow", "volts", "anomaly score", "operating mode"]
    np.testing.assert_equal(line_in(panels[0])[::2], np.insert(X[rows, 1], 500, np.nan))
    with pytest.raises(ValueError, match="no trace of 'heat'"):
        plot.overview(log, features=["heat"])
    with pytest.raises(ValueError, match="Choose a rank from 1"):
        plot.incident(log, 99)


def test_a_fleets_worst_key_comes_first_with_or_without_a_log():
    X, fleet = readings(1800), PerKey(Monitor(), by="host")
    X[1702::3, 1] += 40
    log = logged(fleet, X, t=minutes(600).repeat(3), keys=["a", "$b{$", "c"] * 600)
    for source in log, fleet:
        names = [label.get_text() for label in drawn(plot.fleet, source).get_yticklabels()]
        assert (names[0], len(names)) == ("$b{$", 3)


def test_without_axes_there_is_a_new_pyplot_figure():
    from matplotlib import pyplot

    pyplot.switch_backend("agg")
    figure = plot.scores([0.5]).figure
    assert figure is pyplot.gcf()
    pyplot.close(figure)


def test_bad_arguments_name_the_cure():
    X = blobs(50, 3)
    model = trained(X, ["a", "b", "c"])
    for call, message in [
        (lambda: plot.clusters("model.npz"), r"evostream\.load"),
        (lambda: plot.clusters(model, features=["a", "x"]), "no feature 'x'. Choose from"),
        (lambda: plot.clusters(model, features="ab"), "list of one or two"),
        (lambda: plot.clusters(model, features=["a", "b", "c"]), "list of one or two"),
        (lambda: plot.clusters(model, X, anomaly=[True]), "each of the 50 rows"),
        (lambda: plot.clusters(model, anomaly=[True]), "no X"),
        (lambda: plot.scores(MultivariateGaussianAnomaly().process_many(X)), r"result\.score"),
        (lambda: plot.scores([0.1, 0.2], t=[1]), "each of the 2 rows"),
        (lambda: plot.scores([0.1], t=["noon"]), "Parse it"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            call()


def test_a_missing_extra_says_what_to_install(monkeypatch):
    monkeypatch.delitem(sys.modules, "evostream.plot")
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match=r'pip install "\.\[plot\]"'):
        __import__("evostream.plot")
