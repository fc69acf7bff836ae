"""Budgets as people write them, and as they are echoed back."""

import math
import re
import unicodedata

from e2e_eval.errors import UserError
from e2e_eval.records.verdict import Budget

FLAGS = {
    "wer": "--max-wer-delta",
    "cer": "--max-cer-delta",
    "accuracy": "--max-accuracy-drop",
    "perplexity": "--max-ppl-delta",
}
_AMBIGUOUS_FROM = 0.1  # A bare 0.5 may mean half a point or fifty.
_SPELLING = re.compile(
    r"(?P<number>[+-]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:e[+-]?\d+)?)"
    r" ?(?:(?P<percent>%|percent) ?(?:(?P<relative>rel|relative)|(?P<absolute>abs|absolute))?"
    r"|(?P<points>pp|pts?|points?))?",
    re.ASCII,
)


def parse_budget(metric: str, text: str | float) -> Budget:
    """Read `1%` or `0.01` as one point, and `1%rel` as 1% of the reference's value."""
    if metric not in FLAGS:
        raise UserError(f"There is no budget for {metric!r}. Choose from {', '.join(FLAGS)}.")
    is_perplexity = metric == "perplexity"
    written = " ".join(unicodedata.normalize("NFKC", str(text)).lower().split())
    given = f"{FLAGS[metric]} {str(text)[:40]!r}"
    advice = (
        "Write 1% to let perplexity 30 become 30.3."
        if is_perplexity
        else "Write 1% for one point, or 1%rel for 1% of the reference's value."
    )

    match = _SPELLING.fullmatch(written)
    if not match or not math.isfinite(number := float(match["number"].replace(",", "."))):
        raise UserError(f"{given} is not a budget. {advice}")
    if number < 0:
        raise UserError(f"{given} is negative, and a budget is how much worse a variant may be. {advice}")
    if re.fullmatch(r"\+?[1-9]\d*,\d{3}", match["number"]):
        raise UserError(f"{given} is ambiguous: the comma may mark decimals or thousands. {advice}")
    if is_perplexity and (not match["percent"] or match["absolute"]):
        raise UserError(f"{given} is ambiguous: a perplexity budget is a relative percentage. {advice}")
    bare = not (match["percent"] or match["points"])
    if bare and number >= _AMBIGUOUS_FROM:
        raise UserError(
            f"{given} is ambiguous: it may be a percentage or a fraction. "
            f"Write {number:g}% for {_points(number)}, or {number:g}%rel for a share of the reference."
        )

    limit = abs(number if bare else number / 100)
    relative = is_perplexity or bool(match["relative"])
    if metric == "accuracy" and limit >= 1:
        raise UserError(f"{given} would allow every answer to be wrong. Give less than 100%.")
    return Budget.model_validate({"metric": metric, "limit": limit, "relative": relative})


def describe_budget(budget: Budget, reference: float | None = None) -> str:
    """One sentence; with the reference's value, it gives the budget as points and as a share."""
    percent = 100 * budget.limit
    if budget.metric == "perplexity":
        rule = f"Perplexity may rise by {percent:g}% relative"
        if reference is None:
            return rule
        allowed = reference * budget.limit
        return f"{rule} ({allowed:+.3g}): {reference:.2f} may become {reference + allowed:.2f}"

    subject, sign = (
        ("Accuracy may drop", -1) if budget.metric == "accuracy" else (f"{budget.metric.upper()} may rise", 1)
    )
    rule = f"{subject} by {f'{percent:g}% relative' if budget.relative else _points(percent)}"
    if reference is None:
        return rule
    allowed = budget.limit * reference if budget.relative else budget.limit
    if budget.relative:
        rule += f" ({_points(round(100 * allowed, 3))})"
    elif reference > 0:
        rule += f" ({percent / reference:.1f}% relative)"
    return f"{rule}: {reference:.2%} may become {max(0.0, reference + sign * allowed):.2%}"


def _points(count: float) -> str:
    return f"{count:g} point" if count == 1 else f"{count:g} points"
