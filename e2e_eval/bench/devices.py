"""One launcher for each device that a run uses."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from e2e_eval.bench.worker import Launcher, LocalLauncher
from e2e_eval.errors import UserError
from e2e_eval.records.setup import Workload


@contextmanager
def open_launchers(
    log: Path, workload: Workload, workers: int | None = None, ray: str | None = None
) -> Iterator[list[Launcher]]:
    """The first is where everything is timed."""
    several = (workers or 1) > 1
    if (several or ray is not None) and workload.device not in ("auto", "cpu", "cuda"):
        raise UserError(
            f"--device {workload.device} names one device, and --workers and --ray choose their own. "
            "Use --device cuda, and CUDA_VISIBLE_DEVICES to pick cards."
        )
    with ExitStack() as stack:
        if ray is not None:
            from e2e_eval.bench.ray_cluster import ray_launchers

            yield stack.enter_context(ray_launchers(ray, log, workload, workers))
        elif workers and several:
            cards = _cards(workers, workload)
            launchers: list[Launcher] = [
                stack.enter_context(
                    closing(LocalLauncher(log, {"CUDA_VISIBLE_DEVICES": card}, f"GPU {card}"))
                )
                for card in cards
            ]
            if not _has_gpu(launchers[-1]):
                raise _too_few(workers, f"there is no {launchers[-1].name} that torch can use")
            yield launchers
        else:
            yield [stack.enter_context(closing(LocalLauncher(log)))]


def _cards(workers: int, workload: Workload) -> list[str]:
    if workload.device == "cpu":
        raise _too_few(workers, "the device is cpu")
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return [str(index) for index in range(workers)]
    cards = list(dict.fromkeys(visible.replace(",", " ").split()))
    if len(cards) < workers:
        raise _too_few(workers, f"CUDA_VISIBLE_DEVICES names {len(cards)}")
    return cards[:workers]


def _too_few(workers: int, why: str) -> UserError:
    return UserError(
        f"--workers {workers} needs {workers} GPUs, and {why}. Ask for fewer. "
        "On a CPU one worker already uses every core; --ray adds machines."
    )


def _has_gpu(launcher: Launcher) -> bool:
    with closing(launcher.launch()) as worker:
        return worker.call("run", _sees_gpu)


def _sees_gpu() -> bool:
    import torch

    return torch.cuda.is_available()
