import { useEffect } from "preact/hooks";
import { useRights, withParams } from "../api/client";
import { useQuery } from "../api/live";
import type { Group, JobPage } from "../api/types";
import { commandLine, count, moment } from "../format";
import { Card, Empty, Facts, Loaded, Pager } from "../parts/basics";
import { ActionButton } from "../parts/toasts";
import { go, Link, pathTo, useTitle } from "../router";
import { Counts, endedOf, JobList, Progress } from "./JobList";
import { Filters, StateChoice, useSearch } from "./Jobs";
import { confirmCancel, idsOf, report } from "./jobActions";
import { SweepResults } from "./Results";

/** A sweep or an array, by the id of any of its jobs. */
export function Sweep({ id }: { id: string }) {
  useTitle(`Sweep ${id}`);
  const isId = /^\d{1,15}$/.test(id);
  const query = useQuery<Group>(isId ? `/jobs/${id}/group` : null, "commits");
  useEffect(() => void (query.data?.size === 1 && go(pathTo("jobs", id), true)), [query.data, id]);
  if (!isId) {
    return (
      <Empty>
        That is not a sweep’s number. Search in <Link to="/jobs">Jobs</Link>.
      </Empty>
    );
  }
  return (
    <Loaded query={query}>
      {(group) => (
        <div class="stack">
          <header class="heading">
            <h1>
              {group.name}{" "}
              <span class="muted">
                jobs {group.id} to {group.id + group.size - 1}
              </span>
            </h1>
            <Tools group={group} />
          </header>
          <section class="card" aria-label="Summary">
            <Progress group={group} />
            <Counts group={group} />
            <Facts
              rows={[
                ["User", group.user],
                ["Submitted", moment(group.submitted_at)],
              ]}
            />
            {group.command.length > 0 && <pre class="command">{commandLine(group.command)}</pre>}
          </section>
          <SweepResults group={group} />
          <Filters onlyText />
          <Members group={group} />
        </div>
      )}
    </Loaded>
  );
}

function Tools({ group }: { group: Group }) {
  if (!useRights().mayChange(group.user)) return null;
  const [ids, left] = [idsOf(group), group.size - endedOf(group)];
  return (
    <div class="tools">
      {group.states.failed && (
        <ActionButton
          done={report("Retrying", "None has failed.")}
          send={["POST", "/jobs/retry", { ids, only_failed: true }]}
        >
          Retry the failed
        </ActionButton>
      )}
      {left > 0 && (
        <button type="button" onClick={() => confirmCancel(count(left, "job"), ids)}>
          Cancel the rest
        </button>
      )}
    </div>
  );
}

function Members({ group }: { group: Group }) {
  const search = { ...useSearch(), array: group.id, brief: 1 };
  const query = useQuery<JobPage>(withParams("/jobs/search", search));
  return (
    <Card title={query.data ? count(query.data.total, "job") : "Jobs"} tools={<StateChoice />}>
      <Loaded query={query}>
        {({ jobs, total }) => (
          <>
            {jobs.length > 0 && (
              <JobList rows={jobs.map((job) => ({ job, matches: 1, group: null }))} />
            )}
            {!total && <Empty>None of its jobs matches.</Empty>}
            <Pager total={total} />
          </>
        )}
      </Loaded>
    </Card>
  );
}
