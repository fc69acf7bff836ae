import numpy as np
import pytest
import torch
from PIL import Image

from e2e_eval.bench.session import Session
from e2e_eval.kernels.cuda import starts_in_a_fork
from e2e_eval.records.recipe import REFERENCE
from e2e_eval.records.sample import Sample
from e2e_eval.records.setup import Setup
from tests import tiny

pytestmark = pytest.mark.gpu


def test_a_turn_reads_the_card_and_a_crowd_does_not_fit():
    session = Session(Setup(model=str(tiny.folder("llama"))))
    assert session.describe().workload.device == "cuda"
    card = session.take_turn(REFERENCE, [Sample("a", "a", task="perplexity", tokens=(1, 2, 3))]).card
    assert card["sm_clock_mhz"] > 100 and 0 < card["temperature_c"] < 110
    assert session.sides_fit(2, apart=True)
    assert not session.sides_fit(10_000, apart=True)


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_every_family_answers_as_on_the_cpu(family):
    cpu, gpu = (tiny.reference(family, device=device, new_tokens=4) for device in ("cpu", "cuda"))
    options = {}
    if cpu.kind in ("whisper", "ctc"):
        request, options = tiny.clip(0.3), {"sampling_rate": 16000}
    elif cpu.kind == "image-classifier":
        request = Image.fromarray(np.random.default_rng(0).integers(256, size=(40, 40, 3), dtype=np.uint8))
    else:
        request = "a few words"
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        assert gpu(request, **options) == cpu(request, **options)


def test_a_process_that_has_started_cuda_is_not_forked():
    torch.zeros(1, device="cuda")
    assert not starts_in_a_fork()
