"""What the machine offers, and any trouble that keeps it from starting jobs."""

import logging
import os
import socket
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

from stoker.devices.bookings import LedgerFailed, user_name
from stoker.model.machines import Machine
from stoker.settings import Settings
from stoker.supervisor.processes import boot_id
from stoker.textfiles import write_atomically
from stoker.worker.deadline import Tenancy
from stoker.worker.launch import cgroups
from stoker.worker.launch.containers import find_engine
from stoker.worker.monitoring.gpus import GpuPool
from stoker.worker.monitoring.host_stats import Vitals
from stoker.worker.options import Membership, WorkerOptions

log = logging.getLogger(__name__)

_TROUBLE_PAUSE_S = 3.0


class Host:
    def __init__(
        self,
        party: str,
        folder: str,
        options: WorkerOptions,
        settings: Settings,
        membership: Membership,
        tenancy: Tenancy | None,
    ) -> None:
        self._tenancy = tenancy
        self._membership = membership
        self._spool_id = _spool_id(Path(folder, "spool-id"))
        self.container_engine = find_engine(settings.container_engine)
        folders = cgroups.own_cgroups()
        self.cgroups = (
            cgroups.find_parents(folders, our_pids=(os.getpid(), os.getppid()))
            if settings.enforcement == "auto"
            else cgroups.NO_CGROUPS
        )
        self.gpus = GpuPool(party, options, settings)
        self.vitals = Vitals(folder, shortest_s=settings.sample_interval)
        installed = psutil.virtual_memory().total
        usable = min(installed, cgroups.memory_ceiling(folders) or installed)
        self._memory_bytes = options.memory_bytes or usable
        self._cpus = options.cpus or len(os.sched_getaffinity(0))
        self._simulated = bool(options.simulate_gpus)
        self._boot_id = boot_id()
        self._trouble, self._trouble_until = "", 0.0

    def describe(self, ours: Collection[str]) -> Machine:
        with self.noting_trouble():
            self.gpus.catch_up_with_ledger()
        gpus, tenancy = self.gpus.describe(ours), self._tenancy
        trouble = self._trouble if time.monotonic() < self._trouble_until else None
        if tenancy and tenancy.most_gpus is not None and len(gpus) > tenancy.most_gpus:
            trouble = f"it sees {len(gpus)} GPUs, but was granted only {tenancy.most_gpus}"
        return Machine(
            boot_id=self._boot_id,
            cpus=self._cpus,
            memory_bytes=self._memory_bytes,
            gpus=gpus,
            kind=self.gpus.survey.kind,
            figures=self.vitals.figures,
            simulated=self._simulated,
            restriction=self.gpus.restriction,
            enforcement=self.cgroups.describe(),
            driver_version=self.gpus.survey.driver_version,
            driver_problem=self.gpus.survey.problem,
            problem=trouble,
            time_left_s=tenancy.time_left_s if tenancy else None,
            is_ending=bool(tenancy and tenancy.is_ending),
            queues=self._membership.queues,
            labels=self._membership.labels,
            container_engine=self.container_engine,
            host_name=socket.gethostname(),
            account=None if self._membership.run_as_submitter else user_name(os.geteuid()),
            spool_id=self._spool_id,
        )

    @contextmanager
    def noting_trouble(self) -> Iterator[None]:
        """A full disk is no fault of a job's. The jobs wait, and are told why."""
        try:
            yield
        except LedgerFailed as error:
            self.note_trouble(str(error))
        except OSError as error:
            self.note_trouble(f"it cannot prepare a job ({error})")

    def note_trouble(self, trouble: str) -> None:
        if trouble != self._trouble:
            log.warning("Starting no jobs for now: %s", trouble)
        self._trouble, self._trouble_until = trouble, time.monotonic() + _TROUBLE_PAUSE_S


def _spool_id(path: Path) -> str:
    if not path.exists():
        write_atomically(path, os.urandom(8).hex())
    return path.read_text()
