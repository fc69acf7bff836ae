"""Which recipes a search confirms, in what order, and how they share the 5%."""

from collections.abc import Sequence
from dataclasses import dataclass

from e2e_eval.planner import forecast
from e2e_eval.planner.ladder import Rung, climb, combine
from e2e_eval.planner.lossless import Base
from e2e_eval.planner.race import LIKELY, POSSIBLE, Race, chance_of
from e2e_eval.planner.screen import screen
from e2e_eval.planner.study import Deadline, Study
from e2e_eval.records.recipe import Recipe
from e2e_eval.records.trial import Option, Trial

FALLBACK_SHARE = 0.2  # Of the 5%.
_SHARE_TO_SCREEN = 0.65  # Of the time that the confirmation leaves.
_USUAL_KL = 0.2  # Of the most that a budget could bear: where a race begins.
_SECONDS_FOR_LONG_SHOTS = 60.0
_CHEAP_SECONDS = 30.0  # For one more finalist.
_ROOM_FOR_A_NET = 2.0  # In finalists: it is raced too, and is slower than the one that it backs.
_MOST_FINALISTS = 5
_GAIN_WORTH_A_SECOND = 0.0003  # Of confirming: a long shot that takes 100 s must promise 3%.
_ALWAYS_WORTH_IT = 0.08


@dataclass(frozen=True)
class Finalists:
    in_order: list[Trial]  # Each is tested only if all before it passed.
    fallback: Recipe | None = None  # Tested only if none of those did.
    boldest: Trial | None = None  # The ladder's last rung, if it was raced.

    @property
    def share(self) -> float:
        """Of the 5%, for those in order. Stopping at the first miss lets each have all of that."""
        return 1 - FALLBACK_SHARE if self.fallback else 1.0


def find_finalists(
    study: Study, base: Base, options: Sequence[Option], reserve: float, too_little: bool
) -> Finalists:
    """`reserve` is the time that the confirmation needs."""
    free = study.time_left - reserve
    for_racing = (1 - _SHARE_TO_SCREEN) * free if free < float("inf") else 0
    screened = screen(study, base, options, Deadline(study, reserve + for_racing), study.most_kl)
    rungs = climb(screened.screenings, study.most_kl)
    ladder = [study.guarded(combine(study.lossless, rung.options)) for rung in rungs]

    study.observer.stage("Racing recipes on the real metric")
    race = Race(study, Deadline(study, reserve), imagine_data=too_little)
    guess = max(sum(rung.kl <= _USUAL_KL * study.most_kl for rung in rungs) - 1, 0)
    likely = race.boldest(ladder, 0.5 if too_little else LIKELY, guess)
    one_more = forecast.finalist_seconds(study)
    least_gain = min(one_more * _GAIN_WORTH_A_SECOND, _ALWAYS_WORTH_IT)
    if likely < 0 or LIKELY * (1 - rungs[-1].time / rungs[likely].time) >= least_gain:
        race.boldest(ladder, POSSIBLE, guess)
    for branch in screened.branches:
        _race_rival(race, branch, rungs[likely] if likely >= 0 else None)
    most = 1 if too_little else min(2 + int(_SECONDS_FOR_LONG_SHOTS // one_more), _MOST_FINALISTS)
    chain = race.finalists(base, most, least_gain)
    boldest = race.entrants.get(ladder[-1].key) if ladder else None
    if too_little or not chain or study.time_left < reserve + forecast.finalist_seconds(study, chain[0]):
        return Finalists(chain, boldest=boldest)
    net = race.safety_net(ladder, [rung.kl for rung in rungs], chain[0])
    if net is None or (one_more > _CHEAP_SECONDS and _can_pass_on(study, FALLBACK_SHARE)):
        return Finalists(chain, net, boldest)
    # Confirming it first costs time, and none of the 5%. It must not take the bolder one's time.
    if study.time_left < reserve + _ROOM_FOR_A_NET * one_more:
        return Finalists(chain, boldest=boldest)
    first = race.enter(net)
    safe = chance_of(first) >= min(chance_of(chain[0]), LIKELY)
    return Finalists([first, *chain] if safe else chain, boldest=boldest)


def _race_rival(race: Race, branch: Trial, likely: Rung | None) -> None:
    """A rival quantizer deserves the same trimming or dropped layers, if it goes with them."""
    structure = [each for each in likely.options if not (each.profiled or each.coarse)] if likely else []
    if race.deadline.has_time() and chance_of(race.enter(combine(branch.recipe, structure))) < LIKELY:
        race.enter(branch.recipe)


def _can_pass_on(study: Study, share: float) -> bool:
    """With room for a few changed outputs."""
    return all(1.3 * goal.shared(1 / share).fewest <= goal.available for goal in study.goals)
