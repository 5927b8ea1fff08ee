/** What a job is doing with its GPUs: now, and over its life. */

import type { JobDetail } from "../api/types";
import { Chart, useHistory } from "../charts/Chart";
import { figure, gib, size } from "../format";
import { Card, Empty, Table } from "../parts/basics";

const MOST_RANKS = 8; // The table of nodes has them all.

export function GpusNow({ job }: { job: JobDetail }) {
  const gpus = job.gpus_now;
  const hasActivity = gpus.some((gpu) => gpu.sm_activity != null);
  const activity = hasActivity ? [">SM activity", "~>Tensor activity"] : [];
  return (
    <Card title="GPUs now">
      <Table
        heads={["GPU", ">Kernel running", ...activity, ">VRAM GiB", ">Power", "~>Temperature"]}
      >
        {gpus.map((gpu) => {
          const ofCard = (value: number | null, unit: string) =>
            figure(value, unit) + (gpu.is_shared && value != null ? "*" : "");
          return (
            <tr key={`${gpu.worker}:${gpu.label}`}>
              <td>
                {job.nodes.length > 0 && `${gpu.worker}:`}
                {gpu.label} <span class="muted wide">{gpu.model?.replace(/^NVIDIA /, "")}</span>
                {gpu.throttled && <p class="trouble">slowed by heat or hardware</p>}
              </td>
              <td class="right">{figure(gpu.util, "%")}</td>
              {hasActivity && <td class="right">{ofCard(gpu.sm_activity, "%")}</td>}
              {hasActivity && <td class="right wide">{ofCard(gpu.tensor_activity, "%")}</td>}
              <td class="right">
                {gib(gpu.vram_bytes)} / {gib(job.vram_booked_bytes ?? gpu.vram_total_bytes)}
              </td>
              <td class="right">{ofCard(gpu.power_w, "W")}</td>
              <td class="right wide">{ofCard(gpu.temperature_c, "°C")}</td>
            </tr>
          );
        })}
      </Table>
      <p class="muted">
        {gpus.some((gpu) => gpu.is_shared) && "* Of the whole card, which this job shares. "}
        {hasActivity && "SM activity is how much of the chip is at work. "}
        CPUs in use: {figure(job.load.cpus, "")}. Memory: {size(job.load.memory_bytes)}.
      </p>
    </Card>
  );
}

export function JobCharts({ job }: { job: JobDetail }) {
  const source = useHistory("job", `${job.id}`, "all", job.ended_at ? 30 : 1);
  const recorded = source.query.data?.series.map(({ name }) => name);
  if (job.ended_at && recorded?.length === 0) {
    return <Empty>It has no charts: it ended between two samples, or over a month ago.</Empty>;
  }
  const withParts = (figure: string) => {
    const names = recorded?.filter((name) => name.startsWith(`${figure}:`)) ?? [];
    const ranks = Array.from({ length: MOST_RANKS }, (_, rank) => `${figure}@${rank}`).filter(
      (name) => recorded?.includes(name),
    );
    if (ranks.length) return [figure, ...ranks];
    return names.length ? names : [figure];
  };
  const whole = job.history.some(({ usage }) => usage.shared_cards) ? ", of the whole card" : "";
  const against = job.vram_booked_bytes ? "its booking" : "its card";
  return (
    <div class="charts">
      {job.request.gpus > 0 && (
        <Chart title="GPU use" source={source} names={withParts("gpu_util")} />
      )}
      {recorded?.includes("sm_activity") && (
        <Chart
          title={`Chip at work${whole}`}
          source={source}
          names={["sm_activity", "tensor_activity"]}
        />
      )}
      {job.request.gpus > 0 && (
        <Chart title={`VRAM against ${against}`} source={source} names={withParts("vram")} />
      )}
      {recorded?.includes("power") && (
        <Chart title={`Power${whole}`} source={source} names={["power"]} />
      )}
      <Chart title="CPU" source={source} names={withParts("cpus")} />
      <Chart title="Memory" source={source} names={withParts("memory")} />
    </div>
  );
}
