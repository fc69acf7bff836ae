"""Checkpoints as people leave them."""

import json
import shutil

import peft
import pytest
import torch
import transformers
from safetensors.torch import save_file

from e2e_eval.bench.identity import revision_of
from e2e_eval.deploy.restore import open_model
from e2e_eval.errors import UserError
from e2e_eval.models.loading import wrap
from e2e_eval.records.setup import Setup, Workload
from tests import tiny
from tests.steps.probing import built, logits

pytestmark = pytest.mark.filterwarnings("ignore:fan_in_fan_out")


def opened(folder, **workload):
    return open_model(Setup(model=str(folder), workload=Workload(device="cpu", threads=1, **workload)))


def copy_of(family, tmp_path):
    return shutil.copytree(tiny.folder(family), tmp_path / family)


@pytest.mark.parametrize("left", ["", "tokenizer_config.json"])
@pytest.mark.parametrize("family", ["whisper", "wav2vec2", "llama", "gpt2", "qwen2-sliding", "bert"])
def test_a_missing_tokenizer_is_refused(family, left, tmp_path):
    folder = copy_of(family, tmp_path)
    for path in [*folder.glob("*token*"), *folder.glob("vocab*")]:
        if path.name != left:
            path.unlink()
    with pytest.raises(UserError, match="has no tokenizer"):
        opened(folder)


def test_layers_that_the_config_leaves_out_are_named(tmp_path):
    folder = copy_of("bert", tmp_path)
    assert not any("runs without" in note for note in opened(folder)[0].notes)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"num_hidden_layers": 1}))
    assert any("runs without" in note and "layer.1." in note for note in opened(folder)[0].notes)


def test_roberta_without_a_stated_limit_is_cut_to_its_positions():
    base = tiny.reference("bert")
    shape = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 16}
    config = transformers.RobertaConfig(vocab_size=257, max_position_embeddings=34, **shape)
    roberta = wrap(
        transformers.RobertaForSequenceClassification(config).eval(), base.processor, base.workload
    )
    assert roberta.prepare(["x" * 700])["input_ids"].shape == (1, 32)
    assert roberta("x" * 700) == roberta("x" * 32)
    assert base.prepare(["x" * 700])["input_ids"].shape == (1, 512)


def test_a_ctc_model_with_an_ngram_model_decodes_greedily_and_says_so(tmp_path):
    folder = copy_of("wav2vec2", tmp_path)
    for path in folder.glob("*_config.json"):
        path.write_text(path.read_text().replace('"Wav2Vec2Processor"', '"Wav2Vec2ProcessorWithLM"'))
    reference, (note,) = opened(folder)
    assert reference(tiny.clip(1)) == tiny.reference("wav2vec2")(tiny.clip(1))
    assert "greedily" in note


def adapted(model, folder, **settings):
    torch.manual_seed(0)
    model = peft.get_peft_model(model, peft.LoraConfig(r=2, init_lora_weights=False, **settings)).eval()
    model.save_pretrained(folder)
    return model


def test_a_lora_adapter_is_merged_into_its_base(tmp_path):
    base = copy_of("gpt2", tmp_path)
    model = adapted(transformers.AutoModelForCausalLM.from_pretrained(base), tmp_path / "lora")
    reference, (note,) = opened(tmp_path / "lora")
    tokens = torch.arange(12)[None]
    with reference.running():
        torch.testing.assert_close(reference.logits(tokens), model(tokens).logits, atol=1e-4, rtol=0)
    assert "merged" in note and not torch.allclose(logits(reference), logits(tiny.reference("gpt2")))
    torch.testing.assert_close(logits(built(reference, "onnx")[0]), logits(reference), atol=1e-3, rtol=0)
    before = revision_of(str(tmp_path / "lora"))
    (base / "model.safetensors").touch()
    assert revision_of(str(tmp_path / "lora")) != before


def test_an_adapter_brings_its_own_classifier_head(tmp_path):
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        tiny.folder("llama"), num_labels=3
    )
    model = adapted(model, tmp_path, task_type="SEQ_CLS")
    reference, _ = opened(tmp_path)
    with reference.running():
        expected = model(**reference.prepare(["some words"])).logits
        torch.testing.assert_close(reference.logits(["some words"]), expected, atol=1e-4, rtol=0)


def test_an_adapter_of_another_model_is_refused(tmp_path):
    adapted(transformers.AutoModelForCausalLM.from_pretrained(tiny.folder("gpt2")), tmp_path)
    config = tmp_path / "adapter_config.json"
    config.write_text(config.read_text().replace(str(tiny.folder("gpt2")), str(tiny.folder("llama"))))
    with pytest.raises(UserError, match="Cannot merge the adapter"):
        opened(tmp_path)


def test_mms_runs_the_adapter_of_the_language(tmp_path):
    english = tiny.reference("wav2vec2-masked")
    config, special = english.model.config, ["<pad>", "<s>", "</s>", "<unk>", "|"]
    letters = {"eng": english.processor.tokenizer.get_vocab()}
    letters["fra"] = {letter: index for index, letter in enumerate([*special, *"àâçéèêë"])}
    (tmp_path / "vocab.json").write_text(json.dumps(letters))
    tokenizer = transformers.Wav2Vec2CTCTokenizer(str(tmp_path / "vocab.json"), target_lang="eng")
    transformers.Wav2Vec2Processor(english.processor.feature_extractor, tokenizer).save_pretrained(tmp_path)
    config.adapter_attn_dim = 4
    torch.manual_seed(0)
    transformers.Wav2Vec2ForCTC(config).save_pretrained(tmp_path)
    config.vocab_size = len(letters["fra"])
    french = {
        name: weight.data for name, weight in transformers.Wav2Vec2ForCTC(config)._get_adapters().items()
    }
    save_file(french, tmp_path / "adapter.fra.safetensors")

    reference, notes = opened(tmp_path, language="fra")
    assert torch.equal(reference.model.lm_head.weight, french["lm_head.weight"]) and not notes
    assert set(reference(tiny.clip(1))) & set("àâçéèêë")
    assert "runs 'eng'" in opened(tmp_path)[1][0]
    with pytest.raises(UserError, match="such as fra"):
        opened(tmp_path, language="fr")
