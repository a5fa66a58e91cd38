"""What a model shows in a notebook."""

from __future__ import annotations

from collections.abc import Iterable
from html import escape

import numpy as np

from evostream.models.clusters import Cluster, summarise
from evostream.models.learner import Learner

SHOWN_CLUSTERS, SHOWN_FEATURES, SHOWN_EVENTS = 20, 8, 5


def summary_html(title: str, learner: Learner, note: str = "") -> str:
    """The heaviest clusters as mean ± deviation, and the last events. All of the user's text is escaped."""
    (clusters, _, noise), names = summarise(learner), learner.features.names
    facts = f"{learner.engine.state.n_samples:,} samples, {len(names):,} features, {len(clusters):,} clusters"
    parts = [f"<p><strong>{escape(title)}</strong>: {facts}. {escape(note)}</p>"]
    groups: list[tuple[object, Cluster]] = [*sorted(clusters.items(), key=lambda item: -item[1].weight)]
    total = sum(cluster.weight for _, cluster in groups) + (noise.weight if noise else 0.0)
    if total > 0:
        rows = [_row("th", ["cluster", "weight", "share", *names[:SHOWN_FEATURES]])]
        for id, cluster in groups[:SHOWN_CLUSTERS] + ([("noise", noise)] if noise else []):
            variances = cluster.covariance if cluster.covariance.ndim == 1 else cluster.covariance.diagonal()
            moments = zip(cluster.mean[:SHOWN_FEATURES], np.sqrt(np.abs(variances)), strict=False)
            texts = [f"{mean:.5g} ± {deviation:.2g}" if mean == mean else "" for mean, deviation in moments]
            rows.append(_row("td", [id, f"{cluster.weight:,.0f}", f"{cluster.weight / total:.1%}", *texts]))
        parts.append(f"<table>{''.join(rows)}</table>")
    if len(groups) > SHOWN_CLUSTERS or len(names) > SHOWN_FEATURES:
        parts.append(f"<p>At most {SHOWN_CLUSTERS} clusters and {SHOWN_FEATURES} features are shown.</p>")
    if events := list(learner.engine.events)[-SHOWN_EVENTS:]:
        rows = [_row("td", [f"{e.sample:,}", e.kind, list(e.before), list(e.after)]) for e in events]
        parts.append(f"<table>{_row('th', ['at sample', 'event', 'before', 'after'])}{''.join(rows)}</table>")
    return f"<div>{''.join(parts)}</div>"


def _row(tag: str, values: Iterable[object]) -> str:
    return f"<tr>{''.join(f'<{tag}>{escape(str(value))}</{tag}>' for value in values)}</tr>"
