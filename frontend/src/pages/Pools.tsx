import { useState } from "preact/hooks";
import { request, useRights, withParams } from "../api/client";
import { useQuery } from "../api/live";
import type { Pool } from "../api/types";
import { Chart, PeriodChoice, useHistory, usePeriod } from "../charts/Chart";
import { ago, count, dollars, moment } from "../format";
import { Badge, Card, Empty, Facts, Loaded, Prose, Table } from "../parts/basics";
import { Dialog, openDialog } from "../parts/dialogs";
import { ActionButton } from "../parts/toasts";
import { go, Link, pathTo, useRoute, useTitle } from "../router";
import { PoolConsole } from "./PoolConsole";
import { OfferFacts, PoolDialog } from "./PoolDialog";

const WHY_NO_MACHINES: Record<Pool["status"], string> = {
  active: "One is started when a job needs it.",
  paused: "The pool is paused, so it starts none.",
  failing: "The pool cannot start one at present.",
  out_of_budget: "What is left of the budget pays for none.",
  deleting: "The pool goes once its provider has confirmed that.",
};

export function Pools() {
  const { item } = useRoute();
  useTitle(item ?? "Pools");
  const query = useQuery<Pool[]>("/pools", "time", 1);
  const chosen = query.data?.find(({ name }) => !item || name === item);
  const create = useRights().isAdmin && (
    <button type="button" onClick={() => openDialog(<PoolDialog />)}>
      New pool
    </button>
  );
  return (
    <>
      <header class="heading">
        <h1>Pools</h1>
        <PeriodChoice />
      </header>
      <Card title="All pools" tools={create}>
        <Loaded query={query}>{(pools) => <PoolList pools={pools} chosen={chosen} />}</Loaded>
      </Card>
      {chosen && <PoolDetails key={chosen.name} pool={chosen} />}
      {item && query.data && !chosen && <Empty>There is no such pool.</Empty>}
    </>
  );
}

function PoolList({ pools, chosen }: { pools: Pool[]; chosen?: Pool }) {
  const { period } = useRoute().params;
  if (!pools.length) {
    return (
      <Empty>
        There is no pool. A pool starts machines when jobs wait, and ends them when they are idle.
      </Empty>
    );
  }
  return (
    <Table heads={["Name", "Status", "~Provider", "~Queue", ">Machines", "~>Rate now", ">Spent"]}>
      {pools.map((pool) => (
        <tr key={pool.name}>
          <td>
            <Link to={withParams(pathTo("pools", pool.name), { period })} current={pool === chosen}>
              {pool.name}
            </Link>
          </td>
          <td>
            <Badge
              state={pool.status === "active" && pool.warnings.length ? "warning" : pool.status}
            />
          </td>
          <td class="wide">{`${pool.settings.provider}`}</td>
          <td class="wide">{`${pool.settings.queue}`}</td>
          <td class="right">{`${pool.machines.length} of ${pool.settings.max_machines}`}</td>
          <td class="right wide">{dollars(pool.hourly_cost)}</td>
          <td class="right">{dollars(pool.spent)}</td>
        </tr>
      ))}
    </Table>
  );
}

function PoolDetails({ pool }: { pool: Pool }) {
  const { isAdmin } = useRights();
  const source = useHistory("pool", pool.name, usePeriod());
  const provider = (
    <>
      <Badge state={pool.available ? "available" : "unavailable"} />
      {pool.answered_at && <span class="muted"> (answered {ago(pool.answered_at)})</span>}
    </>
  );
  return (
    <>
      <div class="halves">
        <Card title={pool.name} tools={isAdmin && <PoolTools pool={pool} />}>
          <Notices pool={pool} />
          <Facts
            rows={[
              [`Provider (${pool.settings.provider})`, provider],
              ["Machines", `${pool.settings.min_machines} to ${pool.settings.max_machines}`],
              ["Ended when idle for", `${pool.settings.idle_limit}`],
            ]}
          />
          <OfferFacts offer={pool.offer} />
        </Card>
        <Spending pool={pool} />
        <Card title="Machines now">
          <Machines pool={pool} />
        </Card>
        <Chart title="Machines over time" source={source} names={["machines", "busy_machines"]} />
      </div>
      {isAdmin && <PoolConsole pool={pool} />}
    </>
  );
}

function Notices({ pool }: { pool: Pool }) {
  const queue = `${pool.settings.queue}`;
  return (
    <>
      {pool.last_error && (
        <div class="notice bad">
          <b>Error{pool.last_error_at && `, ${ago(pool.last_error_at)}`}.</b>{" "}
          <Prose text={pool.last_error} />
          {pool.last_output && <pre class="command">{pool.last_output}</pre>}
        </div>
      )}
      {pool.warnings.map((warning) => (
        <p class="notice warn" key={warning}>
          <Prose text={warning} />
        </p>
      ))}
      {pool.waiting_jobs > 0 && (
        <p class="notice quiet">
          <Link to={pathTo("queues", queue)}>
            {count(pool.waiting_jobs, "job")} queued in {queue}
          </Link>
          . {pool.obstacle}
        </p>
      )}
    </>
  );
}

function Spending({ pool }: { pool: Pool }) {
  const { spent, budget, forecast } = pool;
  const share = (amount: number) => ({
    width: `${Math.min(100, (100 * amount) / (budget || 1))}%`,
  });
  return (
    <Card title="Cost this billing cycle">
      <p class="spent">
        <b>{dollars(spent)}</b> {budget == null ? "with no budget" : `of ${dollars(budget)}`}
      </p>
      {budget != null && (
        <div class="bar budget" aria-hidden="true">
          <i class="part-0" style={share(spent)} />
          <i class="rest" style={share(forecast - spent)} />
        </div>
      )}
      <Facts
        rows={[
          ["Forecast, at its mean rate", dollars(forecast)],
          ["Rate now", `${dollars(pool.hourly_cost)} an hour`],
          ["Set aside for running machines", pool.set_aside >= 0.005 && dollars(pool.set_aside)],
          ["Cycle ends", moment(pool.cycle_ends_at)],
        ]}
      />
      <p class="muted">This is the machines’ time. Storage and traffic are not counted.</p>
    </Card>
  );
}

function Machines({ pool }: { pool: Pool }) {
  if (!pool.machines.length) return <Empty>None. {WHY_NO_MACHINES[pool.status]}</Empty>;
  return (
    <Table heads={["Machine", "State", "~Launched", ">Jobs", ">Cost"]}>
      {pool.machines.map(({ id, state, note, ...machine }) => (
        <tr key={id}>
          <td>
            {state === "running" ? <Link to={pathTo("workers", id)}>{id}</Link> : id}
            {note && <p class="muted">{note}</p>}
          </td>
          <td>
            <Badge state={state} />
          </td>
          <td class="wide">{ago(machine.launched_at)}</td>
          <td class="right">{machine.jobs.length}</td>
          <td class="right">{dollars(machine.cost)}</td>
        </tr>
      ))}
    </Table>
  );
}

function PoolTools({ pool }: { pool: Pool }) {
  const { name, status } = pool;
  const path = pathTo("pools", name);
  const isPaused = status === "paused";
  const isServing = pool.machines.some(({ state }) => !["draining", "terminating"].includes(state));
  const drain = (
    <Dialog title={`Drain ${name}?`} verb="Drain" onSubmit={() => request("POST", `${path}/drain`)}>
      <p>It is paused, and each machine ends when the jobs that it is running have ended.</p>
    </Dialog>
  );
  return (
    <>
      <button type="button" onClick={() => openDialog(<PoolDialog pool={pool} />)}>
        Edit
      </button>
      <a class="button" href={`/api/v1${path}/file`} download>
        Export
      </a>
      {status !== "deleting" && (
        <ActionButton
          done={`${isPaused ? "Resumed" : "Paused"} ${name}.`}
          send={["PATCH", path, { paused: !isPaused }]}
        >
          {isPaused ? "Resume" : "Pause"}
        </ActionButton>
      )}
      {isServing && (
        <button type="button" onClick={() => openDialog(drain)}>
          Drain
        </button>
      )}
      <button type="button" onClick={() => openDialog(<DeleteDialog pool={pool} />)}>
        {status === "deleting" ? "Force delete" : "Delete"}
      </button>
    </>
  );
}

function DeleteDialog({ pool }: { pool: Pool }) {
  const [abandoned, setAbandoned] = useState<Pool["machines"]>([]);
  const force = pool.status === "deleting";
  async function remove() {
    const path = withParams(pathTo("pools", pool.name), { force });
    const { abandoned: left = [] } = await request<Pool>("DELETE", path);
    setAbandoned(left);
    if (pool.available || force) go("/pools");
    return left.length ? "stay open" : undefined;
  }
  if (abandoned.length) {
    return (
      <Dialog title={`Deleted ${pool.name}`}>
        <p>These may be left at {`${pool.settings.provider}`}, and cost money. End them there.</p>
        <Table heads={["Machine", "Provider’s id", "Zone"]}>
          {abandoned.map(({ id, provider_id, zone }) => (
            <tr key={id}>
              <td>{id}</td>
              <td>{provider_id ?? "unknown"}</td>
              <td>{zone}</td>
            </tr>
          ))}
        </Table>
      </Dialog>
    );
  }
  return (
    <Dialog
      title={`Delete ${pool.name}${force ? " by force" : ""}?`}
      verb="Delete"
      onSubmit={remove}
    >
      <p>
        {force
          ? "It goes now, without its provider. You are told which machines may be left there."
          : "Its machines are ended. Their jobs are stopped, and queued again."}
      </p>
    </Dialog>
  );
}
