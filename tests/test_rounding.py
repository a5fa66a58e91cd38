import numpy as np
import pytest

from evostream.rounding import spread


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
