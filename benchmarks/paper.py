"""Reproduce the paper's Table 1 and Figures 1 and 2, test its claims, and answer its open question.

    python benchmarks/paper.py [FOLDER]

Prints the tables in docs/paper.md and draws the figures into FOLDER, by default docs/images.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"

import functools
import itertools
import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from overlap import best_seconds, random_gaussians
from sklearn.metrics import adjusted_rand_score

from evostream.gaussian import merge_moments, merge_overlapping, overlap_matrix
from evostream.gaussian.cpu import CpuGaussians
from evostream.gaussian.measures import DEFAULT_THRESHOLDS, OVERLAP_THRESHOLD
from evostream.gaussian.merge_pass import GUARD_BOUND
from evostream.gaussian.moments import merge_groups

COLUMNS = {
    "bhattacharyya": "B",
    "jensen_shannon": "JS",
    "wasserstein": "W",
    "egauss": "eGauss+",
    "arithmetic_bhattacharyya": "aB",
    "overlap": "O",
    "overlap_hadamard": "Õ",
}
SHOULD_MERGE = {"overlapping": True, "apart": False, "small inside large": True, "orthogonal": False}
DIMENSIONS = (2, 100)
# There are about 150 timings, and the whole run should take under a minute.
SECONDS_A_TIMING = 0.15


def print_table(title, header, rows):
    print(f"\n{title}\n\n| " + " | ".join(header) + " |\n" + "|---" * len(header) + "|")
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)


def rotation(rng, d):
    return np.linalg.qr(rng.normal(size=(d, d)))[0]


def scenario(name, d):
    """Two Gaussians. Each case is set up around a unit sphere, and then all get the same random skew."""
    rng, unit = np.random.default_rng(d), np.eye(d)
    skew = rotation(rng, d) * np.geomspace(1.2, 0.8, d)
    turn = rotation(rng, d)
    similar = turn * np.geomspace(1.25, 0.8, d) @ turn.T
    # The long axes lie midway between two features, where the variances alone cannot tell them apart.
    rising, falling = (np.linalg.solve(skew, unit[0] + sign * unit[1]) for sign in (1, -1))
    counts, gap, p, q = {
        "overlapping": ([100, 100], 1.5, unit, similar),
        "apart": ([100, 100], 6, unit, similar),
        "small inside large": ([200, 20], 1, unit, similar / 64),
        "orthogonal": ([100, 100], 0, *(unit + 12 * np.outer(axis, axis) for axis in (rising, falling))),
    }[name]
    return (
        np.array(counts, float),
        np.array([np.zeros(d), gap * skew[:, 0]]),
        skew @ np.array([p, q]) @ skew.T,
    )


def table_of_values():
    values = {
        (d, name): {measure: overlap_matrix(*scenario(name, d), measure, "cpu")[0, 1] for measure in COLUMNS}
        for d in DIMENSIONS
        for name in SHOULD_MERGE
    }

    def cell(measure, value, should_merge):
        threshold = DEFAULT_THRESHOLDS[measure]
        text = f"{value:.2g}" if abs(value) < 0.005 else f"{value:.2f}"
        return text if threshold is None else f"{text} {'✓' if (value < threshold) == should_merge else '✗'}"

    def separates(measure):
        merge = [row[measure] for (_, name), row in values.items() if SHOULD_MERGE[name]]
        keep = [row[measure] for (_, name), row in values.items() if not SHOULD_MERGE[name]]
        return "yes" if max(merge) < min(keep) else "no"

    rows = [
        [
            d,
            name,
            "merge" if SHOULD_MERGE[name] else "keep",
            *(cell(*item, SHOULD_MERGE[name]) for item in row.items()),
        ]
        for (d, name), row in values.items()
    ]
    rows.append(["", "some threshold gets all right", "", *map(separates, COLUMNS)])
    print_table("Table 1: values and verdicts", ["d", "scenario", "wanted", *COLUMNS.values()], rows)


def table_of_times():
    def microseconds(gaussians, measure):
        return 1e6 * best_seconds(
            functools.partial(overlap_matrix, *gaussians, measure, "cpu"), SECONDS_A_TIMING
        )

    rows = []
    for d, c in zip(DIMENSIONS, (256, 48), strict=True):
        pairs = [scenario(name, d) for name in SHOULD_MERGE]
        alone = [np.mean([microseconds(pair, measure) for pair in pairs]) for measure in COLUMNS]
        together = [microseconds(random_gaussians(c, d), measure) / (c * (c + 1) / 2) for measure in COLUMNS]
        rows.append([d, "a call on one pair", *(f"{time:,.0f}" for time in alone)])
        rows.append(
            [
                d,
                f"a pair among {c} Gaussians",
                *(f"{time:.2g}" if time < 10 else f"{time:,.0f}" for time in together),
            ]
        )
    print_table("Table 1: times", ["d", "µs for", *COLUMNS.values()], rows)


def moments_of(samples):
    return len(samples), samples.mean(axis=0), np.cov(samples.T)


def table_of_claims():
    rng, rows = np.random.default_rng(0), []
    for title, counts, gap, variance, d in (
        ("counts 9,000 and 100, 12σ apart, d = 2", [9000, 100], 12, 1, 2),
        ("one half as wide as the other, 1,000,000σ apart, d = 100", [500, 500], 1e6, 0.25, 100),
    ):
        pair = counts, [np.zeros(d), gap * np.eye(d)[0]], [np.eye(d), variance * np.eye(d)]
        verdict = "kept apart" if len(merge_overlapping(*pair).counts) == 2 else "merged"
        rows.append(
            [f"O of two spheres: {title}", f"{overlap_matrix(*pair)[0, 1]:.2f}; {verdict} with the guard"]
        )
    for n in (200, 1000, 5000):
        pair = zip(*(moments_of(rng.normal(size=(n, 100))) for _ in range(2)), strict=True)
        rows.append(
            [
                f"O of two sets of {n:,} samples from one Gaussian, d = 100",
                f"{overlap_matrix(*pair)[0, 1]:.2f}",
            ]
        )
    for n in (100, 10_000):
        pair = [n, n], *scenario("orthogonal", 100)[1:]
        rows.append(
            [f"O of the orthogonal pair with counts of {n:,}, d = 100", f"{overlap_matrix(*pair)[0, 1]:.2f}"]
        )
    pair = [100, 100], np.zeros((2, 100)), [np.eye(100)] * 2
    rows.append(
        ["O of two identical Gaussians with counts of 100, d = 100", f"{overlap_matrix(*pair)[0, 1]:.2f}"]
    )
    gaussians, _ = fragments(rng, clusters=10, d=2, spacing=2)
    excess = (overlap_matrix(*gaussians, "overlap_hadamard") - overlap_matrix(*gaussians))[
        np.triu_indices(len(gaussians[0]), 1)
    ]
    rows.append(["random pairs with Õ below O, d = 2", f"{(excess < 0).mean():.0%}"])
    parts = [rng.normal(rng.normal(size=5), size=(size, 5)) for size in rng.integers(2, 200, 8)]
    merged = merge_moments(*zip(*map(moments_of, parts), strict=True))
    error = abs(merged.covariance - np.cov(np.vstack(parts).T)).max()
    rows.append(["largest error of eq. 12 against the pooled samples of 8 Gaussians", f"{error:.0e}"])
    corners = (
        3.7 / np.sqrt(3) * np.array([[np.cos(turn), np.sin(turn)] for turn in np.arange(3) * 2 * np.pi / 3])
    )
    merged = merge_overlapping([1000] * 3, corners, [np.eye(2)] * 3)
    growth = np.linalg.det(merged.covariances).max()
    rows.append(
        ["determinant of a merged clique of three unit spheres, each 3.7σ from the others", f"{growth:.1f}"]
    )
    print_table("Claims", ["experiment", "result"], rows)


def fragments(rng, clusters, d, spacing, pieces=20):
    """Noisy copies of true clusters on a grid with that `spacing`, and the cluster of each copy."""
    grid = np.array(np.divmod(np.arange(clusters), int(np.ceil(clusters**0.5)))).T
    centres = spacing * np.pad(grid, ((0, 0), (0, d - 2)))
    shapes = np.array([rotation(rng, d) * np.geomspace(1.25, 0.8, d) for _ in range(clusters)])
    truth = rng.permutation(np.repeat(np.arange(clusters), pieces))
    factors = shapes[truth] @ (np.eye(d) + 0.4 / d * rng.normal(size=(len(truth), d, d)))
    means = centres[truth] + rng.normal(size=(len(truth), d)) / d**0.5
    return (rng.uniform(50, 200, len(truth)), means, factors @ factors.swapaxes(1, 2)), truth


def merge_by_cliques(gaussians, passes):
    """Groups after at most so many passes, and the number of steps that each had to wait for the last."""
    groups, steps = np.arange(len(gaussians[0])), 0
    while steps < passes:
        merged = merge_overlapping(*gaussians, device="cpu")
        steps += 1
        if len(merged.counts) == len(gaussians[0]):
            break
        groups, gaussians = merged.groups[groups], merged[1:]
    return groups, steps


def merge_pair_by_pair(gaussians):
    """Always merge the pair that overlaps most. Only the new Gaussian's pairs are measured again."""
    state = CpuGaussians(*(part.copy() for part in gaussians))
    c = len(state.counts)
    groups, alive, values = np.arange(c), np.ones(c, bool), state.overlap_matrix()
    np.fill_diagonal(values, np.inf)
    steps = 1
    while True:
        p, q = divmod(values.argmin(), c)
        if values[p, q] >= OVERLAP_THRESHOLD:
            return groups, steps
        pair = np.array([p, q])
        if state.average(pair[:1], pair[1:])[1][0] >= 2 * GUARD_BOUND:
            values[p, q] = values[q, p] = np.inf
            continue
        parts = state.counts, state.means, state.covariances
        for part, merged in zip(
            parts, merge_groups(*(part[pair] for part in parts), 0 * pair, 1), strict=True
        ):
            part[p] = merged[0]
        state.log_dets[p] = np.linalg.slogdet(state.covariances[p])[1]
        groups[groups == q], alive[q], steps = p, False, steps + 1
        others = alive.nonzero()[0]
        values[p, others] = values[others, p] = state.compare(np.full(len(others), p), others).overlap
        values[q] = values[:, q] = values[p, p] = np.inf


def table_of_strategies():
    strategies = {
        "cliques, one pass": functools.partial(merge_by_cliques, passes=1),
        "cliques, until none is left": functools.partial(merge_by_cliques, passes=np.inf),
        "pair by pair": merge_pair_by_pair,
    }
    rows = []
    for d, spacing in ((2, 8), (2, 5), (2, 4), (32, 8), (32, 3)):
        draws = [fragments(np.random.default_rng(seed), 12, d, spacing) for seed in range(5)]
        for name, strategy in strategies.items():
            results = []
            for gaussians, truth in draws:
                groups, steps = strategy(gaussians)
                seconds = best_seconds(functools.partial(strategy, gaussians), SECONDS_A_TIMING)
                results.append((len(set(groups)), adjusted_rand_score(truth, groups), steps, 1e3 * seconds))
            left, ari, steps, time = np.mean(results, axis=0)
            rows.append([d, spacing, name, f"{left:.1f}", f"{ari:.2f}", f"{steps:.0f}", f"{time:.1f}"])
    print_table("Cliques or pairs", ["d", "spacing", "strategy", "groups", "ARI", "steps", "ms"], rows)


def draw_ellipse(axes, mean, covariance, **style):
    """The 2σ contour, which is a line for a covariance of rank one."""
    variances, directions = np.linalg.eigh(covariance)
    turns = np.linspace(0, 2 * np.pi, 200)
    outline = 2 * directions * np.sqrt(variances.clip(0)) @ [np.cos(turns), np.sin(turns)]
    axes.plot(*(mean[:, None] + outline), **style)


def draw_scenarios(path):
    figure = Figure(figsize=(12, 3.7), layout="constrained")
    for axes, name in zip(figure.subplots(1, 4), SHOULD_MERGE, strict=True):
        counts, means, covariances = gaussians = scenario(name, 2)
        total, mean, covariance = merge_moments(*gaussians)
        within = np.tensordot(counts - 1, covariances, 1) / (total - 1)
        for k, (label, colour) in enumerate((("P", "tab:blue"), ("Q", "tab:orange"))):
            draw_ellipse(axes, means[k], covariances[k], color=colour, label=label)
            axes.plot(*means[k], "+", color=colour)
        draw_ellipse(axes, mean, covariance, color="black", linewidth=2, label="merged")
        draw_ellipse(axes, mean, within, color="tab:green", linestyle="--", label="within part")
        draw_ellipse(axes, mean, covariance - within, color="tab:purple", linewidth=1, label="between part")
        axes.set_title(f"{name}: O = {overlap_matrix(*gaussians)[0, 1]:.2f}")
        axes.set_aspect("equal", adjustable="datalim")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False)
    figure.savefig(path, dpi=100)


def draw_clique_merge(path):
    rng, c = np.random.default_rng(0), 40
    factors = np.array([rotation(rng, 2) * rng.uniform(0.4, 1.3, 2) for _ in range(c)])
    gaussians = rng.uniform(50, 200, c), rng.uniform(0, 24, (c, 2)), factors @ factors.swapaxes(1, 2)
    merged = merge_overlapping(*gaussians)
    figure = Figure(figsize=(11, 5.6), layout="constrained")
    before, after = figure.subplots(1, 2, sharex=True, sharey=True, subplot_kw={"aspect": "equal"})
    sizes = np.bincount(merged.groups)
    palette = itertools.cycle(["C0", "C1", "C2", "C3", "C4", "C5", "C6", "C8", "C9"])  # C7 is grey
    colours = ["black"] * len(sizes)
    for group in merged.means[:, 0].argsort():  # left to right, so that neighbours differ
        if sizes[group] > 1:
            colours[group] = next(palette)
    for mean, covariance, group in zip(*gaussians[1:], merged.groups, strict=True):
        draw_ellipse(before, mean, covariance, color=colours[group], linewidth=1.2)
        draw_ellipse(after, mean, covariance, color="0.85", linewidth=1)
        for other in gaussians[1][merged.groups == group]:
            before.plot(*np.transpose([mean, other]), ".-", color=colours[group], linewidth=0.7, markersize=4)
    for mean, covariance, colour in zip(merged.means, merged.covariances, colours, strict=True):
        draw_ellipse(after, mean, covariance, color=colour, linewidth=1.2 if colour == "black" else 2)
    before.set_title(f"{c} random Gaussians; lines join the members of a clique")
    after.set_title(f"{len(sizes)} after one pass; black ones stayed alone")
    figure.savefig(path, dpi=100)


def main():
    folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parents[1] / "docs" / "images"
    folder.mkdir(parents=True, exist_ok=True)
    table_of_values()
    table_of_times()
    table_of_claims()
    table_of_strategies()
    draw_scenarios(folder / "paper-scenarios.png")
    draw_clique_merge(folder / "paper-cliques.png")


if __name__ == "__main__":
    main()
