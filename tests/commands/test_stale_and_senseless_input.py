import pytest

import e2e_eval
from e2e_eval.bench.store import Store
from e2e_eval.commands.compare import _tuned_on
from e2e_eval.commands.run_folder import SPLIT
from e2e_eval.errors import UserError
from e2e_eval.records.bench import Observer
from tests import tiny
from tests.harness import job


class CtrlC(Observer):
    def stage(self, title):
        if title.startswith("Timing in fresh"):
            raise KeyboardInterrupt


def test_a_kernel_edited_after_an_interruption_is_judged_as_it_is_now(in_process, tmp_path):
    file = tmp_path / "kernel.py"
    file.write_text("import torch\n\ndef gelu(x):\n    return torch.nn.functional.gelu(x)\n")
    recipe = [{"step": "kernel", "kernel": f"{file}:gelu", "replace": "gelu"}]
    options = job(tmp_path, recipe=recipe, trust_code=True, max_accuracy_drop="50%", limit=12)
    with pytest.raises(KeyboardInterrupt):
        e2e_eval.compare(**options, observer=CtrlC())
    file.write_text("def gelu(x):\n    return x * float('nan')\n")
    result = e2e_eval.compare(**options)
    assert result.verdict == "fail" and "not finite" in result.reason


def test_a_relative_error_budget_needs_transcripts(in_process, tmp_path):
    clips = tiny.speech_folder(tmp_path / "clips", 3)
    (clips / "metadata.csv").unlink()
    options = job(tmp_path, model=tiny.folder("wav2vec2"), data=clips, recipe="int8")
    with pytest.raises(UserError, match="no error rate to be relative to"):
        e2e_eval.compare(**options, max_wer_delta="5%rel")


def test_a_recipe_under_the_home_folder_keeps_its_tuned_samples(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    Store(tmp_path / "run" / SPLIT).add({"tuned": ["a key"]})
    assert _tuned_on("~/run/best.yaml") == ["a key"]
