import pytest
import torch

from e2e_eval.quantize.calibration import Calibration
from e2e_eval.records.sample import Sample
from e2e_eval.runtime.structure import linear_layers
from e2e_eval.tasks.generation import Generation
from e2e_eval.tasks.transcription import Transcription
from tests import tiny


@pytest.mark.parametrize(("family", "kind"), [("whisper", Transcription), ("llama", Generation)])
def test_a_fresh_process_calibrates_as_one_that_has_decoded_the_samples_before(family, kind, tmp_path):
    """An export with an empty cache must build the weights that its search measured."""
    reference = tiny.reference(family, new_tokens=4)
    clip = tiny.speech_folder(tmp_path, 1) / "0.wav"
    task, samples = kind(reference), [Sample("0", "0", "a prompt", media=clip, seconds=0.5)]
    layer = list(linear_layers(reference.model))[-1]
    fresh, again = (Calibration(reference, task, samples).covariance(layer) for _ in range(2))
    assert fresh.any() and torch.equal(fresh, again)
