"""Configs: a TOML file that names the data, the models' settings and where incidents go."""

from __future__ import annotations

import re
import tomllib
from collections.abc import Callable, Mapping
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    Field,
    PositiveInt,
    ValidationError,
    field_validator,
    model_validator,
)

from evostream.generators import GENERATORS, Generator
from evostream.io.errors import UsageError, suggestion
from evostream.io.fields import split_names
from evostream.io.formats.files import FORMAT_OF_SUFFIX, format_suffix
from evostream.io.options import Section, TableOptions
from evostream.io.parsing.stamps import UNITS, read_span

Model = TypeVar("Model", bound=BaseModel)

_NAME_LISTS = ("features", "ignore", "names", "by", "categorical")

# A path in a config is relative to the config, and one in an option to the working folder.
File = Annotated[Path, Field(strict=False)]


class DataSection(TableOptions):
    """Where the samples come from, and how to read them."""

    file: str | None = None
    river: str | None = None
    generator: str | None = None
    max_keys: PositiveInt | None = None
    maintenance: File | None = None

    @field_validator("generator")
    @classmethod
    def _is_a_generator(cls, name: str) -> str:
        if name not in GENERATORS:
            raise ValueError(f"there is no generator {name!r}. {suggestion(name, GENERATORS)}")
        return name

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if sum(source is not None for source in (self.file, self.river, self.generator)) > 1:
            raise ValueError("give only one of file, river and generator")
        return self


class ClustererSection(Section):
    """Arguments of `EvolvingGaussianClusterer`, which has the defaults and checks the ranges."""

    half_life: Literal["auto"] | float | timedelta | None = None
    n_clusters: int | None = None
    max_cells: int | None = None
    merge_every: int | None = None
    measure: str | None = None
    threshold: float | None = None
    covariance: str | None = None
    absent: str | None = None
    device: str | None = None
    skew: Literal["auto"] | None = None

    @field_validator("skew", mode="before")
    @classmethod
    def _read_skew(cls, value: object) -> object:
        if value not in ("auto", "none", None):
            raise ValueError(f"give auto or none, not {value!r}")
        return None if value == "none" else value

    @field_validator("half_life", mode="before")
    @classmethod
    def _read_half_life(cls, value: object) -> object:
        if value in ("auto", None) or type(value) in (int, float, timedelta):
            return value
        if value == "none":
            return None
        try:
            return float(str(value)) if (duration := _long_span(value)) is None else duration
        except ValueError:
            raise ValueError(
                f"give auto, none, a number, or a time with a unit, such as 10min or 12h, not {value!r}"
            ) from None


class DetectorSection(Section):
    """Arguments of `MultivariateGaussianAnomaly`."""

    density: str | None = None
    false_alarm_rate: float | None = None
    contamination: float | None = None
    epsilon: float | None = None


def _number(value: object) -> object:
    try:
        return float(value) if isinstance(value, str) else value
    except ValueError:
        raise ValueError(f"give a number in the metric's own units, not {value!r}") from None


def _span(value: object) -> object:
    """A time, or a number of rows."""
    span = int(str(value)) if type(value) is int or str(value).isdecimal() else read_span(value)
    if span is None:
        raise ValueError(f"give a time with a unit, such as 10min, or a whole number of rows, not {value!r}")
    return span


def _long_span(value: object) -> timedelta | None:
    """Of a half-life or a season, where "1m" could as well be meant as a month."""
    return None if str(value).strip().endswith("m") else read_span(value)


def _direction(value: object) -> object:
    if value not in ("up", "down", "both"):
        raise ValueError(f"give up, down or both, not {value!r}")
    return value


def _for_each_metric(read: Callable[[object], object]) -> BeforeValidator:
    """One value for all metrics, or a table of them. Options give that table as NAME=VALUE, repeated."""

    def read_all(value: object) -> object:
        if isinstance(value, list):
            value = split_names(list(map(str, value)))
        elif isinstance(value, str):
            value = split_names([value])
        if isinstance(value, list) and value:
            pairs = [part.rpartition("=") for part in value]
            if len(pairs) > 1 and not all(name for name, _, _ in pairs):
                raise ValueError("give one value for all metrics, or NAME=VALUE for each, but not both")
            value = {name.strip(): own.strip() for name, _, own in pairs} if pairs[0][0] else value[0]
        return {name: read(own) for name, own in value.items()} if isinstance(value, dict) else read(value)

    return BeforeValidator(read_all)


class MonitorSection(Section):
    """Arguments of `Monitor`."""

    sensitivity: float | None = None
    season: Literal["auto"] | list[timedelta] | None = None
    direction: Annotated[Any, _for_each_metric(_direction)] = None
    min_change: Annotated[Any, _for_each_metric(_number)] = None
    min_duration: Annotated[Any, _for_each_metric(_span)] = None
    accept_after: Annotated[Any, BeforeValidator(_span)] = None

    @field_validator("season", mode="before")
    @classmethod
    def _read_season(cls, value: object) -> object:
        if value in ("auto", "none", None):
            return None if value == "none" else value
        parts = value.split(",") if isinstance(value, str) else value
        spans = list(map(_long_span, parts if isinstance(parts, list | tuple) else [parts]))
        if None in spans:
            raise ValueError(f"give auto, none, or spans with a unit, such as 1d,1w, not {value!r}")
        return spans


class ServerSection(Section):
    """An HTTP server, and the files that hold what it needs to let us in."""

    url: str | None = None
    token_file: File | None = None
    password_file: File | None = None
    ca_file: File | None = None


class PrometheusSection(ServerSection):
    """Arguments of `PrometheusSource`, which has the defaults and reads the times."""

    query: dict[str, str] | None = None
    step: str | timedelta | None = None
    since: str | timedelta | datetime | date | None = None
    until: str | timedelta | datetime | date | None = None
    delay: str | timedelta | None = None
    max_series: PositiveInt | None = None

    @field_validator("query", mode="before")
    @classmethod
    def _read_queries(cls, value: object) -> object:
        if not isinstance(value, str | list):
            return value
        queries: dict[str, str] = {}
        for text in [value] if isinstance(value, str) else value:
            # A bare expression has an equals sign too, in a selector such as up{job="web"}.
            if not (match := re.fullmatch(r"\s*(\w[\w .:/%-]*?)\s*=(?![=~])(.+)", str(text), re.S)):
                raise ValueError(f"give NAME=EXPRESSION, such as 'load=node_load1', not {text!r}")
            if match[1] in queries:
                raise ValueError(f"two queries are named {match[1]!r}. Give each a name of its own")
            queries[match[1]] = match[2].strip()
        return queries


class Config(Section):
    data: DataSection = DataSection()
    generator: Generator | None = None
    prometheus: PrometheusSection = PrometheusSection()
    clusterer: ClustererSection = ClustererSection()
    detector: DetectorSection = DetectorSection()
    monitor: MonitorSection = MonitorSection()
    alertmanager: ServerSection = ServerSection()
    webhook: ServerSection = ServerSection()
    path: Path | None = Field(default=None, exclude=True)

    @property
    def file(self) -> Path | None:
        """The data file, whose path is relative to the config."""
        if self.data.file is None:
            return None
        return (self.path.parent if self.path else Path()) / Path(self.data.file).expanduser()

    @property
    def has_stamps(self) -> bool:
        return self.data.time is not None or self.prometheus.url is not None

    def with_flags(self, flags: Mapping[str, Any]) -> Config:
        """This config overridden by options, which have the names in `OPTIONS`. None overrides nothing."""
        sections = {}
        for name, kind in _SECTIONS.items():
            options = {key: option for option, (section, key) in OPTIONS.items() if section == name}
            given = {key: flags[option] for key, option in options.items() if flags.get(option) is not None}
            for key in given.keys() & _NAME_LISTS:
                given[key] = [given[key]] if isinstance(given[key], str) else list(map(str, given[key]))
            spelled = {key: f"--{option.replace('_', '-')}" for key, option in options.items()}
            sections[name] = validated(kind, getattr(self, name).given | given, spelled.get)
        return self.model_copy(update=sections)


_SECTIONS: dict[str, type[Section]] = {
    "data": DataSection,
    "prometheus": PrometheusSection,
    "clusterer": ClustererSection,
    "detector": DetectorSection,
    "monitor": MonitorSection,
    "alertmanager": ServerSection,
    "webhook": ServerSection,
}


def _option_for(section: str, key: str) -> str:
    """Each server has keys of the same names, and one server's secret must never go to another."""
    if key == "url":
        return section
    return f"{section}_{key}" if key in ServerSection.model_fields else key


# The section and the key that each option, or keyword of `evostream.run`, stands for.
OPTIONS = {
    _option_for(name, key): (name, key) for name, kind in _SECTIONS.items() for key in kind.model_fields
}


def setting_text(value: object) -> str:
    """A model's setting as a flag would give it."""
    if isinstance(value, Mapping):
        return ",".join(f"{name}={setting_text(own)}" for name, own in value.items()) or "none"
    if isinstance(value, list | tuple):
        return ",".join(map(setting_text, value))
    if not isinstance(value, timedelta):
        return "none" if value is None else str(value).removesuffix(".0")
    seconds = value.total_seconds()
    whole = (unit for unit, length in UNITS.items() if seconds % length == 0 and unit != "y")
    unit = max(whole, key=UNITS.__getitem__, default="s")
    return f"{seconds / UNITS[unit]:f}".rstrip("0").rstrip(".") + unit


def read_toml(path: Path, what: str) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Give the path of {what}.") from None
    except UnicodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}.") from None


def load_config(path: Path) -> Config:
    if format_suffix(path) in FORMAT_OF_SUFFIX:
        raise UsageError(f"{path} is named like a table, not a TOML config. To read it: evostream run {path}")
    document = read_toml(path, "a TOML config")
    names = [*_SECTIONS, "generator"]
    for name, values in document.items():
        if name not in names or not isinstance(values, dict):
            raise UsageError(
                f"{path}: {name!r} is not a section. {_home_of(name) or suggestion(name, names)}"
            )

    def section(name: str, kind: type[Model]) -> Model:
        read = validated(kind, document.get(name, {}), lambda key: f"{path}: [{name}] {key}".rstrip())
        files = {key: path.parent / value.expanduser() for key, value in read if isinstance(value, Path)}
        return read.model_copy(update=files)

    sections: dict[str, Any] = {name: section(name, kind) for name, kind in _SECTIONS.items()}
    if generator := sections["data"].generator:
        sections["generator"] = section("generator", GENERATORS[generator])
    elif "generator" in document:
        raise UsageError(
            f'{path}: [generator] has no effect. Add a line such as generator = "blobs" to [data].'
        )
    return Config(**sections, path=path)


def _home_of(key: str) -> str | None:
    return next(
        (f"It belongs under [{name}]." for name, kind in _SECTIONS.items() if key in kind.model_fields), None
    )


def validated(kind: type[Model], values: Mapping[str, Any], spell: Callable[[str], str | None]) -> Model:
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        messages = []
        for problem in error.errors():
            key = str(problem["loc"][0]) if problem["loc"] else ""
            if problem["type"] == "extra_forbidden":
                cause = f"unknown key. {_home_of(key) or suggestion(key, kind.model_fields)}"
            elif problem["type"] == "missing":
                cause = "this key is required"
            elif problem["type"] == "value_error":
                cause = str(problem["ctx"]["error"])
            else:
                cause = f"{problem['msg'].replace('Input should', 'should')}, not {problem['input']!r}"
            messages.append(
                ": ".join(filter(None, [spell(key), cause if cause[-1] in ".?" else cause + "."]))
            )
        raise UsageError("\n".join(messages)) from None
