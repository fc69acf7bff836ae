"""Running whole commands on a tiny classifier."""

import time
from pathlib import Path

import psutil
import yaml

from e2e_eval.records.bench import Observer

STEPS_FILE = Path(__file__).with_name("sample_steps.py")


def faulty(how="never", **settings):
    return {"step": f"{STEPS_FILE}:Faulty", "how": how, **settings}


def sentences(path, count=30, labelled=True):
    rows = [f"sentence number {index * 37}" + f",{index % 2}" * labelled for index in range(count)]
    path.write_text("\n".join(["text" + ",label" * labelled, *rows]))
    return path


def written(path, **document):
    path.write_text(yaml.safe_dump(document))
    return path


def job(folder, **options):
    """The arguments of a command. Its run goes to `folder / "run"`."""
    from tests import tiny

    data = folder / "data.csv"
    model = tiny.folder("distilbert")
    usual = {"model": model, "data": data, "out": folder / "run", "threads": 1, "device": "cpu"}
    if not data.exists():
        sentences(data)
    return usual | options


def flags(options):
    pairs = [(f"--{name.replace('_', '-')}", value) for name, value in options.items() if value is not None]
    return [word for flag, value in pairs for word in ([flag] if value is True else [flag, str(value)])]


class Listener(Observer):
    def __init__(self):
        self.said = []

    def say(self, text):
        self.said.append(text)


def eventually(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def has_ended(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
