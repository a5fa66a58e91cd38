"""The commands and their options. Each imports its work when it is called, so that help is quick."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option, Typer

import evostream
from evostream.cli.manual import ManualCommand
from evostream.cli.startup import import_arrow_alone

# Enough to show what has changed lately, and to leave the clusters on the screen.
SHOWN_EVENTS = 10

app = Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
command = app.command(cls=ManualCommand)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"evostream {evostream.__version__}")
        raise Exit


@app.callback()
def _any_command(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Clusters, anomalies and incidents in a stream of readings, with nothing to tune."""


def _option(panel: str) -> Callable[..., Any]:
    def option(metavar: str | None, help: str, *flags: str, **more: Any) -> Any:
        return Option(*flags, metavar=metavar, help=help, rich_help_panel=panel, **more)

    return option


_column, _layout, _setting, _saving, _parallel, _server, _paging = map(
    _option, ("Columns", "Layout", "Model settings", "Saved model", "Many cores", "Prometheus", "Paging")
)

# The options that several commands have.
Sources = Annotated[
    list[Path] | None,
    Argument(
        metavar="FILE...",
        help="CSV, TSV, JSON Lines or Parquet, gzipped or not; a folder or a glob; - for standard input.",
    ),
]
Key = Annotated[
    str | None,
    Option("--key", metavar="KEY", help="Show only this key of a fleet, such as web-1 or east,web-1."),
]
Report = Annotated[
    Path | None, Option(metavar="PAGE.html", help="Write a page of what happened, with charts.")
]
Title = Annotated[str | None, Option(metavar="TEXT", help="The page's title. Default: the input's name.")]
ConfigFile = Annotated[Path | None, Option(metavar="FILE", help="A TOML config. Options override it.")]
Strict = Annotated[bool, Option("--strict", help="Stop at the first bad row.")]
Quiet = Annotated[bool, Option("--quiet", "-q", help="Print only warnings and errors.")]
Features = Annotated[list[str] | None, _column("A,B", "The features. Default: the numeric columns.")]
Ignore = Annotated[list[str] | None, _column("A,B", "Columns that are not features.")]
Categorical = Annotated[list[str] | None, _column("A,B", "Features that are text or codes.")]
By = Annotated[list[str] | None, _column("A,B", "Give each value of these columns a model of its own.")]
MaxKeys = Annotated[int | None, _setting("N", "With --by: the most keys that have a model.")]
Time = Annotated[str | None, _column("COLUMN", "Time stamps: numbers or ISO 8601.")]
TimeFormat = Annotated[
    str | None, _column("PATTERN", "Other dates: such as '%d/%m/%Y %H:%M', serial or number.")
]
Format = Annotated[str | None, _layout("NAME", "csv, tsv, jsonl or parquet.")]
Encoding = Annotated[str | None, _layout("NAME", "Such as cp1252 or utf-16. Default: UTF-8.")]
Delimiter = Annotated[str | None, _layout("CHARACTER", "What separates the fields, or tab.")]
Decimal = Annotated[str | None, _layout("MARK", "The decimal mark: a point or a comma.")]
HeaderLine = Annotated[int | None, _layout("N", "The header's line, or 0 if there is none.")]
Names = Annotated[list[str] | None, _layout("A,B", "Column names, for input with no header.")]
ModelFile = Annotated[Path | None, _saving("FILE", "Go on from this model if it exists, and save to it.")]
Freeze = Annotated[bool, _saving(None, "Answer from the model, and neither learn nor save.", "--freeze")]
Resume = Annotated[
    bool | None,
    _saving(None, "Pass over the rows that the model has had. Default: do so.", "--resume/--no-resume"),
]
SaveEvery = Annotated[float | None, _saving("SECONDS", "Time between saves. Default: 60.")]
Workers = Annotated[
    int | None, _parallel("N", "Share the keys, or else the files, among N processes.", min=1)
]
Scheduler = Annotated[str | None, _parallel("ADDRESS", "The same, on a running Dask cluster.")]


@command
def run(
    sources: Sources = None,
    output: Annotated[
        str,
        Option(
            "--output",
            "-o",
            metavar="PATH",
            help="A file, whose suffix sets the format, or a folder. Default: standard output.",
        ),
    ] = "-",
    explain: Annotated[
        bool, Option("--explain", help="Add a column with the reasons for each alarm.")
    ] = False,
    report: Report = None,
    title: Title = None,
    config: ConfigFile = None,
    strict: Strict = False,
    quiet: Quiet = False,
    features: Features = None,
    ignore: Ignore = None,
    categorical: Categorical = None,
    by: By = None,
    time: Time = None,
    time_format: TimeFormat = None,
    weight: Annotated[str | None, _column("COLUMN", "How many times each row counts.")] = None,
    format: Format = None,
    encoding: Encoding = None,
    delimiter: Delimiter = None,
    decimal: Decimal = None,
    header_line: HeaderLine = None,
    names: Names = None,
    half_life: Annotated[str | None, _setting("SPAN", "auto, none, a number, or such as 12h.")] = None,
    n_clusters: Annotated[int | None, _setting("N", "The number of clusters, if you know it.")] = None,
    max_cells: Annotated[int | None, _setting("N", "How much detail the model keeps.")] = None,
    merge_every: Annotated[int | None, _setting("N", "Samples between merge passes.")] = None,
    measure: Annotated[str | None, _setting("NAME", "The measure of overlap.")] = None,
    threshold: Annotated[float | None, _setting("NUMBER", "Lower gives more clusters.")] = None,
    covariance: Annotated[str | None, _setting("NAME", "auto, full or diagonal.")] = None,
    absent: Annotated[str | None, _setting("NAME", "missing or zero: what an empty cell is.")] = None,
    skew: Annotated[str | None, _setting("NAME", "auto, or none to take no logarithms.")] = None,
    device: Annotated[str | None, _setting("NAME", "auto, cpu or gpu.")] = None,
    density: Annotated[str | None, _setting("NAME", "mixture, single or independent.")] = None,
    false_alarm_rate: Annotated[float | None, _setting("SHARE", "The share of normal rows to flag.")] = None,
    contamination: Annotated[float | None, _setting("SHARE", "The share of rows that are faulty.")] = None,
    epsilon: Annotated[float | None, _setting("NUMBER", "Flag rows whose density is below this.")] = None,
    max_keys: MaxKeys = None,
    model: ModelFile = None,
    freeze: Freeze = False,
    resume: Resume = None,
    save_every: SaveEvery = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Give each row back with its cluster, anomaly score and alarm.

    A row is answered first and learned after. For example: evostream run readings.csv -o scored.csv
    """
    if workers is None and scheduler is None:  # Dask needs pandas
        import_arrow_alone()
    from evostream.cli.run import run

    run(locals())


@command
def watch(
    sources: Sources = None,
    as_json: Annotated[bool, Option("--json", help="Print the incidents as JSON Lines.")] = False,
    output: Annotated[
        str | None,
        Option("--output", "-o", metavar="PATH", help="Write each row with its score, incident and bands."),
    ] = None,
    metrics: Annotated[
        str | None,
        Option(metavar="[HOST:]PORT", help="Serve metrics for Prometheus. Default host: 127.0.0.1."),
    ] = None,
    report: Report = None,
    title: Title = None,
    config: ConfigFile = None,
    strict: Strict = False,
    quiet: Quiet = False,
    features: Features = None,
    ignore: Ignore = None,
    categorical: Categorical = None,
    by: By = None,
    time: Time = None,
    time_format: TimeFormat = None,
    format: Format = None,
    encoding: Encoding = None,
    delimiter: Delimiter = None,
    decimal: Decimal = None,
    header_line: HeaderLine = None,
    names: Names = None,
    sensitivity: Annotated[float | None, _setting("NUMBER", "Above 1 finds more, and pages more.")] = None,
    season: Annotated[str | None, _setting("SPANS", "auto, none, or cycles such as 1d,1w.")] = None,
    direction: Annotated[
        list[str] | None, _setting("[NAME=]WAY", "Page only for a move that way: up, down or both.")
    ] = None,
    min_change: Annotated[
        list[str] | None, _setting("[NAME=]NUMBER", "Page only for a change of at least this much.")
    ] = None,
    min_duration: Annotated[
        list[str] | None, _setting("[NAME=]SPAN", "Page only once a fault has lasted this long.")
    ] = None,
    accept_after: Annotated[
        str | None, _setting("SPAN", "Take a lasting change as normal after this. Default: 1d.")
    ] = None,
    max_keys: MaxKeys = None,
    model: ModelFile = None,
    freeze: Freeze = False,
    resume: Resume = None,
    save_every: SaveEvery = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    prometheus: Annotated[str | None, _server("URL", "Read from this server, in place of a file.")] = None,
    query: Annotated[list[str] | None, _server("NAME=EXPR", "A feature and its query. Repeat it.")] = None,
    step: Annotated[str | None, _server("SPAN", "The time between rows. Default: 1m.")] = None,
    since: Annotated[str | None, _server("SPAN|DATE", "Where the history starts. Default: 14d ago.")] = None,
    until: Annotated[str | None, _server("DATE", "Print what would have paged up to then, and end.")] = None,
    delay: Annotated[str | None, _server("SPAN", "How long to wait for late samples. Default: 1m.")] = None,
    max_series: Annotated[int | None, _server("N", "Refuse a query with more series than this.")] = None,
    alertmanager: Annotated[
        str | None, _paging("URL", "Keep an alert firing for each open incident.")
    ] = None,
    webhook: Annotated[str | None, _paging("URL", "POST each event there, as --json prints it.")] = None,
    maintenance: Annotated[
        Path | None, _paging("FILE", "Windows of time in which nothing pages or is learned.")
    ] = None,
) -> None:
    """Print each incident in a time series as it opens and closes.

    For example: evostream watch readings.csv --time time
    """
    if workers is None and scheduler is None:  # Dask needs pandas
        import_arrow_alone()
    from evostream.cli.run import watch

    watch(locals())


@command
def replay(
    config: Annotated[
        Path, Argument(metavar="CONFIG", help="A TOML file that names the data and the models' settings.")
    ],
    as_json: Annotated[bool, Option("--json", help="Print the summary as one JSON object.")] = False,
    strict: Strict = False,
    report: Report = None,
) -> None:
    """Stream a data set through the models, and report how they did."""
    from evostream.cli.run import replay

    replay(config, as_json, strict, report)


@command
def feedback(
    model: Annotated[Path, Argument(metavar="MODEL", help="A saved model, which a run may be using.")],
    table: Annotated[
        Path | None, Argument(metavar="[FILE]", help="For a detector: rows with a column of verdicts.")
    ] = None,
    label: Annotated[
        str | None, Option(metavar="COLUMN", help="That column: 1 for real, 0 for harmless, or empty.")
    ] = None,
    incident: Annotated[int | None, Option(metavar="ID", help="For a monitor: an incident's number.")] = None,
    key: Annotated[str | None, Option("--key", metavar="KEY", help="In a fleet, the incident's key.")] = None,
    real: Annotated[bool, Option("--real", help="It was a fault: never learn it as normal.")] = False,
    expected: Annotated[
        bool, Option("--expected", help="It was harmless: do not page for its like.")
    ] = False,
    format: Format = None,
    encoding: Encoding = None,
    delimiter: Delimiter = None,
    decimal: Decimal = None,
    header_line: HeaderLine = None,
    names: Names = None,
) -> None:
    """Tell a saved model which of its alarms were real.

    For example: evostream feedback shop.evo --incident 3 --expected
    """
    from evostream.cli.saved import feedback

    feedback(locals())


@command
def inspect(
    model: Annotated[Path, Argument(metavar="MODEL", help="A saved model.")],
    features: Annotated[list[str] | None, Option(metavar="A,B", help="The features to show.")] = None,
    events: Annotated[
        int,
        Option(metavar="N", min=0, help=f"How many events and incidents to show. Default: {SHOWN_EVENTS}."),
    ] = SHOWN_EVENTS,
    as_json: Annotated[bool, Option("--json", help="Print everything as one JSON object.")] = False,
    key: Key = None,
) -> None:
    """Show a saved model's clusters, recent events and incidents, or a fleet's keys."""
    from evostream.cli.inspect import inspect

    inspect(model, features, events, as_json, key)


@command
def merge(
    models: Annotated[
        list[Path],
        Argument(metavar="MODEL...", help="Two or more saved models: all clusterers or all detectors."),
    ],
    output: Annotated[
        Path, Option("--output", "-o", metavar="FILE", help="Where to save the result. Required.")
    ],
    previous: Annotated[
        Path | None, Option(metavar="MODEL", help="The last round's result, whose cluster ids are kept.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print the summary as one JSON object.")] = False,
) -> None:
    """Merge saved models into one.

    It shows which of its clusters each of theirs became.
    """
    from evostream.cli.saved import merge

    merge(models, output, previous, as_json)


@command
def report(
    model: Annotated[Path, Argument(metavar="MODEL", help="A saved model.")],
    output: Annotated[
        Path, Option("--output", "-o", metavar="PAGE.html", help="Where to write the page. Required.")
    ],
    title: Annotated[str | None, Option(metavar="TEXT", help="Default: the model's file name.")] = None,
    key: Key = None,
) -> None:
    """Write one self-contained page about a saved model."""
    from evostream.cli.saved import report

    report(model, output, title, key)


@command
def compile() -> None:
    """Compile every kernel now, so that no run has to wait."""
    from evostream.cli.saved import compile_all

    compile_all()
