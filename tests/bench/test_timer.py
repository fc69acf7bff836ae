"""On a GPU, what is paid once for each shape is not timed, and a user's kernel sees no input twice."""

from collections import Counter
from types import SimpleNamespace

import pytest

from e2e_eval.bench import timing
from e2e_eval.bench.timeouts import Timeouts
from e2e_eval.bench.timer import Timer
from e2e_eval.bench.turn import Turn
from e2e_eval.records.bench import Observer
from e2e_eval.records.recipe import REFERENCE, Recipe, StepSpec
from e2e_eval.records.sample import Sample
from e2e_eval.records.setup import Workload
from e2e_eval.stats.speed import speed_of

KERNEL = Recipe.of(StepSpec.of("kernel", kernel="mine.py:gelu", replace="gelu"))
TEXTS = [Sample(str(at), str(at), "word " * at) for at in range(1, 13)]


class PlanningWorker:
    """A slot and its session. A new shape costs ten requests' time, unless the recipe has graphs."""

    def __init__(self):
        self.planned, self.seen = set(), Counter()

    def session(self, seconds=None):
        return self

    def describe(self): ...
    def serve_alone(self, recipe): ...
    def close(self): ...

    def take_turn(self, recipe, block):
        latencies = []
        for sample in block:
            plans = sample.length not in self.planned and not recipe.has("cuda-graphs")
            latencies.append((1.0 if recipe.steps else 2.0) + 20 * plans)
            self.planned.add(sample.length)
            self.seen[recipe.key, sample.id] += 1
        return Turn(latencies, [1] * len(block), [False] * len(block), [], 0, "samples", "batch 1")


def timed(monkeypatch, recipe, samples, device="cuda"):
    monkeypatch.setattr(timing, "_SETTLE_SECONDS", 0)
    workers = [PlanningWorker(), PlanningWorker()]
    unused = iter(workers)
    pool = SimpleNamespace(
        launchers=[None],
        roles_fit=True,
        calibration=([Sample("warm", "warm", "warm")], ""),
        slot=lambda role: PlanningWorker(),
        close=lambda **kept: None,
        fresh_slot=lambda launcher: next(unused),
    )
    model = SimpleNamespace(workload=Workload(device=device), hardware="", remote=False)
    found = Timer(pool, Timeouts(None, 1), model, Observer()).apart([REFERENCE, recipe], samples)
    return speed_of(found, 1).speedup.ratio, [worker.seen for worker in workers]


@pytest.mark.parametrize("recipe", [Recipe.of("cuda-graphs"), Recipe.of("int8"), KERNEL])
def test_planning_for_new_shapes_is_charged_to_neither_side(monkeypatch, recipe):
    assert timed(monkeypatch, recipe, TEXTS)[0] == pytest.approx(2)


def test_a_users_kernel_meets_each_timed_input_once(monkeypatch):
    _, (_, seen) = timed(monkeypatch, KERNEL, TEXTS)
    assert [seen[KERNEL.key, sample.id] for sample in TEXTS] == [1] * len(TEXTS)


@pytest.mark.parametrize(("device", "rehearsed"), [("cuda", 1), ("cpu", 0)])
def test_windows_of_one_length_are_rehearsed_once_and_only_on_a_gpu(monkeypatch, device, rehearsed):
    windows = [Sample(str(at), str(at), tokens=(at,) * 8) for at in range(12)]
    _, (seen, _) = timed(monkeypatch, Recipe.of("int8"), windows, device)
    assert sum(seen[REFERENCE.key, window.id] for window in windows) == len(windows) + rehearsed
