"""The pictures of a log."""

import io

import numpy as np
import pytest

from evostream import Monitor
from tests.report.support import logged, minutes, readings

pytest.importorskip("matplotlib")

from matplotlib.dates import date2num
from matplotlib.figure import Figure

from evostream import plot
from evostream.report import RunLog


def panels_of(function, *arguments, **keywords):
    figure = Figure(dpi=40)
    panels = function(*arguments, **keywords, figure=figure)
    figure.savefig(io.BytesIO(), format="png")
    return panels


def heights(ax, label):
    (layer,) = [layer for layer in ax.collections if layer.get_label() == label]
    return np.vstack([path.vertices for path in layer.get_paths()])[:, 1]


def test_an_incident_shows_the_metric_to_blame_in_its_band(pump):
    ax = panels_of(plot.incident, pump[1])[0]
    assert ax.get_title("left") == "flow"
    band = heights(ax, "expected")
    assert (band.min(), band.max()) == pytest.approx((41, 59), abs=3)
    start = date2num(np.datetime64("2025-03-02T11:00"))
    (x, y), (shade,) = ax.lines[1].get_data(), ax.patches
    assert x[np.argmax(y > 70)] == pytest.approx(start, abs=1e-6)
    assert ax.collections[-1].get_offsets()[0, 1] == pump[1].incidents[0].reasons[0].value
    assert shade.get_x() <= start + 1e-6 < shade.get_x() + shade.get_width()


def test_an_overview_keeps_the_extremes_and_numbers_the_incidents(pump):
    flow, volts, score, modes = panels_of(plot.overview, pump[1])
    assert [ax.get_title("left") for ax in (flow, volts)] == ["flow", "volts"]
    assert heights(flow, "reading").max() == readings(2600)[2100:2200, 1].max() + 40
    assert "1" in [text.get_text() for text in flow.texts]
    assert score.get_title("right").startswith("alarms begin at")
    assert modes.get_xlim() == pytest.approx(date2num(minutes(2600)[[0, -1]]), abs=0.03)
    # Stretches of 4 rows, in the middle of the last two stays.
    stays = pump[1].series[None].drawn_clusters[[2450 // 4, 2550 // 4]]
    labels = [pump[0].clusterer.predict_one({"volts": volts, "flow": 50}) for volts in (230, 290)]
    assert np.median(stays, axis=1).tolist() == labels


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("t", [None, [5.0], minutes(1), 1.7e9 + np.array([0, 1, 2, 1e15, 4, 5, 6])])
def test_the_shortest_runs_and_a_wild_stamp_can_be_drawn(t):
    n = 1 if t is None else len(t)
    log, monitor = RunLog(), Monitor()
    log.add(monitor, readings(n), None, monitor.process_many(readings(n)), t=t)
    assert 0 < np.ptp(panels_of(plot.overview, log)[0].get_xlim()) < 3


@pytest.mark.parametrize("source", [0, 1], ids=["fleet", "log"])
def test_a_fleets_lanes_have_the_open_incident_first(hosts, source):
    ax = plot.fleet(hosts[source], ax=Figure().subplots())
    assert [label.get_text()[:5] for label in ax.get_yticklabels()] == [key[:5] for key in hosts[2][::-1]]
    starts = [layer.get_paths()[0].vertices[:, 0].min() for layer in ax.collections]
    for start in date2num(minutes(700)[[600, 690]]):
        assert np.abs(np.array(starts) - start).min() < 1e-6


def test_a_log_gives_the_history_its_dates(pump):
    ax = plot.history(pump[0], log=pump[1], ax=Figure().subplots())
    assert ax.get_xlim() == pytest.approx(date2num(minutes(2600)[[0, -1]]), abs=0.1)


def test_bad_arguments_name_the_cure(pump, hosts):
    for call, message in [
        (lambda: plot.incident(pump[1], 0), "rank from 1 to"),
        (lambda: plot.incident(logged(Monitor(), readings(3))), "has none"),
        (lambda: plot.incident(pump[0]), "must be a RunLog"),
        (lambda: plot.overview(pump[1], features=["amps"]), "no trace of 'amps'. Choose from"),
        (lambda: plot.overview(pump[1], key="a"), "Leave key out"),
        (lambda: plot.overview(hosts[1]), "Choose from .*quiet"),
        (lambda: plot.fleet(pump[1]), "use overview"),
        (lambda: plot.clusters(hosts[0]), r"fleet\[key\]"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            call()
