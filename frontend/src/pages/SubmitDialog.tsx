import { useRef } from "preact/hooks";
import { type Refusal, request } from "../api/client";
import { useQuery } from "../api/live";
import type { Job, Project, Queue, Submit, Submitted } from "../api/types";
import { commandLine, exactDuration, exactSize, parseDuration, parseSize } from "../format";
import { Dialog, Field, type Values } from "../parts/dialogs";
import { tell } from "../parts/toasts";
import { go, pathTo } from "../router";

const TITLES = {
  command: "Command",
  name: "Name",
  gpus: "GPUs",
  nodes: "Nodes",
  vram_bytes: "VRAM on each",
  cpus: "CPUs",
  memory_bytes: "Memory",
  time_limit_s: "Time limit",
  priority: "Priority",
  worker: "Only on the worker",
  "runtime.image": "Container image",
  "workspace.git_url": "Git URL",
  "workspace.git_ref": "Git commit",
};

/** A copy has the original's code and variables, and every option that the form does not show. */
function inherited(job: Job, gpus: number | null): Partial<Submit> {
  const { image: _image, after: _after, after_any: _afterAny, ...rest } = job.request;
  return {
    ...rest,
    begin_at: null,
    ...(gpus === 0 && { gpu_model: null, min_vram_bytes: null, idle_limit_s: null }),
    array: job.array_index === null ? null : [job.array_index],
    copy_of: job.id,
    workspace: { path: job.folder },
  };
}

function source(text: string): Submit["workspace"] {
  if (text.startsWith("/")) return { kind: "path", path: text };
  const [, url, ref] = /^(\w+:\/\/[^/]*[^@]*|[^/:]*:[^@]*)(?:@(.+))?$/.exec(text) ?? [];
  if (!url) throw new Error("Give a folder that starts with a slash, or a git URL.");
  return { kind: "git", path: "/", git_url: url, git_ref: ref };
}

function newKey(): string {
  return crypto.getRandomValues(new Uint32Array(4)).join("-");
}

export function SubmitDialog({ copyOf }: { copyOf?: Job }) {
  const queues = useQuery<Queue[]>("/queues", "commits", 60).data ?? [];
  const projects = useQuery<Project[]>("/projects", "commits", 60).data ?? [];
  // The same key on every try, so that a lost answer cannot queue the job twice.
  const key = useRef(newKey());
  /** What was sent with that key and never answered. */
  const unanswered = useRef(new Set<string>());
  const asked = copyOf?.request;
  const command = copyOf && commandLine(copyOf.command);

  async function submit(values: Values) {
    const amount = (name: string) => (values(name) ? Number(values(name)) : null);
    const isAuto = values("vram").trim() === "auto";
    const body = {
      ...(copyOf
        ? inherited(copyOf, amount("gpus"))
        : { workspace: source(values("code").trim()) }),
      command: values("command") === command ? copyOf?.command : [values("command")],
      name: values("name").trim() || null,
      queue: values("queue") || "default",
      project: values("project") || undefined,
      priority: amount("priority") ?? 0,
      worker: values("worker").trim() || null,
      gpus: amount("gpus"),
      nodes: amount("nodes"),
      cpus: amount("cpus"),
      vram_auto: isAuto,
      vram_bytes: isAuto ? null : parseSize(values("vram")),
      memory_bytes: parseSize(values("memory")),
      time_limit_s: parseDuration(values("time")),
      runtime: { image: values("image").trim() || null },
    };
    const sent = JSON.stringify(body);
    const { ids, notes, is_repeat } = await request<Submitted>("POST", "/jobs", {
      ...body,
      key: key.current,
    }).catch((refusal: Refusal) => {
      if (refusal.status === 0 || refusal.status >= 500) unanswered.current.add(sent);
      throw refusal;
    });
    if (is_repeat && [...unanswered.current].some((earlier) => earlier !== sent)) {
      [key.current, unanswered.current] = [newKey(), new Set()];
      throw new Error(
        `An earlier try did arrive, and is job ${ids[0]}, without your changes since. Submit again to queue this as well.`,
      );
    }
    tell([`Queued job ${ids[0]}.`, ...notes].join(" "));
    go(pathTo("jobs", ids[0] ?? ""));
  }

  return (
    <Dialog
      title={copyOf ? `Submit a copy of job ${copyOf.id}` : "Submit a job"}
      verb="Submit"
      onSubmit={submit}
      titles={TITLES}
    >
      <label class="field">
        <span>Command</span>
        <textarea
          name="command"
          rows={2}
          spellcheck={false}
          defaultValue={command}
          placeholder="python train.py"
          required
        />
      </label>
      {copyOf ? (
        <p class="muted">It gets the same code and variables as job {copyOf.id}.</p>
      ) : (
        <Field
          title="Folder on the worker, or git URL@commit"
          name="code"
          placeholder="/home/ada/project"
          required
        />
      )}
      <div class="fields">
        <Field title="Name" name="name" defaultValue={copyOf?.name} />
        {projects.length > 0 && (
          <label class="field">
            <span>Project</span>
            <select name="project">
              <option value="">Your own</option>
              {projects.map(({ name }) => (
                <option key={name} selected={name === copyOf?.request.project}>
                  {name}
                </option>
              ))}
            </select>
          </label>
        )}
        <label class="field">
          <span>Queue</span>
          <select name="queue">
            {queues.map(({ name, is_default }) => (
              <option key={name} selected={copyOf ? name === copyOf.queue : is_default}>
                {name}
              </option>
            ))}
          </select>
        </label>
        <Field
          title="GPUs"
          name="gpus"
          type="number"
          min={0}
          placeholder="1"
          defaultValue={`${asked?.gpus ?? ""}`}
        />
        <Field
          title="Nodes, each with all this"
          name="nodes"
          type="number"
          min={1}
          placeholder="1"
          defaultValue={`${asked?.nodes ?? ""}`}
        />
        <Field
          title="VRAM on each"
          name="vram"
          placeholder="all of it"
          defaultValue={asked?.vram_auto ? "auto" : exactSize(asked?.vram_bytes)}
        />
        <Field
          title="CPUs"
          name="cpus"
          type="number"
          min={0}
          step="any"
          defaultValue={`${asked?.cpus ?? ""}`}
        />
        <Field
          title="Memory"
          name="memory"
          placeholder="as in 16G"
          defaultValue={exactSize(asked?.memory_bytes)}
        />
        <Field
          title="Time limit"
          name="time"
          placeholder="as in 2h30m"
          defaultValue={exactDuration(asked?.time_limit_s)}
        />
        <Field title="Container image" name="image" defaultValue={asked?.image ?? ""} />
        <Field
          title="Priority"
          name="priority"
          type="number"
          placeholder="0"
          defaultValue={`${copyOf?.priority || ""}`}
        />
        <Field
          title="Only on the worker"
          name="worker"
          placeholder="any"
          defaultValue={asked?.worker ?? ""}
        />
      </div>
    </Dialog>
  );
}
