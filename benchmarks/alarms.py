"""How often alarms fire, and how soon a change is normal. Prints the tables in docs/benchmarks.md.

python benchmarks/alarms.py
"""

import numpy as np
from printing import print_header, print_row

from evostream import MultivariateGaussianAnomaly

WIDTHS, ROWS = (1, 2, 8, 32), 200_000
RATE = MultivariateGaussianAnomaly().false_alarm_rate
CLEAN = {
    "Gaussian": lambda rng, shape: rng.normal(size=shape),
    "Student's t, 3 degrees of freedom": lambda rng, shape: rng.standard_t(3, shape),
    "log-normal": lambda rng, shape: rng.lognormal(size=shape),
    "exponential": lambda rng, shape: rng.exponential(size=shape),
    "uniform": lambda rng, shape: rng.random(shape),
    "Poisson counts": lambda rng, shape: rng.poisson(5, shape),
    "sparse counts": lambda rng, shape: (rng.random(shape) < 0.1) * rng.poisson(5, shape),
    "three clusters": lambda rng, shape: rng.normal(10 * rng.integers(3, size=(shape[0], 1)), size=shape),
}
OUTLIER_SHARE, OUTLIER_DEVIATIONS = 0.03, (15, 40)
CHANGE_DEVIATIONS, CHANGE_FEATURES, CHANGE_WINDOW, CHANGE_WINDOWS = 10, 4, 500, 5


def alarms_on(rows):
    return MultivariateGaussianAnomaly().process_many(rows).anomaly


def with_outliers(d):
    """The share flagged of the outliers, and of the other rows."""
    rng = np.random.default_rng(d)
    rows, is_outlier = rng.normal(size=(ROWS, d)), rng.random(ROWS) < OUTLIER_SHARE
    lengths = np.linalg.norm(rows[is_outlier], axis=1)
    rows[is_outlier] *= (rng.uniform(*OUTLIER_DEVIATIONS, len(lengths)) / lengths)[:, None]
    alarms = alarms_on(rows)
    return alarms[is_outlier].mean(), alarms[~is_outlier].mean()


def rates():
    print_header(f"flagged, with {RATE:.1%} asked for", *(f"d = {d}" for d in WIDTHS))
    for name, draw in CLEAN.items():
        shares = (alarms_on(draw(np.random.default_rng(d), (ROWS, d))).mean() for d in WIDTHS)
        print_row(name, *(f"{share:.2%}" for share in shares))
    caught, others = zip(*map(with_outliers, WIDTHS), strict=True)
    print_row(f"Gaussian, beside {OUTLIER_SHARE:.0%} gross outliers", *(f"{share:.2%}" for share in others))
    print_row("those outliers", *(f"{share:.1%}" for share in caught))


def change():
    starts = CHANGE_WINDOW * np.arange(CHANGE_WINDOWS)
    print_header("samples before", *(f"{start + 1:,} to {start + CHANGE_WINDOW:,}" for start in starts))
    for before in (5000, 1_000_000):
        rows = np.random.default_rng(0).normal(
            size=(before + CHANGE_WINDOWS * CHANGE_WINDOW, CHANGE_FEATURES)
        )
        rows[before:] += CHANGE_DEVIATIONS
        shares = alarms_on(rows)[before:].reshape(CHANGE_WINDOWS, -1).mean(axis=1)
        print_row(f"{before:,}", *(f"{share:.0%}" for share in shares))


if __name__ == "__main__":
    rates()
    change()
