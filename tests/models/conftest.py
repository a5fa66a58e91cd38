import warnings

import pytest

from evostream import EvolvingGaussianClusterer, MultivariateGaussianAnomaly


@pytest.fixture(autouse=True)
def _no_warnings():
    """An overflow or a NaN in NumPy is a fault, even where the answer comes out right."""
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        warnings.simplefilter("error", UserWarning)
        yield


@pytest.fixture(
    params=[EvolvingGaussianClusterer, MultivariateGaussianAnomaly], ids=["clusterer", "detector"]
)
def model(request):
    return request.param()
