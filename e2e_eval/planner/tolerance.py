"""The largest error in an operation that a task bears. `docs/tolerance.md` gives the method."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from e2e_eval.errors import VariantFailure
from e2e_eval.planner.confirm import confirm
from e2e_eval.planner.forecast import announce_budgets
from e2e_eval.planner.goal import Goal
from e2e_eval.planner.headline import record_sides
from e2e_eval.planner.sensitivity import Curve, bearable_share, next_level, rounded
from e2e_eval.planner.study import Study
from e2e_eval.records.recipe import REFERENCE, Recipe, StepSpec
from e2e_eval.records.sample import Sample
from e2e_eval.records.tolerance import ERROR_KINDS, LARGEST_LEVEL, Level, ToleranceReport
from e2e_eval.records.trial import Trial

# Shares of the time limit. The confirmation has the rest.
_FOR_KINDS, _FOR_SCORES, _FOR_LAYERS, _SPARE = 0.1, 0.1, 0.04, 0.05
_PASSES_FOR_KINDS = 30
_FIRST_LEVEL = 0.03
_CLOSE = 1.5  # A level that is this near a measured one is not measured.
_KINDS_SCORED, _RIVAL = 3, 2.0  # At most so many, of those within this factor of the most harmful.
_MOST_TRIES = 4  # Levels of one kind that are scored.
_RUNGS = (1.0, 1.4, 2.0, 2.8, 4.0)  # Times the estimate.
_FIRST_RUNG, _FIRST_RUNG_IN_HASTE = 0.5, 0.7
_REFERENCE_COST = 0.75  # Of a variant's scoring.
_LEAST_ROOM = 0.2  # Of a full confirmation's. Fewer samples would confirm a needlessly small level.
_MOST_LAYERS = 32
_CHUNKS = 40
_FEWEST_SCORED = 4


def injected(
    target: str, kind: str = "noise", level: float = _FIRST_LEVEL, only: Sequence[str] = ()
) -> Recipe:
    places = {"only": list(only)} if only else {}
    return Recipe.of(StepSpec.of("inject-error", replace=target, kind=kind, level=level, **places))


@dataclass
class ToleranceSearch:
    study: Study
    target: str
    places: Sequence[str]
    limit: float  # Seconds.
    logits_seconds: float  # A sample.
    scoring_seconds: float
    curves: dict[str, Curve] = field(default_factory=lambda: defaultdict(Curve))
    bearable: dict[str, float] = field(default_factory=dict)  # The KL, by kind.

    def __post_init__(self) -> None:
        self.goals = [goal for goal in self.study.goals if goal.parts is self.study.parts]
        most = self.study.sizes.divergence
        self.forced = self._affordable(_FOR_KINDS, _PASSES_FOR_KINDS * self.logits_seconds, 1, most)

    def run(self) -> tuple[Trial, ToleranceReport]:
        announce_budgets(self.study)
        self._estimate()
        estimate = self._levels(1.0)[0]
        layers = self._by_layer(estimate)
        trial, rung = self._confirm()
        record_sides(self.study, trial)
        weakest, *_ = kinds = self._levels(rung)
        scale = weakest.level / estimate.level
        return trial, ToleranceReport(
            target=self.target,
            places=list(self.places),
            kind=weakest.name,
            kinds=kinds,
            layers=[Level(name=name, level=rounded(scale * level)) for name, level in layers.items()],
            estimated_on=len(self.forced),
        )

    def _levels(self, rung: float) -> list[Level]:
        """The most harmful kind first."""
        levels = [
            Level(name=kind, level=self.curves[kind].level_at(rung**2 * self.bearable[kind]))
            for kind in ERROR_KINDS
        ]
        return sorted(levels, key=lambda each: each.level)

    def _estimate(self) -> None:
        """Compare the kinds by KL, and let the task's own scores say how much KL it bears."""
        self.study.observer.stage("Estimating each kind of error on search samples")
        visible = min(map(_kl_of_about_the_budget, self.goals))
        for kind in ERROR_KINDS:
            self._measure(kind, _FIRST_LEVEL)
        ranked = sorted(ERROR_KINDS, key=lambda kind: -self.curves[kind].points[_FIRST_LEVEL])
        levels = {kind: self._settle(kind, visible) for kind in ranked[: _KINDS_SCORED + 1]}
        near = [kind for kind in levels if levels[kind] <= _RIVAL * min(levels.values())]
        scored = sorted(near, key=levels.__getitem__)[:_KINDS_SCORED]
        self.study.observer.stage(f"Scoring the most harmful: {', '.join(scored)}")
        cost = (len(scored) + _REFERENCE_COST) * max(self.scoring_seconds, self.logits_seconds)
        samples = self._affordable(_FOR_SCORES, cost, _FEWEST_SCORED)
        found: dict[str, float] = {}
        for kind in scored:
            found[kind] = self._bearable_kl(kind, self.curves[kind].level_at(visible), samples)
            visible = min(visible, 4 * found[kind])  # Twice the level, where the next kind starts.
        self.bearable = dict.fromkeys(ERROR_KINDS, min(found.values())) | found
        for kind in ERROR_KINDS:
            self._settle(kind, self.bearable[kind])

    def _settle(self, kind: str, kl: float) -> float:
        curve = self.curves[kind]
        for _ in range(2):
            level = curve.level_at(kl)
            if all(max(level / known, known / level) > _CLOSE for known in curve.points):
                self._measure(kind, level)
        return curve.level_at(kl)

    def _measure(self, kind: str, level: float) -> float:
        self.curves[kind].points[level] = kl = self._kl(injected(self.target, kind, level), self.forced)
        return kl

    def _kl(self, recipe: Recipe, samples: Sequence[Sample]) -> float:
        try:
            return self.study.bench.divergence(recipe, samples).kl
        except VariantFailure:  # Such an error can overflow the model.
            return math.inf

    def _bearable_kl(self, kind: str, level: float, samples: Sequence[Sample]) -> float:
        tried: dict[float, float] = {}
        while level not in tried and len(tried) < _MOST_TRIES:
            tried[level] = self._share(self._recipe(kind, level), samples)
            level = next_level(tried)
            if self.study.time_left < self.limit / 2:
                break
        level, share = max(tried.items(), key=lambda pair: pair[0] ** 2 * pair[1])
        if not share:
            level, share = min(tried), 1 / 128
        return min(max(self._measure(kind, level), 1e-12), 100) * share

    def _share(self, recipe: Recipe, samples: Sequence[Sample]) -> float:
        """Of the recipe's KL, that which every budget would probably bear."""
        study, shares = self.study, []
        try:
            found = study.score(recipe, samples)
            pairs = list(zip(study.score(REFERENCE, samples), found, strict=True))
            for goal in self.goals:
                count = self._planned(goal)
                sizes = (count, max(goal.wanted, 2 * goal.fewest))
                planned, full = (
                    bearable_share(goal, samples, pairs, goal.looks(goal.lossy_risk, n)[-1]) for n in sizes
                )
                enough = count >= goal.fewest and planned >= _LEAST_ROOM * full
                shares.append((planned if enough else full) ** (1 / goal.metric.power_of_kl))
        except VariantFailure:
            return 0.0
        return min(shares)

    def _planned(self, goal: Goal) -> int:
        """The samples that its confirmation will have time for."""
        seconds = self.study.time_left - (_FOR_KINDS + _FOR_LAYERS + _SPARE) * self.limit
        return max(
            1, min(goal.wanted, goal.available, int(seconds / (1 + _REFERENCE_COST) / self.scoring_seconds))
        )

    def _by_layer(self, weakest: Level) -> dict[str, float]:
        groups = _grouped(self.places)
        cost = len(groups) * self.logits_seconds
        if len(groups) < 2:
            return {}
        if cost > 3 * _FOR_LAYERS * self.limit:
            self.study.warnings.append(
                "The levels by layer are left out. A longer --time-limit has room for them."
            )
            return {}
        self.study.observer.stage("Estimating each layer alone")
        samples = self._affordable(_FOR_LAYERS, cost, 1, len(self.forced))
        together = self._kl(injected(self.target, weakest.name, weakest.level), samples)
        alone, levels = rounded(weakest.level * math.sqrt(len(groups))), {}
        for name, places in groups.items():
            kl = self._kl(injected(self.target, weakest.name, alone, places), samples)
            levels[name] = Curve({alone: kl}).level_at(min(max(together, 1e-12), 100))
            self.study.observer.progress("layers", len(levels), len(groups))
        return levels

    def _confirm(self) -> tuple[Trial, float]:
        """Rungs fixed beforehand, lowest first, until one does not pass. That spends the 5% once."""
        study = self.study
        once = self.scoring_seconds * sum(min(goal.wanted, goal.available) for goal in self.goals)
        has_time = self._time_left > (3 + _REFERENCE_COST) * once
        first = _FIRST_RUNG if has_time else _FIRST_RUNG_IN_HASTE
        rungs = {self._levels(rung)[0].level: rung for rung in (first, *_RUNGS)}
        best: tuple[Trial, float] | None = None
        for rung in rungs.values():
            weakest = self._levels(rung)[0]
            if best and self._time_left < once:
                break
            study.observer.stage(f"Confirming {weakest.name} at {weakest.level:g} on unseen samples")
            recipe = self._recipe(weakest.name, weakest.level)
            is_whole = self._score_while_time_lasts(recipe)
            trial = confirm(study, recipe)
            if not best and not is_whole and trial.verdict == "inconclusive":
                goal = self.goals[0]
                wanted = min(goal.wanted, len(goal.pool))
                minutes = math.ceil(((1 + _REFERENCE_COST) * once / 0.6) / 60)
                study.warnings.append(
                    f"The time limit left room for {goal.available:,} of {wanted:,} "
                    f"samples. --time-limit {minutes}m has room for all, "
                    "but a second try on this data spends the 5% again."
                )
            if trial.verdict != "pass":
                return best or (trial, rung)
            best = trial, rung
        assert best
        return best

    def _score_while_time_lasts(self, recipe: Recipe) -> bool:
        """Cap each goal at what was scored, and say whether that is all. No score is looked at here."""
        study = self.study
        sizes = [min(goal.wanted, len(goal.pool)) for goal in study.goals]
        for chunk in range(1, _CHUNKS + 1):
            started = study.clock()
            for goal, size in zip(study.goals, sizes, strict=True):
                goal.cap = min(size, max(_FEWEST_SCORED, math.ceil(size * chunk / _CHUNKS)))
                try:
                    for side in (recipe, REFERENCE):
                        study.score(side, goal.pool.draw(goal.cap).samples, goal.parts)
                except VariantFailure:
                    return True  # The verdict meets it too.
            if chunk < _CHUNKS and self._time_left < study.clock() - started:
                return False
        return True

    @property
    def _time_left(self) -> float:
        return self.study.time_left - _SPARE * self.limit

    def _recipe(self, kind: str, level: float) -> Recipe:
        return self.study.guarded(injected(self.target, kind, min(level, LARGEST_LEVEL)))

    def _affordable(
        self, share: float, seconds_each: float, least: int, most: int | None = None
    ) -> Sequence[Sample]:
        return self.study.parts.search[:most][: max(least, int(share * self.limit / seconds_each))]


def _kl_of_about_the_budget(goal: Goal) -> float:
    """A search's cut-off is about three times that."""
    allowed = goal.budget.limit * (goal.metric.typical_value if goal.budget.relative else 1)
    return goal.metric.kl_per_budget * allowed / 3


def _grouped(places: Sequence[str]) -> dict[str, list[str]]:
    """Each place alone or, where they are many, each block's together."""
    groups = defaultdict(list)
    for place in places:
        block = re.match(r".*?\.\d+(?=\.)", place) if len(places) > _MOST_LAYERS else None
        groups[block[0] if block else place].append(place)
    return groups
