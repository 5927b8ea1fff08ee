"""For those who give `run` and `submit` what was meant for sbatch."""

import os

_FOR_SLURMS = {
    "-G N, or -G MODEL:N": "--gres --gpus-per-node --gpus-per-task",
    "--cpus": "-c --cpus-per-task --cpus-per-gpu",
    "--memory, for the whole job": "--mem-per-cpu --mem-per-gpu",
    "-q": "-p --partition --qos",
    "--time": "-t",
    "-J": "--job-name",
    "--array": "-a",
    "--after or --after-any": "-d --dependency",
    "--env": "--export",
    "--worker": "-w --nodelist",
    "--label": "-C --constraint",
    "--chdir": "-D",
    "--notify": "--mail-type --mail-user",
    "--priority": "--nice",
    "-N with torchrun": "-n --ntasks --ntasks-per-node",
}
_HEAD_BYTES = 4096


def for_flag(flag: str) -> str | None:
    own = next((own for own, theirs in _FOR_SLURMS.items() if flag in theirs.split()), None)
    return own and f"That is Slurm's. Use {own}, or `stoker sbatch` with Slurm's own flags."


def for_command(command: list[str]) -> str | None:
    """Its script is the first word, or follows a shell's name."""
    for word in (command[0].split() if len(command) == 1 else command)[:2]:
        if os.path.isfile(word) and os.access(word, os.R_OK):
            with open(word, "rb", 0) as file:
                if b"\n#SBATCH" in b"\n" + file.read(_HEAD_BYTES):
                    return f"Warning: the #SBATCH lines of {word} count only with `stoker sbatch`."
    return None
