import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def real_data():
    """The folder of real corpora, which is not part of the repository."""
    folder = os.environ.get("E2E_EVAL_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("needs real corpora: set E2E_EVAL_TEST_DATA to their folder")
    return Path(folder).resolve()


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("E2E_EVAL_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def in_process(monkeypatch, tmp_path):
    """Commands run their workers in this process, with an empty cache, in `tmp_path`.

    Returns the launcher, whose `calls` lists all that was asked of its workers.
    """
    from tests.fake_workers import InProcessLauncher

    launcher = InProcessLauncher()
    monkeypatch.setattr("e2e_eval.bench.devices.LocalLauncher", lambda *_: launcher)
    monkeypatch.setattr("e2e_eval.bench.timing._SETTLE_SECONDS", 0)
    monkeypatch.setenv("E2E_EVAL_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    return launcher


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and "slow" not in item.config.option.markexpr:
        pytest.skip("slow: run it with -m slow")
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")
