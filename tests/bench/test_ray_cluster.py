"""A real Ray cluster.

Ray's daemons listen on every interface and probe for cloud metadata, so the test runs itself again in a
network namespace that has only loopback.
"""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import patch

import psutil
import pytest

import e2e_eval
from e2e_eval.errors import UserError
from e2e_eval.records.run import Run
from tests.harness import Listener, eventually, faulty, has_ended, job

_ISOLATED = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # The node's address is then 127.0.0.1, with no discovery.
    # For a busy machine.
    "RAY_raylet_start_wait_time_s": "300",
    "RAY_worker_register_timeout_seconds": "300",
    "RAY_agent_register_timeout_ms": "300000",
}


@pytest.mark.slow
def test_scores_equal_a_local_runs_though_a_worker_is_killed(tmp_path):
    if not find_spec("ray"):
        pytest.skip("needs Ray")
    if not shutil.which("unshare") or subprocess.run([*_ISOLATED, "true"]).returncode:
        pytest.skip("needs a network namespace of its own")
    done = subprocess.run(
        [*_ISOLATED, sys.executable, "-m", "tests.bench.test_ray_cluster", str(tmp_path)],
        cwd=Path(__file__).parents[2],
        env=os.environ | _ENVIRONMENT | {"HOME": str(tmp_path)},  # Ray writes its token there.
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]


class Saboteur(Listener):
    """Kills Ray's actors, which is all that a driver sees of a lost machine, in the middle of a trial."""

    victims = ()

    def progress(self, label, done, total):
        if "Faulty" in label and 4 <= done < total - 4 and not self.victims:
            own = psutil.Process().children(recursive=True)
            actor = next(each for each in own if not has_ended(each) and each.name().startswith("ray::Host"))
            self.victims = [actor, *actor.children(recursive=True)]
            actor.kill()


def compare(folder, name, **options):
    os.environ["E2E_EVAL_CACHE"] = str(folder / f"{name}-cache")
    arguments = job(folder, recipe=[faulty()], trust_code=True, out=folder / name, max_accuracy_drop="15%")
    result = e2e_eval.compare(**arguments, **options)
    run = Run.open(Path(result.run))
    return result.budgets, run.trials[run.answer].outcomes


def main(folder):
    assert [name for _, name in socket.if_nameindex() if psutil.net_if_stats()[name].isup] == ["lo"]
    from ray.cluster_utils import Cluster

    from tests.fake_workers import InProcessLauncher

    for address in ("127.0.0.1:6399", "local"):  # Nothing listens in this namespace yet.
        with pytest.raises(UserError, match=r"Cannot join|is no address"):
            compare(folder, "nowhere", ray=address)
    node = {"num_cpus": 2, "num_gpus": 0, "node_ip_address": "127.0.0.1", "object_store_memory": 80 << 20}
    cluster = Cluster(True, head_node_args=node | {"include_dashboard": False})
    try:
        saboteur = Saboteur()
        spread = compare(folder, "ray", ray=cluster.address, workers=2, observer=saboteur)
    finally:
        cluster.shutdown()
    assert len(saboteur.victims) >= 3 and any("was lost" in line for line in saboteur.said), saboteur.said
    eventually(lambda: all(map(has_ended, saboteur.victims)))
    with patch("e2e_eval.bench.devices.LocalLauncher", lambda *_: InProcessLauncher()):
        assert spread == compare(folder, "local") and len(spread[1]) > 20


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as short_path:  # Ray keeps sockets in it.
        os.environ["RAY_TMPDIR"] = short_path
        main(Path(sys.argv[1]))
