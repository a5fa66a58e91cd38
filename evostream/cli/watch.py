"""`evostream watch`."""

from __future__ import annotations

import json
from contextlib import ExitStack
from pathlib import Path
from typing import Any, cast

from evostream.cli.console import plain, print_line, tell
from evostream.cli.run import checked, execute, page_for
from evostream.cli.watching import News, Watcher, as_object, as_sentence, new_monitor, resumed_monitor
from evostream.io.errors import UsageError
from evostream.io.samples import Samples
from evostream.io.writing import Added


def watch(flags: dict[str, Any]) -> None:
    if flags["output"] == "-":
        raise UsageError("Standard output is for the incidents. Give --output the name of a file.")
    options, settings, routes = checked("watch", flags)
    page = page_for(options, routes)

    def print_news(samples: Samples, answers: Added, news: list[News]) -> None:
        for one in news:
            # A key or a name with a line end in it must not pass for a line of its own.
            sentence = plain(as_sentence(one)).plain.replace("\n", r"\n")
            print_line(json.dumps(as_object(one), allow_nan=False) if flags["as_json"] else sentence)

    def watcher(saved: Any) -> Watcher:
        path = cast(Path, options.model)
        monitor = new_monitor(settings) if saved is None else resumed_monitor(saved, path, settings)
        watcher = Watcher(monitor, page, learns=not options.freeze, with_bands=flags["output"] is not None)
        if flags["metrics"] is not None:
            from evostream.cli.prometheus import Exporter, serving

            exporter = Exporter(watcher.open_keys)
            address = stack.enter_context(serving(exporter, flags["metrics"]))
            watcher.listeners.append(exporter.add)
            if not options.quiet:
                tell(f"Serving metrics at {address}")
        watcher.listeners.append(print_news)
        return watcher

    with ExitStack() as stack:
        execute(options, settings, routes, watcher, page)
