"""Steps as a user would write them, most of which go wrong."""

import ctypes
import os
import signal
import time
from pathlib import Path

from e2e_eval.steps.base import Applied, Phase, Step


def misbehave(how):
    if how == "segfault":
        ctypes.string_at(0)
    elif how == "exit":
        os._exit(7)
    elif how == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
    elif how == "memory":
        bytearray(1 << 60)
    elif how == "hang":
        time.sleep(600)
    elif how == "full-disk":
        Path("/dev/full").write_bytes(b"weights")


class Faulty(Step):
    """Goes wrong when it is applied, or from the model's `on_call`th call on."""

    name = "faulty"
    phase = Phase.KERNEL

    how: str = "never"
    on_call: int = 0
    once: str | None = None  # A file that is given the process's id; while it exists, nothing goes wrong.

    def apply(self, variant, context):
        calls = []

        def count(*_):
            calls.append(None)
            if len(calls) >= self.on_call:
                self.go_wrong()

        if self.on_call:
            variant.model.register_forward_pre_hook(count)
        else:
            self.go_wrong()
        return Applied(["model"])

    def go_wrong(self):
        if self.once:
            try:
                with open(self.once, "x") as file:
                    file.write(str(os.getpid()))
            except FileExistsError:
                return
        misbehave(self.how)
