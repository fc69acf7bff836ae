"""The `Bench` that commands give to a planner."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from pydantic import TypeAdapter

from e2e_eval.bench.seat import Seat
from e2e_eval.bench.store import Store
from e2e_eval.bench.timing import interleave
from e2e_eval.bench.turn import Turn, in_batches
from e2e_eval.bench.worker import Launcher, Worker
from e2e_eval.errors import UserError, VariantFailure
from e2e_eval.records.base import FORMAT_VERSION, cache_folder, digest
from e2e_eval.records.bench import Observer
from e2e_eval.records.recipe import REFERENCE, Recipe
from e2e_eval.records.sample import Dataset, Sample
from e2e_eval.records.setup import ModelInfo, Setup
from e2e_eval.records.trial import Built, Divergence, Option, Outcome, Scored, Timing

T = TypeVar("T")
_BATCH_SECONDS = 900.0  # Without --timeout: only a hang takes this long.
_SEARCH_BLOCKS = 8


class LocalBench:
    """Scores are cached across runs. Times are kept only in `journal`, for an interrupted run to resume."""

    def __init__(
        self, setup: Setup, launcher: Launcher, observer: Observer, journal: Store | None = None
    ) -> None:
        self.setup, self.observer, self._journal = setup, observer, journal
        self._launcher = launcher
        self._seat = Seat(launcher, self._welcome)
        self._calibration: Sequence[Sample] = ()
        self._built: dict[str, Built] = {}
        self._stores: dict[str, Store] = {}
        self._learn_model()

    def _learn_model(self) -> None:
        try:
            self._model: ModelInfo = self._seat.call("describe")
        except VariantFailure as failure:
            raise UserError(f"Cannot load {self.setup.model}: {failure}. run.log has more.") from failure
        self.setup = self.setup.model_copy(update={"workload": self._model.workload})

    def _welcome(self, worker: Worker) -> None:
        worker.call("open", self.setup)
        if self._calibration:
            worker.call("calibrate_on", self._calibration, self._calibration_key())

    def _calibration_key(self) -> str:
        return digest(self._model, [sample.key for sample in self._calibration])

    def describe(self) -> ModelInfo:
        return self._model

    def prepare(self, task: str, dataset: Dataset) -> Dataset:
        prepared = self._seat.call("prepare", task, dataset)
        self._learn_model()  # The data may have settled the language.
        return prepared

    def calibrate_on(self, samples: Sequence[Sample]) -> None:
        self._calibration = samples
        self._built.clear()
        if samples:
            self._seat.call("calibrate_on", samples, self._calibration_key())

    def check(self, recipe: Recipe) -> bool:
        """Refuse an unknown step or setting without building anything. Returns whether it is lossless."""
        return self._seat.call("check", recipe)

    def step_names(self, written: Sequence[str]) -> list[str]:
        return self._seat.call("step_names", written)

    def call(self, function: Callable[..., T], *arguments: Any, timeout: float | None = None) -> T:
        """Run a module-level `function(session, *arguments)` in the worker."""
        return self._seat.call("call", function, *arguments, timeout=timeout)

    def options(self) -> list[Option]:
        return self._seat.call("options")

    def build(self, recipe: Recipe) -> Built:
        if recipe.key not in self._built:
            built = _remember(
                self._journal, Built, ("build", recipe), lambda: self._seat.call("build", recipe)
            )
            self._built[recipe.key] = built
            self._built.setdefault(built.recipe.key, built)
        return self._built[recipe.key]

    def profile(
        self, base: Recipe, options: Sequence[Option], samples: Sequence[Sample]
    ) -> list[float | None]:
        key = ("profile", base, *options, _keys(samples))
        return _remember(self._journal, list, key, lambda: self._seat.call("profile", base, options, samples))

    def divergence(self, recipe: Recipe, samples: Sequence[Sample]) -> Divergence:
        recipe = self.build(recipe).recipe
        return _remember(
            self._store(recipe),
            Divergence,
            ("divergence", _keys(samples)),
            lambda: self._seat.run(
                "divergence", recipe, samples, timeout=_BATCH_SECONDS + self._patience(samples)
            ),
        )

    def score(self, recipe: Recipe, samples: Sequence[Sample]) -> Scored:
        recipe = self.build(recipe).recipe
        samples = self._with_targets(samples) if recipe.steps else samples
        store = self._store(recipe)
        missing = list(
            {_entry(sample): sample for sample in samples if _entry(sample) not in store.entries}.values()
        )
        done = len(samples) - len(missing)
        for batch in in_batches(missing, self._model.workload.batch_size):
            scored: Scored = self._seat.run("score", recipe, batch, timeout=self._patience(batch))
            self._keep(store, batch, scored.outcomes)
            if scored.path and store.entries.get("path") != scored.path:
                store.add({"path": scored.path})
            done += len(batch)
            self.observer.progress(f"scoring {recipe.label()}", done, len(samples))
        outcomes = [Outcome(id=sample.id, **store.entries[_entry(sample)]) for sample in samples]
        return Scored(outcomes=outcomes, path=store.entries.get("path"))

    def time(self, recipes: Sequence[Recipe], samples: Sequence[Sample], fresh: bool = False) -> Timing:
        resolved = [self.build(recipe).recipe for recipe in recipes]
        if fresh:
            return self._time_apart(resolved, samples)
        key = ("time", *resolved, _keys(samples))
        return _remember(self._journal, Timing, key, lambda: self._time_together(resolved, samples))

    def _time_together(self, recipes: Sequence[Recipe], samples: Sequence[Sample]) -> Timing:
        fit = self._seat.call("sides_fit", len(recipes), False)
        self._seat.call("hold", recipes if fit else [])
        unload = None if fit else lambda _: None  # A worker drops a variant that it does not hold.
        seats = [self._seat] * len(recipes)
        timing = self._interleave(recipes, seats, samples, 1, most_blocks=_SEARCH_BLOCKS, unload=unload)
        self._seat.call("hold", [])
        return timing

    def _time_apart(self, recipes: Sequence[Recipe], samples: Sequence[Sample]) -> Timing:
        # Asked, not tried: where the card is full, accelerate would quietly put layers on the CPU.
        fit = self._model.workload.device == "cpu" or self._seat.call("sides_fit", len(recipes), True)
        self._seat.vacate()  # Its memory is better spent on the sides.
        seats = [Seat(self._launcher, self._welcome) for _ in recipes]
        try:
            unload = None if fit else lambda side: seats[side].vacate()
            return self._interleave(recipes, seats, samples, 2, unload=unload)
        finally:
            for seat in seats:
                seat.vacate()

    def _interleave(
        self,
        recipes: Sequence[Recipe],
        seats: Sequence[Seat],
        samples: Sequence[Sample],
        warmups: int,
        **schedule: Any,
    ) -> Timing:
        def take_turn(side: int, block: Sequence[Sample]) -> Turn:
            turn: Turn = seats[side].run("take_turn", recipes[side], block, timeout=self._patience(block))
            if turn.outcomes and block is not warmup and (_labelled(block) or not recipes[side].steps):
                self._keep(self._store(recipes[side]), block, turn.outcomes)
            return turn

        size = self._model.workload.batch_size
        pool = self._calibration or samples
        if self._model.workload.device != "cpu":  # cuDNN plans attention anew for each length that it meets.
            pool = sorted(pool, key=lambda sample: -(sample.seconds or 0))
        warmup = [pool[index % len(pool)] for index in range(warmups * size)]
        return interleave(
            recipes, take_turn, samples, warmup, size, self._model.hardware, self.observer, **schedule
        )

    def _with_targets(self, samples: Sequence[Sample]) -> Sequence[Sample]:
        if _labelled(samples):
            return samples
        expected = self.score(REFERENCE, samples).outcomes
        return [
            replace(sample, target=outcome.output) for sample, outcome in zip(samples, expected, strict=True)
        ]

    def _store(self, recipe: Recipe) -> Store:
        calibration = None if self.build(recipe).lossless else _keys(self._calibration)
        key = digest(FORMAT_VERSION, self._model, recipe, calibration)
        if key not in self._stores:
            self._stores[key] = Store(cache_folder() / "scores" / f"{key}.log")
        return self._stores[key]

    @staticmethod
    def _keep(store: Store, samples: Sequence[Sample], outcomes: Sequence[Outcome]) -> None:
        pairs = zip(samples, outcomes, strict=True)
        store.add(
            {_entry(sample): outcome.model_dump(mode="json", exclude={"id"}) for sample, outcome in pairs}
        )

    def _patience(self, samples: Sequence[Sample]) -> float:
        batches = len(in_batches(samples, self._model.workload.batch_size))
        windows = max(1.0, *((sample.seconds or 0) / 30 for sample in samples))
        return (self.setup.timeout or _BATCH_SECONDS) * batches * windows

    def close(self) -> None:
        self._seat.vacate()


def _remember(store: Store | None, kind: type[T], key: tuple[Any, ...], measure: Callable[[], T]) -> T:
    if store is None:
        return measure()
    adapter, name = TypeAdapter(kind), digest(*key)
    if name not in store.entries:
        store.add({name: adapter.dump_python(measure(), mode="json")})
    return adapter.validate_python(store.entries[name])


def _labelled(samples: Sequence[Sample]) -> bool:
    return all(sample.target is not None or sample.tokens for sample in samples)


def _keys(samples: Sequence[Sample]) -> list[str]:
    return [sample.key for sample in samples]


def _entry(sample: Sample) -> str:
    return digest(sample.task, sample.key, sample.target, sample.scored_from)
