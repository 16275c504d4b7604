"""Static checks of docker-compose.yml and the image's scripts. They need no Docker engine."""

import json
import os
import re
import shutil
import subprocess
import sys
from base64 import b64decode

import pytest

from handrail._launch.services import SERVICES
from handrail._launch.storage import keys
from handrail._settings import Settings, load
from handrail_schemas.limits import DRAIN_SECONDS
from handrail_schemas.policy.policy_file import parse
from tests.deploy.nats_servers import PASSWORDS
from tests.support import ROOT, packages

pytestmark = pytest.mark.e2e

MAKE_SECRETS = [sys.executable, ROOT / "infra/image/make-secrets"]


def services(*options, **variables):
    command = [packages.compose(), "--env-file", os.devnull, *options, "config", "--format=json"]
    output = subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, check=True)
    return json.loads(output.stdout)["services"]


def test_no_container_is_exposed_to_the_network_or_can_reach_the_docker_engine():
    everything = services("--profile=*")
    ports = [port for each in everything.values() for port in each.get("ports", ())]
    assert [(port["host_ip"], port["published"]) for port in ports] == [
        ("127.0.0.1", "16686"),
        ("127.0.0.1", "8400"),
    ]
    mounts = [mount for each in everything.values() for mount in each.get("volumes", ())]
    shared = [mount for mount in mounts if mount["type"] == "bind"]
    assert all(m["read_only"] and m["source"].startswith(f"{ROOT}/infra/") for m in shared)
    assert all(each["cap_drop"] == ["ALL"] for each in everything.values())
    assert set(everything) - set(services()) == {"admin", "jaeger"}


def test_each_service_has_time_to_drain_and_sets_only_known_settings():
    everything = services(SERVICE_REPLICAS="3", HANDRAIL_MODEL_API_KEY="the model's key")
    for service in map(everything.get, SERVICES):
        assert int(service["stop_grace_period"].removesuffix("s")) > DRAIN_SECONDS
        assert service["deploy"]["replicas"] == 3
        names = {name for name in service["environment"] if name.startswith("HANDRAIL_")}
        assert names <= {f"HANDRAIL_{name.upper()}" for name in Settings.model_fields}
    assert [name for name in everything if "the model's key" in str(everything[name])] == ["agent"]


def test_each_container_mounts_only_its_own_secrets():
    def secret_volumes(service):
        return [m["source"] for m in service.get("volumes", ()) if m["target"] == "/run/secrets"]

    everything = services("--profile=*")
    holders = {name: name for name in SERVICES} | dict.fromkeys(
        ["admin", "prepare", "pruner"], "operator"
    )
    target_by_volume = {m["source"]: m["target"] for m in everything["secrets"]["volumes"]}
    for name, holder in holders.items():
        assert [target_by_volume[volume] for volume in secret_volumes(everything[name])] == [
            f"/secrets/{holder}"
        ]
    for name in SERVICES:
        condition = everything[name]["depends_on"]["prepare"]["condition"]
        assert condition == "service_completed_successfully"


def test_a_containers_secrets_include_no_other_users_password(tmp_path):
    holders = [*SERVICES, "operator"]
    for name in ("originals", "nats", "postgres", *holders):
        (tmp_path / name).mkdir()
    subprocess.run([*MAKE_SECRETS, tmp_path], check=True)
    passwords = {u: (tmp_path / "nats" / name).read_text().strip() for u, name in PASSWORDS.items()}
    for holder in holders:
        text = "".join(file.read_text() for file in (tmp_path / holder).iterdir())
        assert [user for user, password in passwords.items() if password in text] == [holder]
        assert f"nats://{holder}:{passwords[holder]}@nats-1" in text
    folders_with_key = {file.parent.name for file in tmp_path.glob("*/HANDRAIL_SECRETS_KEY")}
    assert folders_with_key == {"originals", "runtime"}


def test_the_policy_reaches_the_services_that_apply_it_and_its_examples_are_valid():
    found = set()
    for name, service in services(HANDRAIL_REVIEWER_API_KEY="the reviewer's key").items():
        if path := service.get("environment", {}).get("HANDRAIL_POLICY"):
            [file] = [m["source"] for m in service["volumes"] if m["target"] == path]
            found.add((name, file))
        assert ("the reviewer's key" in str(service)) == (name == "security")
    file = ROOT / "infra/policy.toml"
    assert found == {("security", str(file)), ("runtime", str(file))}
    assert not parse(file.read_text(), "policy").rules
    examples = re.sub(r"^# (\[\[|\w+ = )", r"\1", file.read_text(), flags=re.M)
    assert len(parse(examples, "policy").rules) == 3


@pytest.mark.parametrize(
    ("variables", "limit"), [({}, "100.00 GB"), ({"NATS_MAX_FILE_STORE": "3GB"}, "3.00 GB")]
)
def test_each_node_has_a_storage_limit_that_ignores_the_free_space(tmp_path, variables, limit):
    nodes = [each for name, each in services(**variables).items() if name.startswith("nats-")]
    [given] = {each["environment"]["NATS_MAX_FILE_STORE"] for each in nodes}
    [setting] = re.findall("max_file_store: .*", (ROOT / "infra/nats/nats.conf").read_text())
    conf = f'listen: "127.0.0.1:-1"\njetstream {{ store_dir: "."\n{setting} }}\n'
    (tmp_path / "conf").write_text(conf)
    how = {"cwd": tmp_path, "env": {"NATS_MAX_FILE_STORE": given}, "stderr": subprocess.PIPE}
    with subprocess.Popen([shutil.which("nats-server"), "-c", "conf"], text=True, **how) as server:
        output = next((line for line in server.stderr if "Max Storage" in line), "")
        server.terminate()
    assert output.rstrip().endswith(limit)


def test_a_variable_replaces_each_image():
    names = ("SERVICES", "PYTHON", "NATS", "POSTGRES", "HAPROXY", "JAEGER")
    everything = services("--profile=*", **{f"{name}_IMAGE": "mine" for name in names})
    assert {each["image"] for each in everything.values()} == {"mine"}
    assert everything["secrets"]["build"]["args"]["PYTHON_IMAGE"] == "mine"


def test_the_image_pins_the_same_postgres_driver_as_the_tests():
    pins = (ROOT / "requirements-postgres.txt").read_text()
    assert re.findall(r"^([\w-]+)==", pins, re.M) == ["psycopg", "psycopg-binary"]
    assert set(pins.splitlines()) <= set((ROOT / "requirements-dev.txt").read_text().splitlines())


def test_generated_secrets_are_unique_and_the_verdict_keys_are_a_pair():
    def made():
        lines = subprocess.check_output(MAKE_SECRETS, text=True).splitlines()
        return dict(line.split("=", 1) for line in lines)

    first, second = made(), made()
    assert len({*first.values(), *second.values()}) == 32
    assert len(keys.secrets_key(load(secrets_key=first["HANDRAIL_SECRETS_KEY"]))) == 32
    keys.verdict_key(load(verdict_key=first["HANDRAIL_VERDICT_KEY"]))
    assert keys.verdict_public_key(load()) == b64decode(first["HANDRAIL_VERDICT_PUBLIC_KEY"])


def test_the_helm_chart_and_compose_use_the_same_nats_permissions():
    chart, compose = ROOT / "infra/helm/handrail", ROOT / "infra/nats"
    assert (chart / "authorization.conf").read_text() == (
        compose / "authorization.conf"
    ).read_text()
