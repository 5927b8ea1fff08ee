import { useLayoutEffect, useRef } from "preact/hooks";
import { useRights, withParams } from "../api/client";
import { useQuery } from "../api/live";
import type { Job, JobPage, Queue } from "../api/types";
import { ago, count, figure, firstLine, jobName, runningTime } from "../format";
import {
  Badge,
  Card,
  Choice,
  Empty,
  Loaded,
  PAGE_SIZE,
  Pager,
  Table,
  usePageOffset,
} from "../parts/basics";
import { Field, openDialog } from "../parts/dialogs";
import { go, Link, pathTo, useRoute, useTitle } from "../router";
import { SubmitDialog } from "./SubmitDialog";

const TYPING_MS = 200;
const STATES = [
  ["", "All", []],
  ["running", "Running", ["starting", "running", "stopping"]],
  ["waiting", "Waiting", ["queued", "held"]],
  ["succeeded", "Succeeded", ["succeeded"]],
  ["failed", "Failed", ["failed"]],
  ["cancelled", "Cancelled", ["cancelled"]],
] as const;

export function Jobs() {
  useTitle("Jobs");
  const { text, queue, user, state } = useRoute().params;
  const states = [...(STATES.find(([name]) => name === state)?.[2] ?? [])];
  const filter = { text, queue, user, state: states, offset: usePageOffset(), limit: PAGE_SIZE };
  const query = useQuery<JobPage>(withParams("/jobs/search", { ...filter, brief: 1 }));
  return (
    <>
      <header class="heading">
        <h1>Jobs</h1>
        {useRights().maySubmit && (
          <button type="button" class="primary" onClick={() => openDialog(<SubmitDialog />)}>
            Submit a job
          </button>
        )}
      </header>
      <Filters />
      <Card
        title={query.data ? count(query.data.total, "job") : "Jobs"}
        tools={<Choice name="state" title="State" options={STATES} />}
      >
        <Loaded query={query}>
          {({ jobs, total }) => (
            <>
              {jobs.length > 0 && <JobList jobs={jobs} />}
              {!total && (text || queue || user || state) && (
                <Empty>
                  No job matches. <Link to="/jobs">Show all</Link>
                </Empty>
              )}
              {!total && !(text || queue || user || state) && (
                <Empty>
                  No jobs yet. Start one with <code>stoker run python train.py</code>.
                </Empty>
              )}
              <Pager total={total} />
            </>
          )}
        </Loaded>
      </Card>
    </>
  );
}

function Filters() {
  const { params } = useRoute();
  const queues = useQuery<Queue[]>("/queues", "commits", 10).data ?? [];
  const timer = useRef(0);
  const form = useRef<HTMLFormElement>(null);
  useLayoutEffect(() => {
    for (const field of form.current?.querySelectorAll("input") ?? []) {
      if (field !== document.activeElement) field.value = params[field.name] ?? "";
    }
  });
  useLayoutEffect(() => () => clearTimeout(timer.current), []);
  function filter(event: Event) {
    event.preventDefault();
    const fields = Object.fromEntries(new FormData(form.current ?? undefined)) as Record<
      string,
      string
    >;
    const apply = () => {
      const state = new URLSearchParams(location.search).get("state"); // It may have changed since.
      go(withParams("/jobs", { state, ...fields }), true);
    };
    clearTimeout(timer.current);
    if (event.target instanceof HTMLInputElement) timer.current = setTimeout(apply, TYPING_MS);
    else apply();
  }
  return (
    <form class="filters" ref={form} onInput={filter} onSubmit={filter}>
      <Field
        title="Search"
        name="text"
        type="search"
        placeholder="Name, command or id"
        maxLength={200}
      />
      <Field title="User" name="user" type="search" maxLength={100} />
      <label class="field">
        <span>Queue</span>
        <select name="queue" value={params.queue ?? ""}>
          <option value="">All</option>
          {queues.map(({ name }) => (
            <option key={name}>{name}</option>
          ))}
        </select>
      </label>
    </form>
  );
}

function JobList({ jobs }: { jobs: Job[] }) {
  return (
    <Table
      heads={[
        ">ID",
        "Name",
        "State",
        "~User",
        "~Queue",
        "~>GPUs",
        "~>GPU use",
        ">Time",
        "~>Submitted",
        "~Where or why",
      ]}
    >
      {jobs.map((job) => (
        <tr key={job.id}>
          <td class="right muted">{job.id}</td>
          <td class="name">
            <Link to={pathTo("jobs", job.id)}>{jobName(job)}</Link>
          </td>
          <td>
            <Badge state={job.state} />
          </td>
          <td class="wide" title={job.user}>
            {job.user}
          </td>
          <td class="wide" title={job.queue}>
            {job.queue}
          </td>
          <td class="right wide">{job.request.gpus}</td>
          <td class="right wide">{figure(job.usage.gpu_util_mean, "%")}</td>
          <td class="right">{runningTime(job)}</td>
          <td class="right wide">{ago(job.submitted_at)}</td>
          <td class="wide muted">{firstLine(job.reason?.message) || job.worker}</td>
        </tr>
      ))}
    </Table>
  );
}
