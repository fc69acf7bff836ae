"""Invented runs, shaped like the ones that the commands record."""

import random

import pytest

from e2e_eval.records.kernel import BlockError, KernelReport, KernelTiming, SiteError
from e2e_eval.records.recipe import Recipe, StepSpec
from e2e_eval.records.run import DataInfo, Groups, Result, Run, SampleNote
from e2e_eval.records.setup import ModelInfo, Setup, Workload
from e2e_eval.records.trial import Built, Divergence, Option, Outcome, Screening, Side, Speed, Timing, Trial
from e2e_eval.records.verdict import Budget, BudgetCheck, Speedup

WORDS = [
    "the",
    "river",
    "ran",
    "past",
    "old",
    "mill",
    "where",
    "children",
    "waited",
    "for",
    "evening",
    "bells",
]
LAYERS = [f"model.{side}.layers.*.{part}" for side in ("encoder", "decoder") for part in ("fc1", "fc2")]
LOSSLESS = Recipe.of("fast-decode")
TRIM = StepSpec.of("trim-audio", min_seconds=15)
WINNER = Recipe.of(TRIM, StepSpec.of("int8", layers=LAYERS[::2]), "fast-decode", "loop-guard")
BOLD = Recipe.of(TRIM, "int4", "fast-decode", "loop-guard")


def check(delta, bound, samples, verdict="inconclusive"):
    return BudgetCheck(
        metric="wer",
        reference=0.0761,
        value=0.0761 + delta,
        delta=delta,
        delta_bound=bound,
        delta_lower=delta - (bound - delta) / 2,
        allowed=0.01,
        verdict=verdict,
        samples=samples,
        confidence=0.965,
    )


def trial(recipe, ratio=None, delta=None, bound=None, samples=100, **fields):
    spread = 0.04 if recipe.steps else 0
    speed = ratio and Speed(
        speedup=Speedup(ratio=ratio, low=ratio * (1 - spread), high=ratio * (1 + spread)),
        throughput=7.2 * ratio,
        unit="audio-seconds",
        latency_p50=0.9 / ratio,
        latency_p95=1.6 / ratio,
        peak_memory=int(9e8 / ratio**0.2),
    )
    checks = [] if delta is None else [check(delta, bound, samples, fields.get("verdict") or "inconclusive")]
    built = Built(recipe=recipe, lossless=recipe == LOSSLESS, setup_seconds=1.2, weight_bytes=151_000_000)
    return Trial(recipe=recipe, speed=speed, checks=checks, samples=samples, built=built, **fields)


def speech(count):
    """Notes, and the outcomes of the reference and of a variant that gets every ninth clip wrong."""
    draw = random.Random(0)
    notes, reference, variant = [], [], []
    for index in range(count):
        words = draw.choices(WORDS, k=draw.randint(5, 24))
        name, said = f"clip-{index:03}.flac", " ".join(words)
        notes.append(SampleNote(id=name, group=f"spk{index % 6}", length=len(words) * 0.43))
        edits = index % 3
        before = Outcome(id=name, output=said, target=said, scores={"wer": (edits, len(words))})
        reference.append(before)
        if index % 9 == 4:
            heard = " ".join([*words[:2], "harbour", *words[3:-1]])
            before = before.model_copy(update={"output": heard, "scores": {"wer": (edits + 2, len(words))}})
        variant.append(before)
    return notes, reference, variant


def make_search():
    notes, reference, variant = speech(70)
    variant = variant[:60]
    confirmed = {"part": "confirmation", "samples": 60}
    trials = [
        trial(Recipe(), 1, role="reference"),
        trial(LOSSLESS, 1.33, 0, 0, role="lossless"),
        trial(Recipe.of("int8", "fast-decode", "loop-guard"), 1.9, 0.001, 0.012),
        trial(WINNER, 3.1, 0.0025, 0.016),
        trial(BOLD, 3.9, 0.018, 0.034),
        trial(Recipe.of("nf4", "fast-decode"), 1.5, 0.012, 0.04, 50, status="dropped", reason="too slow"),
        trial(Recipe.of("drop-layers"), 0.6, 0.92, 1.4, 25, status="dropped", reason="far over budget"),
        Trial(recipe=Recipe.of("cuda-graph"), status="unavailable", reason="needs a CUDA device"),
        trial(Recipe(), 1, role="reference", outcomes=reference, part="confirmation", samples=70),
        trial(LOSSLESS, 1.3, 0, 0, role="lossless", verdict="pass", **confirmed),
        trial(WINNER, 3.0, 0.0019, 0.0082, outcomes=variant, verdict="pass", **confirmed),
    ]
    screenings = [
        Screening(option=Option(axis="window", steps=(TRIM,)), time_saved=0.31),
        *(
            Screening(
                option=Option(axis=layer, steps=(StepSpec.of("int8", layers=[layer]),), profiled=True),
                time_saved=saved,
                kl=kl,
            )
            for layer, saved, kl in zip(
                LAYERS, (0.1, 0.08, 0.05, -0.01), (0.001, 0.02, 0.002, 0.006), strict=True
            )
        ),
    ]
    draw = random.Random(1)
    work = [draw.uniform(3, 5) for _ in range(16)]
    sides = [
        Side(
            recipe=recipe,
            block_seconds=[seconds / ratio * draw.uniform(0.96, 1.04) for seconds in work],
            latencies=[],
            work=460,
            warmup_seconds=2.5,
        )
        for recipe, ratio in ((Recipe(), 1), (LOSSLESS, 1.3), (WINNER, 3))
    ]
    return Run(
        command="search",
        command_line="e2e-eval search --model whisper --data /home/me/calls --max-wer-delta 1% --out=out/a",
        started="2026-04-12T10:00:00+00:00",
        seconds=840,
        settings={"data": "/home/me/calls"},
        setup=Setup(model="openai/whisper-tiny"),
        model=ModelInfo(
            name="openai/whisper-tiny",
            revision="a" * 40,
            kind="whisper",
            architecture="WhisperForConditionalGeneration",
            parameters=37_760_640,
            workload=Workload(device="cpu", dtype="float32", threads=2),
            hardware="Example CPU",
            versions={"torch": "2.13.0"},
        ),
        data=[
            DataInfo(
                source="/home/me/calls", task="transcription", fingerprint="f0", samples=170, labelled=True
            )
        ],
        environment={"python": "3.11.7"},
        budgets=[Budget(metric="wer", limit=0.01)],
        screenings=screenings,
        trials=trials,
        answer=10,
        timing=Timing(sides=sides, unit="audio-seconds", hardware="Example CPU"),
        sample_notes=notes,
        result=Result(
            run="reports/first",
            verdict="pass",
            recipe=WINNER.as_list(),
            budgets=trials[10].checks,
            samples=60,
            throughput=21.6,
            throughput_unit="audio-seconds",
            timed="transcription, batch 1",
            speedup=3.0,
            speedup_interval=(2.88, 3.12),
            lossless_recipe=LOSSLESS.as_list(),
            lossless_speedup=1.3,
            speedup_over_lossless=2.31,
            speedup_over_lossless_interval=(2.2, 2.4),
            identical=(53, 60),
            events={"redone": 2},
            divergence=Divergence(kl=0.0031, top_agreement=0.992),
            groups=Groups(count=6, worst="spk4", worst_delta=0.012),
        ),
    )


def make_validation():
    run = make_search()
    recipe = Recipe.of(StepSpec.of("kernel", kernel="/home/me/gelu.py:fast", replace="gelu"))
    layers = [f"encoder.layers.{index}.activation_fn" for index in range(4)]
    shape = [1, 1500, 1536]
    kernel = KernelReport(
        kernel="/home/me/gelu.py:fast",
        target="gelu",
        replaced=layers,
        not_replaced={"encoder.conv1": "a plain function call"},
        calls=48,
        errors=[
            SiteError(
                layer=layer, shape=shape, calls=12, relative_l2=e, largest=9 * e, p99=3 * e, bitwise_equal=0.1
            )
            for layer, e in zip(layers, (2e-4, 9e-4, 4e-4, 3e-4), strict=True)
        ],
        blocks=[
            BlockError(block=f"encoder.layers.{index}", relative_l2=1e-4 * 2**index) for index in range(4)
        ],
        timings=[KernelTiming(shape=shape, calls=48, mode="hot", original=0.002, kernel=0.0016)],
        time_share=0.2,
    )
    answer = trial(recipe, 1.01, 0.0019, 0.0082, 60, part="confirmation", verdict="pass")
    answer.outcomes = run.trials[10].outcomes
    result = Result(
        run="reports/gelu",
        verdict="pass",
        recipe=recipe.as_list(),
        budgets=answer.checks,
        samples=60,
        speedup=1.01,
        speedup_interval=(0.97, 1.05),
        kernel=kernel,
    )
    changed = {
        "trials": [run.trials[8], answer],
        "answer": 1,
        "screenings": [],
        "timing": None,
        "result": result,
    }
    return run.model_copy(update={"command": "validate", **changed})


@pytest.fixture
def search():
    return make_search()


@pytest.fixture
def validation():
    return make_validation()


@pytest.fixture
def hostile_text():
    return "</script><img src=x onerror=alert(1)> =cmd() [bold] $x^$ *a* | `b` @team"


@pytest.fixture
def hostile(search, hostile_text):
    """A search with markup in a transcript, a file name, a speaker, a recipe and a message."""
    for holder in (search.trials[8], search.trials[10]):
        holder.outcomes[4] = holder.outcomes[4].model_copy(update={"id": hostile_text})
    worst = {"output": hostile_text, "scores": {"wer": (40, 9)}}
    search.trials[10].outcomes[4] = search.trials[10].outcomes[4].model_copy(update=worst)
    search.sample_notes[4] = SampleNote(id=hostile_text, group=hostile_text, length=3)
    search.trials[4].recipe = Recipe.of(hostile_text)
    search.trials[5].reason = "=cmd()"
    search.result.warnings = [hostile_text]
    search.model = search.model.model_copy(update={"name": hostile_text})
    return search
