"""Configs: a TOML file that names the data and the models' settings."""

from __future__ import annotations

import re
import tomllib
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

from pydantic import BaseModel, Field, PositiveInt, ValidationError, field_validator, model_validator

from evostream.generators import GENERATORS, Generator
from evostream.io.errors import UsageError, suggestion
from evostream.io.options import Section, TableOptions
from evostream.io.reading import FORMAT_OF_SUFFIX, format_suffix

Model = TypeVar("Model", bound=BaseModel)

_SECONDS = {"ms": 0.001, "s": 1, "min": 60, "h": 3600, "d": 86_400, "w": 604_800}
_DURATION = re.compile(rf"(\d+\.?\d*) ?({'|'.join(_SECONDS)})")


class DataSection(TableOptions):
    """Where the samples come from, and how to read them."""

    file: str | None = None
    river: str | None = None
    generator: str | None = None
    max_keys: PositiveInt | None = None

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
        if self.max_keys is not None and self.by is None:
            raise ValueError("a limit on keys needs keys: name their column with --by")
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

    @field_validator("half_life", mode="before")
    @classmethod
    def _read_half_life(cls, value: object) -> object:
        if value in ("auto", None) or type(value) in (int, float, timedelta):
            return value
        if value == "none":
            return None
        try:
            return float(str(value)) if (duration := _duration(str(value))) is None else duration
        except ValueError:
            raise ValueError(
                f"give auto, none, a number, or a number with a unit ({', '.join(_SECONDS)}), not {value!r}"
            ) from None


class DetectorSection(Section):
    """Arguments of `MultivariateGaussianAnomaly`."""

    density: str | None = None
    false_alarm_rate: float | None = None
    contamination: float | None = None
    epsilon: float | None = None


class MonitorSection(Section):
    """Arguments of `Monitor`."""

    sensitivity: float | None = None
    season: Literal["auto"] | list[timedelta] | None = None

    @field_validator("season", mode="before")
    @classmethod
    def _read_season(cls, value: object) -> object:
        if value in ("auto", "none", None):
            return None if value == "none" else value
        parts = value if isinstance(value, list) else str(value).split(",")
        spans = [part if isinstance(part, timedelta) else _duration(str(part).strip()) for part in parts]
        if None in spans:
            raise ValueError(f"give auto, none, or spans with a unit, such as 1d,1w, not {value!r}")
        return spans


def _duration(text: str) -> timedelta | None:
    with suppress(OverflowError):
        if match := _DURATION.fullmatch(text):
            return timedelta(seconds=float(match[1]) * _SECONDS[match[2]])
    return None


class Config(Section):
    data: DataSection = DataSection()
    generator: Generator | None = None
    clusterer: ClustererSection = ClustererSection()
    detector: DetectorSection = DetectorSection()
    monitor: MonitorSection = MonitorSection()
    path: Path | None = Field(default=None, exclude=True)

    @property
    def file(self) -> Path | None:
        """The data file, whose path is relative to the config."""
        if self.data.file is None:
            return None
        return (self.path.parent if self.path else Path()) / Path(self.data.file).expanduser()

    def with_flags(self, flags: Mapping[str, Any]) -> Config:
        """This config overridden by the flags that were given. A flag has the name of its key."""
        sections = {}
        for name, kind in _SECTIONS.items():
            given = {key: flags[key] for key in kind.model_fields if flags.get(key) is not None}
            own = getattr(self, name).given
            sections[name] = _validated(kind, own | given, lambda key: key and f"--{key.replace('_', '-')}")
        return self.model_copy(update=sections)


_SECTIONS: dict[str, type[Section]] = {
    "data": DataSection,
    "clusterer": ClustererSection,
    "detector": DetectorSection,
    "monitor": MonitorSection,
}


def setting_text(value: object) -> str:
    """A model's setting as a flag would give it."""
    if isinstance(value, list | tuple):
        return ",".join(map(setting_text, value))
    if not isinstance(value, timedelta):
        return "none" if value is None else str(value).removesuffix(".0")
    seconds = value.total_seconds()
    unit = max(
        (unit for unit in _SECONDS if seconds % _SECONDS[unit] == 0), key=_SECONDS.__getitem__, default="s"
    )
    return f"{seconds / _SECONDS[unit]:f}".rstrip("0").rstrip(".") + unit


def load_config(path: Path) -> Config:
    if format_suffix(path) in FORMAT_OF_SUFFIX:
        raise UsageError(f"{path} is named like a table, not a TOML config. To read it: evostream run {path}")
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Give the path of a TOML config.") from None
    except UnicodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}.") from None

    names = [*_SECTIONS, "generator"]
    for name, values in document.items():
        if name not in names or not isinstance(values, dict):
            raise UsageError(
                f"{path}: {name!r} is not a section. {_home_of(name) or suggestion(name, names)}"
            )

    def section(name: str, kind: type[Model]) -> Model:
        return _validated(kind, document.get(name, {}), lambda key: f"{path}: [{name}] {key}".rstrip())

    data = section("data", DataSection)
    if data.generator is None and "generator" in document:
        raise UsageError(
            f'{path}: [generator] has no effect. Add a line such as generator = "blobs" to [data].'
        )
    return Config(
        data=data,
        generator=section("generator", GENERATORS[data.generator]) if data.generator else None,
        clusterer=section("clusterer", ClustererSection),
        detector=section("detector", DetectorSection),
        monitor=section("monitor", MonitorSection),
        path=path,
    )


def _home_of(key: str) -> str | None:
    return next(
        (f"It belongs under [{name}]." for name, kind in _SECTIONS.items() if key in kind.model_fields), None
    )


def _validated(kind: type[Model], values: Mapping[str, Any], spell: Callable[[str], str]) -> Model:
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        messages = []
        for problem in error.errors():
            key = str(problem["loc"][0]) if problem["loc"] else ""
            if problem["type"] == "extra_forbidden":
                cause = f"unknown key. {_home_of(key) or suggestion(key, kind.model_fields)}"
            elif problem["type"] == "value_error":
                cause = str(problem["ctx"]["error"])
            else:
                cause = f"{problem['msg'].replace('Input should', 'should')}, not {problem['input']!r}"
            messages.append(
                ": ".join(filter(None, [spell(key), cause if cause[-1] in ".?" else cause + "."]))
            )
        raise UsageError("\n".join(messages)) from None
