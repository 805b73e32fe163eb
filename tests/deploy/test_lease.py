"""Containers: hosts with one name, and processes of their own."""

import pytest
from deploy.rig import DISTRIDGE, calls, until, write_study

import distridge as dr

pytestmark = pytest.mark.deploy


def test_a_container_does_not_displace_a_live_driver(hosts, tmp_path):
    write_study(tmp_path, 400)
    (tmp_path / "slow").touch()
    run = hosts("first").start(*DISTRIDGE, "run", "study.toml")
    until(lambda: calls(tmp_path), run)
    other = hosts("second")
    for verb in (["run"], ["sample", "--overwrite"]):
        assert "A campaign is running" in other.run(*DISTRIDGE, *verb, "study.toml", code=1)
    (tmp_path / "slow").unlink()
    run.output()
    assert dr.status(tmp_path / "runs.zarr").done == len(calls(tmp_path)) == 400
