"""Whole commands on tiny random models. Their speeds are noise, so nothing here depends on one."""

import json
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

import e2e_eval
from e2e_eval.cli.main import app
from e2e_eval.records.run import Run
from tests import tiny
from tests.harness import flags, job, sentences, written

_SHORT = {"prompt_tokens": 4, "new_tokens": 2}
_WINDOWS = {"window": 8, "stride": 8, "max_tokens": 260, **_SHORT}
_TASKS = {
    "transcription": ("whisper", "wer", "max_wer_delta", {}),
    "perplexity": ("llama", "perplexity", "max_ppl_delta", _WINDOWS),
    "multiple-choice": ("gpt2", "accuracy", "max_accuracy_drop", {"limit": 9, **_SHORT}),
    "last-word": ("llama", "accuracy", "max_accuracy_drop", {"limit": 9, **_SHORT}),
    "text-classification": ("bert", "accuracy", "max_accuracy_drop", {"limit": 12}),
    "image-classification": ("vit", "accuracy", "max_accuracy_drop", {}),
}
_STATUS = {None: 0, "pass": 0, "fail": 1, "inconclusive": 3}


def run(command, options):
    done = CliRunner().invoke(app, [command, "--json", *flags(options)])
    result = json.loads(done.stdout)
    assert "error" not in result and done.exit_code == _STATUS[result["verdict"]], done.stderr
    assert (Path(result["run"]) / "report.html").exists()
    return result


def data_for(task, folder):
    if task == "transcription":
        return tiny.speech_folder(folder / "clips", 6)
    if task != "image-classification":
        return "builtin"
    from PIL import Image

    for index in range(10):
        path = folder / "images" / ("negative", "positive")[index % 2] / f"{index}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (32, 32), (25 * index, 0, 99)).save(path)
    return folder / "images"


@pytest.mark.parametrize("task", _TASKS)
def test_each_task_is_evaluated_compared_and_searched(in_process, tmp_path, task):
    family, metric, budget, more = _TASKS[task]
    options = job(
        tmp_path, model=tiny.folder(family), data=data_for(task, tmp_path), task=task, out=None, **more
    )
    measured = run("eval", options)
    assert measured["throughput"] > 0 and metric in measured["metrics"]

    compared = run("compare", options | {"recipe": "drop-layers", budget: "5%"})
    (check,) = compared["budgets"]
    assert compared["recipe"][0]["step"] == "drop-layers" and check["metric"] == metric
    assert check["delta"] <= check["delta_bound"] and 0 < compared["samples"] < measured["samples"]
    assert compared["speedup_interval"][0] <= compared["speedup"] <= compared["speedup_interval"][1]

    space = written(tmp_path / "space.yaml", only=[], axes={"depth": [{"step": "drop-layers", "count": 1}]})
    searched = run("search", options | {"space": space, budget: "5%"})
    assert searched["verdict"] != "fail" and (Path(searched["run"]) / "best.yaml").exists()
    assert len(Run.open(Path(searched["run"])).screenings) == 1


def test_the_best_recipe_fed_back_is_judged_without_the_samples_it_was_tuned_on(
    in_process, tmp_path, monkeypatch
):
    space = written(tmp_path / "space.yaml", only=[], axes={"size": [{"step": "dtype", "to": "bfloat16"}]})
    options = job(tmp_path, max_accuracy_drop="60%")
    searched = run("search", options | {"space": space, "objective": "memory"})
    assert (searched["verdict"], searched["recipe"][0]["step"]) == ("pass", "dtype")

    monkeypatch.setenv("E2E_EVAL_CACHE", str(tmp_path / "another machine's"))
    compared = run("compare", options | {"recipe": tmp_path / "run" / "best.yaml", "out": tmp_path / "again"})
    before, after = (Run.open(Path(result["run"])).data[0].split for result in (searched, compared))
    assert compared["recipe"] == searched["recipe"] and after["confirmation"] == before["confirmation"]
    assert any("an earlier search tuned on them" in warning for warning in compared["warnings"])


def test_without_labels_the_references_answers_are_the_targets(in_process, tmp_path):
    options = job(tmp_path, data=sentences(tmp_path / "bare.csv", labelled=False))
    result = e2e_eval.compare(**options, recipe="exp-to-tanh", max_accuracy_drop="50%")
    assert (result.verdict, result.labelled, result.budgets[0].reference) == ("pass", False, 1.0)
    assert any("has no labels" in warning for warning in result.warnings)


def test_a_budget_on_further_data_must_hold_too(in_process, tmp_path):
    options = job(
        tmp_path, model=tiny.folder("gpt2"), data="builtin", also="multiple-choice=builtin", **_WINDOWS
    )
    budgets = {"max_ppl_delta": "5%", "max_accuracy_drop": "1%"}
    result = run("compare", options | budgets | {"recipe": "exp-to-tanh", "limit": 9})
    verdicts = {check["metric"]: check["verdict"] for check in result["budgets"]}
    assert (
        verdicts == {"perplexity": "pass", "accuracy": "inconclusive"} and result["verdict"] == "inconclusive"
    )


def test_random_weights_give_a_speed_and_no_verdict(in_process, tmp_path):
    options = job(tmp_path, model=tiny.folder("llama"), data="builtin", random_weights=True, **_WINDOWS)
    result = run("compare", options | {"recipe": "fast-decode"})
    assert (result["verdict"], result["budgets"]) == (None, []) and result["speedup"] > 0


def test_a_whole_search_runs_without_the_optional_packages(in_process, tmp_path, monkeypatch):
    for package in ("onnxruntime", "bitsandbytes", "torchao", "ctranslate2", "evaluate"):
        monkeypatch.setitem(sys.modules, package, None)
    done = CliRunner().invoke(app, ["search", *flags(job(tmp_path, max_accuracy_drop="60%"))])
    assert done.exit_code == 0 and done.stdout.startswith("PASS"), done.stderr
    trials = Run.open(tmp_path / "run").trials
    assert "failed" not in {trial.status for trial in trials}
    assert any("pip install bitsandbytes" in trial.reason for trial in trials)
