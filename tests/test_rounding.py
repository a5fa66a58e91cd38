import numpy as np
import pytest

from evostream.rounding import reason_text, spread


@pytest.mark.parametrize(
    ("mean", "deviation", "text"),
    [
        (20.1234, 1.56, "20.1 ± 1.6"),
        (1_700_000_000.25, 0.5, "1,700,000,000.25 ± 0.50"),
        (-0.001, 3.0, "0.0 ± 3.0"),
        (5.0, 0.0, "5 ± 0"),
        (0.1, 1e-18, "0.1 ± 1.0e-18"),
        (2.5e-9, 1.2e-10, "2.50e-09 ± 1.2e-10"),
        (3e90, 1e89, "3.00e+90 ± 1.0e+89"),
        (np.nan, np.nan, "–"),
    ],
)
def test_numbers_show_the_digits_that_matter(mean, deviation, text):
    assert spread(mean, deviation) == text


@pytest.mark.parametrize(
    ("seen", "band", "text"),
    [
        (1e6 + 7.25, (1e6 - 1, 1e6, 1e6 + 1), "1,000,007.25, expected 999,999.00 to 1,000,001.00"),
        (np.nan, (100.0, 200.0, 300.0), "missing, expected 100 to 300"),
        (9.5, (-np.inf, 2.0, 3.0), "9.5, expected at most 3"),
        (0.0, (1.0, 2.0, np.inf), "0, expected at least 1"),
        (6.0, (5.0, 5.0, 5.0), "6, expected 5"),
        (0.025, (0.0, 1e-4, 5.8e-4), "0.025000, expected 0 to 0.000580"),
        ("moon", (np.nan,) * 3, "'moon'"),
        (2.5, None, "2.5"),
    ],
)
def test_a_reason_has_the_value_and_what_was_expected(seen, band, text):
    assert reason_text("x", seen, band) == f"x is {text}"
