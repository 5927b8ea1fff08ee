/** Between a pool's settings, as its file has them, and the text in the form's fields. */

import type { Values } from "../parts/dialogs";

export type Settings = Record<string, unknown>;
type Kind = "text" | "number" | "secret" | "script" | "pairs" | "flag" | "list" | "json";
export type Entry = readonly [path: string, title: string, kind: Kind, hint?: string];

const GENERAL: Entry[] = [
  ["queue", "Queue", "text", "default"],
  ["gpu", "GPU type", "text", "as in A10G"],
  ["gpus", "GPUs on each", "number", "1"],
  ["cpus", "CPUs, at least", "number"],
  ["memory", "Memory, at least", "text", "as in 32G"],
  ["disk", "Disk", "text", "as in 200G"],
  ["min_machines", "Least machines", "number", "0"],
  ["max_machines", "Most machines", "number", "1"],
  ["idle_limit", "Idle limit", "text", "5m"],
  ["start_limit", "Time to join", "text", "20m"],
  ["budget", "Budget per cycle, in USD", "number", "none"],
  ["cycle_day", "Cycle’s first day", "number", "1"],
  ["hourly_price", "Hourly price", "number", "the provider’s"],
  ["image", "Default container image", "text"],
];

export const PROVIDERS: Record<string, Entry[]> = {
  ec2: [
    ["ec2.region", "Region", "text", "as in us-east-1"],
    ["ec2.instance_type", "Instance type", "text", "the cheapest that fits"],
    ["credentials.access_key_id", "Access key id", "secret"],
    ["credentials.secret_access_key", "Secret access key", "secret"],
    ["credentials.session_token", "Session token", "secret"],
    ["ec2.connect", "Connect by", "text", "url; or ssh, with no public address"],
    ["ec2.ami", "Machine image", "text", "AWS’s for deep learning"],
    ["ec2.zones", "Zones", "list", "all"],
    ["ec2.subnets", "Subnets", "list", "the default ones"],
    ["ec2.security_groups", "Security groups", "list"],
    ["ec2.instance_profile", "Instance profile", "text"],
    ["ec2.tags", "Tags", "pairs", "team=vision"],
    ["spot", "Spot machines", "flag"],
  ],
  ray: [
    ["ray.address", "Cluster address", "text", "HOST:6379"],
    ["credentials.token", "Ray’s token", "secret"],
  ],
  slurm: [
    ["slurm.partition", "Partition", "text"],
    ["slurm.account", "Account", "text"],
    ["slurm.qos", "QOS", "text"],
    ["slurm.time", "Allocation’s time", "text", "4h"],
  ],
  kubernetes: [
    ["kubernetes.namespace", "Namespace", "text", "default"],
    ["kubernetes.image", "Pod’s image", "text"],
  ],
  local: [],
};

const EXTRAS: Entry[] = [
  ["git.user", "Git user", "secret"],
  ["git.password", "Git password or token", "secret"],
  ["git.host", "Git host that may get them", "text", "any"],
  ["storage", "Storage credentials, as variables", "pairs", "AWS_ACCESS_KEY_ID=…"],
  ["labels", "Worker labels", "pairs", "rack=1"],
  ["worker", "Worker settings", "pairs", "log_limit=1G"],
  ["startup_script", "Start-up script", "script"],
];

const SECRET_TABLES = ["credentials", "git", "storage"];

/** The provider's usual fields, and one for any other key that the settings have. */
export function entriesFor(settings: Settings, provider: string): Entry[] {
  const usual = [...GENERAL, ...(PROVIDERS[provider] ?? []), ...EXTRAS];
  const known = ["name", "provider", ...Object.keys(PROVIDERS), ...usual.map(([path]) => path)];
  const paths = Object.entries(settings).flatMap(([key, value]) =>
    [provider, "credentials", "git"].includes(key) && isTable(value)
      ? Object.keys(value).map((inner) => `${key}.${inner}`)
      : key,
  );
  const others = paths.filter((path) => !known.includes(path) && valueAt(settings, path) !== false);
  return [...usual, ...others.map((path): Entry => [path, path, kindOf(settings, path)])];
}

function kindOf(settings: Settings, path: string): Kind {
  if (SECRET_TABLES.some((table) => path.startsWith(`${table}.`))) return "secret";
  return typeof valueAt(settings, path) === "string" ? "text" : "json";
}

function isTable(value: unknown): value is Settings {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

function partsOf(path: string): [string, string | undefined] {
  const [first = "", second] = path.split(/\.(.*)/, 2);
  return [first, second];
}

function valueAt(settings: Settings, path: string): unknown {
  const [first, second] = partsOf(path);
  return second ? (settings[first] as Settings | undefined)?.[second] : settings[first];
}

export function textOf(settings: Settings, [path, , kind]: Entry): string {
  const value = valueAt(settings, path);
  if (value == null) return "";
  if (kind === "json") return JSON.stringify(value);
  if (Array.isArray(value)) return value.join(", ");
  if (!isTable(value)) return `${value}`;
  return Object.entries(value)
    .map((pair) => pair.join("="))
    .join("\n");
}

/** A field that was not touched keeps its value exactly, and one that was emptied is left out. */
export function withValues(settings: Settings, entries: Entry[], values: Values): Settings {
  const changed = structuredClone(settings);
  for (const entry of entries) {
    const [path, title, kind] = entry;
    const [first, second] = partsOf(path);
    const text = values(path).replaceAll("\r\n", "\n");
    if (text === textOf(settings, entry)) continue;
    if (second) changed[first] ??= {};
    const table = second ? (changed[first] as Settings) : changed;
    if (text.trim()) table[second ?? first] = parsed(text, kind, title);
    else delete table[second ?? first];
  }
  return changed;
}

export function isNumber(text: string): boolean {
  return /^-?\d*\.?\d+(e[+-]?\d+)?$/i.test(text) && Number.isFinite(Number(text));
}

function parsed(text: string, kind: Kind, title: string): unknown {
  if (kind === "number") return isNumber(text) ? Number(text) : text;
  if (kind === "flag") return true;
  if (kind === "list") return text.split(/[\s,]+/).filter(Boolean);
  if (kind === "pairs") return pairsIn(text, title);
  if (kind !== "json") return kind === "text" ? text.trim() : text;
  try {
    return JSON.parse(text);
  } catch {
    throw new Error(`“${title}”: write it as JSON, as in ["a", "b"], or empty the field.`);
  }
}

/** Lines as they are pasted from a shell or a .env file. */
function pairsIn(text: string, title: string): Settings {
  const lines = text.split("\n").filter((line) => !/^\s*(#|$)/.test(line));
  const pairs = lines.map((line) => {
    const [, name, , value] =
      /^(?:export\s+)?([^=]+?)\s*=\s*(["']?)(.*)\2$/.exec(line.trim()) ?? [];
    if (!name) throw new Error(`“${title}”: write one NAME=VALUE on each line.`);
    return [name, value];
  });
  return Object.fromEntries(pairs);
}
