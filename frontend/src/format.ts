import type { Job } from "./api/types";
import { serverNow } from "./clock";

export const UNKNOWN = "–";

const SIZES = ["B", "KiB", "MiB", "GiB", "TiB"];
const SPANS = [
  ["d", 86400],
  ["h", 3600],
  ["m", 60],
  ["s", 1],
] as const;
const decimals = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });
const dates = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

export function number(value: number): string {
  return decimals.format(Math.abs(value) >= 100 ? Math.round(value) : value);
}

export function count(amount: number, noun: string): string {
  return `${number(amount)} ${noun}${amount === 1 ? "" : "s"}`;
}

export function dollars(amount: number): string {
  return amount.toLocaleString("en", { style: "currency", currency: "USD" });
}

export function size(bytes: number | null | undefined): string {
  if (bytes == null) return UNKNOWN;
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), SIZES.length - 1);
  return `${number(bytes / 1024 ** power)} ${SIZES[power]}`;
}

export function gib(bytes: number | null | undefined): string {
  return bytes == null ? UNKNOWN : number(bytes / 2 ** 30);
}

export function duration(seconds: number | null | undefined): string {
  if (seconds == null) return UNKNOWN;
  let rest = Math.max(0, Math.round(seconds));
  const parts = SPANS.map(([unit, length]) => {
    const whole = Math.floor(rest / length);
    rest %= length;
    return whole ? `${whole}${unit}` : "";
  });
  const first = parts.findIndex(Boolean);
  return first < 0
    ? "0s"
    : parts
        .slice(first, first + 2)
        .join(" ")
        .trim();
}

export function figure(value: number | null | undefined, unit: string): string {
  if (value == null) return UNKNOWN;
  if (unit.startsWith("bytes")) return size(value) + unit.slice("bytes".length);
  if (unit === "s") return duration(value);
  if (unit === "%" || unit === "°C") return Math.round(value) + unit;
  return ["", "jobs", "workers", "machines", "cores"].includes(unit)
    ? number(value)
    : `${number(value)} ${unit}`;
}

export function moment(at: string | null): string {
  return at ? dates.format(new Date(at)) : UNKNOWN;
}

/** Puts the titles of a form's fields where a message of the server's has their keys. */
export function withTitles(message: string, titles: Record<string, string>): string {
  // A plain word, such as "budget", is a key only where a fault begins.
  const keys = /\b[a-z\d]+[._][\w.]*\w|(?<=^|valid[:.] |; )[a-z]+(?=:| is | takes | has )/g;
  return message.replace(keys, (key) => (Object.hasOwn(titles, key) ? `“${titles[key]}”` : key));
}

export function ago(at: string): string {
  return `${duration((serverNow() - Date.parse(at)) / 1000)} ago`;
}

export function energy(joules: number): string {
  const wattHours = joules / 3600;
  if (wattHours >= 1000) return `${number(wattHours / 1000)} kWh`;
  return `${wattHours < 1 ? wattHours.toFixed(2) : number(wattHours)} Wh`;
}

export function progress({ progress }: Job): string {
  if (!progress) return UNKNOWN;
  return [progress.iteration, progress.total]
    .flatMap((n) => (n == null ? [] : number(n)))
    .join(" / ");
}

export function jobName(job: Job): string {
  return job.array_index == null ? job.name : `${job.name}[${job.array_index}]`;
}

export function firstLine(text: string | undefined): string {
  return text?.split("\n")[0] ?? "";
}

export function commandLine(words: string[]): string {
  const quoted = (word: string) =>
    /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
  return words.length === 1 ? (words[0] ?? "") : words.map(quoted).join(" ");
}

export function label(name: string): string {
  const [, rank] = name.split("@");
  if (rank) return `Rank ${rank}`;
  const [, gpu] = name.split(":");
  if (gpu) return `GPU ${gpu}`;
  const words = name
    .replace("gpu_util", "gpu use")
    .replaceAll("_", " ")
    .replace(/\b(cpu|gpu|vram|sm\b)/g, (word) => word.toUpperCase());
  return words.charAt(0).toUpperCase() + words.slice(1);
}

/** Blank is null. Anything else that cannot be read throws, with how to write it. */
export function parseSize(text: string): number | null {
  const match = /^(\d*\.?\d+)\s*([kmgt])(i?b)?$/i.exec(text.trim());
  if (!text.trim()) return null;
  if (!match?.[2]) throw new Error(`“${text}” is not a size. Write it as 512M or 8G.`);
  return Math.round(Number(match[1]) * 1024 ** ("kmgt".indexOf(match[2].toLowerCase()) + 1));
}

export function parseDuration(text: string): number | null {
  if (!text.trim()) return null;
  if (!/^(\s*\d*\.?\d+\s*[dhms])+\s*$/.test(text)) {
    throw new Error(`“${text}” is not a duration. Write it as 90s, 15m or 2h30m.`);
  }
  const lengths = Object.fromEntries(SPANS);
  const parts = [...text.matchAll(/(\d*\.?\d+)\s*([dhms])/g)];
  return parts.reduce((sum, [, n, unit = "s"]) => sum + Number(n) * (lengths[unit] ?? 1), 0);
}

/** As `parseSize` and `parseDuration` read them, with nothing rounded off. */
export function exactSize(bytes: number | null | undefined): string {
  if (!bytes) return "";
  return bytes % 2 ** 30 ? `${bytes / 2 ** 20}M` : `${bytes / 2 ** 30}G`;
}

export function exactDuration(seconds: number | null | undefined): string {
  if (!seconds) return "";
  if (seconds % 60) return `${seconds}s`;
  return seconds % 3600 ? `${seconds / 60}m` : `${seconds / 3600}h`;
}

export function workers({ placements }: Pick<Job, "placements">): string {
  const names = placements.map(({ worker }) => worker);
  return names.length > 3 ? `${names[0]} and ${names.length - 1} more` : names.join(", ");
}

export function gpusAsked({ request }: Job): string {
  return (request.nodes ?? 1) > 1 ? `${request.nodes} × ${request.gpus}` : `${request.gpus}`;
}

/** A job's own number, of any size. Null is NaN. */
export function metric(value: number | null | undefined): string {
  if (value == null) return value === null ? "NaN" : UNKNOWN;
  const rounded = Number(value.toPrecision(5));
  return rounded && Math.abs(rounded) < 1e-3 ? rounded.toExponential() : `${rounded}`;
}
