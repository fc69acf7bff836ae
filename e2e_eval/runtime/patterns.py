"""Name patterns for layers: `*.fc2`, `model.layers.{0..9}.mlp.{up_proj,gate_proj}`."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase

_BRACES = re.compile(r"\{([^{}]*)\}")
_INDEXED = re.compile(r"(.*?)\.(\d+)\.(.*)")
_LARGEST_INDEX = 9999


def expand(pattern: str) -> list[str]:
    found = _BRACES.search(pattern)
    if not found:
        return [pattern]
    choices: list[str] = []
    for part in found[1].split(","):
        span = re.fullmatch(r"\s*(\d+)\.\.(\d+)\s*", part)
        choices += (
            map(str, range(int(span[1]), min(int(span[2]), _LARGEST_INDEX) + 1)) if span else [part.strip()]
        )
    return [
        pattern[: found.start()] + choice + rest
        for choice in choices
        for rest in expand(pattern[found.end() :])
    ]


def select(names: Iterable[str], patterns: Iterable[str]) -> list[str]:
    """The names that match a pattern whole, or from any dot on: `fc2` is `*.fc2`."""
    globs = [glob for pattern in patterns for plain in expand(pattern) for glob in (plain, f"*.{plain}")]
    return [name for name in names if any(fnmatchcase(name, glob) for glob in globs)]


def summarize(chosen: Collection[str], among: Collection[str]) -> list[str]:
    """Few patterns that select exactly `chosen` from `among`."""
    indices: dict[tuple[str, str], list[int]] = defaultdict(list)
    patterns = []
    for name in chosen:
        if found := _INDEXED.fullmatch(name):
            indices[found[1], found[3]].append(int(found[2]))
        else:
            patterns.append(name)
    leaves: dict[str, list[str]] = defaultdict(list)
    for (stack, rest), numbers in indices.items():
        everywhere = len(select(among, [f"{stack}.*.{rest}"])) == len(numbers)
        parent, _, leaf = f"{stack}.{'*' if everywhere else _spans(sorted(numbers))}.{rest}".rpartition(".")
        leaves[parent].append(leaf)
    patterns += [f"{parent}.{_braced(names)}" for parent, names in leaves.items()]
    # A short name such as "classifier" also matches "head.classifier".
    return patterns if set(select(among, patterns)) == set(chosen) else list(chosen)


def _spans(numbers: list[int]) -> str:
    starts = [n for n in numbers if n - 1 not in numbers]
    ends = [n for n in numbers if n + 1 not in numbers]
    return _braced([str(a) if a == b else f"{a}..{b}" for a, b in zip(starts, ends, strict=True)])


def _braced(parts: list[str]) -> str:
    return parts[0] if len(parts) == 1 and ".." not in parts[0] else "{" + ",".join(parts) + "}"
