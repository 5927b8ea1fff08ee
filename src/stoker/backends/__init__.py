"""Back ends for Hydra, submitit and joblib. A module that ends in `_job` runs inside the jobs."""


def register_joblib() -> None:
    """Lets `joblib.parallel_config(backend="stoker")` run its calls as jobs."""
    from joblib import register_parallel_backend

    from stoker.backends.joblib import StokerBackend

    register_parallel_backend("stoker", StokerBackend)
