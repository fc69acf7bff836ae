import gc
import os
from contextlib import closing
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
    gc.freeze()  # As a real launcher does: each build collects garbage, and need not walk all of torch.
    yield launcher
    gc.unfreeze()


@pytest.fixture(scope="session")
def shared_launcher(tmp_path_factory, private_cache):
    from e2e_eval.bench.worker import LocalLauncher

    with closing(LocalLauncher(tmp_path_factory.mktemp("launcher") / "run.log")) as launcher:
        yield launcher


@pytest.fixture
def in_workers(in_process, shared_launcher, monkeypatch):
    """As `in_process`, but with real workers from a launcher that all tests share. Use absolute paths."""
    from tests.fake_workers import BorrowedLauncher

    launcher = BorrowedLauncher(shared_launcher)
    monkeypatch.setattr("e2e_eval.bench.devices.LocalLauncher", lambda *_: launcher)
    return launcher


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and "slow" not in item.config.option.markexpr:
        pytest.skip("slow: run it with -m slow")
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")
