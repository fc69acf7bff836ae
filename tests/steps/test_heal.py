import pytest
import torch

import e2e_eval
from e2e_eval.bench.session import Session
from e2e_eval.deploy.save import save
from e2e_eval.errors import StepUnavailable
from e2e_eval.quantize.calibration import Calibration
from e2e_eval.records.sample import Sample
from e2e_eval.records.setup import Setup, Workload
from e2e_eval.tasks.perplexity import Perplexity
from tests import tiny
from tests.steps.probing import built, input_for, logits

DROP = {"step": "drop-layers", "layers": [1]}


def calibrated(reference, key=None):
    rows = [tuple(input_for(reference, seed).encode()) for seed in range(80)]
    return Calibration(reference, Perplexity(reference), [Sample("", "", tokens=row) for row in rows], key)


def distance(variant, reference):
    """On inputs that it was not fitted to."""
    found, expected = (
        torch.cat([logits(each, seed) for seed in range(100, 116)]).log_softmax(-1)
        for each in (variant, reference)
    )
    return float((expected.exp() * (expected - found)).sum())


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_a_healed_model_is_nearer_the_reference_and_still_a_plain_checkpoint(family, tmp_path):
    reference = tiny.reference(family)
    before = logits(reference)
    plain, _ = built(reference, DROP)
    healed, _ = built(reference, DROP, "heal", calibration=calibrated(reference))
    assert distance(healed, reference) < 0.95 * distance(plain, reference)
    assert torch.equal(logits(reference), before)
    healed.model.save_pretrained(tmp_path)
    again = type(healed.model).from_pretrained(tmp_path).state_dict()
    assert all(torch.equal(weight, again[name]) for name, weight in healed.model.state_dict().items())


def test_a_time_to_distill_becomes_steps_and_the_weights_come_from_the_cache(monkeypatch):
    reference, ticks = tiny.reference("llama"), iter(range(100))
    monkeypatch.setattr("e2e_eval.quantize.distilling.perf_counter", lambda: next(ticks))
    monkeypatch.setattr("e2e_eval.quantize.healing.Healing.fit", lambda _: [])  # Training alone must gain.
    plain, _ = built(reference, DROP)
    timed = {"step": "heal", "distill_seconds": 90}
    trained, made = built(reference, DROP, timed, calibration=calibrated(reference, "key"))
    assert made.recipe.steps[1].settings["distill_steps"] == 60
    assert distance(trained, reference) < distance(plain, reference)
    cached, _ = built(reference, *made.recipe.steps, calibration=Calibration(reference, key="key"))
    assert torch.equal(logits(cached), logits(trained))


def test_it_needs_dropped_layers_and_enough_samples():
    reference = tiny.reference("llama")
    with pytest.raises(StepUnavailable, match="drop-layers before it"):
        built(reference, "heal")
    with pytest.raises(StepUnavailable, match="needs 4 batches"):
        built(reference, DROP, "heal")
    with pytest.raises(StepUnavailable, match="Leave one of them out"):
        built(reference, DROP, {"step": "heal", "distill_seconds": 5, "distill_steps": 5})


def test_a_fit_on_little_text_warns():
    reference = tiny.reference("llama")
    calibration = calibrated(reference)
    few = Calibration(reference, calibration.task, calibration.samples[:40])
    _, result = built(reference, DROP, "heal", calibration=few)
    assert "may do harm on other text" in " ".join(result.notes)


def test_training_that_does_harm_is_left_out_and_said(monkeypatch):
    monkeypatch.setattr("e2e_eval.quantize.distilling._LEARNING_RATE", 10.0)
    reference = tiny.reference("llama")
    fitted, _ = built(reference, DROP, "heal", calibration=calibrated(reference))
    training = {"step": "heal", "distill_steps": 4}
    trained, result = built(reference, DROP, training, calibration=calibrated(reference))
    assert torch.equal(logits(trained), logits(fitted))
    assert "That did not help" in " ".join(result.notes)


def test_the_cache_keeps_the_fits_for_other_dropped_layers_apart():
    reference, other = tiny.reference("llama"), {"step": "drop-layers", "layers": [2]}
    built(reference, DROP, "heal", calibration=calibrated(reference, "key"))
    cached, _ = built(reference, other, "heal", calibration=calibrated(reference, "key"))
    assert torch.equal(
        logits(cached), logits(built(reference, other, "heal", calibration=calibrated(reference))[0])
    )


def test_an_export_has_the_healed_weights(tmp_path):
    session = Session(Setup(model=str(tiny.folder("llama")), workload=Workload(device="cpu", threads=1)))
    reference = session.reference
    healed, made = built(reference, DROP, "heal", calibration=calibrated(reference))
    save(calibrated(reference), made.recipe, tmp_path, session.describe())
    found = logits(e2e_eval.load(tmp_path))
    assert torch.allclose(found, logits(healed), atol=1e-5)
    assert not torch.allclose(found, logits(built(reference, DROP)[0]), atol=1e-3)
