"""Kubernetes, Docker and Podman, with the cgroupfs or the systemd driver. Each container is a job."""

from collections.abc import Mapping

from ...core.identity import PidStat
from .base import CONTAINER_GPUS, Scheduler, cgroup_pattern

# The first twelve digits are what `docker ps`, `podman ps` and `crictl ps` show.
_ID = r"(?P<job>[0-9a-f]{12})[0-9a-f]{52}"
_POD = r"pod(?P<pod>[0-9a-f_-]{32,36})"


class _Runtime(Scheduler):
    """What the container runtimes share."""

    containers = True
    gpu_variables = (CONTAINER_GPUS,)

    def is_own(self, stat: PidStat) -> bool:
        """`pause` only holds a pod's namespaces."""
        return stat.name == b"pause" or self.is_starting(stat)

    def is_starting(self, stat: PidStat) -> bool:
        """runc is in the container's cgroup, as root, before it becomes the container's user and program."""
        return stat.name.startswith(b"runc:[")

    def tags(self, parts: Mapping[str, str]) -> dict[str, str]:
        return {"pod": parts["pod"].replace("_", "-")} if "pod" in parts else {}


class Kubernetes(_Runtime):
    """A guaranteed pod has no level for its class of service."""

    name, title, id_prefix = "kubernetes", "Kubernetes", "k"
    cgroups = (
        cgroup_pattern(rf"kubepods(?:/burstable|/besteffort)?/{_POD}", f"(?:crio-)?{_ID}"),
        cgroup_pattern(rf"[^/]*kubepods[^/]*-{_POD}\.slice", rf"(?:docker|crio|cri-containerd)-{_ID}\.scope"),
    )


class Docker(_Runtime):
    """Run by root: a user owns the cgroups of rootless containers, and could forge them."""

    name, title, id_prefix = "docker", "Docker", "m"
    cgroups = (cgroup_pattern("docker", _ID), cgroup_pattern(r"[^/]+\.slice", rf"docker-{_ID}\.scope"))


class Podman(_Runtime):
    """Run by root, as for Docker."""

    name, title, id_prefix = "podman", "Podman", "n"
    cgroups = (
        cgroup_pattern("libpod_parent", f"libpod-{_ID}"),
        cgroup_pattern(r"[^/]+\.slice", rf"libpod-{_ID}\.scope"),
    )
