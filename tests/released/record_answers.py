"""Records what the release that wrote a folder's files makes of them. Run it with that release installed:

    python tests/released/record_answers.py tests/released/0.2

The queries are drawn from each model's own clusters, a fifth of them farther out.
"""

import json
import sys
from pathlib import Path

import numpy as np

import evostream

QUERIES = 200


def queries_for(clusters, rng):
    weights = np.array([cluster.weight for cluster in clusters])
    rows = []
    for index in rng.choice(len(clusters), QUERIES, p=weights / weights.sum()):
        _, mean, covariance = clusters[index]
        covariance = np.diag(covariance) if covariance.ndim == 1 else covariance
        spread = 2.0 if rng.random() < 0.2 else 1.0
        rows.append(
            mean + spread * rng.multivariate_normal(0 * np.nan_to_num(mean), np.nan_to_num(covariance))
        )
    return np.array(rows, np.float32)


def main():
    for path in sorted(Path(sys.argv[1]).glob("*.evo")):
        if path.stem in ("monitor", "fleet"):  # facts.json has their incidents
            continue
        model = evostream.load(path)
        clusterer = getattr(model, "clusterer", model)
        clusters = dict(sorted((clusterer.clusters | getattr(clusterer, "dormant", {})).items()))
        rows = queries_for(list(clusters.values()), np.random.default_rng(0))
        table = evostream.Columns(clusterer.features, rows)  # with any categories missing
        facts = {"n": clusterer.n_samples, "features": repr(clusterer.features), "events": clusterer.events}
        np.savez_compressed(
            path.with_suffix(".npz"),
            facts=json.dumps(facts | {"class": type(model).__name__}),
            ids=list(clusters),
            weights=[cluster.weight for cluster in clusters.values()],
            means=[cluster.mean for cluster in clusters.values()],
            covariances=[cluster.covariance for cluster in clusters.values()],
            rows=rows,
            labels=clusterer.predict_many(table),
            scores=(
                model if model is not clusterer else evostream.MultivariateGaussianAnomaly(model)
            ).score_many(table),
        )


if __name__ == "__main__":
    main()
