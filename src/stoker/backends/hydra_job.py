"""One run of a Hydra sweep, inside its job."""

import functools
import os

from hydra.core.singleton import Singleton
from hydra.core.utils import JobReturn, run_job, setup_globals
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig, open_dict, read_write


def run(
    function: TaskFunction, context: HydraContext, singletons: object, config: DictConfig
) -> JobReturn:
    Singleton.set_state(singletons)
    setup_globals()
    with read_write(config), open_dict(config):
        config.hydra.job.id = os.environ["STOKER_JOB_ID"]
        config.hydra.runtime.cwd = os.getcwd()  # It may be a copy of the submitter's folder.
    task = functools.partial(_call, function)
    returned = run_job(task, config, "hydra.sweep.dir", "hydra.sweep.subdir", context)
    _ = returned.return_value  # It raises what the run did, so that the job fails too.
    return returned


def _call(function: TaskFunction, config: DictConfig) -> object:
    try:
        return function(config)
    except SystemExit as leaving:
        if leaving.code:
            raise
        return None
