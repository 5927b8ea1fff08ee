import { useLayoutEffect, useRef } from "preact/hooks";
import { request, useRights, withParams } from "../api/client";
import { useQuery } from "../api/live";
import type { Gpu, Job, Worker } from "../api/types";
import { Chart, PeriodChoice, useHistory, usePeriod } from "../charts/Chart";
import { ago, duration, figure, gib, jobName, label, progress, size } from "../format";
import { Badge, Card, Choice, chosenOf, Empty, Facts, Loaded, Prose, Table } from "../parts/basics";
import { Dialog, openDialog } from "../parts/dialogs";
import { Panel } from "../parts/Panel";
import { ActionButton, tell } from "../parts/toasts";
import { Link, pathTo, useRoute, useTitle } from "../router";
import { describeModels, Health, NoWorkers } from "./Overview";

const IDLE_S = 60;
const RESOURCES = [
  ["use", "CPU and GPU", ["gpu_util", "cpu"]],
  ["memory", "Memory", ["memory"]],
  ["vram", "Video memory", ["vram"]],
  ["network", "Network", ["network_in", "network_out"]],
  ["disk", "Disk", ["disk_read", "disk_write"]],
] as const;

export function Workers() {
  const { item, params } = useRoute();
  useTitle(item ?? "Workers");
  const query = useQuery<Worker[]>("/workers?fresh=false");
  const cluster = useHistory("cluster", "", usePeriod());
  const chosen = query.data?.find((worker) => worker.name === item);
  return (
    <>
      <header class="heading">
        <h1>Workers</h1>
        <PeriodChoice />
      </header>
      <div class="split">
        <div class="stack">
          <Chart
            title="Busy and total workers"
            source={cluster}
            names={["busy_workers", "total_workers"]}
          />
          <Card title="All workers">
            <Loaded query={query}>
              {(workers) => (workers.length ? <WorkerList workers={workers} /> : <NoWorkers />)}
            </Loaded>
          </Card>
        </div>
        {item && query.data && (
          <Panel name={item} closeTo={withParams("/workers", { period: params.period })}>
            {chosen ? (
              <WorkerDetails worker={chosen} />
            ) : (
              <Empty>There is no such worker. Choose one from the list.</Empty>
            )}
          </Panel>
        )}
      </div>
    </>
  );
}

export function WorkerList({ workers }: { workers: Worker[] }) {
  const { page, item, params } = useRoute();
  return (
    <Table heads={["Name", "Health", "GPUs", "~Queues", "~Driver", ">Jobs"]}>
      {workers.map((worker) => (
        <tr key={worker.name}>
          <td class="name">
            <Link
              to={withParams(pathTo("workers", worker.name), {
                period: params.period,
                chart: params.chart,
              })}
              current={page === "workers" && worker.name === item}
            >
              {worker.name}
            </Link>
          </td>
          <td>
            <Health worker={worker} />
            {faultsOf(worker).map((fault) => (
              <p class="trouble" key={fault}>
                {fault}
              </p>
            ))}
          </td>
          <td class="models">{describeModels(worker.gpu_models)}</td>
          <td class="wide">{worker.queues.join(", ")}</td>
          <td class="wide">{worker.driver_version ?? "none"}</td>
          <td class="right">{worker.jobs.length}</td>
        </tr>
      ))}
    </Table>
  );
}

/** Each GPU's own, without the advice that follows it. */
function faultsOf({ problem }: Worker): string[] {
  return problem?.split(/; (?=GPU [\d.]+: )/).map((fault) => fault.split(";")[0] ?? "") ?? [];
}

function WorkerDetails({ worker }: { worker: Worker }) {
  const { params } = useRoute();
  const { name } = worker;
  const period = usePeriod();
  const source = useHistory("worker", name, period);
  const jobs = useQuery<Job[]>(withParams("/jobs/running", { worker: name }));
  const gpus = useQuery<Gpu[]>(withParams("/gpus", { worker: name, fresh: false }));
  const [, title, names] =
    RESOURCES.find(([key]) => key === chosenOf(RESOURCES, params.chart)) ?? RESOURCES[0];
  return (
    <>
      <Card
        title={name}
        tools={[
          <Health key="" worker={worker} />,
          <Drain
            key="drain"
            worker={name}
            isShut={worker.drained || (worker.state === "draining" && !worker.pool)}
          />,
        ]}
      >
        {worker.problem && (
          <p class="notice bad">
            <Prose text={worker.problem} />
          </p>
        )}
        <Facts
          rows={[
            ["Last update", ago(worker.last_seen_at)],
            ["Queues", worker.queues.join(", ")],
            ["Machine", `${worker.cpus} CPUs, ${size(worker.memory_bytes)}`],
            ["Driver", worker.driver_version],
            [
              "Labels",
              Object.entries(worker.labels)
                .map((pair) => pair.join("="))
                .join(", "),
            ],
            ["Pool", worker.pool],
            ["Over SSH", worker.ssh],
            ["Drained for", worker.drain_reason],
          ]}
        />
        <Loaded query={jobs}>{(found) => <CurrentJobs jobs={found} />}</Loaded>
      </Card>
      <Choice name="chart" title="Resource" options={RESOURCES} />
      <Chart title={title} source={source} names={[...names]} />
      {worker.gpu_models.length > 0 && (
        <Card title="GPUs">
          <Loaded query={gpus}>{(found) => <GpuList gpus={found} worker={worker} />}</Loaded>
        </Card>
      )}
      {params.gpu && <GpuCharts key={params.gpu} worker={name} gpu={params.gpu} period={period} />}
    </>
  );
}

function CurrentJobs({ jobs }: { jobs: Job[] }) {
  if (!jobs.length) return <Empty>It runs no job now.</Empty>;
  return (
    <Table heads={["Job", "~User", ">Running for", ">Last iteration"]}>
      {jobs.map((job) => (
        <tr key={job.id}>
          <td>
            <Link to={pathTo("jobs", job.id)}>{jobName(job)}</Link>{" "}
            {job.state === "paused" && <Badge state="paused" />}
          </td>
          <td class="wide">{job.user}</td>
          <td class="right">{duration(job.ran_s)}</td>
          <td class="right">{progress(job)}</td>
        </tr>
      ))}
    </Table>
  );
}

/** As on the overview. */
function stateOf(gpu: Gpu, worker: Worker) {
  if (worker.silent_s != null) return "unknown";
  return gpu.state === "busy" && (gpu.idle_s ?? 0) >= IDLE_S ? "idle" : gpu.state;
}

function GpuList({ gpus, worker }: { gpus: Gpu[]; worker: Worker }) {
  const { params, here } = useRoute();
  const { isAdmin } = useRights();
  return (
    <Table heads={["Charts", "State", ">Use", "~>VRAM GiB", ...(isAdmin ? [">Service"] : [])]}>
      {gpus.map((gpu) => {
        const name = [gpu.index, gpu.mig_slice ?? []].flat().join(".");
        const state = stateOf(gpu, worker);
        return (
          <tr key={gpu.uuid}>
            <td class="label">
              <Link to={here({ gpu: name })} current={params.gpu === name}>
                GPU {name}
              </Link>
            </td>
            <td>
              <span class="badges">
                <Badge state={state} />
                {(gpu.drained || worker.drained) && state !== "drained" && (
                  <Badge state="drained" />
                )}
              </span>
              {gpu.problem && <p class="trouble">{gpu.problem.split(";")[0]}</p>}
              {gpu.outside.map((one, n) => (
                <p class="muted" key={n}>
                  {[one.command, one.user, one.pid && `pid ${one.pid}`].filter(Boolean).join(", ")}
                </p>
              ))}
            </td>
            <td class="right">{figure(gpu.util, "%")}</td>
            <td class="right wide">
              {gib(gpu.vram_used_bytes)} / {gib(gpu.vram_total_bytes)}
            </td>
            {isAdmin && (
              <td class="right service">
                {gpu.state === "faulty" && <ClearFault gpu={gpu} name={name} />}
                <Drain worker={gpu.worker} gpu={name} isShut={gpu.drained} />
              </td>
            )}
          </tr>
        );
      })}
    </Table>
  );
}

/** Whatever statistics the device's plugin describes. */
function GpuCharts({ worker, gpu, period }: { worker: string; gpu: string; period: string }) {
  const source = useHistory("gpu", `${worker}:${gpu}`, period);
  const heading = useRef<HTMLHeadingElement>(null);
  const isLoaded = source.query.data !== undefined;
  useLayoutEffect(() => void (isLoaded && heading.current?.scrollIntoView()), [isLoaded]);
  return (
    <>
      <h2 ref={heading}>
        GPU {gpu} of {worker}
      </h2>
      <Loaded query={source.query}>
        {({ series }) =>
          series.length ? (
            series.map(({ name }) => (
              <Chart key={name} title={label(name)} source={source} names={[name]} />
            ))
          ) : (
            <Empty>This GPU has reported nothing yet.</Empty>
          )
        }
      </Loaded>
    </>
  );
}

/** Undrain undoes only the drain. A GPU that is out for a fault stays out. */
function Drain({ worker, gpu, isShut }: { worker: string; gpu?: string; isShut: boolean }) {
  if (!useRights().isAdmin) return null;
  const [verb, what] = [isShut ? "Undrain" : "Drain", gpu ? `GPU ${gpu}` : worker];
  const body = { drained: !isShut, gpu, only_drain: true };
  return (
    <ActionButton
      class={gpu && "plain"}
      aria-label={`${verb} ${what}`}
      done={({ notes = [] }: Worker) =>
        notes.join(" ") || `Drained ${what}. What runs there will finish.`
      }
      send={["POST", `${pathTo("workers", worker)}/drain`, body]}
    >
      {verb}
    </ActionButton>
  );
}

function ClearFault({ gpu, name }: { gpu: Gpu; name: string }) {
  async function clear() {
    const path = `${pathTo("workers", gpu.worker)}/drain`;
    const { notes = [] } = await request<Worker>("POST", path, { drained: false, gpu: name });
    tell(notes.join(" "));
  }
  const confirmation = (
    <Dialog title={`Put GPU ${name} back in service?`} verb="Clear the fault" onSubmit={clear}>
      <p class="notice bad">{gpu.problem?.split(";")[0]}</p>
      <p>Jobs will start on it again. Do this once it has been reset or repaired.</p>
    </Dialog>
  );
  return (
    <button
      type="button"
      class="plain"
      aria-label={`Clear fault of GPU ${name}`}
      onClick={() => openDialog(confirmation)}
    >
      Clear fault
    </button>
  );
}
