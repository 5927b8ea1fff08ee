import { useLayoutEffect, useRef } from "preact/hooks";
import { useRights, withParams } from "../api/client";
import { useQuery } from "../api/live";
import type { FoundPage, Queue } from "../api/types";
import { count } from "../format";
import { Card, Choice, Empty, Loaded, PAGE_SIZE, Pager, usePageOffset } from "../parts/basics";
import { Field, openDialog } from "../parts/dialogs";
import { go, Link, useRoute, useTitle } from "../router";
import { JobList } from "./JobList";
import { SubmitDialog } from "./SubmitDialog";

const TYPING_MS = 200;
const STATES = [
  ["", "All", []],
  ["running", "Running", ["starting", "running", "stopping"]],
  ["paused", "Paused", ["paused"]],
  ["waiting", "Waiting", ["queued", "held"]],
  ["succeeded", "Succeeded", ["succeeded"]],
  ["failed", "Failed", ["failed"]],
  ["cancelled", "Cancelled", ["cancelled"]],
] as const;

/** The search that the address asks for. */
export function useSearch() {
  const { text, queue, user, state } = useRoute().params;
  const states = [...(STATES.find(([name]) => name === state)?.[2] ?? [])];
  return { text, queue, user, state: states, offset: usePageOffset(), limit: PAGE_SIZE };
}

export function StateChoice() {
  return <Choice name="state" title="State" options={STATES} />;
}

export function Jobs() {
  useTitle("Jobs");
  const { text, queue, user, state } = useRoute().params;
  const query = useQuery<FoundPage>(withParams("/jobs/grouped", useSearch()));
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
      <Card title={query.data ? count(query.data.jobs, "job") : "Jobs"} tools={<StateChoice />}>
        <Loaded query={query}>
          {({ rows, total }) => (
            <>
              {rows.length > 0 && <JobList rows={rows} />}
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

export function Filters({ onlyText }: { onlyText?: boolean }) {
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
      go(withParams(location.pathname, { state, ...fields }), true);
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
      {!onlyText && <Field title="User" name="user" type="search" maxLength={100} />}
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
