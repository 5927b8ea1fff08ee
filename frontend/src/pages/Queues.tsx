import { request, useRights, withParams } from "../api/client";
import { useQuery } from "../api/live";
import type { Queue, Worker } from "../api/types";
import { Chart, PeriodChoice, useHistory, usePeriod } from "../charts/Chart";
import { count, duration, number } from "../format";
import { Badge, Card, Choice, Empty, Loaded, Table } from "../parts/basics";
import { Dialog, Field, openDialog, type Values } from "../parts/dialogs";
import { Panel } from "../parts/Panel";
import { ActionButton, tell } from "../parts/toasts";
import { go, Link, pathTo, useRoute, useTitle } from "../router";
import { QueueJobs } from "./QueueJobs";
import { WorkerList } from "./Workers";

export function Queues() {
  const { item, params } = useRoute();
  useTitle(item ?? "Queues");
  const query = useQuery<Queue[]>("/queues");
  const source = useHistory(item ? "queue" : "cluster", item ?? "", usePeriod());
  const chosen = query.data?.find((queue) => queue.name === item);
  const create = useRights().isAdmin && (
    <button type="button" onClick={() => openDialog(<NameDialog />)}>
      New queue
    </button>
  );
  return (
    <>
      <header class="heading">
        <h1>Queues</h1>
        <PeriodChoice />
      </header>
      <div class="split">
        <div class="stack">
          <Chart
            title={`Queued jobs and mean wait${item ? "" : ", all queues"}`}
            source={source}
            names={["queued", "mean_wait"]}
          />
          <Card title="All queues" tools={create}>
            <Loaded query={query}>{(queues) => <QueueList queues={queues} />}</Loaded>
          </Card>
        </div>
        {item && query.data && (
          <Panel name={item} closeTo={withParams("/queues", { period: params.period })}>
            {chosen ? (
              <QueueDetails queue={chosen} all={query.data} />
            ) : (
              <Empty>There is no such queue. Choose one from the list.</Empty>
            )}
          </Panel>
        )}
      </div>
    </>
  );
}

function QueueList({ queues }: { queues: Queue[] }) {
  const { item, params } = useRoute();
  if (!queues.length) return <Empty>There is no queue. An administrator can make one here.</Empty>;
  return (
    <Table heads={["Name", "State", ">Queued", "~>Held", "~>Running", ">Mean wait", "~>Workers"]}>
      {queues.map((queue) => (
        <tr key={queue.name}>
          <td>
            <Link
              to={withParams(pathTo("queues", queue.name), { period: params.period })}
              current={queue.name === item}
            >
              {queue.name}
            </Link>
          </td>
          <td>
            <Badge state={queue.paused ? "paused" : "open"} />
          </td>
          <td class="right">{number(queue.queued)}</td>
          <td class="right wide">{number(queue.held)}</td>
          <td class="right wide">{number(queue.running)}</td>
          <td class="right">{duration(queue.mean_wait_s)}</td>
          <td class="right wide">{queue.workers.length}</td>
        </tr>
      ))}
    </Table>
  );
}

function QueueDetails({ queue, all }: { queue: Queue; all: Queue[] }) {
  const showsWorkers = useRoute().params.tab === "workers";
  const tabs = [
    ["jobs", `Waiting jobs (${number(queue.queued + queue.held)})`],
    ["workers", `Workers (${queue.workers.length})`],
  ] as const;
  return (
    <Card title={queue.name} tools={useRights().isAdmin && <QueueTools queue={queue} />}>
      <Choice name="tab" title="Contents" options={tabs} />
      {showsWorkers ? <Listeners queue={queue} /> : <QueueJobs queue={queue} all={all} />}
    </Card>
  );
}

function QueueTools({ queue }: { queue: Queue }) {
  const { name, paused } = queue;
  return (
    <>
      <ActionButton
        done={`${paused ? "Resumed" : "Paused"} ${name}.`}
        send={["PATCH", pathTo("queues", name), { paused: !paused }]}
      >
        {paused ? "Resume" : "Pause"}
      </ActionButton>
      <button type="button" onClick={() => openDialog(<NameDialog old={name} />)}>
        Rename
      </button>
      <button type="button" onClick={() => openDialog(<DeleteDialog queue={queue} />)}>
        Delete
      </button>
    </>
  );
}

function DeleteDialog({ queue }: { queue: Queue }) {
  const { name } = queue;
  const jobs = queue.queued + queue.held + queue.running + queue.paused_jobs;
  if (jobs) {
    return (
      <Dialog title={`${name} cannot be deleted yet`}>
        <p>It has {count(jobs, "unfinished job")}. Move or cancel them, or let them end.</p>
      </Dialog>
    );
  }
  const remove = () => request("DELETE", pathTo("queues", name)).then(() => go("/queues"));
  return (
    <Dialog title={`Delete ${name}?`} verb="Delete" onSubmit={remove}>
      {queue.is_default && (
        <p class="notice warn">Jobs that name no queue go to this one. They would be refused.</p>
      )}
      <p>Its finished jobs stay on record.</p>
    </Dialog>
  );
}

function NameDialog({ old }: { old?: string }) {
  async function save(values: Values) {
    const name = values("name").trim();
    const [method, path] = old ? ["PATCH", pathTo("queues", old)] : ["POST", "/queues"];
    const { notes = [] } = await request<Queue>(method, path, { name });
    if (notes.length) tell(notes.join(" "));
    go(pathTo("queues", name));
  }
  return (
    <Dialog
      title={old ? `Rename ${old}` : "New queue"}
      verb={old ? "Rename" : "Create"}
      onSubmit={save}
      titles={{ name: "Name" }}
    >
      <Field title="Name" name="name" defaultValue={old} required />
      {old && <p class="muted">Its workers and its jobs stay with it.</p>}
    </Dialog>
  );
}

function Listeners({ queue }: { queue: Queue }) {
  const query = useQuery<Worker[]>("/workers?fresh=false");
  if (!queue.workers.length) {
    return (
      <Empty>
        No worker listens to it. Start one with <code>--queue {queue.name}</code>.
      </Empty>
    );
  }
  return (
    <Loaded query={query}>
      {(workers) => (
        <WorkerList workers={workers.filter(({ name }) => queue.workers.includes(name))} />
      )}
    </Loaded>
  );
}
