"""The page in a real browser."""

import json
import re
import subprocess
import sys
from datetime import datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import evostream
from evostream import Columns, EvolvingGaussianClusterer, Monitor, PerKey
from evostream.models.monitor_answers import Band
from evostream.report import RunLog, write_report
from tests.report.support import NAMES, detector, logged, minutes, readings

SHOP = Path(__file__).parents[2] / "datasets" / "shop.csv"
MARKUP = "</script><img src=x onerror=alert(1)>", '<a href="//x">b</a>&amp; {{ 7 * 7 }} %{x} 温度'


def command(*arguments):
    done = subprocess.run(
        [sys.executable, "-m", "evostream", *map(str, arguments)], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def latest(printed):
    """What `--json` last said of each incident."""
    events = map(json.loads, printed.splitlines())
    return {(event.get("key"), event["id"]): event for event in events}


def written(folder, model, log=None, title=None):
    write_report(model, folder / "page.html", log, title)
    return folder / "page.html"


def facts(page):
    return dict(zip(*(page.locator(f"#member {tag}").all_inner_texts() for tag in ("dt", "dd")), strict=True))


def charts(page):
    """By caption: the time that each chart shows, and its named traces."""
    page.wait_for_selector("#charts[aria-busy=false]")
    return page.locator("figure").evaluate_all("""(all) => Object.fromEntries(all.map((figure) => {
        const chart = figure.querySelector(".chart");
        const traces = Object.fromEntries(chart.data.map(({name, x, y}) => [name, {x, y}]));
        return [figure.querySelector("b").textContent, {range: chart.layout.xaxis.range, ...traces}];
    }))""")


def heights(trace):
    return np.array(trace["y"], float)


def check_against_json(page, events):
    """Choose each incident in turn, and compare all that is shown of it."""
    met = set()
    for entry in page.locator("#list button").all():
        entry.click()
        for member in page.locator("#members button").all() or [None]:
            if member:
                member.click()
            id, key = re.match(r"Incident #(\d+)(?: on (.*))?:", page.inner_text("#detail-title")).groups()
            event, shown = events[key, int(id)], facts(page)
            met.add((key, int(id)))
            for term, field in ("Began", "start"), ("Paged", "opened"), ("Ended", "end"):
                times = (time and datetime.fromisoformat(time) for time in (shown.get(term), event[field]))
                assert next(times) == next(times), term
            assert (shown["State"] == "still open") == (event["event"] == "open")
            if event["event"] == "close":
                assert shown["Peak score"] == f"{event['peak']:.3f}"
                rows = [row.split("\t") for row in page.locator("#reasons tbody tr").all_inner_texts()]
                assert [row[0] for row in rows] == list(event["reasons"])
                for name, _, seen, _ in rows:
                    value = None if seen == "missing" else float(seen.split()[0].replace(",", ""))
                    assert value == (event["seen"][name] and pytest.approx(event["seen"][name], rel=0.01))
                assert next(iter(charts(page))).split(",")[0] == rows[0][0]
    assert met == events.keys()


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """The shop's file, watched in two runs. The restart falls after its first fault."""
    folder, lines = tmp_path_factory.mktemp("shop"), SHOP.read_text().splitlines(keepends=True)
    printed = ""
    for end in 2300, None:
        (folder / "shop.csv").write_text("".join(lines[:end]))
        options = "--model", folder / "shop.evo", "--report", folder / "shop.html", "--title", "Shop <one>"
        printed += command(
            "watch", folder / "shop.csv", "--time", "time", "--ignore", "label", "--json", *options
        )
    return folder / "shop.html", latest(printed)


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    """Latency jumps on ten of twelve hosts, and later for good on another. One host has a gap."""
    folder, rng, hosts = tmp_path_factory.mktemp("fleet"), np.random.default_rng(0), []
    for at in range(12):
        host = pd.DataFrame({"time": minutes(900), "host": f"web-{at}", "latency": rng.normal(100, 3, 900)})
        host["sent"] = rng.normal(6000, 100, 900).cumsum()
        host.loc[600 + at % 3 : 630, "latency"] += 100 * (at < 10)
        host.loc[850:, "latency"] += 100 * (at == 11)
        hosts.append(host.drop(range(300, 304) if at == 11 else []))
    pd.concat(hosts).sort_values("time").to_csv(folder / "hosts.csv", index=False)
    options = "--time", "time", "--by", "host", "--json", "--report", folder / "hosts.html"
    return folder / "hosts.html", latest(command("watch", folder / "hosts.csv", *options))


def test_the_page_says_what_json_does_and_has_the_rows_from_before_a_restart(shop, visit):
    path, events = shop
    page = visit(path)
    assert len(events) >= 4
    assert page.title() == page.inner_text("h1") == "Shop <one>"
    check_against_json(page, events)
    page.check("#every")
    page.click("#whole")
    table, drawn = pd.read_csv(SHOP), charts(page)["requests"]["reading"]
    assert (drawn["x"][0], drawn["x"][-2]) == ("2025-03-03 00:00:00.000", "2025-03-23 23:50:00.000")
    assert (np.nanmin(heights(drawn)), np.nanmax(heights(drawn))) == (
        table.requests.min(),
        table.requests.max(),
    )


def test_a_checkpoint_gives_the_same_page(shop, visit, tmp_path):
    path, events = shop
    command("report", path.with_suffix(".evo"), "-o", tmp_path / "again.html")
    page = visit(tmp_path / "again.html")
    assert "3,024 rows" in page.inner_text("#summary")
    assert page.locator("#list li").count() == len(events)
    assert charts(page)


def test_charts_zoom_together_and_show_values_on_hover(shop, visit):
    page = visit(shop[0])
    page.check("#every")
    before = charts(page)["latency"]["range"]
    page.locator(".chart").first.scroll_into_view_if_needed()
    box = page.locator(".chart .nsewdrag").first.bounding_box()
    page.mouse.move(box["x"] + box["width"] / 4, middle := box["y"] + box["height"] / 2)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] / 2, middle, steps=3)
    page.mouse.up()
    page.wait_for_function(
        "before => document.querySelector('.chart').layout.xaxis.range[0] != before", arg=before[0]
    )
    (after,) = {tuple(chart["range"]) for chart in charts(page).values()}
    start, end, first, last = map(pd.Timestamp, (*before, *after))
    assert [(time - start) / (end - start) for time in (first, last)] == pytest.approx([0.25, 0.5], abs=0.01)
    page.mouse.move(box["x"] + box["width"] / 3, middle, steps=3)
    page.wait_for_selector(".hovertext")
    time, value, expected = page.locator(".hovertext tspan.line").all_text_contents()
    row = pd.read_csv(SHOP, index_col="time").loc[time.replace(" ", "T")]
    assert float(value.replace(",", "")) == row[next(iter(charts(page)))]
    assert expected.startswith("expected ")


def test_by_keyboard_alone(shop, visit):
    page = visit(shop[0])
    for _ in range(10):
        page.keyboard.press("Tab")
        if page.locator("#list :focus").count():
            break
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    assert page.inner_text("#list li:nth-child(2) [aria-current=true] b") == facts(page)["Began"]
    for _ in range(30):
        page.keyboard.press("Tab")
        if page.locator(".chart:focus").count():
            break
    page.keyboard.press("ArrowRight")
    assert page.locator("figcaption [aria-live]").first.inner_text().startswith(facts(page)["Began"])


def test_a_mark_in_the_overview_leads_to_its_incident(shop, visit):
    path, events = shop
    page = visit(path)
    boxes = [mark.bounding_box() for mark in page.locator("#overview .point").all()]
    last = max(boxes, key=lambda box: box["x"])
    page.mouse.click(last["x"] + last["width"] / 2, last["y"] + last["height"] / 2)
    page.wait_for_selector(f"#detail-title:has-text('#{max(id for _, id in events)}:')")


def test_the_list_sorts_and_filters(shop, visit):
    path, events = shop
    page = visit(path)
    page.select_option("#sort", "newest")
    starts = sorted((event["start"][:16].replace("T", " ") for event in events.values()), reverse=True)
    assert page.locator("#list .top b").all_inner_texts() == starts
    page.fill("#search", "LATENCY missing")
    assert (
        page.locator("#list li").count() == sum(event["kind"] == "missing" for event in events.values()) > 0
    )


def test_one_event_on_ten_hosts_is_one_entry(fleet, visit):
    path, events = fleet
    page = visit(path)
    page.select_option("#sort", "widest")
    assert "10 keys" in page.locator("#list li").first.inner_text()
    assert page.locator("#list li").count() == len(events) - 9
    check_against_json(page, events)


def test_on_a_phone_a_gap_is_a_gap_and_a_counter_is_its_rate(fleet, visit):
    page = visit(fleet[0], is_phone=True)
    page.check("#only-open")
    page.locator("#list button").tap()
    assert "on web-11" in page.inner_text("#detail-title")
    assert 0 <= page.locator("#detail-title").bounding_box()["y"] < 100
    page.check("#every")
    page.tap("#whole")
    drawn = charts(page)
    assert drawn.keys() == {"latency", "sent, per second", "score"}
    rates = heights(drawn["sent, per second"]["reading"])
    assert 90 < np.nanmin(rates) < np.nanmax(rates) < 110
    times = drawn["latency"]["reading"]["x"]
    gap = times.index(None)
    assert (times[gap - 1][11:16], times[gap + 1][11:16]) == ("04:59", "05:04")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.locator("#reasons").evaluate("table => table.scrollWidth == table.clientWidth")


def test_a_million_rows_fit_in_ten_megabytes_with_every_peak(visit, tmp_path):
    """The answers are made up, and are noise in every digit, which compresses worst."""
    rng, names, monitor, log, n = np.random.default_rng(0), list("abcd"), Monitor(), RunLog(), 50_000
    blank = monitor.process_many(Columns(names, rng.normal(size=(1, 4))), [0.0])
    for batch in range(20):
        X, none = 1e9 + rng.normal(size=(n, 4)), np.zeros(n, int)
        X[rng.integers(n), 0] = 1e9 + (50 + batch) * (-1) ** batch
        result = blank._replace(score=rng.random(n), anomaly=none > 0, incident=none - 1, cluster=none)
        band = Band(X - 9 * rng.random(X.shape), X, X + 9 * rng.random(X.shape))
        result = result._replace(expected=band, values=X, rates=np.zeros(X.shape, bool))
        log.add(monitor, Columns(names, X), None, result, t=1.7e9 + n * batch + np.arange(n))
    path = written(tmp_path, monitor, log)
    assert path.stat().st_size < 10_000_000
    drawn = heights(charts(visit(path))["a"]["reading"]) - 1e9
    assert sorted(np.abs(drawn[np.abs(drawn) > 10]).round(2)) == list(range(50, 70))


@pytest.mark.parametrize("is_fleet", [True, False])
def test_users_text_stays_text(is_fleet, visit, tmp_path):
    X = readings(1500)
    X[1400:1420] += 60
    model = PerKey(Monitor(), by="host") if is_fleet else detector()
    log = logged(model, X, MARKUP, keys=[MARKUP[0]] * 1500 if is_fleet else None)
    page = visit(written(tmp_path, model, log, MARKUP[0]))
    assert page.inner_text("h1") == MARKUP[0]
    assert set(charts(page)) == {*MARKUP, "score"}
    assert set(page.locator("#overview .ytick").all_text_contents()) <= set(MARKUP)
    assert is_fleet or page.text_content("#scatter .xtitle") in MARKUP
    assert page.locator("img, svg a").count() == 0


def test_a_detectors_page_has_its_worst_rows_with_their_reasons(visit, tmp_path):
    X, model = readings(1500), detector()
    X[1300, 1], X[1400, 0] = 150, 270
    pd.DataFrame(X, columns=NAMES).to_csv(tmp_path / "rows.csv", index=False)
    evostream.run(model, tmp_path / "rows.csv", tmp_path / "out.csv", report=tmp_path / "page.html")
    page, scored = visit(tmp_path / "page.html"), pd.read_csv(tmp_path / "out.csv")
    alarms = scored[scored.anomaly.astype(bool)].sort_values("score", ascending=False)
    assert page.locator("#list .top b").all_inner_texts() == [f"row {at + 1}" for at in alarms.index]
    page.fill("#search", "row 1301")
    page.click("#list button")
    assert facts(page).pop("Source").endswith("rows.csv, line 1302")
    assert (facts(page)["Row"], facts(page)["Score"]) == ("1301", f"{scored.score[1300]:.3f}")
    assert re.fullmatch(
        r"flow\t\d+%\t150.0\t4\d.\d to 5\d.\d", page.locator("#reasons tbody tr").first.inner_text()
    )
    drawn = charts(page)["flow"]
    assert drawn["marked"]["y"] == [150]
    assert (np.nanmin(heights(drawn["band"])), np.nanmax(heights(drawn["band"]))) == pytest.approx(
        (44, 56), abs=1
    )


def test_many_clusters_of_nineteen_features_can_be_read_on_a_phone(visit, tmp_path):
    rng, names = np.random.default_rng(0), [f"node_network_receive_bytes_{at}" for at in range(19)]
    model = EvolvingGaussianClusterer(n_clusters=24)
    model.learn_many(Columns(names, rng.normal(rng.normal(0, 20, (24, 19))[rng.integers(24, size=2400)])))
    page = visit(written(tmp_path, model), is_phone=True)
    assert sorted(page.locator("#usual tbody th").all_inner_texts()) == sorted(names)
    colours = page.locator("#cards .badge").evaluate_all("all => all.map((badge) => badge.style.background)")
    assert len(set(colours)) == len(model.clusters) == 24
    assert page.is_visible("#sideways")
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_a_skewed_feature_is_shown_in_the_users_units(visit, tmp_path):
    rng, model = np.random.default_rng(0), detector()
    X = np.column_stack([100 - rng.lognormal(3, 1, 2000), rng.lognormal(4, 1, 2000)])
    log = logged(model, X, ["balance", "amount"])
    model.feedback_one({"balance": 80.0, "amount": 1500.0}, anomaly=True)
    logged(model, np.array([[80.0, 1501]]), ["balance", "amount"], log=log)
    page = visit(written(tmp_path, model, log))
    page.fill("#search", "row 2000")
    page.click("#list button")
    assert facts(page)["Verdicts on similar rows"] == "raised the score"
    usual, low, high = map(float, re.findall(r"[\d.]+", page.inner_text("#usual tr:has-text('balance') td")))
    assert [low, usual, high] == pytest.approx(np.quantile(X[:, 0], [0.1, 0.5, 0.9]), abs=5)
    page.select_option("#across", label="amount")
    page.select_option("#up", label="balance")
    dots, axis = page.locator("#scatter").evaluate("chart => [chart.data[0].x, chart.layout.xaxis]")
    left = [np.mean(np.array(dots) < place) for place in axis["tickvals"]]
    ticks = [float(text.replace(",", "")) for text in axis["ticktext"]]
    assert len(ticks) >= 5
    assert left == pytest.approx([np.mean(X[:, 1] < tick) for tick in ticks], abs=0.03)


@pytest.mark.parametrize("rows", [0, 1])
@pytest.mark.parametrize("make", [Monitor, detector, lambda: PerKey(detector(), by="host")])
def test_a_run_with_next_to_no_rows_has_a_page(make, rows, visit, tmp_path):
    model = make()
    log = logged(model, readings(rows), keys=["a"] if hasattr(model, "by") else None)
    assert f"{rows} row" in visit(written(tmp_path, model, log)).inner_text("#summary")


def test_a_missing_extra_says_what_to_install(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "plotly", None)
    with pytest.raises(ImportError, match=r'pip install "\.\[plot\]"'):
        write_report(Monitor(), tmp_path / "page.html")
