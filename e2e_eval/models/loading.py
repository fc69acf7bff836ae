"""From a Hub id or a folder to the reference variant."""

import re
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub.errors import GatedRepoError
from transformers.models.auto.image_processing_auto import AutoImageProcessor

from e2e_eval.errors import UserError
from e2e_eval.models.adapters import PeftAdapter, choose_language, has_file
from e2e_eval.models.causal import CausalVariant
from e2e_eval.models.cross_encoder import CrossEncoder
from e2e_eval.models.ctc import CtcVariant
from e2e_eval.models.embedder import Embedder
from e2e_eval.models.image_classifier import ImageClassifier
from e2e_eval.models.reader import Reader
from e2e_eval.models.room import require_room
from e2e_eval.models.seq2seq import Seq2SeqVariant
from e2e_eval.models.tagger import Tagger
from e2e_eval.models.text_classifier import TextClassifier
from e2e_eval.models.variant import Variant
from e2e_eval.models.whisper.variant import WhisperVariant
from e2e_eval.portable.machine import allowed_cores
from e2e_eval.records.setup import Setup, Workload

# The first that fits.
_VARIANTS = (
    Embedder,
    CrossEncoder,
    Tagger,
    Reader,
    WhisperVariant,
    CtcVariant,
    CausalVariant,
    Seq2SeqVariant,
    TextClassifier,
    ImageClassifier,
)
_FEWEST_TOKENS = 4
DTYPES = {"float32": torch.float32, "float16": torch.float16, "bfloat16": torch.bfloat16}


def variant_class(config: Any, architecture: str | None = None) -> type[Variant]:
    architecture = architecture or next(iter(config.architectures or ()), config.model_type)
    for kind in _VARIANTS:
        if kind.fits(config, architecture):
            return kind
    raise UserError(
        f"{architecture} has no task here. Use a Whisper or CTC transcriber, a causal or encoder-decoder "
        "language model, a text, token or image classifier, an embedding model, a cross-encoder or an "
        "extractive reader."
    )


def resolve_workload(workload: Workload, config: Any) -> Workload:
    name = workload.device
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.empty(0, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise UserError(f"The device {name!r} is not available here. Use --device cpu.") from error
    dtype = workload.dtype
    if dtype == "auto":
        own = str(getattr(config, "dtype", None)).removeprefix("torch.")
        dtype = own if device.type != "cpu" and own in DTYPES else "float32"
    if dtype not in DTYPES:
        raise UserError(f"Unknown dtype {dtype!r}. Use one of: {', '.join(DTYPES)}.")
    threads = workload.threads or _usable_cores()
    return workload.model_copy(update={"device": name, "dtype": dtype, "threads": threads})


def _usable_cores() -> int:
    return min(allowed_cores(), torch.get_num_threads())


def load_reference(setup: Setup) -> Variant:
    adapter = PeftAdapter.at(setup.model)
    base = setup.model_copy(update={"model": adapter.base}) if adapter else setup
    config = fetch(transformers.AutoConfig, base)
    kind = TextClassifier if adapter and adapter.classifies else variant_class(config)
    workload = resolve_workload(setup.workload, config)
    with_processor = setup if adapter and has_file(setup.model, "tokenizer_config.json") else base
    processor = load_processor(kind, with_processor)
    _require_vocabulary(with_processor.model, processor, config)
    options, notes = choose_language(config, processor, workload.language)
    loader, dtype = getattr(transformers, kind.auto_model_for(config)), DTYPES[workload.dtype]
    require_room(base, loader, config, workload)
    if setup.random_weights:
        with torch.random.fork_rng(devices=[]), torch.device(workload.device):
            torch.manual_seed(setup.seed)
            model = loader.from_config(config, dtype=dtype, trust_remote_code=setup.trust_code)
        if model.can_generate() and has_file(base.model, "generation_config.json"):
            model.generation_config = fetch(transformers.GenerationConfig, base)
    else:
        # "cuda" lets accelerate spread a large model over the cards; "cuda:1" pins it to one.
        options["device_map"] = {"cpu": None, "cuda": "auto"}.get(workload.device, workload.device)
        options |= adapter.head_options() if adapter else {}
        model, report = fetch(loader, base, dtype=dtype, output_loading_info=True, **options)
        missing = [key for key in report["missing_keys"] if not key.startswith(kind.unused_weights)]
        for key in set(report["missing_keys"]).difference(missing):
            model.get_parameter(key).data.zero_()  # Else each load would be another model.
        if adapter:
            model, missing = adapter.merged_into(model), adapter.lacks(missing)
            notes.append(f"The adapter is merged into {adapter.base}.")
        _require_every_weight(setup.model, missing)
        notes += _unused_layer_notes(report["unexpected_keys"])
    variant = kind(model.eval().requires_grad_(False), processor, workload)
    variant.notes += notes + kind.processor_for(base.model)[1]
    return variant


def wrap(model: Any, processor: Any, workload: Workload) -> Variant:
    """The reference variant of a model that the caller has loaded."""
    kind = variant_class(model.config, type(model).__name__)
    own = {"device": str(model.device), "dtype": str(model.dtype).removeprefix("torch.")}
    if processor is None:
        processor = load_processor(kind, Setup(model=model.name_or_path))
    _require_vocabulary(model.name_or_path, processor, model.config)
    return kind(model, processor, resolve_workload(workload.model_copy(update=own), model.config))


def load_processor(kind: type[Variant], setup: Setup) -> Any:
    folder = Path(setup.model)
    if (
        kind is CausalVariant
        and setup.random_weights
        and folder.is_dir()
        and not any(folder.glob("tokenizer*"))
    ):
        return None  # A bare config is enough to time decoding.
    name, _ = kind.processor_for(setup.model)
    # transformers 5.17 asks for torchvision at the top-level name, though the class needs none.
    loader = AutoImageProcessor if name == "AutoImageProcessor" else getattr(transformers, name)
    try:
        return fetch(loader, setup)
    except TypeError as error:  # Some tokenizers open a vocabulary file of None.
        raise UserError(_no_tokenizer(setup.model)) from error


def _require_vocabulary(name: str, processor: Any, config: Any) -> None:
    """Without its files, transformers makes up a tokenizer of little but special tokens."""
    tokenizer = getattr(processor, "tokenizer", processor)
    if not isinstance(tokenizer, transformers.PreTrainedTokenizerBase):
        return
    ordinary = len(tokenizer) - len({*tokenizer.all_special_tokens, *tokenizer.get_added_vocab()})
    if ordinary < _FEWEST_TOKENS and len(tokenizer) < getattr(config.get_text_config(), "vocab_size", 0) / 2:
        raise UserError(_no_tokenizer(name))


def _no_tokenizer(name: str) -> str:
    return f"{name} has no tokenizer. Save the one that it was trained with there, by `save_pretrained`."


def _require_every_weight(name: str, missing: Any) -> None:
    needed = sorted(key for key in missing if "masked_spec_embed" not in key)  # That one is for training.
    if needed:
        raise UserError(
            f"{name} has no weights for {', '.join(needed[:3])}, so each load would invent others. "
            "Use a fine-tuned checkpoint, or --random-weights to measure speed alone."
        )


def _unused_layer_notes(unexpected: Any) -> list[str]:
    """A spare head is usual. Spare weights in a numbered layer are not."""
    unused = sorted(key for key in unexpected if re.search(r"\.\d+\.", key))
    if not unused:
        return []
    return [
        f"The model runs without {len(unused):,} of its checkpoint's weights, such as {unused[0]}. "
        "Check that config.json belongs to them."
    ]


def fetch(loader: Any, setup: Setup, **options: Any) -> Any:
    try:
        return loader.from_pretrained(setup.model, trust_remote_code=setup.trust_code, **options)
    except (OSError, ValueError) as error:
        raise UserError(_explain(setup.model, error)) from error


def _explain(name: str, error: Exception) -> str:
    first_line = str(error).strip().splitlines()[0][:200]
    if "trust_remote_code" in str(error):
        return f"{name} runs its own Python code. Read that code, then pass --trust-code."
    if isinstance(error.__cause__, GatedRepoError):
        return f"{name} is gated. Ask for access on its Hub page, then run `hf auth login`."
    if Path(name).is_dir() and "tokenizer" in first_line and not any(Path(name).glob("tokenizer.*")):
        return _no_tokenizer(name)
    if Path(name).is_dir():
        return f"Cannot load a model from {name}: {first_line} Give a folder written by `save_pretrained`."
    if "connect" in str(error) or "offline" in str(error).lower():
        return (
            f"Cannot get the model {name!r}: it is no preset or folder, "
            "and the Hub is out of reach or refused it. Check the name and network, or give a folder."
        )
    return (
        f"Unknown model {name!r}: it is no preset, folder or Hub model that you can read. "
        "`e2e-eval recipes` lists the presets."
    )
