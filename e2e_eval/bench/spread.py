"""Handing batches to whichever worker is free."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Generic, TypeVar

from e2e_eval.bench.seat import Seat
from e2e_eval.bench.worker import DeviceGone, WorkerLost

B = TypeVar("B")
R = TypeVar("R")


@dataclass(eq=False)
class _Chore(Generic[B]):
    batch: B
    lost_by: Seat | None = None


def spread(
    seats: list[Seat], batches: Sequence[B], work: Callable[[Seat, B], R], say: Callable[[str], None]
) -> Iterator[tuple[B, R]]:
    """Each batch with its result, as they finish. An error is raised once those in flight are in.

    A batch whose worker is lost is redone once, on another seat if there is one. A seat whose device is gone
    is taken out of `seats`, unless it is the first, which does the timing.
    """
    waiting = deque(map(_Chore, batches))
    running: dict[Future[R], tuple[Seat, _Chore[B]]] = {}
    failure: BaseException | None = None
    threads = ThreadPoolExecutor(len(seats))
    try:
        while running or (waiting and not failure):
            busy = [seat for seat, _ in running.values()]
            for seat in [] if failure else [seat for seat in seats if seat not in busy]:
                if chore := next((c for c in waiting if c.lost_by is not seat or len(seats) == 1), None):
                    waiting.remove(chore)
                    running[threads.submit(work, seat, chore.batch)] = seat, chore
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                (seat, chore), error = running.pop(future), future.exception()
                if error is None:
                    yield chore.batch, future.result()
                elif isinstance(error, WorkerLost) and not chore.lost_by:
                    say(f"A worker on {seat.launcher.name} was lost ({error}). Its batch is redone.")
                    waiting.appendleft(_Chore(chore.batch, seat))
                elif isinstance(error, DeviceGone) and seat is not seats[0]:
                    say(f"{seat.launcher.name} is gone. The other workers go on without it.")
                    seats.remove(seat)
                    waiting.appendleft(chore)
                else:
                    failure = failure or error
    finally:
        threads.shutdown(wait=False)  # After Ctrl-C, closing the launchers ends what is in flight.
    if failure:
        raise failure
