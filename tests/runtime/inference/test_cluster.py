"""A real Ray cluster of two nodes on loopback."""

import os
import threading
import time

import pytest

import roadscope

os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
pytestmark = [pytest.mark.needs_module("ray"), pytest.mark.slow]


@pytest.fixture(scope="module")
def cluster():
    import ray
    from ray.cluster_utils import Cluster

    node_options = {
        "num_cpus": 1,
        "object_store_memory": 80 * 2**20,
        "node_ip_address": "127.0.0.1",
    }
    head_options = node_options | {"include_dashboard": False}
    cluster = Cluster(initialize_head=True, head_node_args=head_options)
    cluster.add_node(**node_options)
    cluster.wait_for_nodes()
    yield cluster
    ray.shutdown()
    cluster.shutdown()


def test_distributed_survey_equals_local_survey(run_cli, tmp_path, simulated_drive, cluster):
    command = ["survey", *simulated_drive.clips, "--gps", simulated_drive.gpx, "--conf", 0.1]
    local_directory, distributed_directory = tmp_path / "local", tmp_path / "distributed"
    assert run_cli(*command, "-o", "local").returncode == 0
    assert run_cli(*command, "-o", "distributed", "--ray", cluster.address).returncode == 0
    crops = [path.relative_to(local_directory) for path in local_directory.glob("photos/*.jpg")]
    assert crops
    for name in ("defects.csv", "segments.csv", *crops):
        assert (distributed_directory / name).read_bytes() == (local_directory / name).read_bytes()


def test_distributed_detect_survives_node_failure(tmp_path, simulated_drive, cluster):
    import ray

    def remove_worker_when_all_nodes_are_busy():
        while ray.available_resources().get("CPU", 0) > 0 and not finished.is_set():
            time.sleep(0.02)
        if not finished.is_set():
            cluster.remove_node(next(iter(cluster.worker_nodes)), allow_graceful=False)

    ray.init(cluster.address)
    finished = threading.Event()
    thread = threading.Thread(target=remove_worker_when_all_nodes_are_busy)
    thread.start()
    try:
        actual = roadscope.detect(simulated_drive.clips, tmp_path / "ray", ray=cluster.address)
    finally:
        finished.set()
        thread.join()
    expected = roadscope.detect(simulated_drive.clips, tmp_path / "local")
    assert not cluster.worker_nodes
    assert actual.detections_file.read_bytes() == expected.detections_file.read_bytes()
