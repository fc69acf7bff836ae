import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

import e2e_eval
from e2e_eval.bench.kit import remote
from e2e_eval.bench.kit.screen import Kit
from e2e_eval.bench.session import Session
from e2e_eval.kernels.injected import with_error
from e2e_eval.planner.sensitivity import Curve, next_level
from e2e_eval.records.recipe import Recipe
from e2e_eval.records.run import Run
from e2e_eval.records.sample import Sample
from e2e_eval.records.setup import Setup, Workload
from e2e_eval.records.tolerance import ERROR_KINDS
from e2e_eval.scoring.losses import by_decoding, by_prefill
from tests import sample_kernels, tiny
from tests.cli import test_false_passes
from tests.cli.test_false_passes import labelled, statement
from tests.steps.probing import built

classifier, own_text = test_false_passes.classifier, test_false_passes.own_text


@pytest.mark.parametrize("kind", ERROR_KINDS)
@pytest.mark.parametrize("level", [1e-3, 0.2])
def test_every_row_is_off_by_the_level_and_masked_weights_stay_zero(kind, level):
    scores = 4 * torch.randn(3, 20, 20, generator=torch.Generator().manual_seed(0))
    weights = scores.masked_fill(torch.ones(20, 20).triu(2).bool(), -torch.inf).softmax(-1)
    for exact in (weights, scores):
        found = with_error(exact, kind, level, seed=1)
        errors = (found - exact).norm(dim=-1) / exact.norm(dim=-1)
        assert errors[:, 4:].flatten().tolist() == pytest.approx([level] * 48, rel=1e-3)
        assert not found[exact == 0].any()
    assert not with_error(torch.zeros(2, 3), kind, level, seed=1).any()


def test_clipping_spares_small_values_and_flushing_loses_them():
    values = torch.tensor([[10.0, -1.0, 0.01, 2.0]])
    assert with_error(values, "clip", 0.1, 0)[0].tolist() == pytest.approx([8.975, -1, 0.01, 2], abs=1e-3)
    assert with_error(values, "flush", 0.01, 0)[0, 2].abs() < 1e-4


@pytest.mark.parametrize("target", ["softmax", "silu"])
def test_one_pass_scores_an_injected_error_as_decoding_does_but_no_other_recipe(target):
    reference, rows = tiny.reference("llama"), [list(range(30, 50))]
    for kind in ("pattern", "bias-up", "flush"):
        step = {"step": "inject-error", "replace": target, "kind": kind, "level": 0.2}
        variant, _ = built(reference, step)
        with variant.running():
            (decoded,), (prefilled,) = by_decoding(variant, rows, [4], 4), by_prefill(variant, rows, [4])
            (exact,) = by_prefill(reference, rows, [4])
        assert variant.decodes_as_it_prefills
        assert torch.allclose(decoded.losses, prefilled.losses, atol=1e-3)
        assert not torch.allclose(exact.losses, prefilled.losses, atol=1e-2)
    assert not built(reference, step, "fast-decode")[0].decodes_as_it_prefills


def test_a_curve_follows_its_own_power_and_survives_an_overflow():
    assert Curve({0.01: 1e-4}).level_at(4e-4) == 0.02
    assert Curve({0.01: 1e-4, 0.1: 1e-1}).level_at(8e-4) == 0.02
    assert Curve({0.03: 0.0}).level_at(1e-3) == 0.5
    assert Curve({0.03: float("inf")}).level_at(1e-3) < 1e-3


@pytest.mark.parametrize("start", [0.004, 0.03, 0.1, 0.4])
def test_the_scored_level_moves_off_a_collapse_to_where_harm_is_small(start):
    def share(level):  # Harmless up to 0.03, and wrecked from 0.08.
        return min(1, (0.03 / level) ** 2) if level < 0.08 else 1e-4

    level, tried = start, {}
    while level not in tried and len(tried) < 4:
        tried[level] = share(level)
        level = next_level(tried)
    assert max(level * share**0.5 for level, share in tried.items()) == pytest.approx(0.03, rel=0.2)


def kit_of(folder, family, target, tolerance):
    workload = Workload(device="cpu", threads=1, prompt_tokens=12, new_tokens=3)
    session = Session(Setup(model=str(tiny.folder(family)), workload=workload))
    samples = [Sample(str(n), str(n), tokens=tuple(range(n)), task="perplexity") for n in (20, 30, 100)]
    recording = remote._record(session, target, samples, seconds=0)
    if recording.cases:
        remote.write(folder, recording, {"tolerance": tolerance})
    return runpy.run_path(str(folder / "test_kernel.py"))["Kit"](folder) if recording.cases else recording


def spoiled(change):
    def kernel(x):
        change(out := F.gelu(x, approximate="tanh"))
        return out

    return kernel


def test_the_kit_finds_what_one_relative_error_hides(tmp_path):
    kit = kit_of(tmp_path, "gpt2", "gelu", 0.1)
    assert not kit.faults(sample_kernels.tanh_form) and not kit.faults(lambda x: F.gelu(x.bfloat16()).float())
    reach = max(kit.load(case["call"])[0][0].abs().max() for case in kit.cases)
    for kernel, fault in [
        (spoiled(lambda out: out[:, 50:51].mul_(0.5)), "the worst row"),
        (spoiled(lambda out: out[..., 7].add_(0.8 * out.square().mean(-1).sqrt())), "the worst channel"),
        (lambda x: F.gelu(x) / (x.abs() <= reach), "1.5 times as large"),
        (sample_kernels.writes_past_its_output, "past the end"),
        (sample_kernels.wrong_dtype, "float64"),
    ]:
        faults = kit.faults(kernel)
        assert faults and all(fault in each for each in faults)
    assert all("1x1x256" in fault for fault in kit.faults(sample_kernels.wrong_for_one_row))


def test_the_kit_finds_a_leak_through_the_mask_however_small(tmp_path):
    def shared_scale(scores):
        step = scores.clamp(min=0).mean() / 20
        return ((scores.clamp(min=-1e4) / step).round() * step).softmax(-1)

    kit = kit_of(tmp_path, "llama", "softmax", 0.1)
    assert not kit.faults(sample_kernels.last_axis_softmax)
    assert "weight to masked" in kit.faults(lambda x: x.softmax(-1).clamp(min=1e-5))[0]
    assert "later positions change" in kit.faults(shared_scale)[0]


def test_an_attention_kit_finds_read_padding_a_tuple_and_an_exception(tmp_path):
    def soft_mask(q, k, v, attn_mask=None):
        bias = None if attn_mask is None else torch.zeros(attn_mask.shape).masked_fill(~attn_mask, -8)
        return F.scaled_dot_product_attention(q, k, v, bias)

    session = Session(Setup(model=str(tiny.folder("bert")), workload=Workload(device="cpu", batch_size=2)))
    samples = [Sample(text, text, text=text, task="text-classification") for text in ("a", "a b c d e f")]
    remote.write(tmp_path, remote._record(session, "attention", samples, seconds=0), {"tolerance": 0.1})
    kit = runpy.run_path(str(tmp_path / "test_kernel.py"))["Kit"](tmp_path)
    assert not kit.faults(sample_kernels.attention_by_mask)
    for kernel, fault in [
        (soft_mask, "weight to masked"),
        (lambda q, k, v, attn_mask=None: (soft_mask(q, k, v, attn_mask), None), "a tuple in place of"),
        (lambda q, k, v, attn_mask=None: 1 / 0, "ZeroDivisionError"),
    ]:
        faults = kit.faults(kernel)
        assert faults and all(fault in each for each in faults)


@pytest.mark.parametrize(
    ("target", "right", "wrong"),
    [
        ("rotary", "rotary", "rotary_backwards"),
        ("attention", "attention_by_mask", "ignores_mask"),
        ("down_proj", "same_module", "halved_module"),
    ],
)
def test_a_kit_holds_functions_and_modules(tmp_path, target, right, wrong):
    kit = kit_of(tmp_path, "llama", target, 1e-4)
    assert not kit.faults(getattr(sample_kernels, right)) and kit.faults(getattr(sample_kernels, wrong))


def test_a_target_that_needs_the_model_gets_no_kit_and_is_told_so(tmp_path):
    assert "There is no kit" in kit_of(tmp_path, "llama", "LlamaAttention", 0.1).warnings[0]


@pytest.mark.slow
def test_the_kit_runs_under_pytest_without_this_package(tmp_path):
    kit_of(tmp_path / "kit", "gpt2", "gelu", 1e-2)
    (tmp_path / "mine.py").write_text(
        "import sys, torch\nassert not {'e2e_eval', 'transformers'} & {*sys.modules}\n"
        "def gelu(x): return torch.nn.functional.gelu(x) * (x.shape[1] > 1)\n"
    )
    command, env = [sys.executable, "-m", "pytest", "-q", "kit"], os.environ | {"KERNEL": "mine.py:gelu"}
    printed = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True).stdout
    assert " failed, " in printed and " passed" in printed and "the output is off by 1," in printed


def test_the_tolerance_is_the_smallest_level_and_is_confirmed_on_unseen_samples(
    in_process, tmp_path, classifier
):
    options = labelled(tmp_path, classifier, max_accuracy_drop="15%", replace="gelu", time_limit="1h")
    result = e2e_eval.tolerance(**options)
    report, run = result.tolerance_report, Run.open(Path(result.run))
    assert result.verdict == "pass" and result.budgets[0].delta_bound <= 0.15
    assert result.tolerance == min(each.level for each in report.kinds) == result.recipe[0]["level"]
    assert {each.name for each in report.kinds} == {*ERROR_KINDS} and len(report.layers) == 3
    compared = {sample.id for call in in_process.calls if call[0] == "divergence" for sample in call[2]}
    assert compared and not compared & {outcome.id for outcome in run.trials[run.answer].outcomes}
    rungs = [trial for trial in run.trials if trial.role == "candidate"]
    assert all(trial.verdict == "pass" for trial in rungs[:-1])
    assert json.loads((Path(report.kit) / "kit.json").read_text())["confirmed"]
    assert Kit(report.kit).faults(sample_kernels.zeros) and not Kit(report.kit).faults(F.gelu)
    assert any("validate gives the verdict" in line for line in statement(result))
    assert "Level by layer" in (Path(result.run) / "report.html").read_text()
    with pytest.raises(e2e_eval.UserError, match="nothing to deploy"):
        e2e_eval.export(result.run, tmp_path / "out")
    with pytest.raises(e2e_eval.UserError, match="matches nothing"):
        e2e_eval.tolerance(**options | {"replace": "silu"})
    assert Recipe.of(*result.recipe).has("inject-error")


def test_a_tolerance_that_there_was_no_time_to_confirm_says_so(in_process, tmp_path, own_text):
    options = test_false_passes.text(tmp_path, own_text, window=12, replace="softmax", time_limit=0.001)
    result = e2e_eval.tolerance(**options | {"max_ppl_delta": "5%"})
    assert result.verdict == "inconclusive" and "does not confirm" in statement(result)[0]
    assert any("The time limit left room for" in warning for warning in result.warnings)
    assert not json.loads((Path(result.tolerance_report.kit) / "kit.json").read_text())["confirmed"]
