import pytest


@pytest.fixture
def knobs(site, monkeypatch):
    return lambda text: monkeypatch.setenv("CONDOR_CONFIG", str(site.write("condor", text)))
