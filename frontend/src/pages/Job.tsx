import { request, useRights } from "../api/client";
import { useQuery } from "../api/live";
import type { JobDetail, Process } from "../api/types";
import * as format from "../format";
import { Log } from "../log/Log";
import { Badge, Card, Empty, Facts, Loaded, Prose, Table } from "../parts/basics";
import { Dialog, openDialog } from "../parts/dialogs";
import { ActionButton } from "../parts/toasts";
import { go, Link, pathTo, useRoute, useTitle } from "../router";
import { EditDialog } from "./EditDialog";
import { GpusNow, JobCharts } from "./JobGpus";
import { Nodes } from "./JobNodes";
import { JobCurves } from "./Results";
import { SubmitDialog } from "./SubmitDialog";

const MOST_PROCESSES = 30;
const WAYS = {
  never: null,
  pause: "may be paused for more urgent work",
  requeue: "may be requeued for more urgent work",
  any: "may be paused or requeued for more urgent work",
};

export function JobView({ id }: { id: string }) {
  useTitle(`Job ${id}`);
  const { maySee } = useRights();
  const isId = /^\d{1,15}$/.test(id);
  const query = useQuery<JobDetail>(isId ? `/jobs/${id}` : null);
  if (!isId) {
    return (
      <Empty>
        That is not a job’s number. Search in <Link to="/jobs">Jobs</Link>.
      </Empty>
    );
  }
  return (
    <Loaded query={query}>
      {(job) => (
        <div class="stack">
          <header class="heading">
            <h1>
              {format.jobName(job)} <span class="muted">job {job.id}</span>
            </h1>
            <Badge state={job.state} />
            <Tools job={job} />
          </header>
          <Summary job={job} />
          {job.attempts > 0 && <JobCurves job={job} />}
          {job.nodes.length > 0 && <Nodes job={job} />}
          {job.gpus_now.length > 0 && <GpusNow job={job} />}
          {job.history.some((attempt) => attempt.started_at) && <JobCharts job={job} />}
          {maySee(job.user) ? (
            <Log key={job.id} job={job} />
          ) : (
            <Empty>Only {job.user} and administrators can read its log.</Empty>
          )}
          {job.state === "running" && maySee(job.user) && <Processes job={job} />}
          {job.history.length > 0 && <Attempts job={job} />}
          {job.events.some(({ text }) => text !== job.state) && <Events job={job} />}
        </div>
      )}
    </Loaded>
  );
}

function Tools({ job }: { job: JobDetail }) {
  const { here } = useRoute();
  if (!useRights().mayChange(job.user)) return null;
  const ids = { ids: [job.id] };
  const button = (text: string, onClick: () => unknown) => (
    <button type="button" onClick={onClick}>
      {text}
    </button>
  );
  const change = (text: string, verb: string, done: string) => {
    const onDone = () => {
      if (verb === "retry") go(here({ attempt: null }), true); // The log follows the new one.
      return `${done} job ${job.id}.`;
    };
    return (
      <ActionButton done={onDone} send={["POST", `/jobs/${verb}`, ids]}>
        {text}
      </ActionButton>
    );
  };
  const confirmation = (
    <Dialog
      title={`Cancel job ${job.id}?`}
      verb="Cancel job"
      onSubmit={() => request("POST", "/jobs/cancel", ids)}
    >
      <p>If it runs, it has {format.duration(job.request.grace_s)} to save its work.</p>
    </Dialog>
  );
  return (
    <div class="tools">
      {job.state === "queued" && change("Hold", "hold", "Held")}
      {job.state === "held" && change("Release", "release", "Released")}
      {job.state === "running" &&
        !job.pause &&
        !job.nodes.length &&
        change("Pause", "pause", "Pausing")}
      {job.state === "paused" && !job.pause?.wants_back && change("Resume", "resume", "Resuming")}
      {button(job.ended_at ? "Edit and retry" : "Edit", () => openDialog(<EditDialog job={job} />))}
      {job.ended_at
        ? change("Retry", "retry", "Retrying")
        : button("Cancel", () => openDialog(confirmation))}
      {button("Submit a copy", () => openDialog(<SubmitDialog copyOf={job} />))}
    </div>
  );
}

function inWords(job: JobDetail): string {
  if (job.reason) return job.reason.message;
  if (job.state === "succeeded") return `Succeeded after ${format.duration(job.ran_s)}.`;
  if (job.pause?.step === "pausing") return "Is being paused.";
  if (job.state === "running") return `Has been running for ${format.duration(job.ran_s)}.`;
  return `Is ${job.state} on ${format.workers(job)}.`;
}

function Summary({ job }: { job: JobDetail }) {
  const { request: asked, workspace, usage } = job;
  const scope = [job.attempts > 1 && "this attempt", usage.shared_cards && "whole card, shared"];
  const whole = scope.some(Boolean) ? ` (${scope.filter(Boolean).join("; ")})` : "";
  const percent = (value: number | null) => value != null && format.figure(value, "%");
  const nodes = (asked.nodes ?? 1) > 1 ? `${asked.nodes} nodes, each with ` : "";
  const asks = [
    nodes + format.count(asked.gpus, asked.gpu_model ? `${asked.gpu_model} GPU` : "GPU"),
    asked.min_vram_bytes && `cards of at least ${format.size(asked.min_vram_bytes)}`,
    asked.vram_bytes && `${format.size(asked.vram_bytes)} of VRAM on each`,
    asked.cpus && format.count(asked.cpus, "CPU"),
    asked.memory_bytes && `${format.size(asked.memory_bytes)} of memory`,
    asked.worker && `the worker ${asked.worker}`,
    asked.time_limit_s && `up to ${format.duration(asked.time_limit_s)}`,
    asked.warning_signal &&
      `SIG${asked.warning_signal} ${format.duration(asked.warning_s)} before its limit`,
    asked.continues && `up to ${format.count(asked.continues, "continuation")}`,
    asked.preempt && WAYS[asked.preempt],
    asked.on_idle === "pause" && `lent once idle for ${format.duration(asked.idle_limit_s)}`,
    asked.begin_at && `not before ${format.moment(new Date(asked.begin_at * 1000).toISOString())}`,
  ];
  const code = {
    path: job.folder,
    snapshot: `a snapshot of ${job.folder}`,
    git: `${workspace.git_url} at ${workspace.git_commit}`,
  };
  return (
    <section class="card" aria-label="Summary">
      <p class="reason">{inWords(job)}</p>
      {job.silent_s != null && !job.reason && (
        <p class="notice bad">
          {job.nodes.length ? "One of its workers" : "Its worker"} has been silent for{" "}
          {format.duration(job.silent_s)}.
        </p>
      )}
      {job.pause_refusal && job.state === "running" && (
        <p class="notice warn">
          It was not paused: <Prose text={job.pause_refusal} />.
        </p>
      )}
      {job.advice.map((advice) => (
        <p class="notice warn" key={advice}>
          <b>Advice:</b> <Prose text={advice} />.
        </p>
      ))}
      <Facts
        rows={[
          ["User", job.user],
          [
            "Queue",
            <Link key="" to={pathTo("queues", job.queue)}>
              {job.queue}
            </Link>,
          ],
          [
            "Part of",
            job.array_id && (job.array_size ?? 0) > 1 && (
              <Link key="" to={pathTo("sweeps", job.array_id)}>
                a sweep of {format.count(job.array_size ?? 0, "job")}
              </Link>
            ),
          ],
          ["Priority", job.priority],
          ["Asks for", asks.filter(Boolean).join(", ")],
          [
            "Worker",
            job.worker && !job.nodes.length && (
              <Link to={pathTo("workers", job.worker)}>{job.worker}</Link>
            ),
          ],
          ["Gave way to", job.gave_way_to && <JobLinks ids={[job.gave_way_to]} />],
          [
            job.borrowed_from ? "Borrows the GPU of" : "Went ahead of",
            job.made_way.length > 0 && <JobLinks ids={job.made_way} />,
          ],
          ["Pauses, in all", job.paused_s > 0 && format.duration(job.paused_s)],
          ["Submitted", format.moment(job.submitted_at)],
          ["Last iteration", job.progress && format.progress(job)],
          ["GPU use so far", !job.ended_at && job.report],
          ["GPU use", job.ended_at && job.report],
          [`Mean SM activity${whole}`, percent(usage.sm_activity_mean)],
          [`Mean tensor activity${whole}`, percent(usage.tensor_activity_mean)],
          [`Energy${whole}`, usage.energy_j != null && format.energy(usage.energy_j)],
          ["Cost", job.cost != null && `$${job.cost.toFixed(2)}`],
          ["Code", code[workspace.kind]],
          ["Image", asked.image],
          ["Output", asked.output],
          ["Errors", asked.error],
          ["Project", asked.project],
          ["Reservation", asked.reservation],
          ["Inputs", asked.inputs.join(", ")],
          ["Mounts", asked.mounts.join(", ")],
          ["Terminal", asked.pty && !job.ended_at && <code key="">stoker attach {job.id}</code>],
        ]}
      />
      <pre class="command">{format.commandLine(job.command)}</pre>
    </section>
  );
}

function JobLinks({ ids }: { ids: number[] }) {
  return (
    <span class="badges">
      {ids.map((id) => (
        <Link key={id} to={pathTo("jobs", id)}>
          job {id}
        </Link>
      ))}
    </span>
  );
}

function Processes({ job }: { job: JobDetail }) {
  const processes = useQuery<Process[]>(`/jobs/${job.id}/processes`, "time", 5).data;
  if (!processes?.length) return null;
  return (
    <Card title={job.nodes.length ? "Processes of rank 0" : "Processes"}>
      <Table heads={[">PID", "~State", ">CPU time", "~>Memory", "~Ports", "Command"]}>
        {processes.slice(0, MOST_PROCESSES).map((one) => (
          <tr key={one.pid}>
            <td class="right">{one.pid}</td>
            <td class="wide">{one.state}</td>
            <td class="right">{format.duration(one.cpu_seconds)}</td>
            <td class="right wide">{format.size(one.memory_bytes)}</td>
            <td class="wide">{one.ports.join(", ")}</td>
            <td class="name">{one.command.join(" ")}</td>
          </tr>
        ))}
      </Table>
      {processes.length > MOST_PROCESSES && (
        <p class="muted">And {format.count(processes.length - MOST_PROCESSES, "other")}.</p>
      )}
    </Card>
  );
}

function Events({ job }: { job: JobDetail }) {
  return (
    <Card title="Events">
      <Table heads={["When", "What"]}>
        {job.events.map(({ at, text }) => (
          <tr key={`${at} ${text}`}>
            <td>{format.moment(at)}</td>
            <td class="name">{text}</td>
          </tr>
        ))}
      </Table>
    </Card>
  );
}

function Attempts({ job }: { job: JobDetail }) {
  const { here } = useRoute();
  return (
    <Card title="Attempts">
      <Table
        heads={[
          ">No.",
          "Worker",
          "~GPUs",
          "~Started",
          ">Time",
          "~>Mean GPU use",
          "~>Peak VRAM",
          "Result",
        ]}
      >
        {job.history.map((run) => (
          <tr key={run.number}>
            <td class="right">
              <Link to={here({ attempt: run.number })}>{run.number}</Link>
            </td>
            <td>{format.workers(run)}</td>
            <td class="wide">
              {run.placements.length > 1 ? `${run.gpus.length} on each` : run.gpus.join(", ")}
            </td>
            <td class="wide">{format.moment(run.started_at)}</td>
            <td class="right">{format.duration(run.ran_s)}</td>
            <td class="right wide">{format.figure(run.usage.gpu_util_mean, "%")}</td>
            <td class="right wide">{format.size(run.usage.vram_peak_bytes)}</td>
            <td>
              {format.firstLine(run.reason?.message) ||
                (run.ended_at ? "Succeeded." : "Under way.")}
            </td>
          </tr>
        ))}
      </Table>
    </Card>
  );
}
