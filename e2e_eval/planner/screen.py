"""What each lossy option gains and costs. These proxies order candidates; they never decide.

The options that can gain most come first, so that a search which is stopped early has most of the gain.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from e2e_eval.applying.parse import traits_of
from e2e_eval.errors import StepUnavailable, VariantFailure
from e2e_eval.planner import forecast
from e2e_eval.planner.headline import for_timing
from e2e_eval.planner.lossless import WORTHWHILE, Base
from e2e_eval.planner.pace import time_beside
from e2e_eval.planner.study import Deadline, Study
from e2e_eval.records.recipe import REFERENCE, Recipe
from e2e_eval.records.trial import Option, Screening, Trial
from e2e_eval.steps.base import Trait

WHOLE_MODEL_AXIS = "weights"
_SMALLEST_SAVING = 0.002
_TIMING_SECONDS = 3.0
_PROFILED_BATCHES = 3
_HOPELESS = 2.0  # Times the cost of the best recipe that is known to be cheap.
# As shares of the most KL that the budget could bear:
_NEAR = 1.0
_CHEAP = 0.1
_NEGLIGIBLE = 0.002


@dataclass
class Screened:
    screenings: list[Screening] = field(default_factory=list)  # They combine with the lossless recipe.
    branches: list[Trial] = field(default_factory=list)  # Rivals: another engine, or a whole-model quantizer.


def screen(
    study: Study, base: Base, options: Sequence[Option], deadline: Deadline, most_kl: float
) -> Screened:
    """Once an option has proved cheap, the later ones are screened on top of it, as they will be used.

    A kernel gains less in a trimmed window, and trimming less in 16 bits.
    """
    study.observer.stage("Screening what each step gains and costs")
    lossy = [each for each in options if not each.lossless and (most_kl > study.most_kl or not each.bold)]
    profiled, coarse = [each for each in lossy if each.profiled], [each for each in lossy if each.coarse]
    rivals = [each for each in lossy if each.axis in (WHOLE_MODEL_AXIS, *base.axes)]
    timed = [each for each in lossy if each not in (*profiled, *coarse, *rivals)]
    structural = [each for each in timed if _is_structural(each)]
    found, under = Screened(), base.best
    for axis in _by_axis([each for each in timed if each not in structural]):
        trials = _screen_whole(study, base, under, axis, deadline, found)
        cheap = [trial for trial, kl in trials if kl <= _CHEAP * study.most_kl]
        under = min(cheap, key=study.cost, default=under)
    if coarse and deadline.lacks(forecast.kernel_screening_seconds(study, len(profiled))):
        _screen_whole(study, base, under, coarse, deadline, found)
    elif profiled and deadline.has_time():
        found.screenings += _with_kls(study, under, _profile(study, under, profiled), deadline)
    for axis in _by_axis(structural):
        trials = _screen_whole(
            study, base, under, [each for each in axis if not each.costly], deadline, found
        )
        if any(kl <= _NEAR * most_kl for _, kl in trials):
            _screen_whole(study, base, under, [each for each in axis if each.costly], deadline, found)
    for option in rivals:
        if deadline.has_time():
            found.branches += _branch(study, base, option, under)
    study.run.screenings = found.screenings
    return found


def _is_structural(option: Option) -> bool:
    """Later options name layers by their places, and would each have to be calibrated anew on top of it."""
    stores_a_model = Trait.IS_STORED_IN_WEIGHTS | Trait.LEAVES_A_CHECKPOINT | Trait.NEEDS_CALIBRATION
    return any(stores_a_model in traits_of(Recipe.of(spec)) for spec in option.steps)


def _by_axis(options: Sequence[Option]) -> list[list[Option]]:
    axes = dict.fromkeys(option.axis for option in options)
    return [[option for option in options if option.axis == axis] for axis in axes]


def _screen_whole(
    study: Study, base: Base, under: Trial, options: Sequence[Option], deadline: Deadline, found: Screened
) -> list[tuple[Trial, float]]:
    """Time one axis by free decoding, so that loops and retries count. Returns each gain's trial and KL."""
    tried = [
        (each, study.attempt(_trial(study, under.recipe, each))) for each in options if deadline.has_time()
    ]
    samples = for_timing(
        study, study.sizes.quick_timing, study.lossless_seconds, _TIMING_SECONDS, study.parts.search
    )
    time_beside(study, under, [trial for _, trial in tried], samples)
    screenings = []
    for option, trial in tried:
        if trial.status == "unavailable":
            found.branches += _branch(study, base, option, under)
        if trial.status == "ok" and not _is_gain(study, under, trial):
            study.drop(trial, "no gain")
        saved = 1 - study.cost(trial) / study.cost(under) if trial.speed else None
        screenings.append(Screening(option=option, time_saved=saved, dropped=trial.reason))
    screenings = _with_kls(study, under, screenings, deadline)
    found.screenings += screenings
    return [
        (trial, each.kl) for (_, trial), each in zip(tried, screenings, strict=True) if each.kl is not None
    ]


def _profile(study: Study, under: Trial, options: Sequence[Option]) -> list[Screening]:
    if study.run.objective == "memory":
        savings = [_share_of_bytes_saved(study, under, option) for option in options]
    else:
        samples = study.parts.search[: _PROFILED_BATCHES * study.run.model.workload.batch_size]
        whole = sum(study.bench.time([under.recipe], samples).sides[0].block_seconds)
        try:
            seconds = study.bench.profile(under.recipe, options, samples)
        except (StepUnavailable, VariantFailure) as error:
            study.warnings.append(f"Timing the low-bit kernels failed, so none was searched: {error}")
            return [Screening(option=option, dropped=str(error)) for option in options]
        savings = [saved and saved / whole for saved in seconds]
    screenings = []
    best_so_far: dict[str, float] = {}
    for option, saved in zip(options, savings, strict=True):  # Each axis lists its most precise option first.
        screening = Screening(option=option, time_saved=saved)
        if saved is None:
            screening = _dropped(screening, "no kernel for these layers")
        elif saved < _SMALLEST_SAVING:
            screening = _dropped(screening, "its kernel is not faster")
        elif saved < best_so_far.get(option.axis, 0) * WORTHWHILE + _SMALLEST_SAVING:
            screening = _dropped(screening, "a more precise kernel is as fast")
        else:
            best_so_far[option.axis] = saved
        screenings.append(screening)
    return screenings


def _share_of_bytes_saved(study: Study, under: Trial, option: Option) -> float | None:
    try:
        return 1 - study.bench.build(under.recipe.plus(option.steps)).weight_bytes / study.cost(under)
    except (StepUnavailable, VariantFailure):
        return None


def _with_kls(
    study: Study, under: Trial, screenings: Sequence[Screening], deadline: Deadline
) -> list[Screening]:
    """Largest gains first. Where one costs next to nothing, the slower ones of its axis need no measuring."""
    measured = list(screenings)
    left = [at for at, each in enumerate(measured) if not each.dropped]
    left.sort(key=lambda at: -(screenings[at].time_saved or 0))
    settled = set()
    for done, at in enumerate(left):
        screening = measured[at]
        if screening.option.profiled and screening.option.axis in settled:
            measured[at] = _dropped(screening, "a faster kernel costs next to nothing")
        elif done and not deadline.has_time():
            measured[at] = _dropped(screening, "out of time")
        else:
            measured[at] = _with_kl(study, under, screening)
        if (kl := measured[at].kl) is not None and kl <= _NEGLIGIBLE * study.most_kl:
            settled.add(screening.option.axis)
        study.observer.progress("screening", done + 1, len(left))
    return measured


def _with_kl(study: Study, under: Trial, screening: Screening) -> Screening:
    recipe = study.guarded(under.recipe.plus(screening.option.steps))
    samples = study.parts.search[: study.sizes.divergence]
    try:
        against = under.recipe if under.role == "candidate" else REFERENCE
        divergence = study.bench.divergence(recipe, samples, against)
    except (StepUnavailable, VariantFailure) as error:
        return _dropped(screening, str(error))
    return screening.model_copy(update={"kl": divergence.kl})


def _branch(study: Study, base: Base, option: Option, to_beat: Trial) -> list[Trial]:
    """The option on the fastest lossless recipe that it goes with, if that is a gain."""
    under = [base.best, *base.others]
    if option.axis in base.axes:  # It takes the place of a lossless option.
        under = [trial for trial in under if not trial.recipe.steps]
    for lossless in under:
        trial = study.attempt(_trial(study, lossless.recipe, option))
        if trial.status != "unavailable" or lossless is under[-1]:
            break
        study.run.trials.pop()
    pool, size = study.parts.search, study.run.model.workload.batch_size
    time_beside(study, base.best, [trial], pool[:size])  # Some quantizers are ten times slower.
    if trial.status == "ok" and study.cost(trial) < _HOPELESS * study.cost(to_beat):
        samples = for_timing(
            study, study.sizes.quick_timing, study.lossless_seconds, _TIMING_SECONDS / 2, pool
        )
        time_beside(study, base.best, [trial], samples)
    if trial.status == "ok" and not _is_gain(study, base.best, trial):
        study.drop(trial, "no gain over the lossless recipe")
    return [trial] if trial.status == "ok" else []


def _trial(study: Study, under: Recipe, option: Option) -> Trial:
    return Trial(recipe=study.guarded(under.plus(option.steps)))


def _is_gain(study: Study, under: Trial, trial: Trial) -> bool:
    return study.cost(trial) * WORTHWHILE < study.cost(under)


def _dropped(screening: Screening, reason: str) -> Screening:
    return screening.model_copy(update={"dropped": reason})
