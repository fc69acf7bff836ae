"""What an onnx export does in place of transformers gives what transformers gives."""

import numpy as np
import pytest
import torch
import transformers as hf
from PIL import Image

from e2e_eval.engines.onnx.processors import letters_of, pixels_of, waves_of
from e2e_eval.kernels.onnx_graph import Graph, keeping_graphs
from e2e_eval.kernels.onnx_matmul import matmul
from e2e_eval.kernels.quantize import Scheme
from e2e_eval.models.sampling import _processors
from e2e_eval.models.served import Request
from e2e_eval.portable.language.options import CallOptions
from e2e_eval.portable.language.sampling import chances, numpy_adjust
from e2e_eval.portable.language.template import ChatTemplate
from e2e_eval.portable.session import Session, products_overflow
from tests import tiny


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("ViT", {}),
        ("DeiT", {}),
        ("CLIP", {}),
        ("MobileViT", {}),
        ("ConvNext", {"size": {"shortest_edge": 224}}),
        ("ConvNext", {"size": {"shortest_edge": 384}}),
    ],
)
def test_pixels(name, settings):
    processor = getattr(hf, f"{name}ImageProcessor")(**settings)
    image = Image.fromarray(np.random.default_rng(1).integers(256, size=(233, 517, 3), dtype=np.uint8))
    expected = processor(images=[image], return_tensors="np")["pixel_values"]
    assert np.abs(pixels_of(processor)([image])["pixel_values"] - expected).mean() < 0.005


def test_a_processor_that_does_more_is_left_to_transformers():
    assert pixels_of(hf.EfficientNetImageProcessor()) is None  # It normalizes twice.
    assert pixels_of(hf.ViTImageProcessor(size={"max_height": 40, "max_width": 40})) is None


@pytest.mark.parametrize("family", ["wav2vec2", "wav2vec2-masked"])
def test_waves_and_letters(family):
    processor = hf.AutoProcessor.from_pretrained(tiny.folder(family))
    clips = [tiny.clip(0.3), tiny.clip(0.2 if "masked" in family else 0.3, 1)]
    expected = processor.feature_extractor(clips, sampling_rate=16000, padding=True, return_tensors="np")
    found = waves_of(processor.feature_extractor)(clips)
    assert found.keys() == expected.keys()
    for name in found:
        np.testing.assert_allclose(found[name], expected[name], atol=1e-6)
    assert letters_of(processor.tokenizer, 32)([4, 5, 5, 0, 5, 4, 4, 6]) == "AA B"


@pytest.mark.parametrize(
    "options",
    [{"temperature": 0.6}, {"top_k": 7}, {"top_p": 0.8}, {"min_p": 0.2, "top_k": 30, "top_p": 0.9}],
    ids=str,
)
def test_sampling(options):
    call = CallOptions(max_new_tokens=1, stop=(), seed=np.random.default_rng(0), **options)
    scores = np.random.default_rng(0).normal(0, 2, 50).astype(np.float32)
    expected = _processors(call)(torch.zeros(1, 1).long(), torch.tensor(scores)[None]).softmax(-1)[0]
    weights = chances(call, scores)
    np.testing.assert_allclose(weights / weights.sum(), expected, atol=1e-6)
    drawn = numpy_adjust(call, [()] * 1000)(np.tile(scores, (1000, 1)), []).argmax(-1)
    np.testing.assert_allclose(np.bincount(drawn, minlength=50) / 1000, expected, atol=0.05)


@pytest.mark.parametrize("content", ["m.content", "m.content | trim"])
@pytest.mark.parametrize("goes_on", [False, True])
def test_chat_templates(content, goes_on):
    source = (
        "{% if tools %}{{ tools | tojson }}\n{% endif %}\n{% for m in messages %}\n"
        "  {% if m.role == 'skip' %}{% continue %}{% endif %}\n"
        "<{{ m.role }}>{% generation %}{{ CONTENT }}{% endgeneration %}{{ eos_token }}\n"
        "{% endfor %}{% if add_generation_prompt %}<assistant>{{ mood }}{% endif %}"
    ).replace("CONTENT", content)
    turns = [{"role": role, "content": "é <b> "} for role in ("user", "skip", "assistant")]
    settings = {"tools": [{"name": "<é>"}], "mood": "!", "add_generation_prompt": not goes_on}
    settings["continue_final_message"] = goes_on
    tokenizer = hf.AutoTokenizer.from_pretrained(tiny.folder("llama"))
    expected = tokenizer.apply_chat_template(turns, chat_template=source, tokenize=False, **settings)
    assert (
        ChatTemplate({"default": source}, {"eos_token": tokenizer.eos_token})(turns, **settings) == expected
    )


@pytest.mark.vnni
@pytest.mark.parametrize("activations", ["tensor", "token"])
def test_slower_products_are_taken_only_where_the_fast_ones_overflow(activations, tmp_path):
    graph, codes = Graph(), torch.full((64, 64), 127, dtype=torch.int8)
    x = graph.input("x", [8, 64])
    graph.output("y", matmul(graph, x, Scheme(8, activations), 64, codes, torch.ones(64, 1), None))
    with keeping_graphs(tmp_path):
        path = graph.session(1).path
    careful, ones = Session(path, 1, exact=True), {"x": np.ones((8, 64), np.float32)}
    np.testing.assert_allclose(careful.run(None, ones)[0], 127 * 64, rtol=0.01)

    overflows = not np.allclose(Session(path, 1).run(None, ones)[0], 127 * 64, rtol=0.01)
    is_slowed = careful.get_session_options().get_session_config_entry("session.x64quantprecision") == "1"
    assert products_overflow() == overflows == is_slowed


def test_a_template_that_writes_the_date_is_measured_on_one_day():
    llama = tiny.reference("llama")
    llama.processor.chat_template = "{{ strftime_now('%d %b %Y') }}: {{ messages[0].content }}"
    tokens = llama.prompt_tokens(Request(messages=({"role": "user", "content": "hi"},)))
    assert llama.detokenize(tokens) == "01 Jan 2025: hi"
