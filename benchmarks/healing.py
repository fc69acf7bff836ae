"""What `heal` wins back after dropping layers: fitted on one text, and scored on the start of another.

python -m benchmarks.healing CALIBRATION_TEXT TEST_TEXT [--layers 14 15 16] [--distill-seconds 120]
"""

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
import torch.nn.functional as F

from e2e_eval.commands.job import open_job
from e2e_eval.commands.settings import Settings
from e2e_eval.records.recipe import REFERENCE, Recipe, StepSpec

_WINDOWS, _TOKENS = 4, 512


def perplexity(session: Any, recipe: Recipe, text: str) -> float:
    """Runs in a worker."""
    variant = session.variant(recipe)
    tokens = torch.tensor(variant.processor(text).input_ids[: _WINDOWS * _TOKENS]).view(_WINDOWS, _TOKENS)
    with variant.running():
        losses = [F.cross_entropy(variant.logits(row[None])[0, :-1], row[1:]) for row in tokens]
    return float(torch.stack(losses).mean().exp())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("calibration")
    parser.add_argument("test", type=Path)
    parser.add_argument("--model", default="smollm2")
    parser.add_argument("--layers", type=int, nargs="+", help="Left out: the six that drop-layers chooses.")
    parser.add_argument("--distill-seconds", type=float)
    arguments = parser.parse_args()
    drop = StepSpec.of("drop-layers", **({"layers": arguments.layers} if arguments.layers else {"count": 6}))
    recipes = [REFERENCE, Recipe.of(drop), Recipe.of(drop, "heal")]
    if arguments.distill_seconds:
        recipes.append(Recipe.of(drop, StepSpec.of("heal", distill_seconds=arguments.distill_seconds)))
    text = arguments.test.read_text(encoding="utf-8")[: 10 * _WINDOWS * _TOKENS]
    with TemporaryDirectory() as folder:
        settings = Settings(arguments.model, arguments.calibration, out=folder)
        with open_job("eval", settings, {}, None) as job:
            job.bench.calibrate_on(job.study.parts.confirmation[:24])
            for recipe in recipes:
                started = time.perf_counter()
                built = job.bench.build(recipe).recipe
                seconds = time.perf_counter() - started
                found = job.bench.call(built, None, perplexity, built, text)
                print(f"{found:6.2f}, built in {seconds:3.0f} s: {built.label()}", flush=True)


if __name__ == "__main__":
    main()
