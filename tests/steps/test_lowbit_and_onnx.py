import pytest
import torch
import transformers

from e2e_eval.applying.build import build
from e2e_eval.errors import StepUnavailable
from e2e_eval.kernels.lowbit import QuantizedLinear
from e2e_eval.quantize.calibration import Calibration
from e2e_eval.quantize.layer_groups import layer_groups
from e2e_eval.records.recipe import Recipe
from e2e_eval.runtime.patterns import select, summarize
from e2e_eval.runtime.structure import linear_layers
from tests import tiny
from tests.steps.probing import built, calibration_of, like, logits

pytestmark = pytest.mark.vnni


def quantized(variant):
    return {name for name, part in variant.model.named_modules() if isinstance(part, QuantizedLinear)}


def test_conv1d_and_a_tied_head_are_converted_and_the_embedding_is_left_alone():
    reference = tiny.reference("gpt2")
    variant, _ = built(reference, "int4")
    assert quantized(variant) == set(linear_layers(reference.model))
    assert torch.equal(variant.model.transformer.wte.weight, reference.model.transformer.wte.weight)


def test_a_resolved_recipe_names_its_back_end_and_layers_and_builds_the_same_variant():
    reference = tiny.reference("whisper")
    variant, made = built(reference, {"step": "int8", "exclude": "*.fc2"})
    assert quantized(variant) == {name for name in linear_layers(reference.model) if not name.endswith("fc2")}
    assert all(spec.settings["backend"] != "auto" and spec.settings["layers"] for spec in made.recipe.steps)
    again, remade = built(reference, *made.recipe.steps)
    assert remade.recipe == made.recipe
    assert torch.equal(logits(again), logits(variant))


def test_calibration_without_samples_says_so():
    reference = tiny.reference("llama")
    with pytest.raises(StepUnavailable, match="calibrated on samples"):
        build(reference, Recipe.of({"step": "int4", "calibrated": True}), Calibration(reference), False)


@pytest.mark.parametrize("family", ["whisper", "llama", "gpt2", "wav2vec2", "vit"])
def test_the_engine_runs_mixed_calibrated_layers_as_torch_does(family):
    reference = tiny.reference(family)
    first, *_, last = layer_groups(reference)
    steps = [
        {"step": "int4", "layers": first.patterns + last.patterns, "calibrated": True, "rescore": 4},
        {"step": "int8", "activations": "block", "calibrated": True},
    ]
    exact, in_torch, in_engine = (
        logits(built(reference, *each)[0]) for each in ([], steps, [*steps, "onnx"])
    )
    assert (in_engine - in_torch).norm() < 0.3 * (exact - in_torch).norm()


@pytest.mark.parametrize("family", ["wav2vec2", "wav2vec2-masked"])
@pytest.mark.parametrize("seconds", [0.1, 1.3, 4.01])
def test_the_engine_gives_wav2vec2s_logits_however_its_convolutions_are_cut_up(family, seconds):
    reference, clip = like(family, conv_bias=True, num_conv_pos_embeddings=15), tiny.clip(seconds, 3)
    for norm in reference.model.base_model.feature_extractor.modules():
        if isinstance(norm, torch.nn.GroupNorm | torch.nn.LayerNorm):
            norm.weight.uniform_(0.5, 2), norm.bias.normal_()
    variant, _ = built(reference, "onnx")
    with variant.running():
        torch.testing.assert_close(variant.logits([clip]), reference.logits([clip]), atol=2e-4, rtol=1e-3)


@pytest.mark.parametrize("family", ["wav2vec2", "wav2vec2-masked"])
@pytest.mark.parametrize("engine", [[], ["onnx"]])
def test_convolutions_are_quantized_only_by_name(family, engine):
    reference = tiny.reference(family)
    convolutions = {f"wav2vec2.feature_extractor.conv_layers.{index}.conv" for index in range(1, 7)}
    unnamed, made = built(reference, "int8", *engine)
    assert quantized(unnamed) == quantized(built(reference, *made.recipe.steps)[0])
    assert not convolutions & quantized(unnamed)
    named, _ = built(reference, {"step": "int8", "layers": "*.conv", "calibrated": True}, *engine)
    assert quantized(named) == convolutions
    assert 1e-4 < (logits(named) - logits(reference)).norm() / logits(reference).norm() < 0.1
    searched = [pattern for group in layer_groups(reference) for pattern in group.patterns]
    assert set(select(convolutions, searched)) == convolutions


@pytest.mark.parametrize("family", ["bert", "distilbert"])
def test_the_engine_masks_padding(family):
    reference, texts = tiny.reference(family, batch_size=2), ["short", "a much longer sentence than that"]
    variant, _ = built(reference, "onnx")
    with variant.running():
        torch.testing.assert_close(variant.logits(texts), reference.logits(texts), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("family", ["Bert", "Roberta", "XLMRoberta"])
def test_the_engine_embeds_pairs_and_padding_as_the_family_does(family):
    shape = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
    config = getattr(transformers, f"{family}Config")(vocab_size=300, initializer_range=0.3, **shape)
    reference = like("bert", getattr(transformers, f"{family}ForSequenceClassification"), config)
    reference.workload = reference.workload.model_copy(update={"batch_size": 2})
    ids = torch.tensor([[5, 6, 7, 8, 9], [9, 1, 7, 1, 1]])
    inputs = {
        "input_ids": ids,
        "token_type_ids": ids % 2,
        "attention_mask": (ids != 1).long().sort(descending=True)[0],
    }
    variant, _ = built(reference, "onnx")
    with variant.running():
        torch.testing.assert_close(variant.forward(inputs), reference.forward(inputs), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_the_engine_decodes_batches_one_after_another(family):
    reference = tiny.reference(family)
    variant, _ = built(reference, {"step": "drop-layers", "layers": [1]}, "onnx")
    plain, _ = built(reference, {"step": "drop-layers", "layers": [1]})
    for seed, shape in enumerate([(3, 7), (3, 7), (1, 1)]):
        prompts = torch.randint(256, shape, generator=torch.Generator().manual_seed(seed))
        with variant.running():
            assert variant.generate(prompts, 12) == plain.generate(prompts, 12)


def test_the_engine_refuses_a_step_that_it_would_drop():
    with pytest.raises(StepUnavailable, match="onnx does not go with attention"):
        built(tiny.reference("bert"), {"step": "attention", "implementation": "eager"}, "onnx")


def test_the_engine_refuses_a_model_that_is_not_what_its_family_says():
    reference = tiny.reference("llama")
    reference.model.model.layers[1].self_attn.scaling *= 4
    with pytest.raises(StepUnavailable, match="off this model's logits"):
        built(reference, "onnx")


def test_steps_out_of_order_are_sorted_and_the_user_is_told():
    _, made = built(tiny.reference("llama"), "onnx", "int4")
    assert [spec.step for spec in made.recipe.steps] == ["int4", "onnx"]
    assert "sorted" in made.notes[0]


def test_patterns_summarize_exactly_what_they_select():
    names = [f"model.layers.{index}.mlp.{leaf}" for index in range(12) for leaf in ("up", "down")] + ["head"]
    chosen = select(names, ["layers.{0..2,11}.mlp.{up,down}", "head"])
    assert len(chosen) == 9
    assert summarize(chosen, names) == ["head", "model.layers.{0..2,11}.mlp.{up,down}"]


def test_cached_calibrated_weights_do_not_stand_for_weights_that_a_step_changed():
    reference, int4 = tiny.reference("llama"), {"step": "int4", "calibrated": True, "layers": "0.mlp.up_proj"}
    cached = calibration_of(reference, key="changed weights")
    built(reference, int4, calibration=cached)
    changed = reference.clone()
    layer = changed.model.model.layers[0].mlp.up_proj
    layer.weight = torch.nn.Parameter(-layer.weight, requires_grad=False)
    found, expected = (
        built(changed, int4, calibration=calibration)[0].model.model.layers[0].mlp.up_proj
        for calibration in (cached, calibration_of(reference))
    )
    assert torch.equal(found.codes, expected.codes)


@pytest.mark.parametrize("backend", ["cuda", "cuda-int8"])
def test_a_cards_back_end_on_a_processor_says_that_it_needs_a_card(backend):
    with pytest.raises(StepUnavailable, match=f"{backend} needs an NVIDIA card"):
        built(tiny.reference("llama"), {"step": "int8", "backend": backend})
