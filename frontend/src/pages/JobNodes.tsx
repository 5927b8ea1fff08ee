/** The ranks of a job on several nodes. */

import type { JobDetail } from "../api/types";
import { figure, firstLine, number, size } from "../format";
import { Card, Table } from "../parts/basics";
import { Link, pathTo, useRoute } from "../router";

export function Nodes({ job }: { job: JobDetail }) {
  const { here } = useRoute();
  const hasCost = job.nodes.some((node) => node.cost != null);
  const figures = [">Mean GPU use", "~>Peak VRAM", "~>Step", ...(hasCost ? ["~>Cost"] : [])];
  return (
    <Card title="Nodes">
      <Table heads={[">Rank", "Worker", "~Address", "~On", ...figures, "State"]}>
        {job.nodes.map((node) => (
          <tr key={node.rank}>
            <td class="right">
              <Link to={here({ rank: node.rank })}>{node.rank}</Link>
            </td>
            <td>
              <Link to={pathTo("workers", node.worker)}>{node.worker}</Link>
            </td>
            <td class="wide">{node.address}</td>
            <td class="wide">{node.gpus.length > 0 && `GPU ${node.gpus.join(", ")}`}</td>
            <td class="right">{figure(node.usage.gpu_util_mean, "%")}</td>
            <td class="right wide">{size(node.usage.vram_peak_bytes)}</td>
            <td class="right wide">{node.progress && number(node.progress.iteration)}</td>
            {hasCost && <td class="right wide">${node.cost?.toFixed(2)}</td>}
            <td class={node.reason ? "trouble" : ""}>
              {firstLine(node.reason?.message) || node.state}
            </td>
          </tr>
        ))}
      </Table>
    </Card>
  );
}
