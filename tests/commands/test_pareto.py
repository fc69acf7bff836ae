import csv

import pytest

import e2e_eval
from e2e_eval.applying.names import short_name, short_names
from e2e_eval.errors import UserError
from e2e_eval.records.recipe import Recipe
from e2e_eval.records.run import Run
from e2e_eval.report.summary import summary_lines
from tests.harness import job, sentences, written


def test_any_point_of_a_front_is_reported_and_exported(in_process, tmp_path):
    space = written(tmp_path / "space.yaml", only=["drop-layers", "nf4"], axes={"weights": ["int8"]})
    options = job(tmp_path, data=sentences(tmp_path / "many.csv", 90, labelled=False), space=space)
    result = e2e_eval.pareto(**options, objective="memory", points=3)
    assert result.verdict is None and result.recipe == [] and result.front
    for point in result.model_dump()["front"]:
        assert {"recipe", "speedup", "speedup_interval", "delta", "delta_bound"} <= point.keys()
    last, run = result.front[-1], Run.open(tmp_path / "run")
    assert any(last.name in text for _, text in summary_lines(run))
    for private in (False, True):
        page, *_ = e2e_eval.report(result.run, formats=["html", "md", "csv"], private=private)
        assert f'data-point="{last.point}"' in page.read_text()

    for point, message in ((None, "Choose one with --point"), (9, "no point 9")):
        with pytest.raises(UserError, match=message):
            e2e_eval.export(result.run, tmp_path / "out", point=point)
    chosen = run.at_point(last.point)
    assert chosen.result.recipe == chosen.answer_recipe.as_list() == last.recipe
    assert chosen.result.budgets[0].delta_bound == last.delta_bound
    (status, _), *rows = summary_lines(chosen)
    assert status != "PASS" and not any(", budget" in text for _, text in rows)
    with (tmp_path / "run" / "private" / "trials.csv").open() as file:
        points = [row for row in csv.DictReader(file) if row["point"]]
    assert len(points) == len(result.front)
    assert not any(row["verdict"] or row["accuracy_allowed"] for row in points)

    moved = (tmp_path / "run").rename(tmp_path / "moved")
    (page,) = e2e_eval.report(moved, formats=["md"])
    assert f"export {moved} --point" in page.read_text()


def test_a_front_with_no_point_within_the_budget_does_not_exit_as_a_success(in_process, tmp_path):
    space = written(tmp_path / "space.yaml", only=["drop-layers"])
    options = job(tmp_path, data=sentences(tmp_path / "few.csv", 60, labelled=False), space=space)
    result = e2e_eval.pareto(**options | {"max_accuracy_drop": "0.1%"}, objective="memory", points=2)
    assert result.front and result.verdict in ("inconclusive", "fail")


@pytest.mark.parametrize("size", ["200", "big", "-3MB"])
def test_a_size_needs_its_unit(size):
    with pytest.raises(UserError, match="such as 200MB"):
        e2e_eval.search(model="whisper", max_size=size)


def test_a_short_name_says_what_may_cost_quality():
    blocks = {"step": "int8", "layers": ["model.encoder.layers.*.self_attn.*", "model.encoder.layers.*.fc1"]}
    head = {"step": "int4", "layers": ["proj_out"]}
    bold = Recipe.of({"step": "trim-audio", "min_seconds": 6}, head, blocks, "onnx", "loop-guard")
    assert short_name(bold) == "6 s window, 8-bit, 4-bit head"
    assert short_name(Recipe.of("onnx")) == "onnx"
    twins = [Recipe.of(blocks), Recipe.of(blocks | {"calibrated": True})]
    assert list(short_names(twins).values()) == ["8-bit", "8-bit (2)"]
    coarser = [Recipe.of(blocks), Recipe.of(blocks | {"activations": "tensor"}), Recipe.of(head)]
    assert list(short_names(coarser).values()) == [
        "8-bit (2 kinds of layer scaled by token)",
        "8-bit (2 kinds of layer scaled by tensor)",
        "4-bit head",
    ]
