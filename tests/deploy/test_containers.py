"""The container files are held against their formats' own parsers and schemas. Nothing here runs a container."""

import json
import os
import re
import subprocess
import tomllib
from pathlib import Path

import pytest
import yaml
from deploy.rig import DEPLOY, absent, need

pytestmark = pytest.mark.deploy

ROOT = DEPLOY.parent


def test_the_dockerfile_parses_and_builds_from_the_checkout():
    need(modules=["dockerfile"])
    import dockerfile

    steps = dockerfile.parse_file(str(DEPLOY / "docker" / "Dockerfile"))
    assert {step.cmd.lower() for step in steps} <= {name.lower() for name in dockerfile.all_cmds()}
    copied = [source for step in steps if step.cmd == "COPY" for source in step.value[:-1]]
    allowed = (DEPLOY / "docker" / "Dockerfile.dockerignore").read_text().split()
    assert all((ROOT / source).exists() and f"!{source}" in allowed for source in copied)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert {"pyproject.toml", project["name"], project["readme"], *project["license-files"]} <= set(copied)
    (install,) = (step.value[0] for step in steps if step.cmd == "RUN")
    assert set(re.search(r"/src\[(.*?)\]", install)[1].split(",")) <= set(project["optional-dependencies"])
    assert [step.value for step in steps if step.cmd == "USER"] == [("1000",)]


def compose_config(path):
    command = ["docker-compose", "--file", path, "--profile", "command", "config", "--format", "json"]
    return subprocess.run(command, env={"PATH": os.environ["PATH"], "STUDY": "/data"}, capture_output=True, text=True)


def test_compose_accepts_its_file_which_publishes_only_to_loopback(tmp_path):
    need("docker-compose")
    path = DEPLOY / "docker" / "compose.yaml"
    checked = compose_config(path)
    assert checked.returncode == 0, checked.stderr
    services = json.loads(checked.stdout)["services"]
    published = [(port["host_ip"], port["target"]) for each in services.values() for port in each.get("ports", [])]
    assert published == [("127.0.0.1", 8787)]
    build = services["scheduler"]["build"]
    assert os.path.isfile(os.path.join(build["context"], build["dockerfile"]))

    (tmp_path / "wrong.yaml").write_text(path.read_text().replace("depends_on", "depend_on"))
    assert "depend_on" in compose_config(tmp_path / "wrong.yaml").stderr


def closed(schema):
    """Kubernetes drops a field that a schema does not list. Here it is an error."""
    if isinstance(schema, dict):
        schema = {key: closed(value) for key, value in schema.items()}
        if schema.get("type") == "object" and "properties" in schema:
            schema.setdefault("additionalProperties", schema.get("x-kubernetes-preserve-unknown-fields", False))
        if schema.get("format") == "int-or-string":
            schema["type"] = ["integer", "string"]
    return schema


def test_the_manifest_meets_the_operators_schema():
    need(modules=["jsonschema"])
    import jsonschema

    pattern = "schemas/dask_kubernetes/**/crds/daskcluster.yaml"
    files = [file for folder in os.get_exec_path() for file in Path(folder).parent.glob(pattern)]
    if not files:
        absent("The operator's schemas are not beside a folder on PATH: run .ci/install-deploy")
    definition = yaml.safe_load(files[0].read_text())["spec"]
    (version,) = definition["versions"]
    validator = jsonschema.Draft4Validator(closed(version["schema"]["openAPIV3Schema"]["properties"]["spec"]))
    text = (DEPLOY / "kubernetes" / "cluster.yaml").read_text()
    manifest = yaml.safe_load(text)
    assert manifest["apiVersion"] == f"{definition['group']}/{version['name']}"
    assert manifest["kind"] == definition["names"]["kind"]
    validator.validate(manifest["spec"])
    service = manifest["spec"]["scheduler"]["service"]
    assert service["type"] == "ClusterIP"
    assert service["selector"]["dask.org/cluster-name"] == manifest["metadata"]["name"]

    for right, wrong in [("replicas: 4", "replicas: many"), ("envFrom", "envfrom"), ("containerPort", "port")]:
        assert not validator.is_valid(yaml.safe_load(text.replace(right, wrong))["spec"]), wrong
