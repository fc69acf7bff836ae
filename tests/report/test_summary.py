import subprocess
import sys

import pytest

from e2e_eval.records.recipe import Recipe
from e2e_eval.records.run import Result
from e2e_eval.records.trial import Change
from e2e_eval.records.verdict import BudgetCheck
from e2e_eval.report.summary import summary_lines


def text_of(run):
    return "\n".join(text for _, text in summary_lines(run))


def test_a_pass_states_speed_quality_and_evidence(search):
    assert summary_lines(search)[:3] == [
        ("PASS", "3.00x faster [2.88, 3.12] than openai/whisper-tiny on Example CPU"),
        ("", "WER 7.61% -> 7.80%: +0.19 points, at most +0.82 (96.5%), budget +1.00"),
        (
            "",
            "confirmed on 60 clips that the search never saw (6 speakers; "
            "worst for speaker spk4: +1.20 points)",
        ),
    ]
    for expected in (
        "transcription, batch 1",
        "1.30x",
        "2.31x faster",
        "53 of 60",
        "2 clips redone",
        "KL 0.0031",
    ):
        assert expected in text_of(search)
    assert summary_lines(search)[-1] == ("recipe", "15 s window, 8-bit MLP")


@pytest.mark.parametrize(
    ("ratio", "interval", "start"),
    [
        (1.02, (0.98, 1.06), "no measurable gain"),
        (0.8, (0.7, 0.9), "slower"),
        (1.1, (1.01, 1.2), "1.10x faster"),
    ],
)
def test_the_interval_decides_the_wording(search, ratio, interval, start):
    search.result.speedup, search.result.speedup_interval = ratio, interval
    assert summary_lines(search)[0][1].startswith(start)


@pytest.mark.parametrize(("needed", "advice"), [(1400, "about 1,400 clips"), (None, "more data is unlikely")])
def test_inconclusive_says_what_would_settle_it(search, needed, advice):
    changed = {"verdict": "inconclusive", "delta_bound": 0.0142, "samples_needed": needed}
    search.result.verdict = "inconclusive"
    search.result.budgets = [search.result.budgets[0].model_copy(update=changed)]
    assert "confirms a budget of +1.42 points" in text_of(search)
    assert advice in text_of(search)
    assert "confirmed on" not in text_of(search)


def test_samples_that_the_search_tuned_on_are_not_called_unseen(search):
    search.answer = 3
    assert "never saw" not in text_of(search)
    assert "that the search tuned on" in text_of(search)


@pytest.mark.parametrize(
    ("metric", "reference", "value", "delta", "expected"),
    [
        ("accuracy", 0.91, 0.905, 0.005, "Accuracy 91.00% -> 90.50%: 0.50 points lost, at most +0.90 (95%)"),
        ("accuracy", 0.91, 0.915, -0.005, "0.50 points gained"),
        (
            "perplexity",
            30,
            30.15,
            0.005,
            "Perplexity 30.00 -> 30.15: +0.50%, at most +0.90% (95%), budget +1.00%",
        ),
    ],
)
def test_each_metric_has_its_own_unit_and_direction(search, metric, reference, value, delta, expected):
    bounds = {"delta_bound": 0.009, "delta_lower": -0.01, "allowed": 0.01, "confidence": 0.95, "samples": 60}
    check = BudgetCheck(
        metric=metric, reference=reference, value=value, delta=delta, verdict="pass", **bounds
    )
    search.result.budgets = [check]
    assert expected in text_of(search)


def test_an_empty_recipe_after_a_search_keeps_the_reference(search):
    search.result = Result(run="r", verdict="pass", reason="int4 came closest")
    assert summary_lines(search)[0][1].startswith("keep the reference")
    assert summary_lines(search)[1:] == [
        ("reason", "int4 came closest"),
        ("recipe", "none: keep the reference"),
    ]


def test_caveats(search):
    search.result.synthetic, search.result.labelled = True, False
    search.result.events = {"runaway": 1}
    search.result.flips = {"right_to_wrong": 3, "wrong_to_right": 2}
    answer = search.trials[search.answer]
    answer.built = answer.built.model_copy(
        update={"changes": [Change(step="int8", changed=["a"], emulated=True)]}
    )
    for expected in ("synthetic", "no labels", "emulated: int8", "1 runaway", "3 flipped", "never fired"):
        assert expected in text_of(search)


def test_random_weights_give_speed_and_no_verdict(search):
    search.setup = search.setup.model_copy(update={"random_weights": True})
    search.result = Result(run="r", recipe=Recipe.of("int8").as_list(), speedup=2, metrics={"wer": 1.0})
    assert summary_lines(search)[0][0] == "DONE"
    assert "random weights" in text_of(search)
    assert "WER" not in text_of(search)


def test_an_extra_metric_keeps_its_own_unit(search):
    search.result = Result(run="r", metrics={"wer": 0.08, "chrf": 85.3})
    assert "WER 8.00%, chrf 85.3" in text_of(search)


def test_kernel_findings(validation):
    for expected in (
        "gelu in 4 places",
        "1 place not replaced",
        "0.0009, at encoder.layers.1",
        "gain is 1.25x",
    ):
        assert expected in text_of(validation)


def test_a_terminal_is_given_no_control_characters(search):
    search.result.reason = "bad \x1b[2J\n  [bold]"
    assert ("reason", r"bad \x1b[2J [bold]") in summary_lines(search)


def test_neither_the_summary_nor_the_page_imports_what_it_does_not_need(search, tmp_path):
    search.save(tmp_path)
    program = """
import pathlib, sys
from e2e_eval.report.summary import Run
assert not {"jinja2"} & set(sys.modules)
from e2e_eval.report.write import write_report
write_report([Run.open(pathlib.Path(sys.argv[1]))], pathlib.Path(sys.argv[1]))
assert not {"matplotlib", "torch", "transformers"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program, tmp_path], check=True)


@pytest.mark.parametrize(
    ("ratio", "interval", "said"),
    [
        (0.6, (0.5, 0.7), ", but slower than"),
        (0.97, (0.9, 1.05), ", but no faster than"),
        (1.5, (1.4, 1.6), ""),
    ],
)
def test_a_recipe_behind_the_lossless_one_says_so_in_its_first_line(search, ratio, interval, said):
    search.result.speedup_over_lossless, search.result.speedup_over_lossless_interval = ratio, interval
    _, first = summary_lines(search)[0]
    assert said in first and ("lossless" in first) == bool(said)


def test_identical_outputs_are_stated_without_a_bound(search):
    (check,) = search.result.budgets
    search.result.budgets = [check.model_copy(update={"basis": "identical", "samples": 120})]
    text = " ".join(text for _, text in summary_lines(search))
    assert "identical on 120 of 120" in text and "at most" not in text
