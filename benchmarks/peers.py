"""Time a search's winner beside the unmodified model and its peers, interleaved on the same samples.

    python -m benchmarks.peers RUN [--batch-size 8] [--samples 96] [--openvino FOLDER]

Needs the `benchmarks` extra, and `gguf` for a language model.
The samples come from the part that confirmed the winner, and stand for its lengths.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.floor import floor
from e2e_eval.commands.job import open_job
from e2e_eval.commands.settings import Settings
from e2e_eval.records.recipe import REFERENCE, Recipe, StepSpec
from e2e_eval.records.run import Run
from e2e_eval.stats.metrics import aggregate
from e2e_eval.stats.speed import speed_of
from e2e_eval.stats.strata import to_time

_STEPS = Path(__file__).with_name("peer_steps.py")
PEERS = {
    "whisper": ["FasterWhisper", "BitsAndBytesNf4"],
    "causal-lm": ["LlamaCppQ8"],
    "text-classifier": ["OnnxRuntimeInt8", "BitsAndBytesNf4"],
    "embedder": ["SentenceTransformersInt8", "OnnxRuntimeInt8"],
    "cross-encoder": ["SentenceTransformersInt8", "OnnxRuntimeInt8"],
    "token-classifier": ["OnnxRuntimeInt8"],
    "reader": ["OnnxRuntimeInt8"],
}
_FLOOR_SAMPLES = 8


def peer_recipe(name: str) -> Recipe:
    if name == "LlamaCppQ8":  # Rounded to nearest, as `llama-quantize` does, and run by llama.cpp's library.
        return Recipe.of("int8", "llama-cpp")
    return Recipe.of(f"{_STEPS}:{name}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--batch-size", type=int, default=1)
    parser.add_argument("--samples", type=int, default=96)
    parser.add_argument("--without", nargs="*", default=[], help="peers to leave out")
    parser.add_argument("--openvino", help="the Whisper model as optimum-intel converts it")
    arguments = parser.parse_args()
    run = Run.open(arguments.run)
    names = PEERS.get(run.model.kind, ["BitsAndBytesNf4"])
    peers = {name: peer_recipe(name) for name in names if name not in arguments.without}
    if arguments.openvino:
        peers["OpenVinoWhisper"] = Recipe.of(
            StepSpec.of(f"{_STEPS}:OpenVinoWhisper", folder=arguments.openvino)
        )
    workload = run.model.workload.model_dump() | {"batch_size": arguments.batch_size}
    with TemporaryDirectory() as folder:
        settings = Settings(
            run.model.name,
            run.data[0].source,
            task=run.data[0].task,
            seed=run.setup.seed,
            out=folder,
            trust_code=True,
            **workload,
        )
        with open_job("eval", settings, {}, None) as job:
            by_id = {sample.id: sample for sample in job.study.parts.confirmation}
            job.bench.calibrate_on([by_id[name] for name in run.calibration])
            confirmed = [by_id[outcome.id] for outcome in run.trials[run.answer].outcomes]
            samples = to_time(confirmed, arguments.samples, arguments.batch_size)
            sides = {"unmodified": REFERENCE, "winner": run.answer_recipe, **peers}
            timing = job.bench.time(list(sides.values()), samples, fresh=True)
            first = max(_FLOOR_SAMPLES, arguments.batch_size)
            least, rates = job.bench.call(run.answer_recipe, None, floor, run.answer_recipe, samples[:first])
            notes = [change.note for name in peers for change in job.bench.build(sides[name]).changes]

    print(f"{run.model.name}, {timing.hardware}, {timing.timed}, {len(samples)} samples")
    print("| | over the unmodified model | the winner over it | quality |\n|---|---|---|---|")
    for index, (name, side) in enumerate(zip(sides, timing.sides, strict=True)):
        gains = (speed_of(timing, index).speedup, speed_of(timing, 1, index).speedup)
        cells = [f"{gain.ratio:.2f}x [{gain.low:.2f}, {gain.high:.2f}]" for gain in gains]
        quality = ", ".join(f"{metric} {value:.2%}" for metric, value in aggregate(side.outcomes).items())
        print(f"| {name} | {' | '.join(cells)} | {quality} |")
    taken = sum(timing.sides[1].latencies[: first // arguments.batch_size])
    print(
        f"The winner takes {taken / least:.1f} times its floor, "
        f"at {rates['float32'] / 1e9:.0f} GFLOP/s in float32, "
        f"{rates['int8'] / 1e9:.0f} GOP/s in int8 and {rates['bytes'] / 1e9:.0f} GB/s."
    )
    print(*filter(None, [*notes, *timing.warnings]), sep="\n")


if __name__ == "__main__":
    main()
