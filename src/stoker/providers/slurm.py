"""Slurm, through its commands. Each machine is a batch job, in which many of ours run."""

import math
import os
import re
import shutil
import subprocess
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from stoker.errors import Refused
from stoker.model.pools import Offer, Sighting, Timing
from stoker.model.units import MIB, parse_time_limit
from stoker.providers.base import Launch, LaunchRefused, Options, Provider, requested_shape, tail_of

_TIMING = Timing(boot_s=15, wind_down_s=120, shutdown_s=10, lag_s=2, poll_s=2)
_ENDED = (
    "COMPLETED",
    "CANCELLED",
    "FAILED",
    "TIMEOUT",
    "NODE_FAIL",
    "PREEMPTED",
    "BOOT_FAIL",
    "DEADLINE",
    "OUT_OF_MEMORY",
)
# A batch job gets the environment of `sbatch`, and the server's may hold secrets.
_PASSED_ON = re.compile(
    r"PATH|HOME|USER|LOGNAME|LANG|TMPDIR|LD_LIBRARY_PATH|SLURM_CONF\w*|SBATCH_\w+"
)
_NO_ANSWER = re.compile(r"timed out|Unable to contact|Zero Bytes|communication", re.IGNORECASE)
_SHORTAGE = re.compile(r"Submit\w*Limit|job submit limit|temporarily", re.IGNORECASE)


class SlurmOptions(Options):
    partition: str | None = None
    account: str | None = None
    qos: str | None = None
    gres_type: str | None = None
    time: str | int = "4h"
    extra: tuple[str, ...] = ()  # more arguments for sbatch
    output_dir: str = "~/stoker-pools"  # which the server and the nodes share
    python: str = "python3"


class _Failed(RuntimeError):
    pass


class Slurm(Provider[SlurmOptions]):
    options_type = SlurmOptions
    has_spot = False
    shares_hosts = True

    def offers(self) -> list[Offer]:
        for program in ("sbatch", "squeue", "scancel"):
            if not shutil.which(program):
                raise Refused(
                    f"The server has no {program} on its PATH. Run it where Slurm's commands work."
                )
        lifetime_s = 60 * math.ceil(parse_time_limit(str(self.options.time)) / 60)
        if not lifetime_s:
            raise Refused("slurm.time must be a minute at least.")
        timing = replace(_TIMING, wind_down_s=min(_TIMING.wind_down_s, lifetime_s / 4))
        shape = replace(
            requested_shape(self.settings), cpus=math.ceil(requested_shape(self.settings).cpus)
        )
        offer = Offer(machine_type="a Slurm job", shape=shape, lifetime_s=lifetime_s, timing=timing)
        try:
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            _run("sbatch", "--test-only", *self._arguments(offer), script="#!/bin/sh\n")
        except (_Failed, OSError) as error:
            raise Refused(f"Slurm would not take this pool's jobs: {error}") from None
        return [offer]

    def launch(self, launch: Launch) -> str:
        for machine in self.machines():
            if machine.launch_id == launch.id:
                return machine.provider_id
        arguments = [
            *self._arguments(launch.offer),
            f"--job-name={self._prefix}{launch.id}",
            "--parsable",
        ]
        try:
            answer = _run(
                "sbatch", *arguments, script=f"#!/bin/sh\n{launch.shell(self.options.python)}"
            )
        except _Failed as error:
            if _NO_ANSWER.search(str(error)):
                raise
            raise LaunchRefused(
                str(error), is_shortage=bool(_SHORTAGE.search(str(error)))
            ) from None
        return answer.strip().partition(";")[0]

    def machines(self) -> list[Sighting]:
        """Slurm lists an ended job for some minutes. With no output file, it was tidied away.

        Without `--all`, it leaves out the jobs of hidden partitions.
        """
        found = []
        for line in _run(
            "squeue", "--me", "--all", "--noheader", "--states=all", "--format=%i|%T|%j|%r"
        ).splitlines():
            job, state, name, reason = line.split("|", 3)
            if not name.startswith(self._prefix):
                continue
            seen = Sighting(
                launch_id=name.removeprefix(self._prefix), provider_id=job, state="running"
            )
            if state == "PENDING":
                seen = replace(seen, state="pending", note=None if reason == "None" else reason)
            elif state in _ENDED:
                seen = replace(
                    seen, state="ended" if self._output(job).exists() else "gone", note=state
                )
            found.append(seen)
        return found

    def terminate(self, provider_id: str) -> None:
        _run("scancel", "--quiet", provider_id)
        with suppress(OSError):
            self._output(provider_id).unlink()

    def output(self, provider_id: str) -> str | None:
        return tail_of(self._output(provider_id))

    @property
    def _prefix(self) -> str:
        return f"stoker-{self.context.tag}-"

    @property
    def _folder(self) -> Path:
        return Path(self.options.output_dir).expanduser()

    def _output(self, job: str) -> Path:
        return self._folder / f"stoker-{job}.out"

    def _arguments(self, offer: Offer) -> list[str]:
        options, shape = self.options, offer.shape
        gres = (
            ":".join(filter(None, ("gpu", options.gres_type, str(shape.gpus))))
            if shape.gpus
            else None
        )
        chosen = {
            "partition": options.partition,
            "account": options.account,
            "qos": options.qos,
            "gres": gres,
        }
        return [
            *("--nodes=1", "--ntasks=1", "--no-requeue", "--chdir=/"),
            f"--cpus-per-task={shape.cpus:.0f}",
            f"--mem={shape.memory_bytes // MIB}M",
            f"--time={(offer.lifetime_s or 0) // 60:.0f}",
            f"--output={self._output('%j')}",
            # Slurm may send it a minute early, which would be all of a very short job.
            *(
                [f"--signal=B:TERM@{offer.timing.wind_down_s:.0f}"]
                if (offer.lifetime_s or 0) >= 180
                else []
            ),
            *(f"--{name}={value}" for name, value in chosen.items() if value),
            *options.extra,
        ]


def _run(*command: str, script: str = "") -> str:
    environment = {name: value for name, value in os.environ.items() if _PASSED_ON.fullmatch(name)}
    done = subprocess.run(
        command, input=script, env=environment, capture_output=True, text=True, timeout=60
    )
    if done.returncode:
        raise _Failed(
            " ".join(done.stderr.split()) or f"{command[0]} exited with {done.returncode}"
        )
    return done.stdout
