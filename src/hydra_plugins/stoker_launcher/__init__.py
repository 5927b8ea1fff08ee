"""Hydra looks for plugins only here, and imports them at each start, so this one stays light."""

from collections.abc import Sequence

from hydra.core.config_store import ConfigStore
from hydra.core.utils import JobReturn
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig

from stoker.api.options import Options


class StokerLauncher(Launcher):
    def __init__(self, **_options: object) -> None:
        """They are read from the config."""

    def setup(
        self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig
    ) -> None:
        self._sweep = hydra_context, task_function, config

    def launch(
        self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int
    ) -> Sequence[JobReturn]:
        from stoker.backends.hydra import launch

        return launch(*self._sweep, job_overrides, initial_job_idx)


# Not a dataclass, which a job without this package could not unpickle.
ConfigStore.instance().store(
    group="hydra/launcher",
    name="stoker",
    node={
        "_target_": f"{__name__}.StokerLauncher",
        **dict.fromkeys(Options.__annotations__),
        "env": {},
        "labels": {},
    },
)
