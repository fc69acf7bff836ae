"""What `heal` wins back after dropping layers: fitted on one text, and scored on the start of another.

python -m benchmarks.healing CALIBRATION_TEXT TEST_TEXT [--layers 14 15 16] [--distill-seconds 120]
"""

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.plain_perplexity import perplexity
from e2e_eval.commands.job import open_job
from e2e_eval.commands.settings import Settings
from e2e_eval.records.recipe import REFERENCE, Recipe, StepSpec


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
    text = arguments.test.read_text(encoding="utf-8")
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
