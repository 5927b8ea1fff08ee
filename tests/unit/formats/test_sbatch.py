"""What a Slurm script's header comes to."""

import json

import pytest

from stoker.errors import Refused
from stoker.sbatch.flags import combined, read_flags, read_header
from stoker.sbatch.options import options_for

GIB = 1 << 30


def request(header, given="", notes=None):
    lines = "".join(f"#SBATCH {line}\n" for line in header.split(";") if line)
    flags, _ = read_header(f"#!/bin/bash\n\n# a remark\n{lines}true\n", "job.sh")
    flags = combined(flags, read_flags(given.split())[0])
    return options_for(flags, "", "job.sh", (notes if notes is not None else []).append)


@pytest.mark.parametrize(
    ("header", "wanted"),
    [
        ("", {"gpus": 0, "name": "job.sh", "output": "slurm-%j.out", "cpus": None}),
        ("--gres=gpu", {"gpus": 1}),
        ("--gres gpu:4 # four", {"gpus": 4}),
        ("--gres=gpu:a100", {"gpus": 1, "gpu_model": "a100"}),
        ("--gres=gpu:a100:2;-N 3", {"gpus": 2, "gpu_model": "a100", "nodes": 3}),
        ("-G h100:8 --nodes=2-4", {"gpus": 4, "gpu_model": "h100", "nodes": 2}),
        ("--gpus-per-node=8;--gpus=16;-N2", {"gpus": 8}),
        ("--gpus-per-task=1 --ntasks-per-node=4 -c 6 -N 2", {"gpus": 4, "cpus": 24}),
        ("-n 8 --tasks-per-node 4", {"nodes": 2}),
        ("-G2 --cpus-per-gpu=5 --mem-per-gpu=8GB", {"cpus": 10, "memory_bytes": 16 * GIB}),
        ("-c4 --mem-per-cpu=1024", {"memory_bytes": 4 * GIB}),
        ("--mem=0 --time=UNLIMITED", {"memory_bytes": None, "time_limit_s": None}),
        ("-t 90", {"time_limit_s": 5400}),
        ("--time=1-02:03:04", {"time_limit_s": 93784}),
        ("--job='a b' --part=gpu --nice", {"name": "a b", "queue": "gpu", "priority": -100}),
        ("-a 1,4-6%2", {"array_limit": 2, "output": "slurm-%A_%a.out"}),
        ("-d afterok:3:5,afterany:7", {"after": [3, 5], "after_any": [7]}),
        ("-o %x-%J.%N.log -e e%3a", {"output": "%x-%j.node0.log", "error": "e%a"}),
        ("-o log -e log", {"output": "log", "error": None}),
        ("--signal=B:SIGUSR1@90", {"warning_signal": "USR1", "warning_s": 90}),
        ("--signal=10", {"warning_signal": "USR1", "warning_s": 60}),
        ("--begin=now+2hours", {"begin_in_s": 7200}),
        ("--begin=now+90", {"begin_in_s": 90}),
        ("--continue=3 --requeue", {"continues": 3, "on_lost": "requeue"}),
    ],
)
def test_each_spelling(header, wanted):
    options = request(header)
    assert {name: options.get(name) for name in wanted} == wanted


def test_flags_beat_the_header_in_any_spelling():
    options = request("--gres=gpu:4;--mem-per-cpu=1G;-t 5", "-G1 --mem=3G")
    assert (options["gpus"], options["memory_bytes"], options["time_limit_s"]) == (1, 3 * GIB, 300)


@pytest.mark.parametrize(
    ("header", "words"),
    [
        ("--gres=gpu:1,lscratch:10", "only one kind of GPU"),
        ("--gres=mps:50", "--vram"),
        ("-G3 -N2", "3 cannot go on 2"),
        ("--gres=gpu:2 -G4", "both 2 and 4"),
        ("-d afternotok:3", "no counterpart"),
        ("-d afterok:3?afterok:4", "no counterpart"),
        ("-d singleton", "no counterpart"),
        ("-p a,b", "only one queue"),
        ("--container-image=x", "something else"),
        ("-N1;hetjob", "Line 5 of job.sh.*hetjob"),
        ("--gpu=1", "Line 4 of job.sh: Ambiguous"),
        ("--colour=red", "no flag --colour"),
        ("-J 'open", "Line 4"),
        ("--mem=$MEM", "not a size"),
        ("-N <nodes>", "--nodes: '<nodes>' is not a whole number"),
    ],
)
def test_what_would_change_the_meaning_is_refused(header, words):
    with pytest.raises(Refused, match=words):
        request(header)


def test_what_is_left_out_is_named():
    request("-A lab --exclusive;--mail-type=END", notes=(notes := []))
    assert notes[0].endswith("left out: --account, --exclusive, --mail-type.")


def test_lines_after_a_command_or_commented_out_do_not_count():
    assert read_header("#!/bin/sh\n##SBATCH -N2\n# SBATCH -N3\nls\n#SBATCH -N4", "x") == ({}, [5])


def test_a_scripts_own_arguments_are_not_flags():
    assert read_flags(["-H", "a.sh", "-N2", "--nice"]) == ({"hold": ""}, ["a.sh", "-N2", "--nice"])


def test_export(monkeypatch):
    monkeypatch.setenv("MINE", "1")
    assert "MINE" not in request("--export=ALL,A=b")["env"]
    variables = request("--export=NONE;-a 2-8:3")["env"]
    assert (variables["MINE"], "PATH" in variables) == (None, False)
    told = json.loads(variables["STOKER_SBATCH"])["variables"]
    assert [told[f"SLURM_ARRAY_TASK_{end}"] for end in ("MIN", "MAX", "COUNT")] == ["2", "8", "3"]
