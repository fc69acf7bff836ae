import evaluate
import pytest

from e2e_eval.commands import extra_metrics
from e2e_eval.commands.extra_metrics import compute_metrics, load_metrics
from e2e_eval.errors import UserError
from e2e_eval.records.trial import Outcome

SCRIPT = """
import datasets
import evaluate

TEXT, NUMBER = datasets.Value("string"), datasets.Value("int32")

class Local(evaluate.Metric):
    def _info(self):
        return evaluate.MetricInfo("", "", features=datasets.Features({features}))

    def _compute(self, predictions, references, scale=1):
        return {result}
"""
NUMBERS = "predictions=NUMBER, references=NUMBER"
TEXTS = "predictions=TEXT, references=TEXT"
MATCHES = "sum(a == b for a, b in zip(predictions, references))"


def answer(output, target, classes=None):
    return Outcome(id=output, output=output, target=target, scores={"accuracy": (0, 1)}, classes=classes)


# The model's class 1 comes first in the alphabet.
LABELS = [answer("bad", "bad", (1, 1)), answer("bad", "good", (1, 0)), answer("good", "good", (0, 0))]
WORDS = [answer("cat", "cat"), answer("co…", "cat"), answer("own", None)]


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path_factory):
    cache = tmp_path_factory.getbasetemp() / "evaluate"
    monkeypatch.setattr(evaluate.config, "HF_EVALUATE_OFFLINE", True)
    monkeypatch.setattr(evaluate.config, "HF_METRICS_CACHE", cache / "metrics")
    monkeypatch.setattr(evaluate.config, "HF_MODULES_CACHE", cache / "modules")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)


@pytest.fixture
def script(tmp_path):
    def write(result, features=NUMBERS, name="mine"):
        path = tmp_path / name / f"{name}.py"
        path.parent.mkdir()
        path.write_text(SCRIPT.format(features=features, result=result))
        return path

    return write


def computed(outcomes, *names):
    return compute_metrics(load_metrics([str(name) for name in names]), outcomes)


def test_labels_arrive_as_the_models_numbers(script):
    path = script("{'said': sum(predictions), 'true': sum(references), 'details': [1], 'odd': float('nan')}")
    assert computed(LABELS, path) == computed(LABELS, path.parent) == {"said": 2, "true": 1}


@pytest.mark.parametrize("features", [NUMBERS, TEXTS])
def test_words_compare_as_text_or_numbers_and_stand_in_for_a_missing_target(script, features):
    assert computed(WORDS, script(MATCHES, features)) == {"mine": 2}


def test_a_metric_may_take_lists_of_references(script):
    path = script(
        "{'score': references.count(['cat'])}", "predictions=TEXT, references=datasets.Sequence(TEXT)"
    )
    assert computed(WORDS, path) == {"mine": 2}


def test_names_never_clash(script):
    path = script("{'accuracy': scale, 'wer': scale, 'f1': scale}")
    values = computed(LABELS, path, f"{path}:scale=2")
    assert not {"accuracy", "wer"} & set(values)
    assert (values["mine/accuracy"], values["f1"], values["mine/f1"]) == (1, 1, 2)
    assert sorted(values.values()) == [1, 1, 1, 2, 2, 2]


def test_a_configuration_reaches_the_metric(script):
    assert computed(LABELS, f"{script('{self.config_name: scale}')}:mrpc,scale=3") == {"mrpc": 3}


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("perplexity", "reloads the unmodified model"),
        ("evaluate-measurement/perplexity", "reloads the unmodified model"),
        ("missing.py", "No metric script at missing.py"),
        ("f1", "the Hub is out of reach"),
        ("f1:average=[", "Cannot read the options"),
        ("", "names no metric"),
    ],
)
def test_bad_names_are_refused(name, message):
    with pytest.raises(UserError, match=message):
        load_metrics([name])


def test_a_name_is_called_unknown_only_if_the_hub_answers(monkeypatch):
    monkeypatch.setattr(extra_metrics, "_hub_answers", lambda: True)
    with pytest.raises(UserError, match="Unknown metric 'f2'"):
        load_metrics(["f2"])


@pytest.mark.parametrize(
    ("result", "features", "message"),
    [("(", NUMBERS, "Cannot load.*SyntaxError"), ("1", "data=TEXT", "takes data")],
)
def test_unusable_scripts_are_refused_on_loading(script, result, features, message):
    with pytest.raises(UserError, match=message):
        load_metrics([str(script(result, features))])


@pytest.mark.parametrize(("result", "message"), [("1 / 0", "ZeroDivisionError"), ("{'a': 'b'}", "no finite")])
def test_a_metric_that_gives_no_number_is_named(script, result, message):
    with pytest.raises(UserError, match=f"mine.py.*{message}"):
        computed(LABELS, script(result))


def test_perplexity_windows_are_no_answers(script):
    window, path = Outcome(id="w", output="digest", scores={"perplexity": (1, 1)}), script("len(predictions)")
    assert computed([window, *LABELS], path) == {"mine": 3}
    assert computed([window]) == {}
    with pytest.raises(UserError, match="perplexity has none"):
        computed([window], path)
