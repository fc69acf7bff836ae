"""Write tests/fixtures/format-N: a run folder, a recipe and an export that every later version must open.

    python -m scripts.make_format_fixtures

Run it once for each new format version. The fixtures of a released version are never made again.
"""

import json
import shutil
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
import transformers

import e2e_eval
from e2e_eval.records.base import FORMAT_VERSION
from tests import tiny

TARGET = Path(__file__).parents[1] / "tests" / "fixtures" / f"format-{FORMAT_VERSION}"
RECIPE = [
    {"step": "drop-layers", "layers": [1]},
    # 7-bit weights, so that every processor runs them as they are stored.
    {"step": "int8", "layers": ["*.attention.*"], "calibrated": True, "narrow": True},
    {"step": "int4", "layers": ["*.ffn.*"], "calibrated": True},
    "onnx",
]
TEXTS = [f"review {index}: {'quite ' * (index % 4)}{('dull', 'good')[index % 2]}" for index in range(24)]


def write_model(folder: Path) -> None:
    """A random classifier, smaller still than the tests' own."""
    source = tiny.folder("distilbert")
    config = transformers.AutoConfig.from_pretrained(
        source, dim=32, hidden_dim=64, max_position_embeddings=64
    )
    torch.manual_seed(0)
    transformers.AutoModelForSequenceClassification.from_config(config).save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(source).save_pretrained(folder)


def main() -> None:
    if TARGET.exists():
        raise SystemExit(f"{TARGET} exists. Raise FORMAT_VERSION before making new fixtures.")
    with TemporaryDirectory() as scratch, chdir(scratch):
        write_model(Path("tiny-distilbert"))
        rows = "".join(f"{text},{index % 2}\n" for index, text in enumerate(TEXTS))
        Path("reviews.csv").write_text(f"text,label\n{rows}")
        workload = {"device": "cpu", "threads": 1}
        result = e2e_eval.compare(
            "tiny-distilbert", "reviews.csv", recipe=RECIPE, max_accuracy_drop="50%", out="run", **workload
        )
        e2e_eval.export("run", "made/export")
        Path("made/run").mkdir()
        for name in ("run.json", "split.log"):
            shutil.copy(Path("run", name), "made/run")
        Path("made/best.yaml").write_text(e2e_eval.Recipe.of(*result.recipe).to_yaml())
        variant = e2e_eval.apply("tiny-distilbert", "made/best.yaml", data="reviews.csv", **workload)
        with variant.running():
            logits = {text: variant.logits([text])[0].tolist() for text in TEXTS[:4]}
        Path("made/logits.json").write_text(json.dumps(logits, indent=1) + "\n")
        for path in Path("made").rglob("*"):
            if path.suffix in (".json", ".md"):
                path.write_text(path.read_text().replace(f"{Path.cwd()}/", ""))
        shutil.copytree("made", TARGET)


if __name__ == "__main__":
    main()
