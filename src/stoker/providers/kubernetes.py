"""Kubernetes (the `kubernetes` extra). Each machine is a Pod, with its ticket in a Secret."""

import json
import os
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import Any, Literal

from pydantic import Field

from stoker.errors import Refused
from stoker.model.pools import Offer, Sighting, Timing
from stoker.providers.base import (
    JOIN_VARIABLE,
    OUTPUT_BYTES,
    PILOT,
    Context,
    Launch,
    LaunchRefused,
    Options,
    Provider,
    import_extra,
    requested_shape,
)

_TIMING = Timing(boot_s=60, wind_down_s=60, shutdown_s=10, poll_s=2)
_LABEL = "stoker-pool"
_CALL = {"_request_timeout": 20, "_preload_content": False}  # Plain JSON, and not its own models.
_NEEDS = (("pods", ("create", "get", "list", "delete")), ("secrets", ("create", "delete")))


class KubernetesOptions(Options):
    namespace: str = "default"
    image: str = "python:3.12-slim"  # that the worker, and so each job, runs in
    python: str = "python3"
    gpu_resource: str = "nvidia.com/gpu"
    kubeconfig: str | None = None
    context: str | None = None
    node_selector: dict[str, str] = Field(default_factory=dict)
    tolerations: list[dict[str, Any]] = Field(default_factory=list)
    template: dict[str, Any] = Field(default_factory=dict)  # merged into the Pod


class Kubernetes(Provider[KubernetesOptions]):
    options_type = KubernetesOptions
    has_spot = False
    shares_hosts = True

    def __init__(self, context: Context, options: KubernetesOptions) -> None:
        super().__init__(context, options)
        library = import_extra("kubernetes", "kubernetes")
        settings = library.client.Configuration()
        try:
            library.config.load_kube_config(
                options.kubeconfig, options.context, settings, persist_config=False
            )
        except library.config.ConfigException as error:
            if options.kubeconfig or options.context or "KUBERNETES_SERVICE_HOST" not in os.environ:
                raise Refused(
                    f"No cluster is configured: {error} Name one in kubernetes.kubeconfig."
                ) from None
            library.config.load_incluster_config(settings)
        settings.retries = 0
        self._client, self._refusal = (
            library.client.ApiClient(settings),
            library.client.ApiException,
        )
        self._core = library.client.CoreV1Api(self._client)
        self._access = library.client.AuthorizationV1Api(self._client)

    def offers(self) -> list[Offer]:
        if self.settings.image:
            raise Refused(
                "A Pod cannot start containers. Name the jobs' image in kubernetes.image."
            )
        shape = replace(requested_shape(self.settings), has_containers=False)
        offer = Offer(
            machine_type="a Pod", shape=shape, disk_bytes=self.settings.disk_bytes, timing=_TIMING
        )
        try:
            lacking = [
                f"{verb} {kind}"
                for kind, verbs in _NEEDS
                for verb in verbs
                if not self._may(verb, kind)
            ]
            if lacking:
                raise Refused(
                    f"In the namespace {self._namespace}, the server may not: {', '.join(lacking)}."
                )
            self._core.create_namespaced_pod(
                self._namespace, self._pod("trial", offer), dry_run="All", **_CALL
            )
        except self._refusal as error:
            raise Refused(
                f"Kubernetes would not take this pool's Pods: {_message(error)}"
            ) from None
        return [offer]

    def launch(self, launch: Launch) -> str:
        """The Pod goes first and owns the Secret, so that the Secret cannot be left behind."""
        pod = self._pod(launch.id, launch.offer)
        name = pod["metadata"]["name"]
        try:
            made = self._core.create_namespaced_pod(self._namespace, pod, **_CALL)
        except self._refusal as error:
            if error.status in (400, 401, 403, 404, 422):
                raise LaunchRefused(
                    _message(error), is_shortage="exceeded quota" in _message(error)
                ) from None
            if error.status != 409:
                raise
            made = self._core.read_namespaced_pod(name, self._namespace, **_CALL)
        owner = {
            "apiVersion": "v1",
            "kind": "Pod",
            "name": name,
            "uid": json.loads(made.data)["metadata"]["uid"],
        }
        secret = {
            "metadata": {"name": name, "ownerReferences": [owner]},
            "stringData": {"ticket": launch.ticket()},
        }
        self._unless(409, self._core.create_namespaced_secret, self._namespace, secret)
        return str(name)

    def machines(self) -> list[Sighting]:
        found = self._core.list_namespaced_pod(
            self._namespace, label_selector=f"{_LABEL}={self.context.tag}", **_CALL
        )
        return list(map(_sighting, json.loads(found.data)["items"]))

    def terminate(self, provider_id: str) -> None:
        self._unless(404, self._core.delete_namespaced_secret, provider_id, self._namespace)
        self._unless(404, self._core.delete_namespaced_pod, provider_id, self._namespace)

    def output(self, provider_id: str) -> str | None:
        log = self._core.read_namespaced_pod_log(
            provider_id, self._namespace, container="worker", tail_lines=200, **_CALL
        )
        return bytes(log.data)[-OUTPUT_BYTES:].decode(errors="replace")

    def close(self) -> None:
        self._client.close()

    @property
    def _namespace(self) -> str:
        return self.options.namespace

    def _unless(self, harmless_status: int, call: Any, *arguments: object) -> None:
        try:
            call(*arguments, **_CALL).read()
        except self._refusal as error:
            if error.status != harmless_status:
                raise RuntimeError(_message(error)) from None

    def _may(self, verb: str, kind: str) -> bool:
        question = {
            "spec": {
                "resourceAttributes": {"namespace": self._namespace, "verb": verb, "resource": kind}
            }
        }
        answer = self._access.create_self_subject_access_review(question, **_CALL)
        return bool(json.loads(answer.data)["status"]["allowed"])

    def _pod(self, launch_id: str, offer: Offer) -> dict[str, Any]:
        options, shape, name = self.options, offer.shape, f"stoker-{launch_id}"
        amounts = {
            "cpu": shape.cpus,
            "memory": shape.memory_bytes,
            "ephemeral-storage": offer.disk_bytes,
            options.gpu_resource: shape.gpus,
        }
        ticket = {
            "name": JOIN_VARIABLE,
            "valueFrom": {"secretKeyRef": {"name": name, "key": "ticket"}},
        }
        worker = {
            "name": "worker",
            "image": options.image,
            "command": [options.python, "-c", PILOT],
            # A Pod that asks for no GPU may otherwise see them all.
            "env": [
                ticket,
                *([] if shape.gpus else [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}]),
            ],
            "resources": {"limits": {what: str(n) for what, n in amounts.items() if n}},
            "volumeMounts": [{"name": "shm", "mountPath": "/dev/shm"}],
        }
        spec = {
            "containers": [worker],
            "restartPolicy": "Never",
            "automountServiceAccountToken": False,
            "terminationGracePeriodSeconds": round(
                offer.timing.wind_down_s + offer.timing.shutdown_s
            ),
            "nodeSelector": options.node_selector,
            "tolerations": [
                *options.tolerations,
                *([{"key": options.gpu_resource, "operator": "Exists"}] if shape.gpus else []),
            ],
            "volumes": [{"name": "shm", "emptyDir": {"medium": "Memory"}}],
        }
        ours = {"metadata": {"name": name, "labels": {_LABEL: self.context.tag}}}
        return dict(
            merge(merge({"apiVersion": "v1", "kind": "Pod", "spec": spec}, options.template), ours)
        )


def merge(base: Any, extra: Any) -> Any:
    """Tables merge. Lists add up, but for items of the same name, which merge."""
    if isinstance(base, dict) and isinstance(extra, dict):
        return base | {key: merge(base.get(key), value) for key, value in extra.items()}
    if not (isinstance(base, list) and isinstance(extra, list)) or not all(
        isinstance(i, dict) for i in base + extra
    ):
        return extra
    named = {item["name"]: item for item in extra if "name" in item}
    merged = [merge(item, named.pop(item.get("name"), {})) for item in base]
    return merged + [item for item in extra if "name" not in item or item["name"] in named]


def _sighting(pod: dict[str, Any]) -> Sighting:
    name, status = pod["metadata"]["name"], pod.get("status", {})
    states: dict[str, Literal["pending", "ended"]] = {
        "Pending": "pending",
        "Succeeded": "ended",
        "Failed": "ended",
    }
    waits = [one["state"].get("waiting", {}) for one in status.get("containerStatuses", [])]
    unplaced = [one for one in status.get("conditions", []) if one["type"] == "PodScheduled"]
    notes = (one.get("message") for one in (status, *unplaced, *waits))
    return Sighting(
        launch_id=name.removeprefix("stoker-"),
        provider_id=name,
        state=states.get(status.get("phase", "Pending"), "running"),
        note=next(filter(None, notes), None),
        launched_at=datetime.fromisoformat(pod["metadata"]["creationTimestamp"]).timestamp(),
    )


def _message(error: Any) -> str:
    with suppress(ValueError, KeyError, TypeError):
        return str(json.loads(error.body)["message"])
    return f"{error.status} {error.reason}"
