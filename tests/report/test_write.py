import csv
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from PIL import Image

from e2e_eval.errors import UserError
from e2e_eval.records.recipe import Recipe
from e2e_eval.records.run import Result, Run
from e2e_eval.records.trial import Trial
from e2e_eval.report.summary import summary_lines
from e2e_eval.report.write import redact, write_report

TEXT_FORMATS = ("html", "md", "csv", "svg")


def written(runs, folder, formats, private=False):
    return [path.read_text(encoding="utf-8") for path in write_report(runs, folder, formats, private)]


def test_every_format_has_its_file(search, tmp_path):
    paths = write_report([search], tmp_path / "new", [*TEXT_FORMATS, "png"])
    assert [path.name for path in paths] == [
        "report.html",
        "report.md",
        "trials.csv",
        "pareto.svg",
        "pareto.png",
    ]
    with Image.open(paths[-1]) as image:
        assert (image.format, image.size) == ("PNG", (1600, 1000))


def test_an_unknown_format_writes_nothing(search, tmp_path):
    with pytest.raises(UserError, match=r"'pdf'.*html, md, csv, svg, png"):
        write_report([search], tmp_path, ["html", "pdf"])
    assert not list(tmp_path.iterdir())


def as_eval(run):
    only = run.trials[8].model_copy(update={"part": "all"})
    result = Result(
        run="r", samples=70, metrics={"wer": 0.07}, throughput=7.2, throughput_unit="audio-seconds"
    )
    return {"command": "eval", "trials": [only], "answer": 0, "budgets": [], "result": result}


def as_crash(run):
    crashed = Trial(
        recipe=Recipe.of("int8"), part="confirmation", status="failed", verdict="fail", reason="boom"
    )
    result = Result(run="r", verdict="fail", reason="boom", recipe=crashed.recipe.as_list())
    return {"command": "compare", "trials": [crashed], "answer": 0, "timing": None, "result": result}


def as_speed_alone(run):
    trials = [
        trial.model_copy(update={"checks": [], "outcomes": [], "verdict": None}) for trial in run.trials
    ]
    result = Result(run="r", recipe=run.result.recipe, speedup=3, speedup_interval=(2.9, 3.1))
    return {
        "setup": run.setup.model_copy(update={"random_weights": True}),
        "trials": trials,
        "result": result,
    }


def as_nothing_found(run):
    return {"answer": 8, "timing": None, "result": Result(run="r", verdict="pass")}


def as_unfinished(run):
    return {"trials": [], "answer": None, "timing": None, "result": None}


@pytest.mark.parametrize("shape", [as_eval, as_crash, as_speed_alone, as_nothing_found, as_unfinished])
def test_runs_with_little_in_them(search, tmp_path, shape):
    run = search.model_copy(update=shape(search))
    status = summary_lines(run)[0][0]
    for text in written([run], tmp_path, ["html", "md", "svg"]):
        assert status in text
    for text in written([run, search], tmp_path, ["html", "md"], private=True):
        assert status in text
        assert "What differs" in text


def test_csv_has_unrounded_numbers_and_no_formulas(hostile, hostile_text, tmp_path):
    hostile.trials[2].checks[0] = hostile.trials[2].checks[0].model_copy(update={"delta": -0.00123456})
    (text,) = written([hostile], tmp_path, ["csv"])
    rows = list(csv.DictReader(text.splitlines()))
    assert len(rows) == len(hostile.trials)
    assert rows[5]["reason"] == "'=cmd()"
    assert rows[4]["recipe"] == hostile_text
    assert float(rows[2]["wer_delta"]) == -0.00123456
    assert [row["speedup"] for row in rows if row["answer"] == "True"] == ["3.0"]


@pytest.mark.parametrize("typed", ["<img src=x> [a](b) *c* | `d` \\ &amp; $e$", "@team | ``` #12 <b>"])
def test_markdown_renders_text_as_typed(hostile, tmp_path, typed):
    hostile.trials[4].recipe = Recipe.of(typed)
    hostile.result.warnings = ["```\n<img src=x>"]
    (text,) = written([hostile], tmp_path, ["md"])
    parser = MarkdownIt("commonmark").enable("table")
    inlines = [token.children for token in parser.parse(text) if token.type == "inline"]
    assert typed in ["".join(child.content for child in children) for children in inlines]
    assert not any("@" in child.content for children in inlines for child in children if child.type == "text")
    assert "<img" not in parser.render(text)


def test_svg_keeps_text_as_text(hostile, hostile_text, tmp_path):
    (text,) = written([hostile, hostile], tmp_path, ["svg"])
    assert f"A: {hostile_text}" in "".join(ElementTree.fromstring(text).itertext())


def test_private_reports_hold_no_data_and_no_paths(search, validation, tmp_path):
    search.sample_notes[4] = search.sample_notes[4].model_copy(update={"text": "my diagnosis"})
    search.calibration = ["calibration-1"]
    search.environment = {"hostname": "alices-laptop", "cache": "/home/me/My Secret Cache"}
    search.trials[5].reason = "crashed on clip-004.flac of spk4: could not parse 'my salary'"
    search.result.warnings = [
        r"Skipped /home/me/calls/bad.wav, C:\Users\me\x, board/minutes and merger.flac; 7.61% is unchanged."
    ]
    secrets = [
        "river",
        "harbour",
        "clip-0",
        "spk",
        "/home",
        "out/a",
        "reports/first",
        "diagnosis",
        "alices",
    ]
    secrets += ["Secret", "salary", "Users", "minutes", "merger", "calibration-1", "gelu.py"]
    before = search.model_dump_json()
    texts = written([search, validation], tmp_path, TEXT_FORMATS, private=True)
    for text in (*texts, redact(search).model_dump_json()):
        assert [secret for secret in secrets if secret in text] == []
        assert "openai/whisper-tiny" in text
    assert "7.61% is unchanged" in texts[0]
    assert search.model_dump_json() == before


def test_a_private_run_keeps_its_figures(search, tmp_path):
    redact(search).save(tmp_path)
    private = Run.open(tmp_path)
    assert private.command_line == "e2e-eval search --model whisper --data DATA --max-wer-delta 1% --out DIR"
    assert summary_lines(private) == [(a, b.replace("spk4", "group 5")) for a, b in summary_lines(search)]


def test_a_local_model_is_not_named(search):
    search.command_line = "e2e-eval search --model acme/tuned"
    search.setup = search.setup.model_copy(update={"model": "acme/tuned"})
    search.model = search.model.model_copy(update={"name": "acme/tuned", "revision": "0123abcd"})
    assert "acme" not in redact(search).model_dump_json()
