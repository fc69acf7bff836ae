"""What `validate` finds out about a kernel."""

from e2e_eval.records.base import Record


class SiteError(Record):
    """The kernel against the original, at one place and input shape, on real activations."""

    layer: str
    shape: list[int]
    calls: int
    relative_l2: float | None  # None where the output was not finite or not comparable.
    largest: float | None  # Like `p99`, relative to the original's root mean square.
    p99: float | None
    bitwise_equal: float  # Share of elements.


class BlockError(Record):
    """Relative L2 error of a block's output when the kernel runs throughout."""

    block: str
    relative_l2: float


class KernelTiming(Record):
    """Seconds a call, alone."""

    shape: list[int]
    calls: int
    mode: str  # "hot", "cold", "graph hot" or "graph cold".
    original: float
    kernel: float


class KernelReport(Record):
    kernel: str
    target: str
    replaced: list[str] = []
    not_replaced: dict[str, str] = {}  # Place -> why.
    calls: int = 0
    bitwise_equal: bool = False
    errors: list[SiteError] = []
    blocks: list[BlockError] = []
    timings: list[KernelTiming] = []
    time_share: float | None = None  # The original's share of the model's time.
    large_error: str = ""  # Names the shapes where the kernel is far off. The task decides if that matters.
    failures: list[str] = []
    warnings: list[str] = []
