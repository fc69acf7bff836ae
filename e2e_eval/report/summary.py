"""The final statement, as plain text. The terminal, the page and the Markdown all show these rows."""

from collections.abc import Iterator

from e2e_eval.applying.names import short_name
from e2e_eval.metrics.base import metric_named
from e2e_eval.records.kernel import KernelReport
from e2e_eval.records.recipe import Recipe
from e2e_eval.records.run import Result, Run
from e2e_eval.records.verdict import BudgetCheck
from e2e_eval.report import answers, facts, figures, front, tolerance
from e2e_eval.report.figures import counted, times

Row = tuple[str, str]


def summary_lines(run: Run) -> list[Row]:
    """(label, text) rows. The first label is the verdict; an empty label continues the row above."""
    result = run.result
    if result is None:
        stopped = "this run stopped before its result; run the same command again"
        return [(facts.status_of(run), stopped), ("recipe", "none yet")]
    rows = [(facts.status_of(run), _headline(run, result))]
    if result.reference_fault:
        rows.append(("", f"but the unmodified model itself looks broken: {result.reference_fault}"))
    chosen = not facts.is_open_front(run)
    lead = [*_quality(run, result), *_evidence(run, result)] if chosen else list(front.evidence(run))
    rows += [("", text) for text in lead]
    if result.reason:
        rows.append(("reason", result.reason))
    for label, texts in (
        ("choice", _choice(run, result)),
        ("front", front.lines(run)),
        ("speed", _speed(run, result) if chosen else [f"timed: {result.timed}"]),
        ("outputs", _outputs(run, result) if chosen else []),
        ("kernel", (text for each in facts.kernels_of(run) for text in _kernel(each, result))),
        *tolerance.sections(run),
        ("caveat", _caveats(run, result)),
    ):
        rows += [("" if index else label, text) for index, text in enumerate(texts)]
    rows.append(("recipe", _recipe(run)))
    return [(label, figures.printable(text)) for label, text in rows]


def _headline(run: Run, result: Result) -> str:
    model, hardware = run.model.name, run.model.hardware
    if facts.is_open_front(run):
        return front.headline(run)
    if result.tolerance_report:
        return tolerance.headline(run, result, result.tolerance_report)
    if facts.keeps_reference(run):
        return f"keep the reference: no recipe was confirmed to improve on {model} within the budget"
    if result.speedup is not None:
        gain = _gain(result.speedup, result.speedup_interval, model)
        return f"{gain} on {hardware}{_behind_lossless(run, result)}"
    if run.command == "eval":
        return f"{model} on {hardware}"
    answer = facts.answer_of(run)
    judged = f"{answer.name} against {model}" if answer and answer.name else model
    return f"{judged} on {hardware}: no speed-up was measured"


def _behind_lossless(run: Run, result: Result) -> str:
    unguarded = [step for step in result.recipe if step["step"] not in run.model.safeguards]
    if run.command == "search" and unguarded == result.lossless_recipe:
        return ""  # The lossless recipe alone could not be confirmed, so it is no choice.
    ratio, interval = result.speedup_over_lossless, result.speedup_over_lossless_interval
    if result.own_gain or not result.lossless_recipe or ratio is None or interval is None or ratio >= 1:
        return ""
    relation = "slower" if interval[1] < 1 else "no faster"
    return f", but {relation} than the lossless recipe: {times(ratio)} its speed"


def _gain(ratio: float, interval: tuple[float, float] | None, other: str) -> str:
    low, high = interval or (ratio, ratio)
    bounds = f" {figures.interval(low, high)}" if interval else ""
    if low > 1:
        return f"{times(ratio)} faster{bounds} than {other}"
    if high < 1:
        return f"slower, at {times(ratio)}{bounds} the speed of {other}"
    return f"no measurable gain, {times(ratio)}{bounds}, over {other}"


def _quality(run: Run, result: Result) -> Iterator[str]:
    if result.budgets and not facts.keeps_reference(run):
        for check in result.budgets:
            yield budget_line(check, name_verdict=len(result.budgets) > 1)
            if check.verdict == result.verdict == "inconclusive":
                yield _what_would_settle(check, facts.sample_noun(run))
            if check.group_bound is not None and check.verdict != "fail":
                yield _new_groups(check, facts.group_noun(run))
        for check in result.side_checks:
            yield budget_line(check)
            yield metric_named(check.metric).advice(check.verdict)
    elif result.metrics and not run.setup.random_weights:
        yield ", ".join(_measured(run, metric, value) for metric, value in result.metrics.items())


def _measured(run: Run, metric: str, value: float) -> str:
    if facts.is_extra_metric(run, metric):
        return f"{metric} {value:.4g}"
    return f"{figures.metric_name(metric)} {figures.metric_value(metric, value)}"


def budget_line(check: BudgetCheck, name_verdict: bool = False) -> str:
    metric = check.metric
    unit = figures.unit(metric).removesuffix(" points")
    before, after = (figures.metric_value(metric, value) for value in (check.reference, check.value))
    delta = figures.loss(metric, check.delta)
    if check.basis == "identical":
        seen = f"identical on {check.samples:,} of {check.samples:,}"
        return f"{figures.metric_name(metric)} {before} -> {after}: lossless steps, and {seen}"
    at_least = f"at least {figures.signed(check.delta_lower)}{unit}, " if check.verdict == "fail" else ""
    budget = f", budget {figures.signed(check.allowed)}{unit}" + (
        f": {check.verdict}" if name_verdict else ""
    )
    return (
        f"{figures.metric_name(metric)} {before} -> {after}: {delta}, {at_least}"
        f"at most {figures.signed(check.delta_bound)}{unit} ({figures.percent(check.confidence)})"
        + (budget if check.has_budget else "")
    )


def _new_groups(check: BudgetCheck, noun: str) -> str:
    assert check.group_bound is not None
    if check.basis == "groups":
        return f"that bound is for new {noun}s"
    hint = (
        ""
        if check.group_bound <= check.allowed or not check.has_budget
        else "; --new-groups makes this bound decide"
    )
    return f"for new {noun}s: at most {figures.change(check.metric, check.group_bound)}{hint}"


def _what_would_settle(check: BudgetCheck, noun: str) -> str:
    if (
        check.samples < metric_named(check.metric).fewest_samples(1 - check.confidence)
        and check.samples_needed
    ):
        return (
            f"too few {figures.plural(noun)} to rule out rare damage: it takes about {check.samples_needed:,}"
        )
    confirmed = f"this data confirms a budget of {figures.change(check.metric, check.delta_bound)}"
    if check.samples_needed is None:
        return f"{confirmed}; if it is typical, more data is unlikely to confirm yours"
    return f"{confirmed}; yours needs about {counted(check.samples_needed, noun)}"


def _evidence(run: Run, result: Result) -> Iterator[str]:
    if not result.samples or run.setup.random_weights or facts.keeps_reference(run):
        return
    text = f"{'confirmed' if result.verdict == 'pass' else 'measured'} on "
    text += counted(result.samples, facts.sample_noun(run))
    answer = facts.answer_of(run)
    if (facts.searched(run) or result.tolerance_report) and answer:
        text += " that the search " + ("never saw" if answer.part == "confirmation" else "tuned on")
    if groups := result.groups:
        text += f" ({counted(groups.count, facts.group_noun(run))}"
        if result.budgets and groups.count > 1 and groups.worst_delta > 0:
            text += (
                f"; worst for {facts.group_noun(run)} {groups.worst}: "
                f"{figures.loss(result.budgets[0].metric, groups.worst_delta)}"
            )
        text += ")"
    yield text
    if result.verdict == "pass" and any(check.basis != "identical" for check in result.budgets):
        longest = f", of up to {figures.number(result.longest or 0)} {facts.task_of(run).length_unit}"
        nouns = figures.plural(facts.sample_noun(run))
        yield f"it holds for more {nouns} like these{longest if result.longest else ''}"
    stretches = [note.stretch[1] - note.stretch[0] for note in run.sample_notes if note.stretch]
    if result.verdict == "pass" and stretches and not result.tolerance_report:
        yield f"decoding was judged for {min(stretches):,} tokens in a row; --new-tokens raises that"


def _choice(run: Run, result: Result) -> Iterator[str]:
    answer, count = facts.answer_of(run), len(result.candidates)
    if count < 2 or answer is None:
        return
    passed = sum(each.verdict == "pass" for each in result.candidates)
    best = "the fastest" if answer.speed else "the smallest"
    how = {0: "none passes, and it comes nearest", 1: "it alone passes"}.get(passed)
    yield f"{answer.name}: of {count} candidates, {how or f'{passed} pass, and it is {best} of them'}"
    yield "their bounds on quality hold together, with 95% confidence"


def _speed(run: Run, result: Result) -> Iterator[str]:
    if result.throughput is not None:
        unit = result.throughput_unit
        rate = (
            f"{figures.number(result.throughput)} {unit}{'' if '/' in unit or ' ' in unit else ' a second'}"
        )
        yield f"{rate}; timed: {result.timed}" if result.timed else rate
    elif result.timed:
        yield f"timed: {result.timed}"
    yield from answers.pace_lines(run)
    answer = facts.answer_of(run)
    if run.objective != "throughput" and answer and answer.speed:
        speed = answer.speed
        weights = f", weights {figures.size(answer.built.weight_bytes)}" if answer.built else ""
        yield (
            f"chosen for {run.objective}: p50 {figures.duration(speed.latency_p50)}, "
            f"p95 {figures.duration(speed.latency_p95)}, "
            f"peak memory {figures.size(speed.peak_memory)}{weights}"
        )
    elif (most := run.settings.get("--max-size")) and answer and answer.built:
        yield f"weights {figures.size(answer.built.weight_bytes)}, for a --max-size of {most}"
    if not result.recipe:
        return
    if own := result.own_gain:
        yield "the kernel itself: " + _gain(own.speedup, own.interval, "the same recipe without it")
        if result.lossless_recipe and result.lossless_speedup is not None:
            gain, steps = times(result.lossless_speedup), Recipe.of(*result.lossless_recipe).label()
            yield f"apart from that, lossless steps with no kernel give {gain} ({steps})"
    elif result.lossless_recipe == result.recipe or (answer and answer.built and answer.built.lossless):
        yield "the whole recipe is lossless"
    elif result.lossless_recipe == []:
        yield "no lossless recipe was faster than the reference"
    elif result.lossless_speedup is not None:
        steps = f" ({Recipe.of(*result.lossless_recipe).label()})" if result.lossless_recipe else ""
        yield f"lossless steps alone give {times(result.lossless_speedup)}{steps}"
        if (ratio := result.speedup_over_lossless) is not None:
            yield "this recipe: " + _gain(ratio, result.speedup_over_lossless_interval, "the lossless one")


def _outputs(run: Run, result: Result) -> Iterator[str]:
    found = []
    if result.identical:
        found.append("identical on {:,} of {:,}".format(*result.identical))
    if result.flips:
        lost, won = (result.flips.get(way, 0) for way in ("right_to_wrong", "wrong_to_right"))
        found.append(f"{lost:,} flipped from right to wrong, {won:,} from wrong to right")
    if found:
        yield "; ".join(found)
    for name, (same, count) in result.self_agreement.items():
        yield f"asked twice, {name} gave the same output on {same:,} of {count:,}"
    yield from answers.output_lines(run)
    redone, cut, runaway = (result.events.get(event, 0) for event in ("redone", "cut", "runaway"))
    if redone or cut:
        yield f"loop-guard fired: {counted(redone, 'clip')} redone, {cut:,} cut"
    elif result.samples and facts.recipe_of(run).has("loop-guard"):
        yield "loop-guard never fired"
    if runaway:
        yield f"{counted(runaway, 'runaway')} reached the token cap"
    if divergence := result.divergence:
        agreement = f"top choice agrees {divergence.top_agreement:.1%}"
        yield f"KL {divergence.kl:.3g} from the reference in one pass; {agreement}"


def _kernel(kernel: KernelReport, result: Result) -> Iterator[str]:
    missed = f"; {counted(len(kernel.not_replaced), 'place')} not replaced" if kernel.not_replaced else ""
    calls = f", {counted(kernel.calls, 'call')}" if kernel.calls else ""  # A crash loses the count.
    places = counted(len(kernel.replaced), "place")
    yield f"{kernel.kernel} replaces {kernel.target} in {places}{calls}{missed}"
    errors = [(site.relative_l2, site.layer) for site in kernel.errors if site.relative_l2 is not None]
    if kernel.bitwise_equal:
        yield "bitwise equal to the original"
    elif errors:
        yield "largest relative error {:.2g}, at {}".format(*max(errors))
    if kernel.tried and not kernel.failures:
        sampled = (
            f"; and on {counted(kernel.sampled_calls, 'call')} while scoring" if kernel.sampled_calls else ""
        )
        yield f"compared on {', '.join(kernel.tried)}{sampled}"
    if (share := kernel.time_share) is not None and share < 1:
        yield (
            f"the original takes {figures.percent(share)} of the model's time, "
            f"so the most that any kernel could gain is {times(1 / (1 - share))}"
        )
    yield from (f"failed: {failure}" for failure in kernel.failures if failure not in result.reason)
    said = " ".join(result.warnings)
    yield from (f"warning: {warning}" for warning in kernel.warnings if warning not in said)


def _caveats(run: Run, result: Result) -> Iterator[str]:
    answer = facts.answer_of(run)
    changes = answer.built.changes if answer and answer.built else []
    if emulated := [change.step for change in changes if change.emulated]:
        yield f"emulated: {', '.join(emulated)}; this measures the cost in quality, not a real kernel's speed"
    if run.setup.random_weights:
        yield "random weights: speed alone, with no verdict on quality"
        return
    yield from (caveat for data in run.data for caveat in data.caveats)
    if result.synthetic:
        yield "the built-in data is synthetic and no basis for shipping; pass your own with --data"
    if not result.labelled:
        yield "no labels: the reference's outputs are the targets, so this measures agreement with it"


def _recipe(run: Run) -> str:
    recipe = facts.recipe_of(run)
    if recipe.steps:
        return short_name(recipe) if facts.searched(run) else recipe.label()
    if facts.is_open_front(run):
        return "any point of the front: export it with --point N"
    return "none: keep the reference" if run.command == "search" else "none: the model as given"
