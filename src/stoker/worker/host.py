"""What the machine offers, and any trouble that keeps it from starting jobs."""

import logging
import os
import socket
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

from stoker.devices.bookings import BookingFailed, user_name
from stoker.interpreter import missing_installation
from stoker.logs.disks import is_full
from stoker.model.machines import Machine
from stoker.model.placements import Ability
from stoker.settings import Settings
from stoker.supervisor.processes import boot_id, start_ticks
from stoker.worker.deadline import Deadline
from stoker.worker.launch import cgroups
from stoker.worker.launch.containers import find_engine
from stoker.worker.launch.forks import ForkServer
from stoker.worker.link import identity
from stoker.worker.link.addresses import LOOPBACK, own_address
from stoker.worker.monitoring.gpus import GpuMonitor
from stoker.worker.monitoring.host_stats import HostStats
from stoker.worker.options import Membership, WorkerOptions

log = logging.getLogger(__name__)

_TROUBLE_PAUSE_S = 3.0
_KEPT_FREE_PART = 0.05


class Host:
    def __init__(
        self,
        party: str,
        folder: str,
        options: WorkerOptions,
        settings: Settings,
        membership: Membership,
        deadline: Deadline | None,
    ) -> None:
        self._deadline, self.folder = deadline, folder
        self._membership, self._sample_interval_s = membership, settings.sample_interval
        self._spool_id = identity.spool_id(Path(folder, "spool-id"))
        self._home, self._home_inode = os.path.realpath(folder), os.stat(folder).st_ino
        self._machine_id, self._init_started = identity.machine_id(), start_ticks(1)
        self.container_engine = find_engine(settings.container_engine)
        folders = cgroups.own_cgroups()
        self.forks = ForkServer(settings.enforcement == "auto", settings.warm_limit)
        self.gpus = GpuMonitor(party, options, settings)
        self.host_stats = HostStats(folder, shortest_s=settings.sample_interval)
        installed = psutil.virtual_memory().total
        self._cgroups = folders
        usable = min(installed, cgroups.memory_ceiling(folders) or installed)
        self._memory_bytes = options.memory_bytes or usable
        self._cpus = options.cpus or len(os.sched_getaffinity(0))
        self._simulated = bool(options.simulate_gpus)
        self._boot_id = boot_id()
        self._trouble, self._trouble_until = "", 0.0
        self._chosen_address, self._address = settings.address, LOOPBACK
        self.mount_paths = ("/",) if membership.personal else settings.mount_paths

    def note_link(self, own_end: object) -> None:
        """Call it with the socket's own address, on each connection to the server."""
        towards_server = own_end[0] if isinstance(own_end, tuple) else None
        self._address = own_address(self._chosen_address, towards_server)

    def describe(self, ours: Collection[str], may_pause: bool = False) -> Machine:
        with self.noting_trouble():
            self.gpus.catch_up_with_bookings()
        gpus, deadline = self.gpus.describe(ours), self._deadline
        if is_full(self.folder):
            self.note_trouble(f"the disk of {self.folder} is full")
        trouble = self._trouble if time.monotonic() < self._trouble_until else None
        if deadline and deadline.most_gpus is not None and len(gpus) > deadline.most_gpus:
            trouble = f"it sees {len(gpus)} GPUs, but was granted only {deadline.most_gpus}"
        return Machine(
            boot_id=self._boot_id,
            cpus=self._cpus,
            memory_bytes=self._memory_bytes,
            gpus=gpus,
            kind=self.gpus.survey.kind,
            figures=self.host_stats.figures,
            simulated=self._simulated,
            restriction=self.gpus.restriction,
            enforcement=self.forks.cgroups.describe(),
            jobs_end_at_logout=self.forks.jobs_end_at_logout or None,
            driver_version=self.gpus.survey.driver_version,
            driver_problem=self.gpus.survey.problem,
            problem=trouble,
            time_left_s=deadline.time_left_s if deadline else None,
            ends_by=deadline.heard_ends_by if deadline else None,
            abilities=tuple(Ability),
            is_ending=bool(deadline and deadline.is_ending),
            queues=self._membership.queues,
            labels=self._membership.labels,
            container_engine=self.container_engine,
            mount_paths=self.mount_paths,
            host_name=socket.gethostname(),
            address=self._address,
            account=None if self._membership.run_as_submitter else user_name(os.geteuid()),
            spool_id=self._spool_id,
            home=self._home,
            home_inode=self._home_inode,
            machine_id=self._machine_id,
            init_started=self._init_started,
            sample_interval_s=self._sample_interval_s,
            spare_bytes=self.spare_bytes() if may_pause else None,
        )

    def spare_bytes(self) -> int:
        """The memory that paused jobs' VRAM could take without anything running short."""
        memory = psutil.virtual_memory()
        available = min(memory.available, cgroups.memory_left(self._cgroups) or memory.available)
        return max(0, round(available - _KEPT_FREE_PART * memory.total))

    @contextmanager
    def noting_trouble(self) -> Iterator[None]:
        """Turns a failure such as a full disk into the worker's problem.

        Jobs wait, and are told why.
        """
        try:
            yield
        except BookingFailed as error:
            self.note_trouble(str(error))
        except OSError as error:
            cause = missing_installation() or str(error)
            self.note_trouble(f"it cannot prepare a job ({cause.rstrip('.')})")

    def note_trouble(self, trouble: str) -> None:
        if trouble != self._trouble:
            log.warning("Starting no jobs for now: %s", trouble)
        self._trouble, self._trouble_until = trouble, time.monotonic() + _TROUBLE_PAUSE_S
