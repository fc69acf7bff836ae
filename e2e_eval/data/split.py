"""Dividing samples into the parts that a search tunes on and the part that confirms it."""

import hashlib
from collections import deque
from collections.abc import Collection, Iterable

from e2e_eval.records.sample import Sample


def split_samples(
    samples: Iterable[Sample], sizes: dict[str, int], seed: int, tuned: Collection[str] = ()
) -> dict[str, list[Sample]]:
    """The parts named in `sizes`, then "confirmation" and "unused".

    The order depends on the seed and each sample's key alone. The named parts are filled from its front
    and "confirmation" from its back, so runs with other sizes share prefixes, and with them cached scores.
    Duplicates stay together, which can take a part past its size. Keys in `tuned` fill the named parts
    first and never confirm: those left over are "unused".
    """
    tuned = set(tuned)
    copies: dict[str, list[Sample]] = {}
    for sample in sorted(samples, key=lambda sample: (sample.target or "", sample.id)):
        copies.setdefault(sample.key, []).append(sample)

    def rank(key: str) -> tuple[bool, bytes]:
        return key not in tuned, hashlib.sha256(f"{seed}:{key}".encode()).digest()

    keys = deque(sorted(copies, key=rank))
    parts: dict[str, list[Sample]] = {name: [] for name in sizes}
    for name, size in sizes.items():
        while keys and len(parts[name]) < size:
            parts[name] += copies[keys.popleft()]
    parts["confirmation"] = [sample for key in reversed(keys) if key not in tuned for sample in copies[key]]
    parts["unused"] = [sample for key in keys if key in tuned for sample in copies[key]]
    return parts
