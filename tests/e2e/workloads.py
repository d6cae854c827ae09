"""Kubernetes objects for a scenario. Each stays on the scenario's own groups."""

from scripts.observe.connection import Json
from scripts.observe.fleet import GROUP_LABEL

# Two such pods fit on a node, so every node has pods, and a lost node's need its replacement.
HALF_A_NODE = "1400m"


def _node_term(key: str, values: list[str]) -> Json:
    expression = {"key": key, "operator": "In", "values": values}
    return {"nodeSelectorTerms": [{"matchExpressions": [expression]}]}


def _object(version: str, kind: str, namespace: str | None, name: str, spec: Json) -> Json:
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec}


def _pods(app: str, groups: list[str], cpu: str, volumes: list[Json]) -> Json:
    required = {"requiredDuringSchedulingIgnoredDuringExecution": _node_term(GROUP_LABEL, groups)}
    container = {
        "name": app,
        "image": "example.invalid/app",
        "resources": {"requests": {"cpu": cpu}},
    }
    spec = {"affinity": {"nodeAffinity": required}, "containers": [container], "volumes": volumes}
    return {
        "selector": {"matchLabels": {"app": app}},
        "template": {"metadata": {"labels": {"app": app}}, "spec": spec},
    }


def namespace(name: str) -> Json:
    return _object("v1", "Namespace", None, name, {})


def web(namespace: str, groups: list[str], replicas: int) -> Json:
    spec = _pods("web", groups, HALF_A_NODE, []) | {"replicas": replicas}
    return _object("apps/v1", "Deployment", namespace, "web", spec)


def daemon(namespace: str, groups: list[str]) -> Json:
    return _object("apps/v1", "DaemonSet", namespace, "daemon", _pods("daemon", groups, "10m", []))


def budget(namespace: str, max_unavailable: int) -> Json:
    spec = {"maxUnavailable": max_unavailable, "selector": {"matchLabels": {"app": "web"}}}
    return _object("policy/v1", "PodDisruptionBudget", namespace, "web-budget", spec)


def database(namespace: str, groups: list[str], zone: str) -> list[Json]:
    """One pod whose volume exists only in `zone`."""
    size = {"storage": "1Gi"}
    shared = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
    volume = shared | {
        "capacity": size,
        "csi": {"driver": "ebs.csi.aws.com", "volumeHandle": namespace},
        "nodeAffinity": {"required": _node_term("topology.kubernetes.io/zone", [zone])},
    }
    claim = shared | {"resources": {"requests": size}, "volumeName": namespace}
    mounted = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    pods = _pods("database", groups, "10m", mounted)
    return [
        _object("v1", "PersistentVolume", None, namespace, volume),
        _object("v1", "PersistentVolumeClaim", namespace, "data", claim),
        _object("apps/v1", "Deployment", namespace, "database", pods),
    ]


def small(namespace: str, app: str, groups: list[str]) -> Json:
    return _object("apps/v1", "Deployment", namespace, app, _pods(app, groups, "10m", []))
