"""The sinks that show a run in a terminal: its incidents, and a progress bar."""

from __future__ import annotations

import sys
from collections import deque
from datetime import datetime
from typing import Any

from evostream.cli.console import messages, plain, print_line, unless_hung_up
from evostream.io.sink import Answers, IncidentEvent, Sink
from evostream.rounding import incident_text, key_text, main_reasons
from evostream.runner.pipes import PATIENCE_SECONDS, unread

# A pipe holds 64 kB on Linux, and no line is shorter than 40 bytes.
KEPT_LINES = 2000
# A reader that is waiting for a line takes it within this time.
MOMENT_SECONDS = 0.1


def moment_text(stamp: Any, zone: str = "") -> str:
    if isinstance(stamp, datetime):
        return stamp.isoformat(" ") + ("" if stamp.tzinfo else zone)
    return f"{stamp:.0f}" if stamp >= 1e15 else f"{stamp:.15g}"


def sentence(event: IncidentEvent, has_stamps: bool) -> str:
    incident = event.incident

    def moment(stamp: Any) -> str:
        return moment_text(stamp, event.zone) if has_stamps else f"sample {stamp}"

    if event.event == "open":
        when, what = incident.start, incident_text(incident)
    else:
        names = ", ".join(map(str, main_reasons(incident.reasons)))
        when, what = incident.end, f"{names} since {moment(incident.start)}, peak score {incident.peak:.3f}"
        what += ", now taken as normal" if incident.accepted else ""
    key = [] if event.key is None else [key_text(event.key)]
    line = "  ".join([moment(when), *key, f"{event.event:5}", f"#{incident.id} {incident.kind}: {what}"])
    # A key or a name with a line end in it must not pass for a line of its own.
    return plain(line).plain.replace("\n", r"\n")


class IncidentPrinter(Sink):
    """A checkpoint keeps the lines that a pipe's reader has not taken, and the next run prints them again."""

    needs_modes = False
    name = "printed"

    def __init__(self, as_json: bool, is_saved: bool) -> None:
        self._form = "json" if as_json else "text"
        self._lines: deque[dict[str, str]] = deque(maxlen=KEPT_LINES if is_saved else 0)

    def open(self, model: Any, state: Any) -> None:
        for line in state or ():
            self._print(line)

    def write(self, answers: Answers) -> None:
        has_stamps = answers.samples.stamps is not None
        for event in answers.events:
            self._print({"json": event.as_json(), "text": sentence(event, has_stamps)})

    def state(self) -> list[dict[str, str]]:
        left, count = unread(sys.stdout, MOMENT_SECONDS)[0] if self._lines else 0, 0
        for line in reversed(self._lines):
            count += left > 0
            left -= len(line[self._form].encode(errors="replace")) + 1
        while len(self._lines) > count:
            self._lines.popleft()
        return list(self._lines)

    def close(self, has_ended: bool) -> None:
        if self._lines and not unread(sys.stdout, PATIENCE_SECONDS)[1]:
            self._lines.clear()

    def _print(self, line: dict[str, str]) -> None:
        print_line(line[self._form])
        self._lines.append(line)


class ProgressBar(Sink):
    """On standard error, which is a terminal."""

    needs_modes = False

    def open(self, model: Any, state: Any) -> None:
        from rich import progress

        self._bar = progress.Progress(
            progress.BarColumn(),
            progress.TextColumn("{task.fields[rows]:,} rows"),
            progress.TimeRemainingColumn(),
            console=messages,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._task, self._rows = self._bar.add_task("", total=None, rows=0), 0

    def write(self, answers: Answers) -> None:
        self._rows += len(answers.samples)
        total = None if answers.share_read is None else 1
        self._bar.update(self._task, total=total, completed=answers.share_read, rows=self._rows)
        self._bar.start()

    def close(self, has_ended: bool) -> None:
        with unless_hung_up():
            self._bar.stop()
