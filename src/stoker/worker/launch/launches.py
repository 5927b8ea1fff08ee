"""Turning an assignment into all that a supervisor needs."""

import math
import os
import random
import socket
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pwd import struct_passwd

from stoker.model.data import Mount
from stoker.model.pauses import PAUSABLE
from stoker.model.placements import PORTS, with_rank
from stoker.model.specs import ProcessSettings, Spec
from stoker.protocol.worker import Assignment
from stoker.settings import Settings
from stoker.staging.accounts import look_up
from stoker.staging.containers import mount
from stoker.staging.workspaces import work_folder
from stoker.supervisor.launching import StartFailed
from stoker.supervisor.spool import (
    MARKER,
    ContainerSpec,
    GitSource,
    Inheritance,
    Kept,
    Launch,
    OutputFile,
    Results,
    Spool,
    Staging,
    TerminalSpec,
    WarningSpec,
)
from stoker.worker.host import Host
from stoker.worker.launch import batches, calls, containers
from stoker.worker.launch.allocators import AllocatorLimit
from stoker.worker.launch.mounts import find_mounts
from stoker.worker.launch.nodes import may_use_accelerate, node_variables
from stoker.worker.launch.variables import job_environment, own_environment
from stoker.worker.options import Membership
from stoker.worker.storage import SLURM, STARTUP, Storage, hand_over


@dataclass(frozen=True, slots=True)
class LaunchMaker:
    party: str
    logs: str | None  # the server's folder, if it is ours too
    membership: Membership
    settings: Settings
    host: Host
    storage: Storage

    def make(
        self,
        assignment: Assignment,
        spool: Spool,
        others: Sequence[Launch],
        kept: Kept | None,
        interface: str | None = None,
    ) -> Launch:
        """Works out all that a supervisor needs.

        Raises `StartFailed` for a job that cannot run here.
        """
        spec, request = assignment.spec, assignment.spec.request
        account = look_up(assignment.user) if self.membership.run_as_submitter else None
        port = assignment.port or _free_port({other["port"] for other in others})
        base = assignment.environment.inherited or own_environment(account)
        devices = self.host.gpus.job_variables(assignment.gpu_uuids)
        call = spec.call and calls.furnish(self.storage, assignment.id, spec.call, account)
        extras = calls.variables_for(call, assignment.result_limit) if call else {}
        own_folder = call or self._own_folder(assignment, account)
        extras["STOKER_METRICS"] = metrics = f"{own_folder or spool.path}/metrics"
        extras |= node_variables(assignment, interface, base)
        slurm = self.storage.copy_of(SLURM) if spec.is_batch else None
        extras |= batches.variables_for(assignment) if slurm else {}
        startup = self.storage.copy_of(STARTUP) if may_use_accelerate(spec) else None
        allocators = self._allocators(assignment)
        mounts = find_mounts(spec, self.host.mount_paths)
        container = self._container(
            assignment, devices, extras, port, allocators, startup, [own_folder, slurm]
        )
        if container:
            container["arguments"] += [mount(*one) for one in mounts]
        staging = self._staging(assignment, account, container, kept, mounts)
        workspace = staging and staging["workspace"]
        folder = work_folder(workspace) if workspace else spec.workspace.path
        limited = replace(request, cpus=None, memory_bytes=None) if container else request
        process = None if container else assignment.environment.process
        cores = _allowed_cores(process)
        if container:  # The environment is then the engine's client's.
            variables, environment = container["variables"], {**base, MARKER: spool.path}
        else:
            variables = environment = job_environment(
                assignment,
                base | ({"PWD": folder} if workspace else {}),
                {**devices, **extras, MARKER: spool.path},
                port,
                allocators,
                startup,
            )
        command = calls.command_for(spec.call) if spec.call else list(spec.command)
        if slurm and own_folder:
            command = batches.command_for(assignment, slurm, own_folder)
        is_repeat = assignment.number > 1
        return Launch(
            command=command,
            folder=folder,
            umask=spec.workspace.umask,
            environment=environment,
            split_streams=spec.split_streams or bool(spec.error),
            time_limit_s=spec.time_limit_s,
            grace_s=spec.grace_s,
            memory_bytes=request.memory_bytes,
            cpus=request.cpus,
            cores=_least_used_cores(limited.cpus, cores, others) if limited.cpus else [],
            cgroup=self.host.forks.cgroups.child(
                self._name(assignment), bool(limited.memory_bytes), bool(limited.cpus)
            ),
            log_folder=os.path.join(
                self.logs, str(assignment.job_id), with_rank(assignment.number, assignment.rank)
            )
            if self.logs
            else spool.log,
            log_limit=self.settings.log_limit,
            gpu_uuids=list(assignment.gpu_uuids),
            gpu_indices=list(assignment.gpu_indices),
            port=port,
            vram_bytes=assignment.vram_bytes,
            vram_enforcement=allocators.describe(variables) if allocators else None,
            idle_limit_s=spec.idle_limit_s,
            staging=staging,
            is_call=bool(call),
            job_key=assignment.workspace_name,
            results=self._results(assignment, folder, workspace),
            secrets=[*assignment.secrets.values(), *(assignment.git_login or ())[1:]],
            inheritance=_inheritance(process, cores) if process else None,
            terminal=_terminal(spec),
            warning=_warning(spec),
            output_file=_file(spec.output, is_repeat or assignment.shares_output, account),
            error_file=_file(spec.error, is_repeat or assignment.shares_error, account),
            may_pause=spec.preempt in PAUSABLE,
            lends_when_idle=spec.on_idle == "pause",
            rank=assignment.rank if assignment.hosts else None,
            metrics=metrics,
            requeue_marker=slurm and f"{own_folder}/requeue",
        )

    def _own_folder(self, assignment: Assignment, account: struct_passwd | None) -> str | None:
        """For a job that cannot write in its spool, or has much to put there."""
        if account or assignment.spec.runtime.image or assignment.spec.is_batch:
            return hand_over(self.storage.call(assignment.id), account)
        return None

    def _name(self, assignment: Assignment) -> str:
        return f"stoker-{self.party}-{assignment.id}"

    def _allocators(self, assignment: Assignment) -> AllocatorLimit | None:
        """The limit to give the frameworks. None for whole cards."""
        pool = self.host.gpus
        sizes = [size for u in assignment.gpu_uuids if (size := pool.all[u].vram_total_bytes)]
        if not (assignment.vram_bytes and sizes):
            return None
        chosen = assignment.environment.chosen
        return AllocatorLimit(
            booked_bytes=assignment.vram_bytes,
            card_bytes=sizes,
            on_amd=pool.survey.kind is not None and pool.survey.kind.name == "amd",
            in_container=assignment.spec.runtime.image is not None,
            unset=frozenset(name for name, value in chosen.items() if value is None),
        )

    def _staging(
        self,
        assignment: Assignment,
        account: struct_passwd | None,
        container: ContainerSpec | None,
        kept: Kept | None,
        mounts: Sequence[Mount],
    ) -> Staging | None:
        source, setup, storage = assignment.spec.workspace, assignment.spec.setup, self.storage
        files = assignment.spec.output or assignment.spec.error
        inputs = range(len(assignment.spec.inputs))
        needs = account, container, setup, files, assignment.hosts, inputs, mounts
        if source.kind == "path" and not any(needs):
            return None
        workspace = storage.workspace(assignment.workspace_name)
        user, password = assignment.git_login or (None, None)
        return Staging(
            account=account.pw_name if account else None,
            workspace=None if source.kind == "path" else hand_over(workspace, account),
            snapshot=source.digest and str(storage.snapshot(source.digest)),
            snapshot_limit=assignment.snapshot_limit,
            git=GitSource(
                url=source.git_url, commit=source.git_commit, user=user, password=password
            )
            if source.git_url and source.git_commit
            else None,
            setup=setup,
            kept=kept,
            inputs=[str(storage.inputs(assignment.id) / str(number)) for number in inputs],
            links=[(one.path, one.place) for one in mounts if not one.place.startswith("/")],
            is_repeat=assignment.number > 1,
            rebuild=assignment.spec.rebuild,
            environments=hand_over(storage.environments(assignment.user), account) if setup else "",
            container=container,
        )

    def _container(
        self,
        assignment: Assignment,
        devices: Mapping[str, str],
        extras: dict[str, str],
        port: int,
        allocators: AllocatorLimit | None,
        startup: str | None,
        folders: Sequence[str | None],
    ) -> ContainerSpec | None:
        image, engine, pool = (
            assignment.spec.runtime.image,
            self.host.container_engine,
            self.host.gpus,
        )
        if image is None:
            return None
        if engine is None:
            raise StartFailed("its worker has neither Docker nor Podman", "machine")
        kind = pool.survey.kind.name if pool.survey.kind else None
        gpus = [pool.all[uuid] for uuid in assignment.gpu_uuids]
        return ContainerSpec(
            engine=engine,
            name=self._name(assignment),
            image=image,
            python_path=startup,
            arguments=[
                *containers.general_arguments(assignment.spec.request, self.settings),
                *containers.gpu_arguments(engine, kind, gpus),
                *map(mount, filter(None, [*folders, startup])),
                *self.settings.container_args,
            ],
            variables=job_environment(
                assignment,
                {},
                containers.inner_devices(kind, devices, len(gpus)) | extras,
                port,
                allocators,
            ),
        )

    def _results(
        self, assignment: Assignment, folder: str, workspace: str | None
    ) -> Results | None:
        written = workspace if self.membership.ephemeral else None
        if not (assignment.spec.keep or written) or (assignment.rank and not workspace):
            return None  # In place, a gang's ranks share one folder.
        return Results(
            account=assignment.user if self.membership.run_as_submitter else None,
            folder=folder,
            workspace=written,
            keep=list(assignment.spec.keep),
            limit=assignment.result_limit,
            is_repeat=assignment.number > 1,
            old=("omit" if assignment.rank else "mark") if assignment.hosts and workspace else None,
        )


def _terminal(spec: Spec) -> TerminalSpec | None:
    if not spec.pty:
        return None
    return TerminalSpec(size=list(spec.terminal_size), detached_limit_s=spec.detached_limit_s)


def _warning(spec: Spec) -> WarningSpec | None:
    if not spec.warning_signal:
        return None
    return WarningSpec(
        signal=spec.warning_signal, before_s=spec.warning_s, may_continue=bool(spec.continues)
    )


def _file(path: str | None, append: bool, account: struct_passwd | None) -> OutputFile | None:
    uid = account.pw_uid if account else None
    return OutputFile(path=path, append=append, uid=uid) if path else None


def _free_port(taken: set[int]) -> int:
    """Picks a port at random, so that other Stokers on the host are unlikely to pick the same."""
    for _ in range(100):
        port = random.choice(PORTS)
        if port not in taken and _can_bind(port):
            break
    return port


def _can_bind(port: int) -> bool:
    with socket.socket() as probe:
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return False
    return True


def _allowed_cores(process: ProcessSettings | None) -> set[int]:
    """The submit's, within the worker's. If it had none of those, all of the worker's."""
    own = os.sched_getaffinity(0)
    return own.intersection((process and process.cores) or ()) or own


def _inheritance(process: ProcessSettings, cores: set[int]) -> Inheritance:
    return Inheritance(
        niceness=process.niceness,
        policy=process.policy,
        cores=sorted(cores),
        limits=list(process.limits),
    )


def _least_used_cores(cpus: float, allowed: set[int], others: Sequence[Launch]) -> list[int]:
    uses = Counter(core for other in others for core in other["cores"])
    # Ties fall at random, or every daemon on the host would crowd onto core 0.
    cores = sorted(allowed, key=lambda core: (uses[core], random.random()))
    return sorted(cores[: math.ceil(cpus)])
