import type { JSX } from "preact";
import { useRef, useState } from "preact/hooks";
import { type Refusal, request } from "../api/client";
import { useQuery } from "../api/live";
import type { Imported, Offer, Pool, Queue, SavedPool } from "../api/types";
import { dollars, number, size, withTitles } from "../format";
import { Facts, Prose } from "../parts/basics";
import { Dialog, Field, reveal, type Values } from "../parts/dialogs";
import { tell } from "../parts/toasts";
import { go, pathTo } from "../router";
import {
  type Entry,
  entriesFor,
  isNumber,
  PROVIDERS,
  type Settings,
  textOf,
  withValues,
} from "./poolForm";

const CONFLICT = 412;

export function OfferFacts({ offer }: { offer: Offer }) {
  const from = offer.price_source === "hourly_price" ? "its settings" : offer.price_source;
  const source = from ? ` (from ${from})` : "";
  return (
    <Facts
      rows={[
        ["Machine type", offer.machine_type],
        ["GPUs", offer.gpus ? `${offer.gpus} × ${offer.gpu_model ?? "any"}` : "none"],
        ["vCPUs", number(offer.cpus)],
        ["Memory for jobs", size(offer.memory_bytes)],
        ["Storage", offer.disk_bytes && size(offer.disk_bytes)],
        [`Hourly price${source}`, dollars(offer.hourly_price)],
        ["If it is sold out", offer.stand_ins.join(", ")],
      ]}
    />
  );
}

function settingsOf(pool?: Pool): Settings {
  if (!pool) return { provider: "ec2" };
  return { ...pool.settings, ...(pool.git_host && { git: { host: pool.git_host } }) };
}

/** Settings are checked first, and saved only once what they can cost has been shown. */
export function PoolDialog({ pool: opened }: { pool?: Pool }) {
  const queues = useQuery<Queue[]>("/queues", "commits", 60).data ?? [];
  const [pool, setPool] = useState(opened);
  const [imported, setImported] = useState<Imported>();
  const [settings, setSettings] = useState(settingsOf(pool));
  const [provider, setProvider] = useState(`${settings.provider}`);
  const [checked, setChecked] = useState<SavedPool>();
  const [fileError, setFileError] = useState("");
  const [fills, setFills] = useState(0);
  const edits = useRef(0);
  const entries = entriesFor(settings, provider);
  const titles = { name: "Name", ...Object.fromEntries(entries) };
  const removable = pool?.secrets.filter((name) => name !== "git.host") ?? [];

  function noteEdit() {
    edits.current++;
    setChecked(undefined);
  }

  function fill(table: Settings = {}) {
    noteEdit();
    setSettings(table);
    setProvider(`${table.provider ?? provider}`);
    setFills(fills + 1);
  }

  async function importFile({ currentTarget }: JSX.TargetedEvent<HTMLInputElement>) {
    const file = currentTarget.files?.[0];
    if (!file) return;
    try {
      if (file.size > 2 ** 20) throw new Error("A pool’s file has at most 1 MiB.");
      const found = await request<Imported>("POST", "/pools/import", { text: await file.text() });
      const [first] = found.pools;
      setImported(found);
      setFileError("");
      fill(first && { ...first, git: { host: pool?.git_host ?? undefined, ...(first.git ?? {}) } });
    } catch (error) {
      setFileError((error as Error).message);
    }
  }

  /** Shows the other administrator's settings, with this one's own changes on top. */
  async function merge(name: string, values: Values): Promise<never> {
    const theirs = await request<Pool>("GET", pathTo("pools", name));
    const [before, after] = [settingsOf(pool), settingsOf(theirs)];
    const mine = entries.filter(
      (entry) => values(entry[0]) !== textOf(before, entry).replace(/^false$/, ""),
    );
    const changes = entries
      .filter((entry) => textOf(before, entry) !== textOf(after, entry))
      .map((entry) => {
        const kept = mine.includes(entry) ? ", though the form keeps yours" : "";
        return `“${entry[1]}” is now ${textOf(after, entry) || "empty"}${kept}.`;
      });
    setPool(theirs);
    fill(withValues(after, mine, values));
    throw new Error(
      `Someone else has changed this pool, so nothing was saved. ${changes.join(" ")} Check it again.`,
    );
  }

  async function submit(values: Values) {
    const name = pool?.name ?? values("name").trim();
    const [method, path] = pool ? ["PUT", pathTo("pools", name)] : ["POST", "/pools"];
    const body = {
      settings: { ...withValues(settings, entries, values), name, provider },
      dry_run: !checked,
      most_hourly: checked?.offer.most_hourly,
      revision: pool?.revision,
      keep_secrets: true,
      remove_secrets: ["git.host", ...removable.filter((secret) => values(`remove ${secret}`))],
      create_queue: true,
    };
    const editsBefore = edits.current;
    const saved = await request<SavedPool>(method, path, body).catch((refusal: Refusal) => {
      setChecked(undefined);
      if (refusal.status === CONFLICT) return merge(name, values);
      throw refusal;
    });
    if (checked) {
      tell(`Saved the pool ${name}.`);
      return go(pathTo("pools", name));
    }
    if (edits.current !== editsBefore) {
      throw new Error("The form was changed while it was being checked. Check it again.");
    }
    setChecked({ ...saved, notes: saved.notes.map((note) => withTitles(note, titles)) });
    return "stay open";
  }

  return (
    <Dialog
      title={pool ? `Edit ${pool.name}` : "New pool"}
      verb={checked ? "Save" : "Check"}
      onSubmit={submit}
      onInput={noteEdit}
      titles={titles}
    >
      <Field title="Fill from a pool’s file, or ClearML’s" type="file" onChange={importFile} />
      {fileError && (
        <p class="notice bad" role="alert">
          {fileError}
        </p>
      )}
      {imported && <ImportNotes imported={imported} onChoose={fill} />}
      <div class="fields" key={fills}>
        {!pool && (
          <Field title="Name" name="name" defaultValue={`${settings.name ?? ""}`} required />
        )}
        <label class="field">
          <span>Provider</span>
          <select value={provider} onChange={(event) => setProvider(event.currentTarget.value)}>
            {[...new Set([...Object.keys(PROVIDERS), provider])].map((name) => (
              <option key={name}>{name}</option>
            ))}
          </select>
        </label>
        {entries.map((entry) => (
          <Setting key={entry[0]} entry={entry} text={textOf(settings, entry)} stored={removable} />
        ))}
      </div>
      {removable.map((secret) => (
        <label class="flag" key={secret}>
          <input type="checkbox" name={`remove ${secret}`} /> Remove the stored {secret}
        </label>
      ))}
      <datalist id="queues">
        {queues.map(({ name }) => (
          <option key={name} value={name} />
        ))}
      </datalist>
      {checked && <Quote saved={checked} />}
    </Dialog>
  );
}

function ImportNotes(props: { imported: Imported; onChoose: (table?: Settings) => void }) {
  const { pools, left_out } = props.imported;
  return (
    <>
      {left_out.length > 0 && (
        <p class="notice warn">These have no counterpart: {left_out.join(", ")}.</p>
      )}
      {pools.length > 1 && (
        <label class="field">
          <span>The file has {pools.length} pools. Fill in</span>
          <select onChange={(event) => props.onChoose(pools[event.currentTarget.selectedIndex])}>
            {pools.map(({ name }) => (
              <option key={name}>{`${name}`}</option>
            ))}
          </select>
        </label>
      )}
    </>
  );
}

function Setting({ entry, text, stored }: { entry: Entry; text: string; stored?: string[] }) {
  const [name, title, kind, hint] = entry;
  const isStored = stored?.some((one) => one === name || one.startsWith(`${name}.`));
  const common = { name, defaultValue: text, placeholder: isStored ? "stored, and kept" : hint };
  if (kind === "flag") {
    return (
      <label class="flag">
        <input type="checkbox" name={name} value="true" defaultChecked={text === "true"} /> {title}
      </label>
    );
  }
  if (kind === "script" || kind === "pairs") {
    return (
      <label class="field whole">
        <span>{title}</span>
        <textarea rows={2} spellcheck={false} {...common} />
      </label>
    );
  }
  // A number field would blank a file's bad value, and a mistyped budget would become none.
  const isGarbled = kind === "number" && text !== "" && !isNumber(text);
  const type = kind === "secret" ? "password" : kind === "number" && !isGarbled ? kind : "text";
  const list = name === "queue" ? "queues" : undefined;
  return <Field title={title} type={type} step="any" list={list} {...common} />;
}

function Quote({ saved: { offer, notes } }: { saved: SavedPool }) {
  return (
    <div class="notice other stack" role="status" ref={reveal}>
      <OfferFacts offer={offer} />
      <p>
        It costs at most <b>{dollars(offer.most_hourly)}</b> an hour, and{" "}
        <b>{dollars(offer.most_per_cycle)}</b> in a billing cycle.
      </p>
      {notes.map((note) => (
        <p key={note}>
          <Prose text={note} />
        </p>
      ))}
    </div>
  );
}
