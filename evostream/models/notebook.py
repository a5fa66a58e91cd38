"""What a model shows in a notebook."""

from __future__ import annotations

from collections.abc import Iterable
from html import escape

from evostream.models.description import OWN_COLUMNS, described
from evostream.models.learner import Learner
from evostream.rounding import rounded

SHOWN_CLUSTERS, SHOWN_FEATURES, SHOWN_EVENTS = 20, 8, 5


def summary_html(title: str, learner: Learner, note: str = "") -> str:
    """The table of `describe()`, and the last events. All of the user's text is escaped."""
    table, n_features = described(learner), len(learner.features.slots)
    facts = f"{learner.engine.state.n_samples:,} samples, {n_features:,} features, {len(table):,} clusters"
    parts = [f"<p><strong>{escape(title)}</strong>: {facts}. {escape(note)}</p>"]
    if table:
        shown = [name for name in table[0] if name not in OWN_COLUMNS][:SHOWN_FEATURES]
        rows = [_row("th", ["cluster", "share", *shown, "what sets it apart"])]
        for row in table[:SHOWN_CLUSTERS]:
            label = f"{row['cluster']} (dormant)" if row["dormant"] else row["cluster"]
            rows.append(
                _row(
                    "td",
                    [label, f"{row['share']:.1%}", *(_text(row[name]) for name in shown), row["distinct"]],
                )
            )
        parts.append(f"<table>{''.join(rows)}</table>")
    if len(table) > SHOWN_CLUSTERS or n_features > SHOWN_FEATURES:
        parts.append(f"<p>At most {SHOWN_CLUSTERS} clusters and {SHOWN_FEATURES} features are shown.</p>")
    if events := list(learner.engine.events)[-SHOWN_EVENTS:]:
        rows = [_row("td", [f"{e.sample:,}", e.kind, list(e.before), list(e.after)]) for e in events]
        parts.append(f"<table>{_row('th', ['at sample', 'event', 'before', 'after'])}{''.join(rows)}</table>")
    return f"<div>{''.join(parts)}</div>"


def _text(value: object) -> object:
    """A number has four digits, or all those before its point."""
    if value is None or value != value:
        return ""
    return rounded(value, abs(value) / 100) if isinstance(value, float) else value


def _row(tag: str, values: Iterable[object]) -> str:
    return f"<tr>{''.join(f'<{tag}>{escape(str(value))}</{tag}>' for value in values)}</tr>"
