"""Time and memory of a verdict on large data, which is made by varying a small set.

    python -m benchmarks.large_data text WIKI      # 100 MB in one file
    python -m benchmarks.large_data rows SST2      # A million labelled sentences
    python -m benchmarks.large_data clips SPEECH   # 13,000 clips

Equal samples are scored once, so no two are alike.
"""

import argparse
import csv
import random
import sys
import time
from contextlib import suppress
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import soundfile

_TEXT_BYTES, _ROWS, _CLIPS = 100_000_000, 1_000_000, 13_000


def text(source: Path, folder: Path) -> str:
    lines = source.read_text(encoding="utf-8").splitlines(keepends=True)
    count = len(lines) * _TEXT_BYTES // source.stat().st_size
    (folder / "text.txt").write_text("".join(random.Random(0).choices(lines, k=count)), encoding="utf-8")
    return "--model distilgpt2 --data text.txt --window 64 --mode prefill --max-ppl-delta 10%"


def rows(source: Path, folder: Path) -> str:
    with source.open(encoding="utf-8") as file:
        known = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
    with (folder / "rows.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["text", "label"])
        for number, row in enumerate(islice(cycle(known), _ROWS)):
            writer.writerow([f"{number}: {row['sentence']}", row["label"]])
    return "--model distilbert --data rows.csv --max-accuracy-drop 5%"


def clips(source: Path, folder: Path) -> str:
    with (source / "metadata.csv").open(encoding="utf-8") as file:
        known = list(csv.DictReader(file))
    with (folder / "clips.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["file_name", "transcription"])
        for at, row in enumerate(known):
            audio, rate = soundfile.read(source / row["file_name"])
            for number in range(at, _CLIPS, len(known)):
                soundfile.write(folder / f"{number}.flac", audio * (1 - number / _CLIPS / 2), rate)
                writer.writerow([f"{number}.flac", row["transcription"]])
    return "--model whisper --data clips.csv --max-wer-delta 10%"


def resident(process: psutil.Process) -> int:
    """Of it and its workers."""
    with suppress(psutil.NoSuchProcess):
        return sum(each.memory_info().rss for each in (process, *process.children(recursive=True)))
    return 0


def main() -> None:
    kinds = {"text": text, "rows": rows, "clips": clips}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=kinds)
    parser.add_argument("source", type=Path)
    arguments = parser.parse_args()
    with TemporaryDirectory() as folder:
        flags = kinds[arguments.kind](arguments.source, Path(folder))
        command = [sys.executable, "-m", "e2e_eval", "compare", "--recipe", "int8", *flags.split()]
        started, peak = time.perf_counter(), 0
        with psutil.Popen(command, cwd=folder) as process:
            while process.poll() is None:
                peak = max(peak, resident(process))
                time.sleep(0.2)
        print(f"Status {process.returncode} after {time.perf_counter() - started:.0f} s, {peak / 1e9:.1f} GB")


if __name__ == "__main__":
    main()
