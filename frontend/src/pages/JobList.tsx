import { useState } from "preact/hooks";
import { useRights, withParams } from "../api/client";
import type { Found, Group, Job } from "../api/types";
import {
  ago,
  count,
  duration,
  figure,
  firstLine,
  gpusAsked,
  jobName,
  number,
  workers,
} from "../format";
import { Badge, Table, toneOf } from "../parts/basics";
import { ActionButton } from "../parts/toasts";
import { Link, pathTo, useRoute } from "../router";
import { confirmCancel, idsOf, report } from "./jobActions";

const STATES = [
  "succeeded",
  "failed",
  "cancelled",
  "stopping",
  "paused",
  "running",
  "starting",
  "held",
  "queued",
];
const HEADS = [
  ">ID",
  "Name",
  "State",
  "~User",
  "~Queue",
  "~>GPUs",
  "~>Mean use",
  ">Time",
  "~>Submitted",
  "~Where or why",
];

const keyOf = ({ job, group }: Found) => (group ? `all ${group.id}` : `${job.id}`);

/** A sweep that only partly matches cannot be ticked, since a change would reach all of it. */
const isWhole = ({ group, matches }: Found) => !group || matches === group.size;

export function JobList({ rows }: { rows: Found[] }) {
  const { mayChange } = useRights();
  const [ticked, setTicked] = useState<string[]>([]);
  const offered = rows.filter((row) => mayChange(row.job.user) && isWhole(row));
  const chosen = offered.filter((row) => ticked.includes(keyOf(row)));
  const tick = (row: Found) =>
    offered.includes(row) && (
      <input
        type="checkbox"
        aria-label={row.group ? `Select sweep ${row.group.id}` : `Select job ${row.job.id}`}
        checked={chosen.includes(row)}
        onChange={() => {
          const others = ticked.filter((key) => key !== keyOf(row));
          setTicked(chosen.includes(row) ? others : [...others, keyOf(row)]);
        }}
      />
    );
  return (
    <>
      {offered.length > 0 && (
        <div class="tools selection">
          <label class="flag">
            <input
              type="checkbox"
              checked={chosen.length === offered.length}
              onChange={() => setTicked(chosen.length < offered.length ? offered.map(keyOf) : [])}
            />{" "}
            Select all on this page
          </label>
          {chosen.length > 0 && <Changes rows={chosen} onCancelled={() => setTicked([])} />}
        </div>
      )}
      {rows.some((row) => mayChange(row.job.user) && !isWhole(row)) && (
        <p class="muted">
          A sweep of which only some jobs match has no box. Open it to select them.
        </p>
      )}
      <Table heads={HEADS}>
        {rows.map((row) => (
          <tr key={keyOf(row)}>
            <td class="right muted">
              <span class="tick">
                {tick(row)} {row.group?.id ?? row.job.id}
              </span>
            </td>
            {row.group ? <GroupCells {...row} group={row.group} /> : <JobCells job={row.job} />}
          </tr>
        ))}
      </Table>
    </>
  );
}

function Changes({ rows, onCancelled }: { rows: Found[]; onCancelled: () => void }) {
  const ids = rows.flatMap(({ job, group }) => (group ? idsOf(group) : job.id));
  const jobs = count(
    rows.reduce((sum, row) => sum + row.matches, 0),
    "job",
  );
  const waiting = { ids, only_waiting: true };
  return (
    <>
      <b>{jobs}</b>
      <ActionButton
        done={report("Held", "None of them is queued.")}
        send={["POST", "/jobs/hold", waiting]}
      >
        Hold
      </ActionButton>
      <ActionButton
        done={report("Released", "None of them is held.")}
        send={["POST", "/jobs/release", waiting]}
      >
        Release
      </ActionButton>
      <ActionButton
        done={report("Pausing", "None of them is running.")}
        send={["POST", "/jobs/pause", { ids, only_running: true }]}
      >
        Pause
      </ActionButton>
      <ActionButton
        done={report("Resuming", "None of them is paused.")}
        send={["POST", "/jobs/resume", { ids }]}
      >
        Resume
      </ActionButton>
      <ActionButton
        done={report("Retrying", "None of them has ended.")}
        send={["POST", "/jobs/retry", { ids, only_finished: true }]}
      >
        Retry
      </ActionButton>
      <button type="button" onClick={() => confirmCancel(jobs, ids, onCancelled)}>
        Cancel
      </button>
    </>
  );
}

function JobCells({ job }: { job: Job }) {
  const values = Object.entries(job.parameters ?? {}).map(([name, value]) =>
    name === "line" ? value : `${name}=${value}`,
  );
  return (
    <>
      <td class="name">
        <Link to={pathTo("jobs", job.id)}>{jobName(job)}</Link>
        {values.length > 0 && <p class="muted">{values.join(" ")}</p>}
      </td>
      <td>
        <Badge state={job.state} />
      </td>
      <Owner job={job} />
      <td class="right wide">{figure(job.usage.gpu_util_mean, "%")}</td>
      <td class="right">{duration(job.ran_s)}</td>
      <td class="right wide">{ago(job.submitted_at)}</td>
      <td class="wide muted">
        {firstLine(job.reason?.message) || workers(job)}
        {!job.reason && job.made_way.length > 0 && `, ahead of job ${job.made_way.join(", ")}`}
        {job.silent_s != null && !job.reason && (
          <span class="trouble">, silent for {duration(job.silent_s)}</span>
        )}
      </td>
    </>
  );
}

function GroupCells({ job, group, matches }: Found & { group: Group }) {
  const { text, state, queue } = useRoute().params;
  const isPart = matches < group.size;
  const to = withParams(pathTo("sweeps", group.id), isPart ? { text, state, queue } : {});
  return (
    <>
      <td class="name">
        <Link to={to}>{group.name}</Link>{" "}
        <span class="muted">
          {isPart && `${number(matches)} of `}
          {count(group.size, "job")}
        </span>
      </td>
      <td>
        <Progress group={group} />
      </td>
      <Owner job={job} />
      <td class="wide" />
      <td />
      <td class="right wide">{ago(group.submitted_at)}</td>
      <td class="wide muted">
        <Counts group={group} />
      </td>
    </>
  );
}

function Owner({ job }: { job: Job }) {
  return (
    <>
      <td class="wide" title={job.user}>
        {job.user}
      </td>
      <td class="wide" title={job.queue}>
        {job.queue}
      </td>
      <td class="right wide">{gpusAsked(job)}</td>
    </>
  );
}

export function endedOf({ states }: Group): number {
  return (states.succeeded ?? 0) + (states.failed ?? 0) + (states.cancelled ?? 0);
}

export function Progress({ group }: { group: Group }) {
  const { states, size } = group;
  return (
    <div class="progress">
      {number(endedOf(group))} of {number(size)} ended
      {states.failed && <span class="trouble narrow">, {number(states.failed)} failed</span>}
      <div class="bar" aria-hidden="true">
        {STATES.filter((state) => states[state] && state !== "queued").map((state) => (
          <i
            key={state}
            class={toneOf(state)}
            style={{ width: `${(100 * (states[state] ?? 0)) / size}%` }}
          />
        ))}
      </div>
    </div>
  );
}

export function Counts({ group: { states } }: { group: Group }) {
  return (
    <span class="badges">
      {STATES.filter((state) => states[state]).map((state) => (
        <Badge key={state} state={state} text={`${number(states[state] ?? 0)} ${state}`} />
      ))}
    </span>
  );
}
