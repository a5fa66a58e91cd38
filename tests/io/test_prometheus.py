"""The source against a stand-in for the server, on a clock that moves only when the source sleeps."""

import json
from datetime import timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import evostream
from evostream.io import prometheus
from evostream.io.base import Messages
from evostream.io.errors import InputError, UsageError
from evostream.io.prometheus import PrometheusSource
from evostream.io.promql import decode, key_of, labels_of
from tests.io.stand_in import dead_server, serving

NOW = 1_740_960_000
pytestmark = pytest.mark.usefixtures("no_pauses")


class World:
    """Two hosts, whose value is the minute since `NOW`. `fault` may answer in the server's place."""

    def __init__(self):
        self.now, self.warnings, self.position = NOW + 1, [], None
        self.fault = lambda query, stamps: None
        self.value = lambda query, host, stamp: (stamp - NOW) // 60
        self.more = dict

    def time(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds
        assert self.now < NOW + 86_400

    def answer(self, request):
        asked = request.body
        stamps = range(int(float(asked["start"])), int(float(asked["end"])) + 1, int(asked["step"]))
        assert request.path == "/api/v1/query_range" and len(stamps) <= 11_000
        if fault := self.fault(asked["query"], stamps):
            return fault
        result = []
        for host in ("web1", "web2"):
            points = ((stamp, self.value(asked["query"], host, stamp)) for stamp in stamps)
            if values := [[stamp, str(value)] for stamp, value in points if value is not None]:
                result.append({"metric": {"__name__": asked["query"], "instance": host}, "values": values})
        return 200, {"status": "success", "data": {"resultType": "matrix", "result": result}} | self.more()

    def run(self, minutes=None, queries=None, **settings):
        """The rows up to that many minutes after `NOW`: minute, key, values, and whether it is history."""
        source = PrometheusSource(self.url, queries or {"a": "x"}, **{"since": "10m"} | settings)
        source.open(self.position, Messages(warn=self.warnings.append))
        rows = []
        for samples in source:
            if minutes is not None and self.now >= NOW + 60 * minutes:
                break
            source.advance(samples)
            stamps = (samples.stamps.astype("datetime64[s]").astype(int) - NOW) // 60
            values = np.where(np.isnan(samples.values), None, samples.values).tolist()
            rows += [(*row, samples.is_history) for row in zip(stamps, samples.keys, values, strict=True)]
        self.position, self.failures = json.loads(json.dumps(source.position())), source.failures
        return rows


@pytest.fixture
def world(monkeypatch):
    world = World()
    monkeypatch.setattr(prometheus, "time", world)
    with serving(world.answer) as world.url:
        yield world


def both(minutes, is_history=False):
    return [(at, f"instance={host}", [at], is_history) for at in minutes for host in ("web1", "web2")]


def error(status, text):
    return status, {"status": "error", "errorType": "any", "error": text}


def test_it_learns_the_history_and_then_polls_a_delay_behind(world):
    assert world.run(4) == both(range(-9, 0), True) + both(range(3))
    assert world.warnings == []


def test_a_restart_fills_the_gap_with_rows_that_page(world):
    world.run(4)
    world.now += 3600
    assert world.run(66) == both(range(3, 65))


def test_a_restart_within_the_history_goes_on_with_history(world, monkeypatch):
    monkeypatch.setattr(prometheus, "RANGE_POINTS", 4)
    world.fault = lambda query, stamps: stamps[0] == NOW - 300 and error(502, "down")
    first = world.run(0.1)
    world.fault = lambda query, stamps: None
    assert first and first + world.run(2) == both(range(-9, 0), True) + both([0])


def test_an_outage_of_the_server_loses_no_row(world):
    world.fault = lambda query, stamps: NOW + 100 < world.now < NOW + 1200 and error(503, "starting")
    assert world.run(25)[18:] == both(range(24))
    assert len(world.warnings) == 1 and "starting" in world.warnings[0] and world.failures > 0


def test_samples_that_come_later_than_the_delay_are_waited_for(world):
    world.value = lambda query, host, at: (at - NOW) // 60 if at < NOW or world.now > NOW + 250 else None
    assert world.run(7)[18:] == both(range(6))


def test_when_every_series_ends_the_model_still_sees_time_pass(world):
    world.value = lambda query, host, stamp: 1 if stamp < NOW else None
    assert world.run(10)[18:] == [(at, "instance=web2", [None], False) for at in (1, 2)]


def test_a_server_that_scraped_nothing_while_it_was_down_silences_no_host(world):
    world.fault = lambda query, stamps: NOW + 100 < world.now < NOW + 1200 and error(503, "starting")
    world.value = lambda query, host, stamp: None if NOW < stamp < NOW + 1260 else (stamp - NOW) // 60
    assert world.run(25)[18:] == both([0, 21, 22, 23])


def test_a_long_history_comes_in_ranges_that_the_server_takes(world):
    world.fault = lambda query, stamps: len(stamps) > 3000 and error(422, "would load too many samples")
    rows = world.run(since="20d", until=timedelta(minutes=5))
    assert rows == both(range(-20 * 1440 - 4, -4), True)


def test_series_with_the_same_labels_are_one_row(world):
    odd = {-3: "NaN", -2: "+Inf", -1: None}
    world.value = lambda query, host, at: 7 if query == "x" else odd.get((at - NOW) // 60, host[-1])
    rows = world.run(queries={"a": "x", "b": "y"}, since="5m", until="now")
    assert [values for _, _, values, _ in rows] == [[7, 1], [7, 2]] + [[7, None]] * 6
    assert len(world.warnings) == 1 and "b gives infinite" in world.warnings[0]


@pytest.mark.parametrize("mark", [{"isPartial": True}, {"warnings": ["remote read failed"]}])
def test_a_partial_answer_is_asked_for_again(world, mark):
    world.more = lambda: mark if NOW + 100 < world.now < NOW + 250 else {}
    world.value = lambda query, host, stamp: None if world.more() and host == "web2" else (stamp - NOW) // 60
    assert world.run(7)[18:] == both(range(6))
    world.more = lambda: mark
    assert world.run(20)[-1][0] == 18 and "still partial" in world.warnings[-1]
    with pytest.raises(InputError, match="partial answer"):
        world.position = None
        world.run(until="now")


def test_a_query_that_breaks_later_does_not_blind_the_others(world):
    world.fault = lambda query, stamps: query == "y" and stamps[-1] > NOW and error(422, "many-to-many")
    rows = world.run(12, queries={"a": "x", "b": "y"})
    assert [row[2] for row in rows[18::2]] == [[0, 0], *([at, None] for at in range(1, 11))]
    assert "many-to-many" in world.warnings[-1]


def test_a_query_can_be_added_or_changed(world):
    world.run(2)
    assert world.run(3, queries={"a": "z", "b": "y"})[0] == (1, "instance=web1", [1, 1], False)
    assert "a has changed" in world.warnings[0]


@pytest.mark.parametrize("hosts", [("web1", "web2"), ("web2",)], ids=["shared keys", "a key of its own"])
def test_a_deployment_keeps_what_it_has_learned_when_its_queries_change(world, tmp_path, hosts):
    noise = np.random.default_rng(0).normal(size=2000)

    def value(query, host, stamp):
        minute = (stamp - NOW) // 60
        is_there = host in hosts if query == "old" else host == "web1" or len(hosts) == 2
        return (
            100 + noise[minute] + 50 * (query == "kept" and host == "web1" and minute == -95)
            if is_there
            else None
        )

    world.value, events = value, []
    for names, until in ((("kept", "old"), "100m"), (("kept", "new"), "now")):
        source = PrometheusSource(world.url, {name: name for name in names}, since="1d", until=until)
        events.clear()
        fleet = evostream.PerKey(evostream.Monitor(), by="series")
        evostream.run(fleet, source, checkpoint=tmp_path / "m.evo", on_incident=events.append)
    opened = [(one["key"], list(one["reasons"])) for one in events if one["event"] == "open"]
    assert opened == [("instance=web1", ["kept"])]
    assert set(evostream.load(tmp_path / "m.evo").features) == {"kept", "new"}


def series(*metrics, field="values"):
    result = [{"metric": metric, field: [[NOW, "1"]]} for metric in metrics]
    return 200, {"status": "success", "data": {"resultType": "matrix", "result": result}}


@pytest.mark.parametrize(
    ("answer", "kind", "message"),
    [
        (error(400, "1:4: parse error: unclosed left parenthesis"), UsageError, "query a failed.*unclosed"),
        (series(*({"id": str(n)} for n in range(4))), UsageError, "more than 3 series.*--max-series"),
        (series({"__name__": "x"}, {"__name__": "y"}), UsageError, "x, y under the same labels"),
        (series({}, field="histograms"), UsageError, "histogram_quantile"),
        (series(), InputError, "a gave no series"),
        ((200, "a login page"), InputError, "did not answer as Prometheus"),
        ((401, ""), InputError, "EVOSTREAM_PROMETHEUS_TOKEN"),
        ((302, ""), InputError, "check the URL"),
    ],
)
def test_what_cannot_work_gets_its_cause(world, answer, kind, message):
    world.fault = lambda query, stamps: answer
    with pytest.raises(kind, match=message):
        world.run(until="now", max_series=3)


def test_a_wrong_address_fails_at_the_first_start_but_not_at_a_restart(world):
    world.run(2)
    with dead_server() as world.url:
        assert world.run(5) == [] and "Cannot reach" in world.warnings[0]
        world.position = None
        with pytest.raises(InputError, match="refused"):
            world.run(5)


@pytest.mark.parametrize(
    "settings",
    [{"step": "5"}, {"step": "0s"}, {"since": "01/02/2025"}, {"since": "2026-01-01"}, {"delay": "x"}],
)
def test_times_that_are_wrong_are_refused(world, settings):
    with pytest.raises(UsageError, match=f"--{next(iter(settings))}"):
        world.run(**settings)


@given(st.dictionaries(st.text(min_size=1), st.text()))
def test_a_key_gives_its_labels_back(labels):
    assert labels_of(key_of(labels)) == labels


POINTS = st.lists(
    st.tuples(st.floats(0, 4e9), st.floats().map(repr) | st.sampled_from(["NaN", "+Inf", "-Inf"]))
)
LABELS = st.dictionaries(*[st.sampled_from(["values", '"values":[[1,"2"]]', "]]", "a"])] * 2)


@given(st.lists(st.tuples(LABELS, POINTS), max_size=3), st.sampled_from([None, 1]))
def test_decoding_agrees_with_a_plain_reading_of_the_json(series, indent):
    result = [{"values": points, "metric": labels} for labels, points in series]
    answer, found = decode(
        json.dumps({"status": "success", "data": {"result": result}}, indent=indent).encode()
    )
    counted = [(one["metric"], one["values"] or 0) for one in answer["data"]["result"]]
    assert counted == [(labels, len(points)) for labels, points in series]
    wanted = [[stamp, float(value)] for _, points in series for stamp, value in points]
    np.testing.assert_array_equal(found, np.reshape(wanted, (-1, 2)))
