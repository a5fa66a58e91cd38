"""`evostream replay`: a data set through the models, with metrics."""

from __future__ import annotations

from pathlib import Path

from evostream.cli.commentary import Commentary
from evostream.cli.console import print_facts, print_json, progress_bar, results, tell, telling_warnings, warn
from evostream.cli.fleets import is_fleet
from evostream.cli.metrics import RECENT_SAMPLES, Metrics, Pages
from evostream.cli.paths import refuse_overwriting
from evostream.cli.report import Page
from evostream.cli.scoring import Scorer, new_detector
from evostream.cli.stopwatch import watching_compiles
from evostream.cli.watching import Watcher, new_monitor
from evostream.io.config import load_config
from evostream.io.errors import InputError, UsageError
from evostream.io.samples import SampleReader
from evostream.io.sources import open_source

METRIC_TITLES = {
    "ari": "ARI",
    "recent_ari": f"ARI, last {RECENT_SAMPLES:,}",
    "roc_auc": "ROC AUC",
    "recall": "alarm recall",
    "precision": "alarm precision",
}


def replay(config: Path, as_json: bool, strict: bool, report: Path | None) -> None:
    settings = load_config(config)
    detector = new_detector(settings)
    refuse_overwriting([report], [config, settings.file])
    page = Page(report, "--report", config.name) if report else None
    scorer = Scorer(detector, page)
    metrics = Metrics()
    with open_source(settings) as (table, options), watching_compiles(tell) as stopwatch, telling_warnings():
        reader = SampleReader(table, options, strict=strict, notify=warn)
        commentary = Commentary(lambda note: None, warn, options)
        tally = commentary.tally
        # The rows of River's sets and of the generators are in no order of time.
        is_series = settings.file is not None or bool(settings.monitor.given)
        is_judged = is_series and options.anomaly_label is not None and options.weight is None
        watcher, pages = (Watcher(new_monitor(settings)) if is_judged else None), Pages()
        with progress_bar(table.name, table.share_read, shown=True) as show_progress:
            for samples in reader:
                answers = scorer.answer(samples)
                commentary.add(reader, samples, answers)
                metrics.add(samples, answers)
                if watcher is not None:
                    stopwatch.pause()
                    try:
                        pages.add(samples, watcher.answer(samples))
                    except UsageError as error:
                        warn(f"Incidents are left out. {error}")
                        watcher = None
                    stopwatch.resume()
                show_progress(tally.rows)
        commentary.finish()
        if not tally.samples:
            raise InputError(f"{table.name} has no row that the models could use.")
        detectors = detector.values() if is_fleet(detector) else [detector]
        clusters = sum(len(one.clusterer.clusters) for one in detectors)
        seconds = stopwatch.seconds
        if page:
            page.write(detector)
    incidents = pages.results() if watcher is not None else {}
    if as_json:
        summary = {
            "data": table.name,
            "features": [*tally.features, *tally.categorical],
            "left_out": tally.left_out,
            "samples": tally.samples,
            "bad_rows": tally.bad_rows,
            "clusters": clusters,
            "alarms": tally.alarms,
            **metrics.results(),
            **incidents,
            "seconds": seconds,
            "samples_per_second": tally.samples / seconds,
        }
        print_json(summary)
    else:
        facts = {"data": table.name, **tally.facts(), "clusters": clusters, "alarms": f"{tally.alarms:,}"}
        facts |= {METRIC_TITLES[name]: f"{value:.4f}" for name, value in metrics.results().items()}
        if incidents:
            facts["incidents found"] = "{incidents_found:,} of {incidents_labelled:,}".format(**incidents)
            facts["false pages"] = f"{incidents['false_pages']:,}"
        print_facts(results, facts | {"samples per second": f"{tally.samples / seconds:,.0f}"})
