import numpy as np
import pytest

from evostream import Monitor, PerKey
from tests.report.support import detector, logged, minutes, readings

HOSTILE = "<script>x()</script> $\\oops{$", "{{ 7 * 7 }} & 温度\x01" + "_long" * 30


@pytest.fixture(scope="session")
def pump():
    """A detector's run with two modes, and 40 added to the flow for 100 rows from 2025-03-02 11:00."""
    X = readings(2600)
    X[np.arange(2600) // 100 % 2 == 1, 0] += 60
    X[2100:2200, 1] += 40
    model = detector()
    return model, logged(model, X, t=minutes(2600))


@pytest.fixture(scope="session")
def hosts():
    """Monitors with hostile names. The second key has a fault that ends, and the third one that does not."""
    keys = ["quiet", '"><iframe>$\\x{$', "w" * 200]
    X = readings(2100)
    X[1801:1860:3, 0] += 40
    X[2072::3, 1] += 40
    fleet = PerKey(Monitor(), by="host")
    return fleet, logged(fleet, X, HOSTILE, minutes(700).repeat(3), keys * 700), keys
