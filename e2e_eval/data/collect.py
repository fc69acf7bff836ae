"""A table's rows -> a dataset, with every row that is left out accounted for."""

import re
from collections import Counter
from dataclasses import dataclass, field, replace

from e2e_eval.data import columns
from e2e_eval.data.account import describe_reading, require_flags_used, unused_text_notes
from e2e_eval.data.choices import PastLastChoice
from e2e_eval.data.coverage import Stratum, draw_caveats, limit_caveats
from e2e_eval.data.formats import DataFormat
from e2e_eval.data.options import DataOptions
from e2e_eval.data.readers import label_column
from e2e_eval.data.table import BadRow, Row, Table, as_label
from e2e_eval.errors import UserError
from e2e_eval.records.sample import Dataset, Sample

MAX_BAD_ROWS_STREAMED = 1000
_BAD_ROWS_SHOWN = 10
_ROWS_SEARCHED_FOR_TEXT = 1000


@dataclass
class _Findings:
    labelled: list[Sample] = field(default_factory=list)
    unlabelled: list[tuple[int, str, Sample]] = field(default_factory=list)  # With position and place.
    bad: list[tuple[int, str]] = field(default_factory=list)  # With position.
    languages: set[str] = field(default_factory=set)
    has_answer_past_last_choice: bool = False
    stopped_by_bad_rows: bool = False
    used: set[str] = field(default_factory=set)  # Columns.
    head: list[Row] = field(default_factory=list)  # What the first rows hold in their other columns.
    caveats: list[str] = field(default_factory=list)


def collect(table: Table, data_format: DataFormat, options: DataOptions, source: str) -> Dataset:
    if not table.columns:
        raise UserError(f"{table.name} is empty. Check --data.")
    found = _read_rows(table, data_format, options)
    if found.has_answer_past_last_choice and all(sample.target != "0" for sample in found.labelled):
        raise UserError(f"{table.name} numbers its answers from 1. Number them from 0, or use letters.")
    if found.labelled:
        cause = (
            f"it has no {data_format.target}"
            if data_format.media == "audio"
            else "it has no target, in a column or as the assistant's last turn"
            if found.labelled[0].messages
            else "its label is missing or -1"
        )
        found.bad += [
            (position, f"{where}: {cause}, unlike other rows") for position, where, _ in found.unlabelled
        ]
    samples = found.labelled or [sample for _, _, sample in found.unlabelled]
    bad = [message for _, message in sorted(found.bad)]
    if bad and not (options.skip_bad and samples):
        can_skip = bool(samples) or (found.stopped_by_bad_rows and not options.skip_bad)
        raise _bad_rows_error(table, bad, can_skip, is_all=not found.stopped_by_bad_rows)
    if not samples:
        raise UserError(f"{table.name} holds no samples. Check --data.")

    if found.stopped_by_bad_rows:
        found.caveats.append(f"Reading stopped after {MAX_BAD_ROWS_STREAMED:,} bad rows one after another.")
    require_flags_used(table, found.used, data_format.name, options)

    label = label_column(table, options) if data_format.has_classes else None
    samples = _with_unique_ids(samples)
    remarks = _remarks(samples, bad, data_format, options.target_column)
    notes = table.notes + remarks + unused_text_notes(table, found.used, found.head)
    if options.encoding is not None and not table.from_text_files:
        notes.append(f"--encoding has no effect on {table.name}, which is not read from text files.")
    if options.limit is not None and data_format.running_text and len(samples) == 1:
        notes.append("--limit counts documents, and does not shorten this one. --max-tokens does.")
    strata = _strata(table, samples, label, data_format, options)
    if table.partial_draw:
        found.caveats += [table.partial_draw, *draw_caveats(table, strata)]
    if len(samples) == options.limit:
        found.caveats += limit_caveats(table, strata, len(samples))
    return Dataset(
        samples=samples,
        source=source,
        language=_language(found.languages),
        label_names=table.label_names.get(label or min(found.used & {*table.label_names}, default=""), ()),
        skipped=bad,
        notes=list(dict.fromkeys(notes + found.caveats)),
        caveats=found.caveats,
        documents=table.documents,
        reading=describe_reading(table, found.used, samples[0], data_format),
    )


def _group_column(table: Table, data_format: DataFormat, options: DataOptions) -> str | None:
    return columns.find(table, data_format.group_columns, options.group_column, "--group-column")


def _strata(
    table: Table, samples: list[Sample], label: str | None, data_format: DataFormat, options: DataOptions
) -> list[Stratum]:
    groups = "speakers" if data_format.media == "audio" else "groups"
    candidates = [
        ("classes", label, Counter(s.target for s in samples if s.target)),
        (groups, _group_column(table, data_format, options), Counter(s.group for s in samples if s.group)),
    ]
    return [Stratum(nouns, column, kept) for nouns, column, kept in candidates if column and kept]


def _read_rows(table: Table, data_format: DataFormat, options: DataOptions) -> _Findings:
    read = data_format.reader(table, options)
    group = _group_column(table, data_format, options)
    language = columns.find(table, columns.LANGUAGE) if data_format.media == "audio" else None
    found, bad_in_a_row = _Findings(), 0
    for position, row in enumerate(table.rows):
        if row.blank:
            continue
        try:
            if row.problem is not None:
                raise BadRow(row.problem)
            sample = read(row)
            if group is not None and (options.group_column or group not in row.used):  # Or it is the input.
                sample = replace(sample, group=as_label(row.text(group)))
        except (BadRow, OSError) as error:
            found.bad.append((position, f"{row.where}: {error}"))
            found.has_answer_past_last_choice |= isinstance(error, PastLastChoice)
            bad_in_a_row += 1
            if table.remote and _is_hopeless(len(found.bad), bad_in_a_row, options):
                found.stopped_by_bad_rows = True
                break
            continue
        bad_in_a_row = 0
        if sample.target is None:
            found.unlabelled.append((position, row.where, sample))
        else:
            found.labelled.append(sample)
        found.languages.add(str(row.get(language) or ""))
        found.used.update(filter(None, row.used))
        if len(found.head) < _ROWS_SEARCHED_FOR_TEXT:
            found.head.append(Row(row.where, {k: v for k, v in row.values.items() if k not in row.used}))
        if len(found.labelled or found.unlabelled) == options.limit:
            break
    return found


def _is_hopeless(bad: int, bad_in_a_row: int, options: DataOptions) -> bool:
    """A download need not go on once its rows are sure to be refused."""
    return bad_in_a_row >= MAX_BAD_ROWS_STREAMED if options.skip_bad else bad >= _BAD_ROWS_SHOWN


def _bad_rows_error(table: Table, bad: list[str], can_skip: bool, is_all: bool) -> UserError:
    lines = [
        f"{table.name} has {'' if is_all else 'at least '}{_count(len(bad), 'bad row')}:",
        *(f"  {row}" for row in bad[:_BAD_ROWS_SHOWN]),
    ]
    if len(bad) > _BAD_ROWS_SHOWN:
        lines.append(f"  and {len(bad) - _BAD_ROWS_SHOWN:,} more")
    lines.append("Fix them, or go on without them with --skip-bad." if can_skip else "No row is usable.")
    return UserError("\n".join(lines))


def _with_unique_ids(samples: list[Sample]) -> list[Sample]:
    seen: Counter[str] = Counter()
    unique = []
    for sample in samples:
        name = sample.id.encode(errors="replace").decode()  # A file's name may not be valid Unicode.
        seen[name] += 1
        name = name if seen[name] == 1 else f"{name}#{seen[name]}"
        unique.append(sample if name == sample.id else replace(sample, id=name))
    return unique


def _language(written: set[str]) -> str | None:
    """The two- or three-letter code that every row gives: "zh-CN" is "zh"."""
    codes = {re.split("[-_]", name.strip().lower())[0] for name in written}
    return codes.pop() if len(codes) == 1 and re.fullmatch("[a-z]{2,3}", min(codes)) else None


def _remarks(samples: list[Sample], bad: list[str], data_format: DataFormat, target: str | None) -> list[str]:
    remarks = []
    if bad:
        remarks.append(f"Skipped {_count(len(bad), 'bad row')}. The first is {bad[0]}.")
    if samples[0].target is None and data_format.target is not None:
        advice = (
            "If it does have them, name their column with --target-column."
            if target is None
            else f"'{target}' is empty or -1 in every row. Replace any formulas by their values."
        )
        remarks.append(f"The data has no labels, so the reference's own outputs are the targets. {advice}")
    if blank := [sample.id for sample in samples if sample.target == ""]:
        remarks.append(
            f"{len(blank):,} of {len(samples):,} {data_format.target}s are empty, as for {blank[0]}, "
            "and mean that nothing is said. Remove the rows, or the column, if they are only unlabelled."
        )
    if (samples[-1].text or "").casefold().rstrip(":") in ("total", "totals", "grand total", "sum"):
        remarks.append(f"{samples[-1].id} looks like a spreadsheet's total. If it is, delete that row.")
    if repeats := len(samples) - len({sample.key for sample in samples}):
        remarks.append(
            f"The data has {_count(repeats, 'duplicate input')}; copies stay on one side of the split."
        )
    return remarks


def _count(number: int, thing: str) -> str:
    return f"{number:,} {thing}{'' if number == 1 else 's'}"
