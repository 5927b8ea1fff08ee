"""The engine with a pretend clock and obedient workers, for tests that need no processes."""

import itertools
import tempfile
import weakref

from stoker.engine import control, ordering, pausing, submitting, updating, workers
from stoker.engine.attempts import schedule
from stoker.engine.changes import StoredState
from stoker.engine.edits import NO_EDIT, Edit
from stoker.engine.state import State
from stoker.engine.waits import Explainer
from stoker.model.attempts import Outcome
from stoker.model.ids import Ids
from stoker.model.jobs import FINISHED
from stoker.model.machines import Gpu, Machine
from stoker.model.placements import StartStep
from stoker.model.queues import Queue
from stoker.model.ranges import as_ranges
from stoker.model.reasons import Code, Reason
from stoker.model.reports import AttemptReport, Phase
from stoker.model.specs import Environment, Request, Spec, Workspace
from stoker.model.units import GIB
from stoker.model.usage import Usage
from stoker.store.store import Store

_REQUEST_FIELDS = set(Request.__slots__) - {"time_limit_s"}
_DRAFT_FIELDS = {"queue", "priority", "held", "array", "key", "user"}
_keys = itertools.count()


def gpu(index, host="a", **fields):
    usual = {"model": "NVIDIA A100", "vram_total_bytes": 40 * GIB, "cuda_index": index}
    usual["vram_bookable_bytes"] = (usual | fields)["vram_total_bytes"] - GIB
    return Gpu(uuid=f"GPU-{host}{index}", index=index, **usual | fields)


def machine(gpus=2, host="a", **fields):
    cards = tuple(gpu(index, host) for index in range(gpus)) if isinstance(gpus, int) else gpus
    usual = {"boot_id": "first", "cpus": 8, "memory_bytes": 64 * GIB, "driver_version": "580"}
    return Machine(gpus=tuple(cards), **usual | fields)


def draft(**fields):
    def take(names):
        return {name: fields.pop(name) for name in names & fields.keys()}

    request, rest = Request(**{"gpus": 1} | take(_REQUEST_FIELDS)), take(_DRAFT_FIELDS)
    fields.setdefault("name", "job")
    fields |= {name: Ids.of(ids) for name, ids in take({"after", "after_any"}).items()}
    spec = Spec(command=("x",), request=request, workspace=Workspace(path="/"), **fields)
    usual = {"key": str(next(_keys)), "user": "ada", "environment": Environment()}
    if rest.get("array"):
        rest["array"] = as_ranges(rest["array"])
    return submitting.Draft(spec=spec, **usual | rest)


def recall_for(command, *arguments):
    """The query with which a route lends this command its finished jobs."""
    if command is submitting.submit:
        key, spec = arguments[0].key, arguments[0].spec
        return lambda reader: reader.jobs_for_submit(key, spec.after | spec.after_any)
    edit = next((one for one in arguments if isinstance(one, Edit)), NO_EDIT)
    if command in (control.retry, control.retry_failed):
        return lambda reader: reader.jobs_for_retry(arguments[0], edit.all_parents)
    if command is updating.update:
        return lambda reader: reader.records(Ids.of(arguments[0]) | edit.all_parents)
    if command.__module__ == control.__name__ or command in (pausing.pause, pausing.resume):
        return lambda reader: reader.records(arguments[0])
    if command.__module__ == ordering.__name__:
        return lambda reader: reader.records(one for one in arguments if isinstance(one, int))
    return None


def finished_jobs(store):
    """All that the store has, the newest first."""

    def read(reader):
        rows = reader.newest_finished(None, None, 2**53, 10**6)
        return reader.jobs(Ids(row.ids for row in rows))[::-1]

    return store.read(read)


class World:
    def __init__(self, *machines, reserve_after_s=None, store=None):
        snapshot = StoredState(queues=[Queue(id=1, name="default")])
        self.state = State(snapshot, 0.0, reserve_after_s)
        self.store = store or self._temporary_store()
        self.archive = {}  # the finished records, as the engine last had them
        for name, one in zip("abcdefgh", machines, strict=False):
            self.connect(name, one)

    def _temporary_store(self):
        folder = tempfile.TemporaryDirectory()
        store = Store(f"{folder.name}/stoker.db")
        weakref.finalize(self, lambda: (store.close(), folder.cleanup()))
        return store

    def connect(self, name, its_machine):
        self.do(workers.connect, name, its_machine, [])

    def do(self, command, *arguments):
        """One turn, as the server takes it."""
        if recall := recall_for(command, *arguments):
            self.store.check_files()
            self.state.recall(self.store.read(recall))
        try:
            return command(self.state, *arguments)
        finally:
            self.plan()
            changes = self.state.end_turn()
            for job in changes.jobs.values():
                self.archive.pop(job.id, None)
                if job.state in FINISHED:
                    self.archive[job.id] = job
            if changes:
                self.store.commit(changes)

    def plan(self):
        schedule(self.state)

    def pass_time(self, seconds):
        self.state.now += seconds
        self.do(lambda _: None)

    def submit(self, **fields):
        return self.do(submitting.submit, draft(**fields)).id

    def job(self, job_id):
        return self.state.jobs.get(job_id) or self.store.read(lambda r: r.jobs([job_id]))[0]

    def states(self, *job_ids):
        return [self.job(job_id).state.value for job_id in job_ids]

    def active(self):
        return sorted({job_id for worker in self.state.workers.values() for job_id in worker.jobs})

    def why(self, job_id):
        return Explainer(self.state).reason(self.job(job_id))

    def report(self, job_id, phase, rank=0, **fields):
        placement = self.job(job_id).live_attempt.placements[rank]
        report = AttemptReport(id=placement.id, phase=phase, **fields)
        its_machine = self.state.workers[placement.worker].machine
        self.do(workers.report, placement.worker, its_machine, [report])

    def take_steps(self, job_id, ranks=None, last=StartStep.RUN):
        """A gang's ranks do as they are told, as far as the others let them."""
        gang = self.job(job_id).attempt.gang
        for step in range(gang.step, last + 1):
            for rank in range(len(gang.nodes)) if ranks is None else ranks:
                if gang.step == step >= StartStep.PREPARE:
                    started = {"started_ago_s": 0, "pid": 7, "preparing": step < StartStep.RUN}
                    self.report(job_id, Phase.RUNNING, rank, step=StartStep.PREPARE, **started)
                elif gang.step == step:
                    self.report(job_id, Phase.STARTING, rank, step=step)

    def end(self, job_id, code=None, rank=0, **usage):
        outcome = Outcome(
            reason=Reason(code, "Ended.") if code else None, exit_code=int(bool(code))
        )
        self.report(
            job_id, Phase.ENDED, rank, started_ago_s=0, outcome=outcome, usage=Usage(**usage)
        )

    def fail(self, job_id):
        self.end(job_id, Code.EXIT_CODE)
