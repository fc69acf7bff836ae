"""Giving each side of a timing its worker."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from e2e_eval.applying.parse import is_remote, keeps_no_answers
from e2e_eval.bench.pool import BUILT_IN, UNMODIFIED, Slot, WorkerPool
from e2e_eval.bench.timeouts import Timeouts
from e2e_eval.bench.timing import MOST_BLOCKS, interleave
from e2e_eval.bench.turn import Turn, in_batches
from e2e_eval.errors import VariantFailure
from e2e_eval.records.bench import Observer
from e2e_eval.records.recipe import REFERENCE, Recipe
from e2e_eval.records.sample import Sample
from e2e_eval.records.setup import ModelInfo
from e2e_eval.records.trial import Timing

_QUICK_BLOCKS = 8
_USUAL_SIDES = 3  # These fit wherever a worker of each role does.


@dataclass(frozen=True)
class Timer:
    """A side's crash says which side it was, in `VariantFailure.side`."""

    pool: WorkerPool
    timeouts: Timeouts
    model: ModelInfo
    observer: Observer

    def together(self, recipes: Sequence[Recipe], samples: Sequence[Sample]) -> Timing:
        """In one worker that is warm already. Such a timing only ranks."""
        slot = self.pool.slot(BUILT_IN if any(recipe.steps for recipe in recipes) else UNMODIFIED)
        fit = slot.session().sides_fit(len(recipes), False)
        slot.session().hold(recipes if fit else [])
        unload = None if fit else lambda _: None  # A worker drops a variant that it does not hold.
        timing = self._interleave(recipes, [slot] * len(recipes), samples, False, unload)
        slot.session().hold([])
        return timing

    def apart(self, recipes: Sequence[Recipe], samples: Sequence[Sample]) -> Timing:
        """Each in a new process that holds nothing else, as when deployed."""
        first, asked = self.pool.launchers[0], self.pool.slot(UNMODIFIED)
        self.pool.close(keep=asked, launchers=[first])  # Their memory is better spent on the sides.
        # Asked, not tried: where the card is full, accelerate would quietly put layers on the CPU.
        fit = (self.pool.roles_fit and len(recipes) <= _USUAL_SIDES) or asked.session().sides_fit(
            len(recipes), True
        )
        asked.close()
        slots = [self.pool.fresh_slot(first) for _ in recipes]
        try:
            if fit:  # Loading side by side. Building stays in turn, since it may time kernels.
                with ThreadPoolExecutor(len(slots)) as threads:
                    list(threads.map(lambda slot: slot.session().describe(), slots))
            return self._interleave(
                recipes, slots, samples, True, None if fit else lambda side: slots[side].close()
            )
        finally:
            for slot in slots:
                slot.close()

    def _interleave(
        self,
        recipes: Sequence[Recipe],
        slots: Sequence[Slot],
        samples: Sequence[Sample],
        apart: bool,
        unload: Callable[[int], None] | None,
    ) -> Timing:
        def take_turn(side: int, block: Sequence[Sample]) -> Turn:
            slot, recipe = slots[side], recipes[side]
            try:
                building = slot.session(self.timeouts.to_build(recipe))
                (building.serve_alone if apart else building.build)(recipe)
                return slot.session(self.timeouts.to_run(recipe, block)).take_turn(recipe, block)
            except VariantFailure as failure:
                failure.side = side
                raise

        def rehearse(side: int) -> None:
            """cuDNN plans attention and convolutions once for each shape, which a warm server has done."""
            if self.model.remote or is_remote(recipes[side]):
                return
            for batch in _one_of_each_shape(in_batches(samples, size)):
                if keeps_no_answers(recipes[side]):
                    take_turn(side, batch)
                else:  # The plans belong to the process, so the unmodified model can make them.
                    slots[side].session(self.timeouts.to_run(REFERENCE, batch)).take_turn(REFERENCE, batch)

        size, on_gpu = self.model.workload.batch_size, self.model.workload.device != "cpu"
        warm_on = self.pool.calibration[0] if self.pool.calibration else samples
        if on_gpu and not apart and samples[0].seconds:
            # Cheaper than a rehearsal: the longest clips take `generate` through most lengths.
            warm_on = sorted(
                [*warm_on, *samples], key=lambda sample: -len(sample.target or "") or -(sample.seconds or 0)
            )
        warmup = [warm_on[index % len(warm_on)] for index in range((2 if apart else 1) * size)]
        blocks = MOST_BLOCKS if apart else _QUICK_BLOCKS
        return interleave(
            recipes,
            take_turn,
            samples,
            warmup,
            size,
            self.model.hardware,
            self.observer,
            blocks,
            unload,
            rehearse if on_gpu and apart else None,
        )


def _one_of_each_shape(batches: Sequence[Sequence[Sample]]) -> list[Sequence[Sample]]:
    """Only a window's shape is known before it runs."""
    by_shape = {tuple(len(sample.tokens) or sample.key for sample in batch): batch for batch in batches}
    return list(by_shape.values())
