"""A stand-in for the queries that tests/gpu makes of nvidia-smi."""

import argparse

import pynvml

parser = argparse.ArgumentParser()
for flag in ("--query-gpu", "--query-compute-apps", "--format", "--id"):
    parser.add_argument(flag)
args = parser.parse_args()
unit = "" if "nounits" in (args.format or "") else " MiB"
pynvml.nvmlInit()

for card in map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount())):
    memory = pynvml.nvmlDeviceGetMemoryInfo(card, pynvml.nvmlMemory_v2)
    figures = {
        "uuid": pynvml.nvmlDeviceGetUUID(card),
        "memory.total": f"{memory.total >> 20}{unit}",
        "memory.used": f"{memory.used >> 20}{unit}",
        "utilization.gpu": pynvml.nvmlDeviceGetUtilizationRates(card).gpu,
    }
    if args.id not in (None, figures["uuid"]):
        continue
    rows = [figures]
    if args.query_compute_apps:
        processes = pynvml.nvmlDeviceGetComputeRunningProcesses(card)
        rows = [{"pid": p.pid, "used_memory": f"{p.usedGpuMemory >> 20}{unit}"} for p in processes]
    names = (args.query_gpu or args.query_compute_apps or ",".join(figures)).split(",")
    for row in rows:
        print(*(row[name] for name in names), sep=", ")
