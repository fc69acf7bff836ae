"""Workers on a Ray cluster.

An actor reserves one device and runs a `LocalLauncher` there. So the sides of a timing share that device,
and a variant's crash or hang is told apart from the loss of a machine.
"""

import itertools
import logging
import os
import socket
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from e2e_eval.bench.worker import DeviceGone, Launcher, LocalLauncher, Worker, WorkerLost
from e2e_eval.errors import UserError, VariantFailure
from e2e_eval.records.base import scratch_prefix
from e2e_eval.records.setup import Workload

_CONNECT_SECONDS = 5.0
_PLACEMENT_SECONDS = 120.0


@contextmanager
def ray_launchers(
    address: str, log: Path, workload: Workload, workers: int | None
) -> Iterator[list[Launcher]]:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    os.environ["RAY_ENABLE_AUTO_CONNECT"] = "0"  # Else a thread that outlasts Ctrl-C would start a cluster.
    try:
        import ray
    except ImportError as error:
        raise UserError("--ray needs Ray. Run `pip install 'e2e-eval[ray]'`.") from error
    with ExitStack() as stack:
        if not ray.is_initialized():
            stack.callback(ray.shutdown)
            _connect(ray, address)
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        share, count = plan_shares(nodes, workload, workers)
        yield [
            stack.enter_context(closing(RayLauncher(ray, index + 1, share, log))) for index in range(count)
        ]


def _connect(ray: Any, address: str) -> None:
    try:
        if address != "auto":  # Ray would try a dead address for many minutes.
            host, _, port = address.rpartition(":")
            if not host or "/" in host or not port.isdecimal() or int(port) > 65535:
                raise UserError(f"--ray {address!r} is no address. Give the head's HOST:PORT, or auto.")
            socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
        ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
        raise UserError(
            f"Cannot join a Ray cluster at {address}: {_brief(error)}. "
            "Start one with `ray start`, and run this on one of its machines."
        ) from error


def plan_shares(
    nodes: list[dict[str, float]], workload: Workload, workers: int | None
) -> tuple[dict[str, int], int]:
    """What each worker reserves, and how many there are. Unequal threads could give unequal scores."""
    on_gpu = workload.device == "cuda" or (workload.device == "auto" and any(n.get("GPU") for n in nodes))
    usable = [node for node in nodes if node.get("CPU") and (node.get("GPU") or not on_gpu)]
    devices = [int(node["GPU"]) if on_gpu else 1 for node in usable]
    even = min((int(node["CPU"]) // count for node, count in zip(usable, devices, strict=True)), default=1)
    cores = workload.threads or max(even, 1)
    room = sum(int(min(node["CPU"] // cores, node["GPU" if on_gpu else "CPU"])) for node in usable)
    if room < (workers or 1):
        each = f"{'a GPU and ' * on_gpu}{cores} core{'s' * (cores != 1)}"
        raise UserError(
            f"The Ray cluster has room for {room} workers of {each} each, and {workers or 1} are needed. "
            "Lower --workers or --threads, or add machines."
        )
    return {"num_cpus": cores, "num_gpus": int(on_gpu)}, workers or room


class Host:
    """The actor. Each answer comes with what the workers have printed since the last."""

    def __init__(self, folder: str) -> None:
        with suppress(OSError):  # A path that is then missing is reported by whatever reads it.
            os.chdir(folder)
        descriptor, log = tempfile.mkstemp(prefix=scratch_prefix())
        self._printed = os.fdopen(descriptor, "rb")
        self._launcher = LocalLauncher(Path(log))
        self._workers: dict[int, Worker] = {}

    def serve(self, request: str, *arguments: Any) -> tuple[Any, bytes]:
        try:
            answer = getattr(self, f"_{request}")(*arguments)
        except (UserError, VariantFailure) as error:
            answer = error
        return answer, self._printed.read()

    def _where(self) -> str:
        return socket.gethostname()

    def _launch(self, number: int) -> None:
        self._workers[number] = self._launcher.launch()

    def _call(self, number: int, method: str, arguments: tuple[Any, ...], timeout: float | None) -> Any:
        return self._workers[number].call(method, *arguments, timeout=timeout)

    def _close(self, number: int) -> None:
        self._workers.pop(number).close()


class RayLauncher:
    def __init__(self, ray: Any, number: int, share: dict[str, int], log: Path) -> None:
        self.name = self._title = f"Ray worker {number}"
        self._ray, self._log, self._numbers = ray, log, itertools.count()
        self._host = ray.remote(Host).options(**share)
        self._lock, self._closed = threading.Lock(), False
        self._actor = self._host.remote(os.getcwd())

    def launch(self) -> "RayWorker":
        with suppress(WorkerLost):
            return self._launch()
        with self._lock:
            if not self._closed:
                self._actor = self._host.remote(os.getcwd())
        try:
            return self._launch()
        except WorkerLost as error:
            raise DeviceGone(
                f"{self.name} cannot start: {error}. Install this e2e-eval on every machine of the cluster."
            ) from error

    def _launch(self) -> "RayWorker":
        number = next(self._numbers)
        try:
            machine = self.ask(self._actor, "where", wait=_PLACEMENT_SECONDS)
        except self._ray.exceptions.GetTimeoutError as error:
            raise DeviceGone(
                f"The cluster had no room for {self._title} within {_PLACEMENT_SECONDS:.0f} s. "
                "Wait for its other work to end, or lower --workers."
            ) from error
        self.name = f"{self._title} ({machine})"
        self.ask(self._actor, "launch", number)
        return RayWorker(self, self._actor, number)

    def ask(self, actor: Any, request: str, *arguments: Any, wait: float | None = None) -> Any:
        try:
            answer, printed = self._ray.get(actor.serve.remote(request, *arguments), timeout=wait)
        except self._ray.exceptions.GetTimeoutError:
            raise
        except self._ray.exceptions.RayError as error:
            self._record(f"{self.name}: {error}\n".encode())
            self._ray.kill(actor)  # If it is only out of reach, it would keep its device.
            raise WorkerLost(f"Ray reported {type(error).__name__}, and run.log has more") from error
        self._record(printed)
        if isinstance(answer, Exception):
            raise answer
        return answer

    def _record(self, printed: bytes) -> None:
        if printed:
            with suppress(OSError), self._log.open("ab") as log:
                log.write(printed)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._ray.kill(self._actor)


class RayWorker:
    def __init__(self, launcher: RayLauncher, actor: Any, number: int) -> None:
        self._launcher, self._actor, self._number = launcher, actor, number

    def call(self, method: str, *arguments: Any, timeout: float | None = None) -> Any:
        return self._launcher.ask(self._actor, "call", self._number, method, arguments, timeout)

    def close(self) -> None:
        # Not waited for: after Ctrl-C a hung call may be ahead of it. An actor serves requests in order.
        self._actor.serve.remote("close", self._number)


def _brief(error: Exception) -> str:
    return next(iter(str(error).strip().splitlines()), type(error).__name__)[:200].rstrip(".")
