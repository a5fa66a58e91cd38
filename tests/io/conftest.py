import pytest

from evostream.io import delivery, http


@pytest.fixture
def no_pauses(monkeypatch):
    monkeypatch.setattr(http, "RETRY", http.RETRY.new(backoff_factor=0))
    monkeypatch.setattr(delivery, "FIRST_PAUSE", 0.01)
