import { request } from "../api/client";
import { useQuery } from "../api/live";
import type { Changed, Changes, Job, Queue } from "../api/types";
import { exactDuration, exactSize, parseDuration, parseSize } from "../format";
import { Dialog, Field, type Values } from "../parts/dialogs";
import { tell } from "../parts/toasts";

interface Setting {
  title: string;
  was: string;
  read: (text: string) => Partial<Changes>;
  placeholder?: string;
  choices?: string[];
  whileRunning?: boolean;
}

function amount(title: string, text: string): number {
  if (!text || Number.isNaN(Number(text))) throw new Error(`${title}: give a number.`);
  return Number(text);
}

function settingsOf({ name, priority, request: asked }: Job): Record<string, Setting> {
  return {
    name: { title: "Name", was: name, read: (name) => ({ name }), whileRunning: true },
    priority: {
      title: "Priority",
      was: `${priority}`,
      read: (text) => ({ priority: amount("Priority", text || "0") }),
      whileRunning: true,
    },
    time_limit_s: {
      title: "Time limit",
      was: exactDuration(asked.time_limit_s),
      read: (text) =>
        text.startsWith("+")
          ? { more_time_s: parseDuration(text.slice(1)) ?? 0 }
          : { time_limit_s: parseDuration(text) },
      placeholder: "as in 2h30m, or +1h for more",
      whileRunning: true,
    },
    idle_limit_s: {
      title: "Idle limit",
      was: exactDuration(asked.idle_limit_s),
      read: (text) => ({ idle_limit_s: parseDuration(text) }),
      placeholder: "none",
      whileRunning: true,
    },
    preempt: {
      title: "Pre-emption",
      was: asked.preempt ?? "never",
      read: (text) => ({ preempt: text as Changes["preempt"] }),
      choices: ["never", "pause", "requeue", "any"],
      whileRunning: true,
    },
    gpus: { title: "GPUs", was: `${asked.gpus}`, read: (text) => ({ gpus: amount("GPUs", text) }) },
    nodes: {
      title: "Nodes",
      was: `${asked.nodes ?? ""}`,
      read: (text) => ({ nodes: text ? amount("Nodes", text) : null }),
      placeholder: "1",
    },
    vram_bytes: {
      title: "VRAM on each",
      was: asked.vram_auto ? "auto" : exactSize(asked.vram_bytes),
      read: (text) => ({
        vram_auto: text === "auto",
        vram_bytes: text === "auto" ? null : parseSize(text),
      }),
      placeholder: "all of it",
    },
    cpus: {
      title: "CPUs",
      was: `${asked.cpus ?? ""}`,
      read: (text) => ({ cpus: text ? amount("CPUs", text) : null }),
    },
    memory_bytes: {
      title: "Memory",
      was: exactSize(asked.memory_bytes),
      read: (text) => ({ memory_bytes: parseSize(text) }),
      placeholder: "as in 16G",
    },
    worker: {
      title: "Only on the worker",
      was: asked.worker ?? "",
      read: (text) => ({ worker: text || null }),
      placeholder: "any",
    },
  };
}

/** It sends only what was edited, so that it undoes no change that another has made meanwhile. */
export function EditDialog({ job }: { job: Job }) {
  const queues = useQuery<Queue[]>("/queues", "commits", 60).data ?? [];
  const isRunning = job.worker !== null && !job.ended_at;
  const settings = Object.entries(settingsOf(job)).filter(([, s]) => s.whileRunning || !isRunning);

  async function save(values: Values) {
    const changes: Partial<Changes> = {};
    for (const [name, { was, read }] of settings) {
      if (values(name).trim() !== was) Object.assign(changes, read(values(name).trim()));
    }
    if (values("queue") && values("queue") !== job.queue) changes.queue = values("queue");
    const route = job.ended_at ? "/jobs/retry" : "/jobs/update";
    const { ids } = await request<Changed>("POST", route, { ids: [job.id], changes });
    const done = job.ended_at ? "Retrying" : "Changed";
    tell(ids.length ? `${done} job ${job.id}.` : "Nothing was changed.");
  }

  return (
    <Dialog
      title={job.ended_at ? `Retry job ${job.id} with changes` : `Edit job ${job.id}`}
      verb={job.ended_at ? "Retry" : "Save"}
      onSubmit={save}
      titles={Object.fromEntries(settings.map(([name, { title }]) => [`changes.${name}`, title]))}
    >
      {isRunning && <p class="muted">It is running, so it keeps its resources and its queue.</p>}
      <div class="fields">
        {settings.map(([name, { title, was, placeholder, choices }]) =>
          choices ? (
            <Select key={name} title={title} name={name} was={was} choices={choices} />
          ) : (
            <Field
              key={name}
              title={title}
              name={name}
              defaultValue={was}
              placeholder={placeholder}
            />
          ),
        )}
        {!isRunning && (
          <Select
            title="Queue"
            name="queue"
            was={job.queue}
            choices={queues.map(({ name }) => name)}
          />
        )}
      </div>
    </Dialog>
  );
}

function Select(props: { title: string; name: string; was: string; choices: string[] }) {
  return (
    <label class="field">
      <span>{props.title}</span>
      <select name={props.name}>
        {props.choices.map((choice) => (
          <option key={choice} selected={choice === props.was}>
            {choice}
          </option>
        ))}
      </select>
    </label>
  );
}
