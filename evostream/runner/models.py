"""The model of a run: a new one from the settings, or a saved one that agrees with them.

The estimators are looked up in `evostream` when they are used, so a mistake in a command is reported
without the second that they take to import.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import evostream
from evostream.io.config import ClustererSection, Config, DetectorSection, MonitorSection, setting_text
from evostream.io.errors import UsageError
from evostream.io.fields import as_option
from evostream.io.parsing.columns import tidy_name
from evostream.models.protocol import template

# The sections of a config that hold the settings of each kind of model.
SECTIONS = {"clusterer": ("clusterer",), "detector": ("clusterer", "detector"), "monitor": ("monitor",)}
# These say what is worth a page, and nothing that a monitor has learned depends on them.
ADJUSTABLE = ("sensitivity", "direction", "min_change", "min_duration", "accept_after")


def kind_of(model: Any) -> str:
    """Of a model, of a fleet's models, or of the name that stands for a new one."""
    if isinstance(model, str) and model in SECTIONS:
        return model
    if not hasattr(model, "answers"):
        raise TypeError(
            "The model must be a clusterer, a detector, a monitor or a PerKey of evostream, "
            f"or the name of one of the first three, not {model!r:.60}."
        )
    return (
        "monitor" if "incident" in model.answers else "detector" if "score" in model.answers else "clusterer"
    )


def key_columns(model: Any) -> list[str]:
    """The columns that make a fleet's keys. A single model has none."""
    by = getattr(model, "by", ())
    return list(map(str, by if isinstance(by, list | tuple) else [by]))


def samples_of(model: Any) -> int:
    """How many it has had. A monitor does not learn those of a fault, but it has had them."""
    return 0 if isinstance(model, str) else model.n_rows if kind_of(model) == "monitor" else model.n_samples


def settings_of(model: Any) -> dict[str, Any]:
    """Under their names in a config."""
    own, kind = template(model), kind_of(model)
    if kind == "monitor":
        return {name: getattr(own, name) for name in MonitorSection.model_fields}
    settings = {name: getattr(own.clusterer, name) for name in ClustererSection.model_fields}
    return settings | {
        name: getattr(own, name) for name in DetectorSection.model_fields if kind == "detector"
    }


def with_columns_of(model: Any, config: Config, name: object) -> Config:
    """A model names its own categorical columns, which the options may repeat but not add to."""
    own, given = list(map(str, model.categorical or ())), config.data.categorical
    if given and not set(map(str.casefold, given)) <= set(map(str.casefold, own)):
        made_with = f"--categorical {as_option(own)}" if own else "no --categorical"
        raise UsageError(
            f"{name} was made with {made_with}. Leave the option out, or start a new model file."
        )
    time = config.data.time if config.data.time is not None or model.time_key is None else str(model.time_key)
    return config.with_flags({"categorical": own or None, "time": time})


def with_typed_columns(source: Any, config: Config) -> Config:
    """A data frame's columns of a categorical type are categories, unless an option says otherwise."""
    from evostream.models.tables import with_typed_categories

    data = config.data
    roles = {name.casefold(): option for option, name in data.named_columns}
    typed = [
        name
        for name in with_typed_categories(source, None, ()) or ()
        if roles.get(str(name).casefold()) == (None if data.features is None else "features")
    ]
    return config.with_flags({"categorical": [*(data.categorical or ()), *typed] or None})


def new_model(given: Any, config: Config, by: list[str]) -> Any:
    """A blank model with the settings of the config, and where that has none, those of the given one."""
    kind = kind_of(given)
    if isinstance(config.clusterer.half_life, timedelta) and kind != "monitor" and not config.has_stamps:
        raise UsageError("A half-life with a unit needs a time column. Name one with --time.")
    own = _blank(kind) if isinstance(given, str) else template(given)
    known = {str(name): name for name in own.categorical or ()}
    names = [known.get(name, name) for name in config.data.categorical or ()]
    categorical = {"categorical": names} if names else {}
    with _blaming(config):
        if kind == "detector":
            clusterer = own.clusterer.clone(config.clusterer.given | categorical)
            model = own.clone(config.detector.given | {"clusterer": clusterer})
        else:
            model = own.clone(getattr(config, kind).given | categorical)
        if not by:
            return model
        keys = given.by if key_columns(given) == by else by[0] if len(by) == 1 else by
        return evostream.PerKey(model, by=keys, **_key_limit(given, config))


def wanted_settings(given: Any, config: Config) -> dict[str, Any]:
    """Those that the config states, and those in which a given model differs from the defaults."""
    kind, wanted = kind_of(given), {}
    if not isinstance(given, str):
        defaults = settings_of(_blank(kind))
        wanted = {name: value for name, value in settings_of(given).items() if value != defaults[name]}
    for section in SECTIONS[kind]:
        wanted |= getattr(config, section).given
    return wanted


def resumed_model(saved: Any, name: object, given: Any, config: Config, by: list[str]) -> tuple[Any, bool]:
    """What goes on from a model that has learned, and whether a setting of it has been changed."""
    kind, wanted = kind_of(given), wanted_settings(given, config)
    _require_kind(saved, name, kind)
    _require_keys(saved, name, by)
    limit = _key_limit(given, config)
    if is_changed := any(most != saved.max_keys for most in limit.values()):
        with _blaming(config):
            saved = saved.clone(limit, include_attributes=True)
    own = settings_of(saved)
    for setting in [setting for setting in wanted if setting in own]:
        was, value = setting_text(own[setting]), wanted[setting]
        if own[setting] == value or (was == setting_text(value) and setting not in ADJUSTABLE):
            continue
        if setting not in ADJUSTABLE:
            raise UsageError(
                f"{name} was made with {setting} {was}, not {setting_text(value)}. "
                "Leave the setting out, or start a new model file."
            )
        with _blaming(config):
            setattr(saved, setting, value)
        is_changed = True
    return saved, is_changed


def scoring_with(clusterer: Any, given: Any, config: Config) -> Any:
    """A detector for a saved clusterer, which stays a clusterer in its file, for the program that made it."""
    wanted = wanted_settings(given, config)
    with _blaming(config):
        own = {name: wanted[name] for name in DetectorSection.model_fields if name in wanted}
        return evostream.MultivariateGaussianAnomaly(clusterer, **own)


def share_state(given: Any, model: Any) -> None:
    """Make the caller's object the model that ran, so that it is the same after a restart as before one."""
    if given is model or type(given) is not type(model):
        return
    if kind_of(given) == "detector" and not key_columns(given):
        given.clusterer.__dict__ = model.clusterer.__dict__
    given.__dict__ = model.__dict__


def _key_limit(given: Any, config: Config) -> dict[str, int | None]:
    """The argument `max_keys`, if the config or a given fleet states one."""
    if config.data.max_keys is not None:
        return {"max_keys": config.data.max_keys}
    if key_columns(given) and given.max_keys != evostream.PerKey(given.model, given.by).max_keys:
        return {"max_keys": given.max_keys}
    return {}


def _blank(kind: str) -> Any:
    if kind == "monitor":
        return evostream.Monitor()
    return (
        evostream.MultivariateGaussianAnomaly()
        if kind == "detector"
        else evostream.EvolvingGaussianClusterer()
    )


def _require_kind(saved: Any, name: object, kind: str) -> None:
    own = kind_of(saved)
    if own == kind or ((own, kind) == ("clusterer", "detector") and not key_columns(saved)):
        return
    if own == "monitor":
        cause = "holds a monitor. Go on with it by `evostream watch`"
    elif kind == "monitor":
        cause = "holds no monitor. Go on with it by `evostream run`"
    elif own == "clusterer":
        cause = "holds a clusterer for each key, which gives no scores. Use a fleet of detectors"
    else:
        cause = "holds a detector, not a clusterer. Go on with a detector"
    raise UsageError(f"{name} {cause}, or start a new model file.")


def _require_keys(saved: Any, name: object, by: list[str]) -> None:
    own = key_columns(saved)
    if [tidy_name(column).casefold() for column in own] == [tidy_name(column).casefold() for column in by]:
        return
    if not own:
        raise UsageError(f"{name} holds one model for all rows. For --by, start a new model file.")
    raise UsageError(f"{name} holds a model for each key. Give --by {as_option(own)}.")


@contextmanager
def _blaming(config: Config) -> Iterator[None]:
    """Around making a model, which checks its own settings."""
    try:
        yield
    except (TypeError, ValueError, ImportError, RuntimeError) as error:
        raise UsageError(f"{config.path}: {error}" if config.path else str(error)) from None
