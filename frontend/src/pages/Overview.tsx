import type { ComponentChildren } from "preact";
import { useQuery } from "../api/live";
import type { Machine, Overview as OverviewData, Tile } from "../api/types";
import { count, duration, figure, gib, number, size } from "../format";
import { Badge, Empty, Loaded, Prose, toneOf } from "../parts/basics";
import { Link, pathTo, useTitle } from "../router";

const PROBLEMS_SHOWN = 6;
const HOLDERS_NAMED = 3;

export function Overview() {
  useTitle("Overview");
  return (
    <>
      <h1 class="hidden">Overview</h1>
      <Loaded query={useQuery<OverviewData>("/overview")}>
        {(data) => (
          <>
            <Problems problems={data.problems} />
            <Totals data={data} />
            <div class="machines">
              {data.workers.map((machine) => (
                <MachineCard key={machine.name} machine={machine} />
              ))}
            </div>
            {!data.workers.length && <NoWorkers />}
          </>
        )}
      </Loaded>
    </>
  );
}

export function NoWorkers() {
  return (
    <Empty>
      No worker has joined. On a GPU machine, run{" "}
      <code>stoker worker --server {location.origin}</code> with a token from{" "}
      <code>stoker token create NAME --worker</code>.
    </Empty>
  );
}

function Problems({ problems }: { problems: OverviewData["problems"] }) {
  if (!problems.length) return null;
  const lines = problems.map(({ kind, name, message }) => (
    <li key={kind + name}>
      <Link to={pathTo(`${kind}s`, name)}>{name}</Link> <Prose text={message} />
    </li>
  ));
  return (
    <section class="notice bad problems">
      <h2>{count(problems.length, "problem")}</h2>
      <ul>{lines.slice(0, PROBLEMS_SHOWN)}</ul>
      {lines.length > PROBLEMS_SHOWN && (
        <details>
          <summary>{number(lines.length - PROBLEMS_SHOWN)} more</summary>
          <ul>{lines.slice(PROBLEMS_SHOWN)}</ul>
        </details>
      )}
    </section>
  );
}

function Totals({ data }: { data: OverviewData }) {
  const gpus = data.workers.flatMap((machine) => machine.gpus);
  const inState = (...states: string[]) => gpus.filter((gpu) => states.includes(gpu.state)).length;
  const kept = gpus.filter((gpu) => gpu.state === "free" && gpu.reservation).length;
  const idle = gpus.filter((gpu) => gpu.idle_s != null).length;
  const utils = gpus.flatMap((gpu) => gpu.util ?? []);
  const mean = utils.length ? utils.reduce((a, b) => a + b) / utils.length : null;
  const paused = data.paused ? `${number(data.paused)} paused, ` : "";
  return (
    <dl class="totals">
      <Total
        name="GPUs in use"
        note={`${inState("free") - kept} free, ${kept ? `${kept} reserved, ` : ""}${idle} held but idle`}
      >
        {number(inState("busy", "idle", "outside"))} <small>of {number(gpus.length)}</small>
      </Total>
      <Total
        name="Utilisation"
        note={`mean of ${utils.length < gpus.length ? `the ${number(utils.length)} measured` : "all GPUs"}`}
      >
        {figure(mean, "%")}
      </Total>
      <Total
        name="Queued jobs"
        note={`${number(data.running)} running, ${paused}${number(data.held)} held`}
      >
        {number(data.queued)}
      </Total>
      <Total name="Mean wait" note="of those jobs, so far">
        {duration(data.mean_wait_s)}
      </Total>
    </dl>
  );
}

export function Total(props: { name: string; note: string; children: ComponentChildren }) {
  return (
    <div class="card">
      <dt>{props.name}</dt>
      <dd class="big">{props.children}</dd>
      <dd class="muted">{props.note}</dd>
    </div>
  );
}

export function describeModels(models: (string | null)[]): string {
  const counted = [...new Set(models)].map((model) => {
    const name = model?.replace(/^NVIDIA /, "") ?? "unknown";
    return `${models.filter((other) => other === model).length} × ${name}`;
  });
  return counted.join(", ") || "no GPU";
}

/** Every state that a worker is in. It is green only if it is in no other. */
export function Health({ worker }: { worker: Pick<Machine, "state" | "silent_s" | "problem"> }) {
  const { state, silent_s, problem } = worker;
  const isAway = state === "unreachable";
  return (
    <span class="badges">
      {silent_s != null && (
        <Badge
          state={isAway ? state : "silent"}
          text={`${isAway ? state : "silent"} for ${duration(silent_s)}`}
        />
      )}
      {problem && !isAway && <Badge state="faulty" text="has a fault" />}
      {(state === "draining" || (state === "online" && silent_s == null && !problem)) && (
        <Badge state={state} />
      )}
    </span>
  );
}

function MachineCard({ machine }: { machine: Machine }) {
  const models = machine.gpus.map((gpu) => gpu.model);
  return (
    <section class={`card machine ${machine.gpus.length <= 4 ? "small" : ""}`}>
      <header>
        <h2>
          <Link to={pathTo("workers", machine.name)}>{machine.name}</Link>
        </h2>
        <span class="muted">
          {describeModels(models)} · {count(machine.jobs, "job")}
        </span>
        <div class="tools">
          <Health worker={machine} />
        </div>
      </header>
      <ul class="tiles">
        {machine.gpus.map((gpu) => (
          <GpuTile key={gpu.label} gpu={gpu} namesModel={new Set(models).size > 1} />
        ))}
      </ul>
    </section>
  );
}

function GpuTile({ gpu, namesModel }: { gpu: Tile; namesModel: boolean }) {
  const { holders, vram_total_bytes: total } = gpu;
  const isTraced = holders.some((holder) => holder.vram_bytes != null);
  const parts = isTraced ? holders.map((holder) => holder.vram_bytes) : [gpu.vram_used_bytes];
  const lines = holders.map((holder, n) => (
    <Holder key={holder.job ?? holder.pid} holder={holder} place={n} />
  ));
  const state = gpu.state === "free" && gpu.reservation ? "reserved" : gpu.state;
  return (
    <li class={`tile ${toneOf(state)}`}>
      <div class="row">
        <b>GPU {gpu.label}</b>
        <Badge state={state} />
      </div>
      {gpu.drained && gpu.state !== "drained" && <Badge state="drained" />}
      {gpu.reservation && <p class="muted">Reserved: {gpu.reservation}</p>}
      {namesModel && <p class="muted">{gpu.model}</p>}
      {gpu.problem ? (
        <p>{gpu.problem.split(";")[0]}</p>
      ) : (
        <>
          <Bar name="Use" text={figure(gpu.util, "%")} parts={[gpu.util]} whole={100} />
          <Bar
            name="VRAM"
            text={`${gib(gpu.vram_used_bytes)} / ${size(total)}`}
            parts={parts}
            whole={total}
          />
        </>
      )}
      {lines.slice(0, HOLDERS_NAMED)}
      {lines.length > HOLDERS_NAMED && (
        <details>
          <summary>{lines.length - HOLDERS_NAMED} more</summary>
          {lines.slice(HOLDERS_NAMED)}
        </details>
      )}
      {gpu.paused.slice(0, HOLDERS_NAMED).map(({ job, name }) => (
        <p class="holder muted" key={job}>
          paused: <Link to={pathTo("jobs", job ?? 0)}>{name}</Link>
        </p>
      ))}
      {gpu.idle_s != null && <p class="muted">idle for {duration(gpu.idle_s)}</p>}
    </li>
  );
}

function Holder({ holder, place }: { holder: Tile["holders"][number]; place: number }) {
  const { job, name, user, pid, vram_bytes } = holder;
  return (
    <p class={`holder part-${place % 4}`} title={`${name}: ${size(vram_bytes)}`}>
      {job ? <Link to={pathTo("jobs", job)}>{name}</Link> : name}{" "}
      <span class="muted">{[user, pid && `pid ${pid}`].filter(Boolean).join(", ")}</span>
    </p>
  );
}

interface BarProps {
  name: string;
  text: string;
  parts: (number | null)[];
  whole: number | null;
}

function Bar({ name, text, parts, whole }: BarProps) {
  return (
    <>
      <div class="row">
        <span class="muted">{name}</span>
        {text}
      </div>
      <div class="bar">
        {parts.map((part, n) => (
          <i
            key={n}
            class={`part-${n % 4}`}
            style={{ width: `${(100 * (part ?? 0)) / (whole || Infinity)}%` }}
          />
        ))}
      </div>
    </>
  );
}
