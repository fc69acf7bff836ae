"""Standing at every site while the model works, and trying the kernel on what comes by."""

from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

from e2e_eval.bench.shadow.errors import Tally
from e2e_eval.bench.shadow.tensors import Shape, shape_of
from e2e_eval.bench.shadow.trial_call import TrialCall
from e2e_eval.errors import VariantFailure
from e2e_eval.records.kernel import SiteError
from e2e_eval.runtime.sites.site import Function, Site

# For each site and batch. Decoding makes thousands of like calls, and attention a new shape at each step.
_CALLS_A_SHAPE = 4
_SHAPES = 6
_THOROUGH_SHAPES = 3  # For each site.


class Watcher:
    """The model goes on with the original's output, so each site's error is its own."""

    def __init__(self, sites: list[Site], kernel: Function, synchronize: Callable[[], None]) -> None:
        self.kernel, self.synchronize = kernel, synchronize
        self.calls: Counter[str] = Counter()
        self.warnings: dict[str, str] = {}
        self._tallies: dict[str, dict[Shape, Tally]] = {site.name: {} for site in sites}
        self._in_batch: dict[str, Counter[Shape]] = defaultdict(Counter)
        for site in sites:
            site.swap(partial(self._watch, site))

    def next_batch(self) -> None:
        self._in_batch.clear()

    def errors(self) -> list[SiteError]:
        return [
            tally.record(layer, shape)
            for layer, tallies in self._tallies.items()
            for shape, tally in tallies.items()
        ]

    def _watch(self, site: Site, /, *args: Any, **kwargs: Any) -> Any:
        shape, seen, tallies = shape_of((args, kwargs)), self._in_batch[site.name], self._tallies[site.name]
        self.calls[site.name] += 1
        if shape in seen or len(seen) < _SHAPES:
            seen[shape] += 1
            tallies.setdefault(shape, Tally())
        if tally := tallies.get(shape):
            tally.calls += 1
            # Then calls 8, 16, 32 and so on, to see late decode steps as well as early ones.
            if (count := seen[shape]) and (count <= _CALLS_A_SHAPE or count.bit_count() == 1):
                thorough = not tally.compared and len(tallies) <= _THOROUGH_SHAPES
                self._try(TrialCall(site, self.kernel, (args, kwargs), self.synchronize), tally, thorough)
        return site.original(*args, **kwargs)

    def _try(self, trial: TrialCall, tally: Tally, thorough: bool) -> None:
        try:
            tally.add(*trial.compare(thorough))
        except VariantFailure:
            tally.comparable = False
            raise
        self.warnings = trial.warnings | self.warnings
