"""`hydra/launcher=stoker`. Hydra finds it through `hydra_plugins.stoker_launcher`."""

import functools
import logging
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from hydra.core.singleton import Singleton
from hydra.core.utils import JobReturn, JobStatus, configure_log, filter_overrides, setup_globals
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig, OmegaConf, open_dict

from stoker.api.client import Client, default_client
from stoker.api.functions import submit_calls
from stoker.api.jobs import Job, Sweep
from stoker.api.options import to_fields
from stoker.backends import hydra_job
from stoker.errors import NotFound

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
    runs = [_compose(context, config, overrides, n) for n, overrides in enumerate(batch, first)]
    client, folder = default_client(), _folder_to_keep(config)
    handles = submit_calls(
        client,
        functools.partial(hydra_job.run, function, context, Singleton.get_state()),
        [((run,), {}) for run in runs],
        _fields(client, config, folder),
        _parameters(batch),
    )
    jobs = Sweep([handle.id for handle in handles], client.connection)
    try:
        for number, (job, overrides) in enumerate(zip(jobs, batch, strict=True), first):
            _log.info(f"\t#{number} : job {job.id} : {' '.join(filter_overrides(overrides))}")
        jobs.wait()
    except KeyboardInterrupt:
        jobs.cancel()
        raise
    for job in jobs if folder and _runs_in_a_copy(jobs[0]) else ():
        with suppress(NotFound):  # It never started.
            job.fetch(".")
    return [_returned(job, run) for job, run in zip(jobs, runs, strict=True)]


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


def _fields(client: Client, config: DictConfig, folder: str | None) -> dict[str, Any]:
    options: Any = OmegaConf.to_container(config.hydra.launcher, resolve=True)
    del options["_target_"]
    fields = {"name": config.hydra.job.name, **to_fields(options)}
    if folder and not client.connection.is_on_this_host:
        fields["keep"] = [*fields.get("keep", ()), folder]
    return fields


def _parameters(batch: Sequence[Sequence[str]]) -> list[Mapping[str, str]]:
    """For `stoker results`."""
    split = ([word.partition("=") for word in filter_overrides(words)] for words in batch)
    return [{key.lstrip("+"): value for key, _, value in parts} for parts in split]


def _runs_in_a_copy(job: Job) -> bool:
    return job.info()["workspace"]["kind"] != "path"


def _returned(job: Job, run: DictConfig) -> JobReturn:
    try:
        returned: JobReturn = job.result()
    except Exception as error:  # noqa: BLE001 - the sweeper raises it, or goes on without the run
        returned = JobReturn(overrides=list(run.hydra.overrides.task), status=JobStatus.FAILED)
        returned.return_value = error
    return returned
