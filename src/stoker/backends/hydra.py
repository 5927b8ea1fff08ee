"""`hydra/launcher=stoker`. Hydra finds it through `hydra_plugins.stoker_launcher`."""

import functools
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from hydra.core.singleton import Singleton
from hydra.core.utils import JobReturn, JobStatus, configure_log, filter_overrides, setup_globals
from hydra.errors import CompactHydraException
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig, OmegaConf, open_dict

from stoker.api.client import default_client
from stoker.api.functions import submit_calls
from stoker.api.jobs import Job, Sweep
from stoker.api.options import to_fields
from stoker.backends import hydra_job
from stoker.errors import NotFound, StokerError
from stoker.model.words import count

_log = logging.getLogger("stoker")


def launch(
    context: HydraContext,
    function: TaskFunction,
    config: DictConfig,
    batch: Sequence[Sequence[str]],
    first: int,
) -> list[JobReturn]:
    setup_globals()
    configure_log(config.hydra.hydra_logging, config.hydra.verbose)
    logging.getLogger("httpx").setLevel(logging.WARNING)  # Hydra would show each request.
    runs = [_compose(context, config, overrides, n) for n, overrides in enumerate(batch, first)]
    run = functools.partial(hydra_job.run, function, context, Singleton.get_state())
    try:
        jobs = _submit(run, runs, config, _parameters(batch))
    except StokerError as error:
        raise CompactHydraException(f"stoker: {error}") from None  # It is shown with no traceback.
    try:
        for number, (job, overrides) in enumerate(zip(jobs, batch, strict=True), first):
            _log.info(f"\t#{number} : job {job.id} : {' '.join(filter_overrides(overrides))}")
        jobs.wait()
    except KeyboardInterrupt:
        cancelled = jobs.cancel()
        _log.info(f"Cancelled {count(len(cancelled), 'job')}.")
        _fetch([job for job in jobs if job.id not in cancelled], config)
        raise
    _fetch(jobs, config)
    return [_returned(job, run) for job, run in zip(jobs, runs, strict=True)]


def _submit(
    run: Callable[..., JobReturn],
    runs: Sequence[DictConfig],
    config: DictConfig,
    parameters: Sequence[Mapping[str, str]],
) -> Sweep:
    client = default_client()
    options: Any = OmegaConf.to_container(config.hydra.launcher, resolve=True)
    del options["_target_"]
    fields = {"name": config.hydra.job.name, **to_fields(options)}
    if (folder := _folder_to_keep(config)) and not client.connection.is_on_this_host:
        fields["keep"] = [*fields.get("keep", ()), folder]
    handles = submit_calls(client, run, [((one,), {}) for one in runs], fields, parameters)
    return Sweep([handle.id for handle in handles], client.connection)


def _fetch(jobs: Sequence[Job], config: DictConfig) -> None:
    if jobs and _folder_to_keep(config) and jobs[0].info()["workspace"]["kind"] != "path":
        for job in jobs:
            with suppress(NotFound):  # It never started.
                job.fetch(".")


def _compose(
    context: HydraContext, config: DictConfig, overrides: Sequence[str], number: int
) -> DictConfig:
    """Here and now, so that a file that is edited while the job waits does not change it."""
    run = context.config_loader.load_sweep_config(config, list(overrides))
    with open_dict(run):
        run.hydra.job.num = number
    return run


def _folder_to_keep(config: DictConfig) -> str | None:
    folder = os.path.normpath(config.hydra.sweep.dir)
    return None if os.path.isabs(folder) or folder.split("/")[0] in (".", "..") else folder


def _parameters(batch: Sequence[Sequence[str]]) -> list[Mapping[str, str]]:
    """For `stoker results`."""
    split = ([word.partition("=") for word in filter_overrides(words)] for words in batch)
    return [{key.lstrip("+"): value for key, _, value in parts} for parts in split]


def _returned(job: Job, run: DictConfig) -> JobReturn:
    try:
        returned: JobReturn = job.result()
    except Exception as error:  # noqa: BLE001 - the sweeper raises it, or goes on without the run
        returned = JobReturn(overrides=list(run.hydra.overrides.task), status=JobStatus.FAILED)
        returned.return_value = error
    return returned
