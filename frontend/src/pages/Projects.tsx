import { request, useRights } from "../api/client";
import { useQuery } from "../api/live";
import type { Project } from "../api/types";
import { number, UNKNOWN } from "../format";
import { Card, Empty, Loaded, Table } from "../parts/basics";
import { Dialog, Field, openDialog, type Values } from "../parts/dialogs";
import { tell } from "../parts/toasts";
import { pathTo, useTitle } from "../router";

const TITLES = {
  name: "Name",
  users: "Members",
  guaranteed_gpus: "Guaranteed GPUs",
  max_gpus: "Most GPUs",
  weight: "Weight",
  gpu_hours: "GPU-hours a month",
};
const AMOUNTS = ["guaranteed_gpus", "max_gpus", "weight", "gpu_hours"] as const;
const HEADS = ["Name", "~Members", ">GPUs", ">Guaranteed", "~>Most", "~>Weight", ">Queued"];

export function Projects() {
  useTitle("Projects");
  const query = useQuery<Project[]>("/projects", "time", 2);
  const { isAdmin } = useRights();
  const create = isAdmin && (
    <button type="button" onClick={() => openDialog(<ProjectDialog />)}>
      New project
    </button>
  );
  return (
    <>
      <header class="heading">
        <h1>Projects</h1>
      </header>
      <Card title="All projects" tools={create}>
        <Loaded query={query}>
          {(projects) =>
            projects.length ? (
              <Table heads={[...HEADS, "~>GPU-hours this month", ""]}>
                {projects.map((project) => (
                  <Row key={project.name} project={project} />
                ))}
              </Table>
            ) : (
              <Empty>There is no project. One gives a group a quota and a guaranteed share.</Empty>
            )
          }
        </Loaded>
      </Card>
    </>
  );
}

function Row({ project }: { project: Project }) {
  const { name, gpu_hours: allowed } = project;
  const actions = [
    ["Edit", <ProjectDialog key="edit" old={project} />],
    ["Delete", <DeleteDialog key="delete" name={name} />],
  ] as const;
  return (
    <tr>
      <td>{name}</td>
      <td class="wide">{project.users.join(", ") || "anyone"}</td>
      <td class="right">{project.gpus_held}</td>
      <td class="right">{project.guaranteed_gpus ?? UNKNOWN}</td>
      <td class="right wide">{project.max_gpus ?? UNKNOWN}</td>
      <td class="right wide">{project.weight}</td>
      <td class="right">{number(project.queued)}</td>
      <td class="right wide">
        {project.gpu_hours_used.toFixed(1)}
        {allowed && ` of ${number(allowed)}`}
      </td>
      <td class="right">
        {useRights().isAdmin &&
          actions.map(([verb, dialog]) => (
            <button
              key={verb}
              type="button"
              class="plain"
              aria-label={`${verb} ${name}`}
              onClick={() => openDialog(dialog)}
            >
              {verb}
            </button>
          ))}
      </td>
    </tr>
  );
}

function ProjectDialog({ old }: { old?: Project }) {
  async function save(values: Values) {
    const amounts = AMOUNTS.map((key) => [key, values(key) ? Number(values(key)) : null]);
    const users = values("users").split(",");
    const body = {
      ...Object.fromEntries(amounts),
      weight: Number(values("weight") || 1),
      users: users.map((user) => user.trim()).filter(Boolean),
    };
    const { notes = [] } = await (old
      ? request<Project>("PATCH", pathTo("projects", old.name), body)
      : request<Project>("POST", "/projects", { ...body, name: values("name").trim() }));
    if (notes.length) tell(notes.join(" "));
  }
  return (
    <Dialog
      title={old ? `Edit ${old.name}` : "New project"}
      verb={old ? "Save" : "Create"}
      onSubmit={save}
      titles={TITLES}
    >
      {!old && <Field title={TITLES.name} name="name" required />}
      <Field
        title={TITLES.users}
        name="users"
        defaultValue={old?.users.join(", ")}
        placeholder="anyone; or names, with commas"
      />
      <div class="fields">
        {AMOUNTS.map((key) => (
          <Field
            key={key}
            title={TITLES[key]}
            name={key}
            type="number"
            step={key.endsWith("gpus") ? 1 : "any"}
            defaultValue={`${old?.[key] ?? ""}`}
          />
        ))}
      </div>
    </Dialog>
  );
}

function DeleteDialog({ name }: { name: string }) {
  const remove = () => request("DELETE", pathTo("projects", name));
  return (
    <Dialog title={`Delete ${name}?`} verb="Delete" onSubmit={remove}>
      <p>Its usage stays on record.</p>
    </Dialog>
  );
}
