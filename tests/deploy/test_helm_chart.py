"""The Helm chart, linted and rendered. No cluster is involved."""

import json
import re
import shutil
import subprocess
import sys

import pytest
import yaml

from handrail._launch.services import SERVICES
from handrail._settings import Settings
from handrail_schemas import __version__
from handrail_schemas.limits import DRAIN_SECONDS
from tests.deploy.nats_servers import PASSWORDS
from tests.support import ROOT, packages

pytestmark = pytest.mark.slow  # Debian has no helm package, so helm is fetched with micromamba.

CHART = ROOT / "infra/helm/handrail"


def helm(*arguments, **values):
    command = [packages.from_conda("helm", "kubernetes-helm"), *arguments, CHART, "--values=-"]
    return subprocess.run(command, input=json.dumps(values), capture_output=True, text=True)


def render(**values):
    done = helm("template", "--kube-version=1.33.0", "h", image="mine:1", **values)
    assert done.returncode == 0, done.stderr
    objects = filter(None, yaml.safe_load_all(done.stdout))
    return {(each["kind"], each["metadata"]["name"].removeprefix("h-")): each for each in objects}


def pods(objects):
    specs = {name: each.get("spec", {}) for (_, name), each in objects.items() if _has_pods(each)}
    return {name: spec["template"]["spec"] for name, spec in specs.items()}


def _has_pods(each):
    return each["kind"] in ("Deployment", "StatefulSet")


def variables(pod):
    return {each["name"]: each.get("value") for each in pod["containers"][0]["env"]}


def secrets(pod):
    sources = [each.get("valueFrom", {}) for each in pod["containers"][0]["env"]]
    found = [each["secretKeyRef"] for each in sources if "secretKeyRef" in each]
    return {f"{each['name']}/{each['key']}" for each in found}


def test_the_chart_passes_helm_lint():
    done = helm("lint", "--strict", image="mine:1")
    assert done.returncode == 0, done.stdout
    assert helm("lint").returncode == 0
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == __version__


def test_every_pod_is_confined_and_probed():
    found = pods(render())
    assert set(found) == {*SERVICES, "admin", "nats", "postgres"}
    for name, pod in found.items():
        [container] = pod["containers"]
        assert pod["securityContext"]["runAsNonRoot"]
        assert pod["securityContext"]["runAsUser"] > 0
        assert not pod["automountServiceAccountToken"]
        assert container["securityContext"]["capabilities"] == {"drop": ["ALL"]}
        assert ("Unconfined" in str(pod)) == (name == "runtime")
        assert "readinessProbe" in container
        assert name == "admin" or {"startupProbe", "livenessProbe"} <= set(container)
    assert found["runtime"]["hostUsers"] is False


def test_each_service_has_probes_on_its_health_port_and_time_to_drain():
    for name, pod in pods(render(model={"name": "m", "baseUrl": "http://m"})).items():
        if name in SERVICES:
            [container], env = pod["containers"], variables(pod)
            assert container["args"] == ["handrail", "serve", name]
            assert container["livenessProbe"]["httpGet"] == {"path": "/alive", "port": "health"}
            assert container["readinessProbe"]["httpGet"] == {"path": "/ready", "port": "health"}
            health = {"name": "health", "containerPort": int(env["HANDRAIL_HEALTH_PORT"])}
            assert health in container["ports"]
            assert pod["terminationGracePeriodSeconds"] > DRAIN_SECONDS + 5
            ours = {each[9:].lower() for each in env if each.startswith("HANDRAIL_")}
            assert ours <= set(Settings.model_fields)


def test_each_pod_has_only_its_own_secrets():
    model, reviewer = ({"keySecret": name, "keySecretKey": "k"} for name in "mr")
    objects = render(secret="s", model=model, reviewer=reviewer)
    bus = {user: {f"s/{name}"} for user, name in PASSWORDS.items()}
    given = {name: secrets(pod) for name, pod in pods(objects).items()}
    assert given == {
        "agent": bus["agent"] | {"m/k"},
        "security": bus["security"] | {"s/HANDRAIL_VERDICT_KEY", "r/k"},
        "runtime": bus["runtime"] | {"s/HANDRAIL_VERDICT_PUBLIC_KEY", "s/HANDRAIL_SECRETS_KEY"},
        "automation": bus["automation"] | {"s/HANDRAIL_AUTOMATION_KEY"},
        "persister": bus["persister"] | {"s/POSTGRES_PASSWORD", "s/HANDRAIL_CHAIN_KEY"},
        "gateway": bus["gateway"] | {"s/HANDRAIL_API_KEY"},
        "admin": bus["operator"],
        "nats": {"s/NATS_ROUTE_PASSWORD"}.union(*bus.values()),
        "postgres": {"s/POSTGRES_PASSWORD"},
    }
    made = subprocess.check_output([sys.executable, ROOT / "infra/image/make-secrets"], text=True)
    names = {f"s/{line.partition('=')[0]}" for line in made.splitlines()}
    assert set().union(*given.values()) == names | {"m/k", "r/k"}
    assert "Secret" not in {kind for kind, _ in objects}


def test_every_selector_finds_pods():
    objects = render()
    labels = [e["spec"]["template"]["metadata"]["labels"] for e in objects.values() if _has_pods(e)]
    for (kind, name), each in objects.items():
        spec = each.get("spec", {})
        if selector := spec.get("selector") or spec.get("podSelector"):
            wanted = selector.get("matchLabels", selector)
            found = [
                x["app.kubernetes.io/component"] for x in labels if wanted.items() <= x.items()
            ]
            assert found == [name], kind


@pytest.mark.parametrize("nodes", [1, 3, 5])
def test_nats_server_accepts_the_rendered_configuration(tmp_path, nodes):
    objects = render(nats={"replicas": nodes})
    for name, text in objects["ConfigMap", "nats"]["data"].items():
        (tmp_path / name).write_text(text)
    env = {name: value or "password" for name, value in variables(pods(objects)["nats"]).items()}
    env["NATS_ROUTES"] = re.sub(r"\$\((\w+)\)", lambda found: env[found[1]], env["NATS_ROUTES"])
    check = [shutil.which("nats-server"), "-t", "--name=n", "-c", tmp_path / "nats.conf"]
    subprocess.run(check, env=env, check=True)
    agent = variables(pods(objects)["agent"])
    assert objects["StatefulSet", "nats"]["spec"]["replicas"] == nodes
    assert (
        agent["HANDRAIL_NATS_URL"].count("nats://") == int(agent["HANDRAIL_NATS_REPLICAS"]) == nodes
    )


@pytest.mark.parametrize(
    ("nats", "limit"),
    [
        ({}, 17 * 2**30),
        ({"storage": "1.5T"}, 1275 * 10**9),
        ({"storage": 10**10}, 85 * 10**8),
        ({"maxFileStore": "500Mi"}, 500 * 2**20),
    ],
)
def test_the_storage_limit_follows_the_volume(nats, limit):
    conf = render(nats=nats)["ConfigMap", "nats"]["data"]["nats.conf"]
    assert f"max_file_store: {limit}\n" in conf


def test_chart_values_reach_the_rendered_objects():
    runtime = {"replicas": 7, "disk": "1Ti", "env": {"A": "own"}, "nodeSelector": {"big": "yes"}}
    objects = render(
        services={"runtime": runtime, "agent": {"replicas": 1}},
        env={"A": "all", "HANDRAIL_MAX_STEPS": 1_000_000},
        model={"name": "openai/m"},
        ingress={"host": "handrail.example", "tlsSecret": "tls"},
        nats={"storage": "5Gi", "storageClass": "fast"},
    )
    found = pods(objects)
    assert objects["Deployment", "runtime"]["spec"]["replicas"] == 7
    assert found["runtime"]["volumes"][0] == {"name": "data", "emptyDir": {"sizeLimit": "1Ti"}}
    assert found["runtime"]["nodeSelector"] == {"big": "yes"}
    assert [variables(found[name])["A"] for name in ("runtime", "security")] == ["own", "all"]
    assert variables(found["gateway"])["HANDRAIL_MAX_STEPS"] == "1000000"
    assert variables(found["gateway"])["HANDRAIL_GATEWAY_HOSTS"] == "handrail.example"
    assert variables(found["agent"])["HANDRAIL_MODEL"] == "openai/m"
    assert {found[name]["containers"][0]["image"] for name in SERVICES} == {"mine:1"}
    assert ("PodDisruptionBudget", "agent") not in objects
    tls = objects["Ingress", "gateway"]["spec"]["tls"]
    assert tls == [{"hosts": ["handrail.example"], "secretName": "tls"}]
    [claim] = objects["StatefulSet", "nats"]["spec"]["volumeClaimTemplates"]
    assert claim["spec"]["storageClassName"] == "fast"
    assert claim["spec"]["resources"]["requests"]["storage"] == "5Gi"
    assert ("Ingress", "gateway") not in render()


def test_the_policy_and_the_tenants_reach_the_services():
    text = '[[deny]]\ncommand = "git push"\n'
    objects, before = render(policy=text, tenants=["a", "b"]), render()
    assert objects["ConfigMap", "policy"]["data"] == {"policy.toml": text}
    for name in (*SERVICES, "admin"):
        pod = pods(objects)[name]
        env, mounts = variables(pod), pod["containers"][0]["volumeMounts"]
        assert env["HANDRAIL_TENANTS"] == "a,b"
        user = "operator" if name == "admin" else name
        assert env["HANDRAIL_NATS_URL"].startswith(f"nats://{user}:$({PASSWORDS[user]})@")
        mounted = env.get("HANDRAIL_POLICY") in [mount["mountPath"] for mount in mounts]
        new, old = (o["Deployment", name]["spec"]["template"] for o in (objects, before))
        assert mounted == (new["metadata"] != old["metadata"]) == (name in ("security", "runtime"))


def test_an_external_bus_and_database_can_be_used():
    objects = render(nats={"enabled": False}, postgres={"enabled": False})
    assert {name for _, name in objects} == {*SERVICES, "admin", "policy"}
    wanted = {
        "handrail/NATS_URL_PERSISTER",
        "handrail/HANDRAIL_DATABASE_URL",
        "handrail/HANDRAIL_CHAIN_KEY",
    }
    assert secrets(pods(objects)["persister"]) == wanted


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({}, "Set `image`"),
        ({"image": "i", "nats": {"replicas": 2}}, "replicas"),
        ({"image": "i", "nats": {"maxFileStore": "20 gigs"}}, "is not a size"),
        ({"image": "i", "services": {"agnet": {"replicas": 1}}}, "agnet"),
    ],
)
def test_bad_values_are_refused(values, cause):
    done = helm("template", "--kube-version=1.33.0", "h", **values)
    assert (done.returncode, cause in done.stderr) == (1, True)
