"""Interleaved timing: the sides take turns on the same inputs, so that a slow spell falls on all alike."""

import math
import time
from collections.abc import Callable, Sequence

import numpy as np
import psutil

from e2e_eval.bench.equal_work import at_equal_work, pace_of
from e2e_eval.bench.gpu_telemetry import drift_warnings, slowest
from e2e_eval.bench.turn import Turn, in_batches
from e2e_eval.records.bench import Observer
from e2e_eval.records.recipe import Recipe
from e2e_eval.records.sample import Sample
from e2e_eval.records.trial import Side, Timing
from e2e_eval.stats.speed import levelled

MOST_BLOCKS = 32
_SETTLE_SECONDS = 0.03  # Idle OpenMP threads spin for a while, and would slow the next side.
_BUSY_CORES = 0.25
_FEWEST_TO_LEVEL = 24  # With fewer, a stratum is so wide that chance does set the mix of lengths.
_ONE_BY_ONE = (
    "The sides do not fit in memory together, so they were timed one after the other, "
    "and a slow spell may have fallen on one alone."
)

TakeTurn = Callable[[int, Sequence[Sample]], Turn]  # Side, samples.


class OtherLoad:
    """The cores that processes outside this run, or other guests of its host, keep busy."""

    def __init__(self) -> None:
        self._last = self._read()

    @staticmethod
    def _read() -> tuple[float, float]:
        whole = psutil.cpu_times()
        busy = (
            sum(whole)
            - whole.idle
            - sum(getattr(whole, name, 0) for name in ("iowait", "guest", "guest_nice"))
        )
        me = psutil.Process()
        for process in (me, *me.children(recursive=True)):
            try:
                busy -= sum(process.cpu_times()[:2])
            except psutil.Error:
                continue
        return time.monotonic(), busy

    def since_last(self) -> float:
        (then, before), self._last = self._last, self._read()
        return round(max(0.0, (self._last[1] - before) / (self._last[0] - then)), 2)


def interleave(
    recipes: Sequence[Recipe],
    take_turn: TakeTurn,
    samples: Sequence[Sample],
    warmup: Sequence[Sample],
    batch_size: int,
    hardware: str,
    observer: Observer,
    most_blocks: int = MOST_BLOCKS,
    unload: Callable[[int], None] | None = None,
    rehearse: Callable[[int], None] | None = None,
) -> Timing:
    """A B, B A, A B, ...: every side sees every input once.

    With `unload`, the sides do not fit together: each does every block, and is unloaded before the next.
    `rehearse` readies a side before its warm-up.
    """
    sides = range(len(recipes))
    blocks = in_batches(samples, batch_size * math.ceil(len(samples) / batch_size / most_blocks))
    groups = [[side] for side in sides] if unload else [list(sides)]
    turns: list[list[Turn]] = [[] for _ in sides]
    warmups: list[float] = []
    loads = [0.0] * len(blocks)
    for done, group in enumerate(groups):
        if rehearse:
            for side in group:
                rehearse(side)
        warmups += [sum(take_turn(side, warmup).latencies) for side in group]
        load = OtherLoad()
        for index, block in enumerate(blocks):
            for side in reversed(group) if index % 2 else group:
                time.sleep(_SETTLE_SECONDS)
                turns[side].append(take_turn(side, block))
            loads[index] = max(loads[index], load.since_last())
            observer.progress("timing", done * len(blocks) + index + 1, len(groups) * len(blocks))
        if unload:
            unload(group[0])
    as_run, turns = turns, [at_equal_work(turns[0], own) for own in turns]
    cards = [[turn.card for turn in block] for block in zip(*turns, strict=True)]
    warnings = _busy_warning(sum(loads) / len(loads))
    warnings += drift_warnings([reading for card in cards for reading in card])
    warnings += dict.fromkeys(remark for side in turns for turn in side for remark in turn.remarks)
    if len(groups) > 1:
        warnings.append(_ONE_BY_ONE)
    timing = timing_of(recipes, turns, blocks, warmups, batch_size, hardware)
    telemetry = [
        {"other_cores": loads[block], **slowest(cards[block])} for block in _requests_to_count(turns)
    ]
    paces = [*map(pace_of, as_run, turns)] if turns[0][0].written else []
    return timing.model_copy(
        update={"interleaved": len(groups) == 1, "telemetry": telemetry, "warnings": warnings, "paces": paces}
    )


def timing_of(
    recipes: Sequence[Recipe],
    turns: Sequence[Sequence[Turn]],
    blocks: Sequence[Sequence[Sample]],
    warmups: Sequence[float],
    batch_size: int,
    hardware: str,
) -> Timing:
    """From each side's turn at each block."""
    counted, timed = _requests_to_count(turns), turns[0][0].timed
    if left_out := sum(len(turn.latencies) for turn in turns[0]) - sum(map(len, counted.values())):
        timed += f", without {left_out} request{'' if left_out == 1 else 's'} on which the reference ran away"
    firsts = [blocks[block][at * batch_size] for block, requests in counted.items() for at in requests]
    return Timing(
        sides=[_side(*each, counted, firsts) for each in zip(recipes, turns, warmups, strict=True)],
        unit=turns[0][0].unit,
        timed=timed,
        hardware=hardware,
        stands_for=[sample.stands_for for sample in firsts if sample.stands_for],
    )


def _requests_to_count(turns: Sequence[Sequence[Turn]]) -> dict[int, list[int]]:
    """By block. Where the first side ran away, stopping sooner earns the others no speed."""
    every = {block: list(range(len(turn.latencies))) for block, turn in enumerate(turns[0])}
    sound = {block: [at for at in own if not turns[0][block].ran_away[at]] for block, own in every.items()}
    sound = {block: own for block, own in sound.items() if own}
    return sound if sound and len(turns) > 1 else every


def _side(
    recipe: Recipe,
    turns: Sequence[Turn],
    warmup: float,
    counted: dict[int, list[int]],
    firsts: Sequence[Sample],
) -> Side:
    """`firsts` holds each counted request's first sample."""
    places = [(turns[block], at) for block, requests in counted.items() for at in requests]
    seconds = np.array([turn.latencies[at] for turn, at in places])
    weights = np.array([sample.stands_for or 1 for sample in firsts], dtype=float)
    weights /= weights.mean()
    starts = np.cumsum([0, *map(len, counted.values())])[:-1]
    level = []
    if firsts[0].stands_for and len(firsts) >= _FEWEST_TO_LEVEL:
        lengths = np.array([sample.length for sample in firsts])
        level = np.add.reduceat(levelled(seconds, lengths, weights), starts).tolist()
    return Side(
        recipe=recipe,
        block_seconds=np.add.reduceat(weights * seconds, starts).tolist(),
        levelled_seconds=level,
        latencies=seconds.tolist(),
        work=float(weights @ [turn.work[at] for turn, at in places]),
        warmup_seconds=warmup,
        peak_memory=max(turn.memory for turn in turns),
        outcomes=[outcome for turn in turns for outcome in turn.outcomes],
    )


def is_busy(other_cores: float) -> bool:
    return other_cores >= _BUSY_CORES * (psutil.cpu_count() or 1) / 2


def _busy_warning(cores: float) -> list[str]:
    if not is_busy(cores):
        return []
    return [f"Other work kept {cores:.1f} cores busy during the timing. Stop it and run again."]
