"""Stamps, and a numeric half-life against its formula."""

from datetime import UTC, date, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import polars as pl
import pytest

from evostream import Columns, EvolvingGaussianClusterer
from tests.models.support import assert_moments, blobs, clusterer_on, dicts, knowledge, total_moments

X = blobs(600)[0]
RNG = np.random.default_rng(0)
STAMPS = {
    "regular": np.arange(600.0),
    "irregular": RNG.exponential(size=600).cumsum(),
    "all equal": np.full(600, 5.0),
    "in runs": np.arange(600.0) // 50 * 50,
    "late": np.arange(600.0) + RNG.uniform(-100, 0, 600),
    "backwards": -np.arange(600.0),
    "far from zero": 1.7e9 + np.arange(600.0),
    "a long gap": np.arange(600.0) + 3000 * (np.arange(600) >= 300),
    "an age of silence": np.arange(600.0) + 1e12 * (np.arange(600) >= 300),
    "one from long ago": np.where(np.arange(600) == 300, -1e12, np.arange(600.0)),
    "each long after the last": 1e6 * np.arange(600.0),
}
START = datetime(2024, 3, 31)


def decay(t, half_life):
    return 2.0 ** ((t - t.max()) / half_life)


@pytest.mark.parametrize("covariance", ["full", "diagonal"])
def test_without_stamps_the_half_life_is_in_samples(covariance):
    model = clusterer_on(X, half_life=80, covariance=covariance)
    assert_moments(model, X, decay(np.arange(600), 80))


@pytest.mark.parametrize("name", STAMPS)
def test_with_stamps_it_is_in_their_units(name):
    t, w = STAMPS[name], np.random.default_rng(1).uniform(0.5, 2, 600)
    model = clusterer_on(X, w, t, half_life=100)
    # Cells that have decayed to next to nothing are dropped.
    assert_moments(model, X, w * decay(t, 100), rtol=1e-6 if name == "a long gap" else 1e-9)
    assert len(model.centers[model.predict_one(dict(enumerate(X[-1])))]) == 3


def test_a_cluster_that_has_decayed_is_removed():
    model = clusterer_on(X, half_life=100)
    model.learn_many(np.random.default_rng(0).normal(-50, 1, (4000, 3)))
    assert [centre[0] for centre in model.centers.values()] == pytest.approx([-50], abs=0.5)


@pytest.mark.parametrize("half_life", [None, "auto"])
def test_other_half_lives_ignore_the_stamps(half_life):
    model = clusterer_on(X, t=STAMPS["each long after the last"], half_life=half_life)
    assert_moments(model, X)


SECONDS = (60 * np.arange(120)).tolist()
MOMENTS = [START + timedelta(seconds=seconds) for seconds in SECONDS]
ZONED = [
    moment.replace(tzinfo=UTC).astimezone(timezone(timedelta(hours=index % 5 - 2)))
    for index, moment in enumerate(MOMENTS)
]
# These two hours include the start of summer time.
BERLIN = pd.Series(MOMENTS).dt.tz_localize("UTC").dt.tz_convert("Europe/Berlin")
FORMS = {
    "zones": ZONED,
    "numpy": np.array(MOMENTS, "datetime64[s]"),
    "numpy ns": np.array(MOMENTS, "datetime64[ns]"),
    "pandas": pd.Series(MOMENTS),
    "pandas zone": BERLIN,
    "polars zone": pl.Series(MOMENTS).dt.replace_time_zone("UTC").dt.convert_time_zone("Europe/Berlin"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_datetime_is_the_same_time(form):
    expected = clusterer_on(X[:120], t=MOMENTS, half_life=1800)
    assert_moments(expected, X[:120], decay(np.array(SECONDS), 1800))
    assert knowledge(clusterer_on(X[:120], t=FORMS[form], half_life=timedelta(minutes=30))) == knowledge(
        expected
    )
    model = EvolvingGaussianClusterer(half_life=timedelta(minutes=30))
    for x, t in zip(dicts(X[:120], range(3)), FORMS[form], strict=True):
        model.learn_one(x, t=t)
    assert knowledge(model) == knowledge(expected)


def test_dates_are_midnights():
    model = EvolvingGaussianClusterer(half_life=timedelta(days=1))
    for t in (date(2024, 1, 1), date(2024, 1, 2), datetime(2024, 1, 3)):
        model.learn_one({"a": 1}, t=t)
    assert total_moments(model)[0] == pytest.approx(1.75)


@pytest.mark.parametrize("form", ["dicts", "pandas", "polars"])
def test_time_key_is_the_stamp_and_no_feature(form):
    model = EvolvingGaussianClusterer(half_life=1800, time_key="at")
    frame = pd.DataFrame(X[:120], columns=list("abc")).assign(at=BERLIN)
    if form == "dicts":
        for x in frame.to_dict("records"):
            model.learn_one(x)
        assert model.predict_one(x) == model.predict_one({key: x[key] for key in "abc"})
    else:
        model.learn_many(frame if form == "pandas" else pl.from_pandas(frame))
    assert model.features == ("a", "b", "c")
    assert knowledge(model) == knowledge(clusterer_on(Columns("abc", X[:120]), t=MOMENTS, half_life=1800))


@pytest.mark.parametrize("column", [0, 2])
def test_time_key_may_be_a_column_of_an_array(column):
    t = STAMPS["irregular"]
    model = EvolvingGaussianClusterer(half_life=100, time_key=column)
    for part in np.array_split(np.insert(X, column, t, axis=1), 3):
        model.learn_many(part)
    assert_moments(model, X, decay(t, 100))


@pytest.mark.parametrize(
    ("arguments", "first", "second", "message"),
    [
        ({}, None, 1, "came with no stamps"),
        ({}, 1, None, "came with numbers"),
        ({}, 1, START, "came with numbers"),
        ({}, START, 1, "came with datetimes"),
        ({"time_key": "at"}, 1, None, "time_key='at'"),
    ],
)
def test_a_mix_of_clocks_is_refused(arguments, first, second, message):
    model = clusterer_on(X[:20], t=first, half_life=10, **arguments)
    before = knowledge(model)
    for x in ({0: 1, 1: 1, 2: 1}, {"new": 1}):
        with pytest.raises(ValueError, match=message):
            model.learn_one(x, t=second)
    with pytest.raises(ValueError, match=message):
        model.learn_many(X, t=second)
    assert knowledge(model) == before


@pytest.mark.parametrize("t", [None, 5])
def test_a_timedelta_needs_datetimes(t):
    with pytest.raises(ValueError, match="needs datetimes"):
        EvolvingGaussianClusterer(half_life=timedelta(1)).learn_one({"a": 1}, t=t)


@pytest.mark.parametrize("at", [0, 1, 300])
@pytest.mark.parametrize("way", ["one", "many"])
def test_a_lone_stamp_far_in_the_future_is_warned_of_and_wipes_nothing(at, way):
    true = 1.7e9 + np.arange(600.0)
    t, model = np.where(np.arange(600) == at, 1000 * true, true), EvolvingGaussianClusterer(half_life=100)
    with pytest.warns(UserWarning, match=f"{t[at]:.0f} lies far ahead") as warned:
        if way == "many":
            model.learn_many(X, t=t)
        for x, stamp in zip(dicts(X, range(3)), t if way == "one" else (), strict=False):
            model.learn_one(x, t=stamp)
    true[at] = true[abs(at - 1)]
    assert (len(warned), model.n_samples) == (1, 600)
    assert_moments(model, X, decay(true, 100))
