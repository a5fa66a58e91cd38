"""Quality with default settings on a folder of data sets. For docs/benchmarks.md.

python benchmarks/quality.py FOLDER [SUITE ...] [--seeds N] [--peers] [--means]

FOLDER has the subfolders blobs, shapes, assorted, real, tables, embeddings, drift, moving, anomaly and rare,
or some of them. Each holds .npz files with the arrays X and y. For clustering a label below 0 is noise, and
for detection 1 is an anomaly. A suite may have an ending:

  +k        the clusterer is given the true number of clusters
  +skew     every feature is made log-normal
  +ap       detection is judged by average precision, and takes in the folder rare
  +flipped  a tenth of the verdicts in `taught` are wrong
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"

import argparse
import warnings
from pathlib import Path

import numpy as np
from printing import print_header, print_row
from river import anomaly, cluster
from sklearn.cluster import HDBSCAN
from sklearn.ensemble import IsolationForest
from sklearn.metrics import adjusted_rand_score, average_precision_score, roc_auc_score
from sklearn.mixture import GaussianMixture
from sklearn.neighbors import NearestNeighbors
from streams import as_dicts, in_unit_box, labelled_sets, mixture, standardised

from evostream import EvolvingGaussianClusterer, MultivariateGaussianAnomaly

DETECTION = "anomaly", "novelty", "taught"
IN_ORDER = "drift", "moving"
GENERATED = "wide", "needle"
SUITES = (
    *("blobs", "shapes", "assorted", "real", "tables", "tables+k", "embeddings", "embeddings+k"),
    *("blobs+skew", "shapes+skew", "real+skew", "tables+skew", *GENERATED, *IN_ORDER),
    *("anomaly", "novelty", "anomaly+ap", "novelty+ap", "taught", "taught+flipped"),
)
# In `taught`, so many of the highest scores in each so many rows get a verdict. Short streams are left out.
REVIEWED, REVIEW_ROWS, FEWEST_TAUGHT = 4, 200, 2000
WIDE_FEATURES, WIDE_ROWS, WIDE_CLUSTERS = (8, 16, 32, 64), 10_000, 8
# Features, clusters, and the deviations between them along the only feature in which they differ.
NEEDLES, NEEDLE_ROWS = ((10, 2, 10), (10, 4, 10), (20, 2, 10), (32, 3, 20)), 4000
# A drifting stream is judged window by window, as its labels only hold for a while.
WINDOW, FIRST_WINDOW = 500, 1000


def subfolders_of(suite):
    if not suite.startswith(DETECTION):
        return [suite.partition("+")[0]]
    return ["anomaly"] if suite in ("anomaly", "novelty") else ["anomaly", "rare"]


def streams_of(suite, folder, seed):
    if suite == "wide":
        for d in WIDE_FEATURES:
            X, y = mixture(WIDE_ROWS, d, WIDE_CLUSTERS, seed)
            yield f"{d} features", X * np.logspace(-2, 3, d), y
        return
    if suite == "needle":
        for d, k, gap in NEEDLES:
            rng = np.random.default_rng(seed)
            y = rng.integers(k, size=NEEDLE_ROWS)
            yield (
                f"{k} clusters, {d} features",
                rng.normal(size=(len(y), d)) + gap * np.outer(y, np.eye(d)[0]),
                y,
            )
        return
    for subfolder in subfolders_of(suite):
        for name, X, y in labelled_sets(folder / subfolder):
            order = slice(None) if suite in IN_ORDER else np.random.default_rng(seed).permutation(len(y))
            values = 100 * np.exp(1.5 * standardised(X).clip(-8, 8)) if suite.endswith("+skew") else X
            if len(y) >= FEWEST_TAUGHT or not suite.startswith("taught"):
                yield name, values[order], y[order]


def clean_half(X, y):
    return X[: len(y) // 2][y[: len(y) // 2] == 0]


def judged(suite, y, answers):
    """ROC AUC, average precision or the adjusted Rand index without the noise, of an answer for each row."""
    answers = np.asarray(answers)
    if suite.startswith(DETECTION):
        start = 0 if suite.startswith("anomaly") else len(y) // 2
        measure = roc_auc_score if suite in ("anomaly", "novelty") else average_precision_score
        return measure(y[start:], answers[start:])
    rows = np.arange(len(y))
    starts = range(FIRST_WINDOW, len(y) - WINDOW + 1, WINDOW)
    windows = [rows[start : start + WINDOW] for start in starts] if suite in IN_ORDER else [rows]
    return np.mean([adjusted_rand_score(y[at[y[at] >= 0]], answers[at[y[at] >= 0]]) for at in windows])


def taught(detector, X, y, wrong_share):
    scores, rng = [], np.random.default_rng(0)
    for start in range(0, len(y), REVIEW_ROWS):
        scores.append(detector.process_many(X[start : start + REVIEW_ROWS]).score)
        top = start + scores[-1].argsort()[-REVIEWED:]
        detector.feedback_many(X[top], (y[top] > 0) ^ (rng.random(len(top)) < wrong_share))
    return np.concatenate(scores)


def ours(suite, X, y, density="mixture", **arguments):
    """The batch calls give just what the calls for one sample would."""
    n_clusters = len(np.unique(y[y >= 0])) if suite.endswith("+k") else None
    model = EvolvingGaussianClusterer(n_clusters=n_clusters, **arguments)
    detector = MultivariateGaussianAnomaly(model, density=density)
    if suite.startswith("taught"):
        return taught(detector, X, y, 0.1 * suite.endswith("+flipped"))
    suite = suite.partition("+")[0]
    if suite in ("anomaly", *IN_ORDER):
        answers = detector.process_many(X)
        return answers.score if suite == "anomaly" else answers.cluster
    model.learn_many(clean_half(X, y) if suite == "novelty" else X)
    return detector.score_many(X) if suite == "novelty" else model.predict_many(X)


def sample_by_sample(suite, model, X, y):
    answer, answers = model.score_one if suite in DETECTION else model.predict_one, []
    answers_first = suite in ("anomaly", *IN_ORDER)
    for x in as_dicts(clean_half(X, y) if suite == "novelty" else X):
        if answers_first:
            answers.append(answer(x))
        model.learn_one(x)
    return answers if answers_first else list(map(answer, as_dicts(X)))


def clustering_peers(suite, X, y):
    """Each peer's answers at each of its settings. Peers get scaled features, and the true k."""
    Z, k = standardised(X), len(np.unique(y[y >= 0]))
    radii = np.array([0.1, 0.2, 0.4, 0.8]) * X.shape[1] ** 0.5
    for name, models in {
        "River KMeans": [cluster.KMeans(k, halflife=step, seed=0) for step in (0.01, 0.05, 0.2, 0.5)],
        "River DBSTREAM": [cluster.DBSTREAM(r, fading_factor=0.001, cleanup_interval=100) for r in radii],
    }.items():
        yield name, [sample_by_sample(suite, model, Z, y) for model in models]
    if suite not in IN_ORDER:
        yield "GaussianMixture", [GaussianMixture(k, n_init=3, random_state=0).fit_predict(Z)]
        yield "HDBSCAN", [HDBSCAN(min_cluster_size=15).fit_predict(Z)]


def detection_peers(suite, X, y):
    Z = standardised(X)
    known = clean_half(Z, y) if suite == "novelty" else Z
    yield "River HalfSpaceTrees", [sample_by_sample(suite, anomaly.HalfSpaceTrees(seed=0), in_unit_box(X), y)]
    yield "River LODA", [sample_by_sample(suite, anomaly.LODA(n_random_cuts=20, seed=0), Z, y)]
    yield "IsolationForest", [-IsolationForest(random_state=0).fit(known).score_samples(Z)]
    nearest = NearestNeighbors(n_neighbors=5 if suite == "novelty" else 50).fit(known[:10_000])
    yield "nearest neighbours", [nearest.kneighbors(Z)[0].mean(axis=1)]


def over_seeds(suite, folder, seeds, **arguments):
    """Our figure for each stream (rows) in each order (columns)."""
    return np.transpose([
        [judged(suite, y, ours(suite, X, y, **arguments)) for _, X, y in streams_of(suite, folder, seed)]
        for seed in range(1 if suite in IN_ORDER else seeds)
    ])  # fmt: skip


def peers_best(suite, X, y):
    """Each peer's figure at its best setting."""
    kind = suite.partition("+")[0]
    if kind == "taught" or suite.endswith(("+k", "+skew")):
        return {}
    peers = (detection_peers if kind in DETECTION else clustering_peers)(kind, X, y)
    return {peer: max(judged(suite, y, answers) for answers in tries) for peer, tries in peers}


def print_suite(suite, folder, seeds, with_peers):
    found, rows = over_seeds(suite, folder, seeds), []
    for own, (name, X, y) in zip(found, streams_of(suite, folder, 0), strict=True):
        best = peers_best(suite, X, y) if with_peers else {}
        if not rows:
            print_header(suite, "evostream", "its worst order", *best)
        rows.append(list(best.values()))
        print_row(name, own.mean(), own.min(), *rows[-1])
    print_row("**mean**", found.mean(), found.mean(axis=0).min(), *np.mean(rows, axis=0))


def print_means(suites, folder, seeds, with_peers):
    print_header("suite", "streams", "evostream", "its worst order", *["peers"] * with_peers)
    for suite in suites:
        found = over_seeds(suite, folder, seeds)
        row = [suite, str(len(found)), found.mean(), found.mean(axis=0).min()]
        if with_peers:
            best = [peers_best(suite, X, y) for _, X, y in streams_of(suite, folder, 0)]
            row.append(", ".join(f"{peer} {np.mean([one[peer] for one in best]):.3f}" for peer in best[0]))
        print_row(*row)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=", ".join(SUITES))
    parser.add_argument("--seeds", type=int, default=5, help="how many orders of each stream")
    parser.add_argument("--peers", action="store_true", help="run the peers too, on the first order")
    parser.add_argument("--means", action="store_true", help="print one row for each suite")
    given = parser.parse_args()
    if unknown := set(given.suites) - set(SUITES):
        parser.error(f"no suite {unknown.pop()}; choose from {', '.join(SUITES)}")
    present = {path.name for path in given.folder.iterdir()} | set(GENERATED)
    suites = given.suites or [s for s in SUITES if subfolders_of(s)[0] in present]
    warnings.filterwarnings("ignore", module="sklearn")
    if given.means:
        print_means(suites, given.folder, given.seeds, given.peers)
    else:
        for suite in suites:
            print_suite(suite, given.folder, given.seeds, given.peers)


if __name__ == "__main__":
    main()
