"""Small questions about a run that every format asks."""

from e2e_eval.records.recipe import Recipe
from e2e_eval.records.run import Result, Run
from e2e_eval.records.trial import Trial


def result_of(run: Run) -> Result:
    """The result, or an empty one while the run is unfinished."""
    return run.result or Result(run="")


def answer_of(run: Run) -> Trial | None:
    return None if run.answer is None else run.trials[run.answer]


def recipe_of(run: Run) -> Recipe:
    return Recipe.of(*run.result.recipe) if run.result else run.answer_recipe


def keeps_reference(run: Run) -> bool:
    return run.command == "search" and run.result is not None and not run.result.recipe


def status_of(run: Run) -> str:
    if run.result is None:
        return "UNFINISHED"
    return (run.result.verdict or "done").upper()


def task_of(run: Run) -> str:
    return run.data[0].task if run.data else ""


def sample_noun(run: Run) -> str:
    nouns = {"transcription": "clip", "perplexity": "window", "image-classification": "image"}
    return nouns.get(task_of(run), "sample") if len(run.data) == 1 else "sample"


def group_noun(run: Run) -> str:
    return {"transcription": "speaker", "perplexity": "document"}.get(task_of(run), "group")
