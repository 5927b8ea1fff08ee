import { request, useRights } from "../api/client";
import { useQuery } from "../api/live";
import type { Project, Reservation } from "../api/types";
import { serverNow } from "../clock";
import { count, moment, parseDuration } from "../format";
import { Badge, Card, Empty, Loaded, Table } from "../parts/basics";
import { Dialog, Field, openDialog, type Values } from "../parts/dialogs";
import { tell } from "../parts/toasts";
import { pathTo, useTitle } from "../router";

const TITLES = { name: "Name", gpus: "GPUs", duration_s: "Duration", worker: "Worker" };
const TICKS = [0, 1 / 3, 2 / 3, 1];

export function Reservations() {
  useTitle("Reservations");
  const query = useQuery<Reservation[]>("/reservations", "time", 2);
  const create = useRights().isAdmin && (
    <button type="button" onClick={() => openDialog(<ReserveDialog />)}>
      Reserve GPUs
    </button>
  );
  const coming = query.data?.filter((one) => one.state !== "lapsed") ?? [];
  return (
    <>
      <header class="heading">
        <h1>Reservations</h1>
      </header>
      {coming.length > 0 && <Timeline reservations={coming} />}
      <Card title="All reservations" tools={create}>
        <Loaded query={query}>
          {(all) =>
            all.length ? (
              <Table heads={["Name", "State", "For", "From", "~Until", "~GPUs", ""]}>
                {all.map((one) => (
                  <Row key={one.name} one={one} />
                ))}
              </Table>
            ) : (
              <Empty>Nothing is reserved.</Empty>
            )
          }
        </Loaded>
      </Card>
    </>
  );
}

function holder({ user, project }: Reservation): string {
  return user ?? (project ? `project ${project}` : "maintenance");
}

/** Each has a row of its own, so that none hides another. */
function Timeline({ reservations }: { reservations: Reservation[] }) {
  const now = serverNow();
  const span = Math.max(...reservations.map((one) => Date.parse(one.ends_at))) - now;
  const part = (at: string) => (100 * Math.max(0, Date.parse(at) - now)) / span;
  return (
    <Card title={`Timeline, in ${Intl.DateTimeFormat().resolvedOptions().timeZone}`}>
      <div class="timeline">
        {reservations.map((one) => [
          <span key="name">
            {one.name} <span class="muted">{count(one.gpus, "GPU")}</span>
          </span>,
          <div key="track" class="track">
            <div
              class={one.maintenance ? "maintenance" : ""}
              role="img"
              aria-label={`${one.name}: ${moment(one.starts_at)} to ${moment(one.ends_at)}`}
              style={{ left: `${part(one.starts_at)}%`, right: `${100 - part(one.ends_at)}%` }}
            />
          </div>,
        ])}
        <div class="ticks muted">
          {TICKS.map((tick) => (
            <span key={tick} class={tick % 1 ? "wide" : ""}>
              {tick ? moment(new Date(now + tick * span).toISOString()) : "now"}
            </span>
          ))}
        </div>
      </div>
    </Card>
  );
}

function Row({ one }: { one: Reservation }) {
  const places = Object.entries(one.places).map(
    ([worker, gpus]) => `${worker}: ${gpus.join(", ")}`,
  );
  const remove = () => request("DELETE", pathTo("reservations", one.name));
  const dialog = (
    <Dialog title={`Delete ${one.name}?`} verb="Delete" onSubmit={remove}>
      <p>Its GPUs are then open to all, and the jobs that name it go where any other would.</p>
    </Dialog>
  );
  return (
    <tr>
      <td>
        {one.name}
        {one.warnings.map((warning) => (
          <div key={warning} class="muted">
            {warning}
          </div>
        ))}
      </td>
      <td>
        <Badge state={one.state} />
      </td>
      <td>{holder(one)}</td>
      <td>{moment(one.starts_at)}</td>
      <td class="wide">{moment(one.ends_at)}</td>
      <td class="wide">{places.join("; ")}</td>
      <td class="right">
        {useRights().isAdmin && (
          <button
            type="button"
            class="plain"
            aria-label={`Delete ${one.name}`}
            onClick={() => openDialog(dialog)}
          >
            Delete
          </button>
        )}
      </td>
    </tr>
  );
}

function ReserveDialog() {
  const projects = useQuery<Project[]>("/projects", "commits", 60).data ?? [];
  async function save(values: Values) {
    const [kind, project] = values("holder").split(":");
    const lapse = values("lapse_s").trim();
    const made = await request<Reservation>("POST", "/reservations", {
      name: values("name").trim(),
      gpus: Number(values("gpus")),
      worker: values("worker").trim() || null,
      begin_at: values("from") ? new Date(values("from")).getTime() / 1000 : null,
      duration_s: parseDuration(values("duration_s")),
      ...(values("lapse_s") && { lapse_s: lapse === "never" ? null : parseDuration(lapse) }),
      gpu_model: values("gpu_model").trim() || null,
      user: values("user").trim() || null,
      project,
      maintenance: kind === "maintenance",
    });
    if (made.warnings.length) tell(made.warnings.join(" "));
  }
  return (
    <Dialog title="Reserve GPUs" verb="Reserve" onSubmit={save} titles={TITLES}>
      <Field title={TITLES.name} name="name" required />
      <div class="fields">
        <Field title={TITLES.gpus} name="gpus" type="number" min={1} required />
        <Field title={TITLES.worker} name="worker" placeholder="any" />
        <Field title="From, or empty for now" name="from" type="datetime-local" />
        <Field title={TITLES.duration_s} name="duration_s" placeholder="8h" required />
        <label class="field">
          <span>Held for</span>
          <select name="holder">
            <option value="user">A user</option>
            {projects.map(({ name }) => (
              <option key={name} value={`project:${name}`}>
                Project {name}
              </option>
            ))}
            <option value="maintenance">Maintenance</option>
          </select>
        </label>
        <Field title="User" name="user" placeholder="you" />
        <Field title="GPU model" name="gpu_model" placeholder="any" />
        <Field title="Lapses if unused for" name="lapse_s" placeholder="1h, or never" />
      </div>
    </Dialog>
  );
}
