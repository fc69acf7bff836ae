import pytest

import e2e_eval
from e2e_eval.commands.inputs import idle_setting_notes
from e2e_eval.commands.settings import Settings
from e2e_eval.tasks.base import TASKS
from tests import tiny


@pytest.mark.parametrize(
    ("tasks", "idle"),
    [
        (["transcription"], ["--window", "--max-tokens"]),
        (["perplexity"], ["--language"]),
        (["retrieval"], ["--language", "--max-tokens"]),
        (["multiple-choice"], ["--language", "--window", "--max-tokens"]),
        (["multiple-choice", "perplexity"], ["--language"]),
    ],
)
def test_a_setting_that_no_task_reads_is_named(tasks, idle):
    settings = Settings("m", language="fr", window=8, max_tokens=4)
    notes = idle_setting_notes(settings, [TASKS.get(name) for name in tasks])
    assert [note.split()[0] for note in notes] == idle


def test_the_result_says_so(tmp_path):
    (tmp_path / "a.csv").write_text("text,label\ngood,1\nbad,0\n")
    result = e2e_eval.evaluate(tiny.folder("bert"), tmp_path / "a.csv", max_tokens=4, out=tmp_path / "run")
    assert "--max-tokens has no effect on text-classification." in result.warnings
