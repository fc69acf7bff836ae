"""The `Bench` that commands give to a planner."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter

from e2e_eval.bench.patience import BUILD_SECONDS, Patience
from e2e_eval.bench.seat import Seat
from e2e_eval.bench.spread import spread
from e2e_eval.bench.store import Store
from e2e_eval.bench.timing import interleave
from e2e_eval.bench.turn import Turn, in_batches
from e2e_eval.bench.worker import Launcher, Worker, WorkerLost
from e2e_eval.errors import UserError, VariantFailure
from e2e_eval.records.base import FORMAT_VERSION, cache_folder, digest
from e2e_eval.records.bench import Observer
from e2e_eval.records.recipe import REFERENCE, Recipe
from e2e_eval.records.sample import Dataset, Sample
from e2e_eval.records.setup import ModelInfo, Setup
from e2e_eval.records.trial import Built, Divergence, Option, Outcome, Scored, Timing

T = TypeVar("T")
_SEARCH_BLOCKS = 8


class LocalBench:
    """Scores are cached across runs. Times are kept only in `journal`, for an interrupted run to resume.

    Scoring is spread over all the launchers. Everything else, and so all timing, is done on the first.
    """

    def __init__(
        self, setup: Setup, launchers: Sequence[Launcher], observer: Observer, journal: Store | None = None
    ) -> None:
        self.setup, self.observer, self._journal = setup, observer, journal
        self._seats = [self._new_seat(launcher) for launcher in launchers]
        self._seat = self._seats[0]
        self._patience = Patience(setup.timeout, setup.workload.batch_size)
        self._calibration: Sequence[Sample] = ()
        self._built: dict[str, Built] = {}
        self._stores: dict[str, Store] = {}
        self._platform: dict[str, str] = {}
        self._learn_model()
        for seat in self._seats[1:]:  # An unlike worker is refused before any long work.
            self._retried(partial(seat.call, "describe"))

    def _learn_model(self) -> None:
        try:
            self._model: ModelInfo = self._ask("describe")
        except VariantFailure as failure:
            raise UserError(f"Cannot load {self.setup.model}: {failure}. run.log has more.") from failure
        if self._model.workload != self.setup.workload:
            self._vacate_helpers()
        self.setup = self.setup.model_copy(update={"workload": self._model.workload})

    def _new_seat(self, launcher: Launcher) -> Seat:
        return Seat(launcher, lambda worker: self._welcome(worker, launcher.name))

    def _welcome(self, worker: Worker, name: str) -> None:
        try:
            worker.call("open", self.setup)
        except UserError as error:
            raise UserError(f"{name}: {error}") if self._platform else error from None
        self._require_alike(worker.call("describe"), name)
        if self._calibration:
            worker.call("calibrate_on", self._calibration, self._calibration_key())

    def _require_alike(self, model: ModelInfo, name: str) -> None:
        found = {"hardware": model.hardware, "the model's revision": model.revision, **model.versions}
        first = self._platform = self._platform or found
        if unlike := [key for key in first | found if first.get(key) != found.get(key)]:
            named = "; ".join(
                f"{key} is {found.get(key, 'missing')}, not {first.get(key, 'missing')}" for key in unlike
            )
            raise UserError(
                f"A worker on {name} is unlike the run's first, so their scores cannot be mixed: {named}. "
                "Make them alike, or leave it out."
            )

    def _retried(self, work: Callable[[], T]) -> T:
        """Whole, so that no timing mixes a warm worker's turns with those of a new one."""
        try:
            return work()
        except WorkerLost as lost:
            self.observer.say(f"A worker was lost ({lost}). Its work is redone.")
        return work()

    def _ask(self, method: str, *arguments: Any, timeout: float | None = BUILD_SECONDS) -> Any:
        return self._retried(lambda: self._seat.call(method, *arguments, timeout=timeout))

    def _run(
        self, seat: Seat, method: str, recipe: Recipe, samples: Sequence[Sample], extra_seconds: float = 0
    ) -> Any:
        seat.call("build", recipe, timeout=self._patience.to_build(recipe))  # A new worker has yet to.
        return seat.call(
            method, recipe, samples, timeout=self._patience.to_run(recipe, samples) + extra_seconds
        )

    def _vacate_helpers(self) -> None:
        for seat in self._seats[1:]:
            seat.vacate()

    def _calibration_key(self) -> str:
        return digest(self._model, [sample.key for sample in self._calibration])

    def describe(self) -> ModelInfo:
        return self._model

    def prepare(self, task: str, dataset: Dataset) -> Dataset:
        prepared = self._ask("prepare", task, dataset)
        self._learn_model()  # The data may have settled the language.
        return prepared

    def calibrate_on(self, samples: Sequence[Sample]) -> None:
        self._calibration = samples
        self._built.clear()
        if samples:
            self._ask("calibrate_on", samples, self._calibration_key())
        self._vacate_helpers()

    def check(self, recipe: Recipe) -> bool:
        """Refuse an unknown step or setting without building anything. Returns whether it is lossless."""
        return self._ask("check", recipe, timeout=self._patience.to_build(recipe))

    def step_names(self, written: Sequence[str]) -> list[str]:
        return self._ask("step_names", written)

    def call(self, function: Callable[..., T], *arguments: Any, timeout: float | None = None) -> T:
        """Run a module-level `function(session, *arguments)` in the worker."""
        return self._ask("call", function, *arguments, timeout=timeout)

    def options(self) -> list[Option]:
        return self._ask("options")

    def build(self, recipe: Recipe) -> Built:
        if recipe.key not in self._built:
            seconds = self._patience.to_build(recipe)
            make = partial(self._ask, "build", recipe, timeout=seconds)
            # Only building finds a kernel's hash, and its file may have been edited since the interruption.
            built = make() if recipe.has("kernel") else self._journaled(Built, "build", [recipe], make)
            self._built[recipe.key] = built
            self._built.setdefault(built.recipe.key, built)
        return self._built[recipe.key]

    def profile(
        self, base: Recipe, options: Sequence[Option], samples: Sequence[Sample]
    ) -> list[float | None]:
        return self._journaled(
            list,
            "profile",
            [base],
            lambda: self._ask("profile", base, options, samples),
            *options,
            _keys(samples),
        )

    def divergence(self, recipe: Recipe, samples: Sequence[Sample]) -> Divergence:
        recipe = self.build(recipe).recipe
        seconds = self._patience.to_run(REFERENCE, samples)  # Its logits may be needed first.
        return _remember(
            self._store(recipe),
            Divergence,
            ("divergence", _keys(samples)),
            lambda: self._retried(lambda: self._run(self._seat, "divergence", recipe, samples, seconds)),
        )

    def score(self, recipe: Recipe, samples: Sequence[Sample]) -> Scored:
        recipe = self.build(recipe).recipe
        samples = self._with_targets(samples) if recipe.steps else samples
        store = self._store(recipe)
        missing = list(
            {_entry(sample): sample for sample in samples if _entry(sample) not in store.entries}.values()
        )
        done = len(samples) - len(missing)

        def work(seat: Seat, batch: Sequence[Sample]) -> Scored:
            return self._run(seat, "score", recipe, batch)

        batches = in_batches(missing, self._model.workload.batch_size)
        for batch, scored in spread(self._seats, batches, work, self.observer.say):
            self._keep(store, batch, scored.outcomes)
            if scored.path and store.entries.get("path") != scored.path:
                store.add({"path": scored.path})
            done += len(batch)
            self.observer.progress(f"scoring {recipe.label()}", done, len(samples))
        outcomes = [Outcome(id=sample.id, **store.entries[_entry(sample)]) for sample in samples]
        return Scored(outcomes=outcomes, path=store.entries.get("path"))

    def time(self, recipes: Sequence[Recipe], samples: Sequence[Sample], fresh: bool = False) -> Timing:
        resolved = [self.build(recipe).recipe for recipe in recipes]

        def measure() -> Timing:
            return self._retried(
                lambda: (self._time_apart if fresh else self._time_together)(resolved, samples)
            )

        timing = measure() if fresh else self._journaled(Timing, "time", resolved, measure, _keys(samples))
        self._patience.learn(samples[0].task, timing)
        return timing

    def _journaled(
        self, kind: type[T], what: str, recipes: Sequence[Recipe], measure: Callable[[], T], *inputs: Any
    ) -> T:
        key = (what, self._model, *recipes, [*map(users_code_hashes, recipes)], *inputs)
        return _remember(self._journal, kind, key, measure)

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
        seats = [self._new_seat(self._seat.launcher) for _ in recipes]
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
            turn: Turn = self._run(seats[side], "take_turn", recipes[side], block)
            if turn.outcomes and block is not warmup and (_labelled(block) or not recipes[side].steps):
                self._keep(self._store(recipes[side]), block, turn.outcomes)
            return turn

        size = self._model.workload.batch_size
        pool = self._calibration or samples
        if self._model.workload.device != "cpu" and samples[0].seconds:
            # cuDNN plans attention for each new length, once: the longest clips take `generate` through them.
            pool = sorted(
                [*pool, *samples], key=lambda sample: -len(sample.target or "") or -(sample.seconds or 0)
            )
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
        key = digest(FORMAT_VERSION, self._model, recipe, calibration, *users_code_hashes(recipe))
        if key not in self._stores:
            self._stores[key] = Store(cache_folder() / "scores" / f"{key}.log")
        return self._stores[key]

    @staticmethod
    def _keep(store: Store, samples: Sequence[Sample], outcomes: Sequence[Outcome]) -> None:
        pairs = zip(samples, outcomes, strict=True)
        store.add(
            {_entry(sample): outcome.model_dump(mode="json", exclude={"id"}) for sample, outcome in pairs}
        )

    def close(self) -> None:
        for seat in self._seats:
            seat.vacate()


def users_code_hashes(recipe: Recipe) -> list[str]:
    """Of the files behind `FILE.py:Class` steps, so that nothing measured outlives an edit."""
    files = [Path(spec.step.rpartition(":")[0]).expanduser() for spec in recipe.steps if ".py:" in spec.step]
    return [digest(file.read_bytes()) for file in files if file.is_file()]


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
