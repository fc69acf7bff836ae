"""Export each run's answer, and set the folder against the run: outputs, speed and size.

    python -m benchmarks.exports RUN... [--samples 64] [--timed 48] [--keep DIR]

Exits with status 1 if an output differs, the speed is more than 10% off, or a quantized folder is no smaller.
"""

import argparse
import math
from pathlib import Path
from tempfile import TemporaryDirectory

from huggingface_hub import try_to_load_from_cache

from e2e_eval.bench.timing import interleave
from e2e_eval.commands.export import as_scored, calibrate_as, export, opened, score, stored_outcomes
from e2e_eval.commands.run_data import pick, read_again
from e2e_eval.records.bench import Observer
from e2e_eval.records.export import Manifest
from e2e_eval.records.recipe import REFERENCE
from e2e_eval.records.run import Run
from e2e_eval.records.setup import Setup
from e2e_eval.report import figures
from e2e_eval.stats.speed import speedup
from e2e_eval.stats.verdict import is_same

SPEED_TOLERANCE = 0.1
COLUMNS = ("Model", "Recipe", "Same outputs", "Speed over the run's variant", "Folder", "Original weights")


def original_size(model: str) -> int:
    """The checkpoint's weights, in one format."""
    local = Path(model)
    folder = local if local.is_dir() else Path(str(try_to_load_from_cache(model, "config.json"))).parent
    files = list(folder.glob("*.safetensors")) or list(folder.glob("pytorch_model*.bin"))
    return sum(file.stat().st_size for file in files)


def measure(path: Path, folder: Path, log: Path, options: argparse.Namespace) -> tuple[list[str], bool]:
    run = Run.open(path)
    size = export(path, folder, trust_code=options.trust_code).size
    workload, recipes = run.model.workload, [run.answer_recipe, REFERENCE]
    batch = workload.batch_size
    as_searched = run.setup.model_copy(update={"trust_code": options.trust_code})
    as_exported = Setup(
        model=str(folder),
        workload=workload.model_copy(update={"dtype": "auto"}),
        trust_code=options.trust_code,
    )
    with opened(as_searched, log) as built, opened(as_exported, log, {"HF_HUB_OFFLINE": "1"}) as loaded:
        by_id = read_again(run, built.session().prepare)
        calibration = calibrate_as(run, built, by_id)
        expected = stored_outcomes(run)[: batch * math.ceil(options.samples / batch)]
        if not expected:
            raise SystemExit(f"{path} holds no outputs of its answer.")
        samples = pick(by_id, [outcome.id for outcome in expected])
        found = score(loaded, REFERENCE, [as_scored(sample, run) for sample in samples], batch)
        same = sum(map(is_same, zip(expected, found, strict=True)))
        timing = interleave(
            recipes,
            lambda side, block: (built, loaded)[side].session().take_turn(recipes[side], block),
            [samples[index % len(samples)] for index in range(batch * math.ceil(options.timed / batch))],
            (calibration or samples)[: 2 * batch],
            batch,
            run.model.hardware,
            Observer(),
        )
    for warning in timing.warnings:
        print(f"{path}: {warning}")
    speed, original = speedup(*(side.block_seconds for side in timing.sides)), original_size(run.model.name)
    quantized = bool(Manifest.open(folder).weights.layers)
    holds = (
        same == len(samples)
        and abs(speed.ratio - 1) <= SPEED_TOLERANCE
        and (size < original or not quantized)
    )
    row = [
        run.model.name,
        run.answer_recipe.label(),
        f"{same} of {len(samples)}",
        figures.speedup_text(speed),
    ]
    return [*row, figures.size(size), figures.size(original)], holds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("runs", nargs="+", type=Path)
    parser.add_argument("--samples", type=int, default=64, help="outputs compared with the run's")
    parser.add_argument("--timed", type=int, default=48, help="samples timed on each side")
    parser.add_argument("--keep", type=Path, help="keep the exports in this folder")
    parser.add_argument("--trust-code", action="store_true")
    options = parser.parse_args()
    print(f"| {' | '.join(COLUMNS)} |\n|{' :-- |' * len(COLUMNS)}", flush=True)
    failures = 0
    for path in options.runs:
        with TemporaryDirectory() as scratch:
            folder = (options.keep or Path(scratch)).resolve() / path.resolve().name
            row, holds = measure(path, folder, Path(scratch) / "workers.log", options)
        print(f"| {' | '.join(row)} |", flush=True)
        failures += not holds
    return int(failures > 0)


if __name__ == "__main__":
    raise SystemExit(main())
