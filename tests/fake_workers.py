"""Workers that live in the test's own process: no start-up cost, and no shelter from a real crash or hang."""

import pickle
import threading

import torch

from e2e_eval.bench.serve import Server
from e2e_eval.errors import VariantFailure

# transformers patches its classes while it loads, so two threads at once can leave them patched.
_ONE_AT_A_TIME = threading.RLock()


class InProcessWorker:
    def __init__(self, calls):
        self.server, self.calls = Server(), calls

    def call(self, method, *arguments, timeout=None):
        self.calls.append((method, *arguments))
        with _ONE_AT_A_TIME:
            threads = torch.get_num_threads()
            answer = self.server.answer(method, pickle.loads(pickle.dumps(arguments)))
            torch.set_num_threads(threads)
        if isinstance(answer, VariantFailure):
            self.close()
        if isinstance(answer, Exception):
            raise answer
        return pickle.loads(pickle.dumps(answer))

    def close(self):
        self.server = None


class InProcessLauncher:
    def __init__(self, name="this process"):
        self.name, self.calls = name, []

    def launch(self):
        return InProcessWorker(self.calls)

    def close(self):
        pass


class BorrowedLauncher:
    """A real launcher that outlives the command: closing this ends only the workers."""

    def __init__(self, launcher):
        self.launcher, self.name, self.workers = launcher, launcher.name, []

    def launch(self):
        self.workers.append(self.launcher.launch())
        return self.workers[-1]

    def close(self):
        for worker in self.workers:
            worker.close()
