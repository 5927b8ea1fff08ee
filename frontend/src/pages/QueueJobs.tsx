import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { useRights, withParams } from "../api/client";
import { useQuery } from "../api/live";
import type { Job, JobPage, Moved, Queue } from "../api/types";
import { count, firstLine, jobName } from "../format";
import { Badge, Empty, Loaded, PAGE_SIZE, Pager, usePageOffset } from "../parts/basics";
import { type MenuItem, openMenu } from "../parts/Menu";
import { act, tell } from "../parts/toasts";
import { Link, pathTo } from "../router";
import { confirmCancel } from "./jobActions";

type Place = Partial<{ top: true; bottom: true; before: number; after: number; queue: string }>;

function move(job: Job, place: Place) {
  const done = ({ position, queue, priority, former_priority }: Moved) =>
    `Job ${job.id} is number ${position} in ${queue}.` +
    (priority === former_priority
      ? ""
      : ` Its priority went from ${former_priority} to ${priority}, within which fair share decides.`);
  return act(done, "POST", `/jobs/${job.id}/move`, place);
}

function menuOf(job: Job, all: Queue[]): MenuItem[] {
  const ids = { ids: [job.id] };
  const others = all.filter(({ name }) => name !== job.queue);
  return [
    ["Move to top", () => move(job, { top: true })],
    ["Move to bottom", () => move(job, { bottom: true })],
    ...others.map(({ name }): MenuItem => [`Move to ${name}`, () => move(job, { queue: name })]),
    ["Cancel", () => confirmCancel(`job ${job.id}`, [job.id])],
    job.state === "held"
      ? ["Release", () => act(`Released job ${job.id}.`, "POST", "/jobs/release", ids)]
      : [
          "Hold",
          () => act(`Job ${job.id} is held until it is released.`, "POST", "/jobs/hold", ids),
        ],
  ];
}

export function QueueJobs({ queue, all }: { queue: Queue; all: Queue[] }) {
  const offset = usePageOffset();
  // One more than is shown, so that a job can be put at the end of the page.
  const path = withParams("/jobs/waiting", {
    queue: queue.name,
    offset,
    limit: PAGE_SIZE + 1,
    brief: 1,
  });
  return (
    <Loaded query={useQuery<JobPage>(path)}>
      {({ jobs, total }) => (
        <>
          {jobs.length > 0 && <Line jobs={jobs} all={all} offset={offset} />}
          {!total && (
            <Empty>
              No job waits here. Submit one from <Link to="/jobs">Jobs</Link>.
            </Empty>
          )}
          <Pager total={total} />
        </>
      )}
    </Loaded>
  );
}

function Line({ jobs, all, offset }: { jobs: Job[]; all: Queue[]; offset: number }) {
  const { mayChange, isAdmin } = useRights();
  const list = useRef<HTMLOListElement>(null);
  const [drag, setDrag] = useState<{ job: Job; slot: number } | null>(null);
  // A row loses the focus when it is moved in the page.
  const focused = document.activeElement as HTMLElement | null;
  useLayoutEffect(() => {
    if (document.activeElement === document.body && list.current?.contains(focused)) {
      focused?.focus();
    }
  });

  /** Within a priority, fair share orders the users, so a job passes only its owner's others. */
  const mayPass = (job: Job, other: Job) =>
    other !== job && (other.user === job.user || (isAdmin && other.priority !== job.priority));
  /** It goes as far towards the slot as it may. */
  const putAt = (job: Job, slot: number) => {
    const index = jobs.indexOf(job);
    const above = jobs.slice(slot, index).find((other) => mayPass(job, other));
    const below = jobs.slice(index, slot).findLast((other) => mayPass(job, other));
    if (above || below) return move(job, { before: above?.id, after: below?.id });
    const way = isAdmin && slot < index ? " “Move to top” raises its priority." : "";
    tell(`Job ${job.id} stays: fair share decides whose job goes first.${way}`);
  };
  const slotAt = (y: number) => {
    const boxes = [...(list.current?.children ?? [])].map((row) => row.getBoundingClientRect());
    return boxes.filter((box) => box.top + box.height / 2 < y).length;
  };
  const gripOf = (job: Job, index: number) => ({
    onPointerDown(event: PointerEvent) {
      if (event.button !== 0) return;
      (event.target as HTMLElement).setPointerCapture(event.pointerId);
      setDrag({ job, slot: index });
    },
    onPointerMove: (event: PointerEvent) => drag && setDrag({ job, slot: slotAt(event.clientY) }),
    onPointerUp(event: PointerEvent) {
      const slot = slotAt(event.clientY);
      if (drag && slot !== index && slot !== index + 1) putAt(job, slot);
      setDrag(null);
    },
    onPointerCancel: () => setDrag(null),
    onKeyDown(event: KeyboardEvent) {
      const step = { ArrowUp: -1, ArrowDown: 1 }[event.key];
      const beyond = step === 1 ? jobs.slice(index + 1) : jobs.slice(0, index).reverse();
      const neighbour = step && (beyond.find((other) => mayPass(job, other)) ?? beyond[0]);
      if (event.key === "Escape") setDrag(null);
      if (step) event.preventDefault();
      if (step === -1 && !neighbour && offset) {
        tell(`Job ${job.id} can go no higher on this page. Its menu can move it to the top.`);
      }
      if (!neighbour) return;
      putAt(job, jobs.indexOf(neighbour) + Math.max(step, 0));
    },
  });

  const isEstimate = new Set(jobs.map(({ user }) => user)).size > 1;
  const shown = jobs.slice(0, PAGE_SIZE);
  return (
    <>
      {isEstimate && (
        <p class="muted">
          This order is an estimate. Users take turns by fair share, which depends on how long their
          jobs run. A move changes the order of one user’s jobs.
        </p>
      )}
      <ol class={`line ${drag?.slot === shown.length ? "drop-last" : ""}`} ref={list}>
        {shown.map((job, index) => (
          <li
            key={job.id}
            data-job={job.id}
            class={`${drag?.job.id === job.id ? "dragged" : ""} ${drag?.slot === index ? "drop" : ""}`}
            onContextMenu={(event) => mayChange(job.user) && openMenu(event, menuOf(job, all))}
          >
            {mayChange(job.user) ? (
              <button
                type="button"
                class="plain grip"
                aria-label={`Reorder job ${job.id}: drag, or press up or down`}
                {...gripOf(job, index)}
              >
                ⠿
              </button>
            ) : (
              <span />
            )}
            <span class="muted">{`${isEstimate ? "~" : ""}${offset + index + 1}`}</span>
            <div>
              <Link to={pathTo("jobs", job.id)}>{jobName(job)}</Link>{" "}
              <span class="muted">
                {job.user} · {count(job.request.gpus * (job.request.nodes ?? 1), "GPU")}
                {job.priority !== 0 && ` · priority ${job.priority}`}
              </span>{" "}
              {job.state === "held" && <Badge state="held" />}
              {job.state !== "held" && <p class="muted">{firstLine(job.reason?.message)}</p>}
            </div>
            {mayChange(job.user) && (
              <button
                type="button"
                class="plain"
                aria-haspopup="menu"
                aria-label={`Actions for job ${job.id}`}
                onClick={(event) => openMenu(event, menuOf(job, all))}
              >
                ⋯
              </button>
            )}
          </li>
        ))}
      </ol>
    </>
  );
}
