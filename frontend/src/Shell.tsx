import { useEffect } from "preact/hooks";
import { caller, request, signInTrouble, useRights } from "./api/client";
import { hasClock, listen, lostSince, simulated } from "./api/live";
import type { Caller } from "./api/types";
import icon from "./icon.svg";
import { Embeds } from "./pages/Embeds";
import { JobView } from "./pages/Job";
import { Jobs } from "./pages/Jobs";
import { Overview } from "./pages/Overview";
import { Pools } from "./pages/Pools";
import { Projects } from "./pages/Projects";
import { Queues } from "./pages/Queues";
import { Reservations } from "./pages/Reservations";
import { Sweep } from "./pages/Sweep";
import { Usage } from "./pages/Usage";
import { Workers } from "./pages/Workers";
import { Empty } from "./parts/basics";
import { Dialogs, openDialog } from "./parts/dialogs";
import { Menu } from "./parts/Menu";
import { Toasts, tell } from "./parts/toasts";
import { Link, useRoute, useTitle } from "./router";
import { useStore } from "./store";
import { switchTheme, theme } from "./theme";

const PAGES = [
  ["", "Overview", Overview],
  ["workers", "Workers", Workers],
  ["queues", "Queues", Queues],
  ["projects", "Projects", Projects],
  ["reservations", "Reservations", Reservations],
  ["pools", "Pools", Pools],
  ["jobs", "Jobs", Jobs],
  ["usage", "Usage", Usage],
  ["embeds", "Embeds", Embeds],
] as const;

function signOut() {
  request("DELETE", "/session").then(
    () => {
      signInTrouble.set("");
      caller.set(null);
    },
    (error) => tell(error.message, true),
  );
}

export function Shell({ me }: { me: Caller }) {
  const { page, item } = useRoute();
  const { maySubmit } = useRights();
  useEffect(listen, []);
  useStore(hasClock); // so that every age is drawn again, by the server's clock
  useEffect(() => void (page && openDialog(null)), [page]);
  const pages = PAGES.filter(([name]) => maySubmit || name !== "embeds");
  const Page = pages.find(([name]) => name === page)?.[2] ?? NoSuchPage;
  const ItemPage = page === "jobs" ? JobView : page === "sweeps" && Sweep;
  return (
    <>
      <header class="top">
        <Link to="/" class="brand">
          <img src={icon} alt="" /> Stoker
        </Link>
        <nav aria-label="Main">
          {pages.map(([name, title]) => (
            <Link key={name} to={`/${name}`} current={name === (page === "sweeps" ? "jobs" : page)}>
              {title}
            </Link>
          ))}
        </nav>
        <div class="tools">
          <span class="muted wide">
            {me.name} ({me.role})
          </span>
          <button type="button" class="plain" onClick={switchTheme}>
            {useStore(theme) === "dark" ? "Light" : "Dark"} theme
          </button>
          <button type="button" class="plain" onClick={signOut}>
            Sign out
          </button>
        </div>
      </header>
      <main>
        <Banners />
        {item && ItemPage ? <ItemPage id={item} /> : <Page />}
        <Menu />
      </main>
      <Dialogs />
      <Toasts />
    </>
  );
}

function NoSuchPage() {
  useTitle("No such page");
  return (
    <Empty>
      There is no page at this address. Go to the <Link to="/">overview</Link>.
    </Empty>
  );
}

function Banners() {
  const since = useStore(lostSince);
  return (
    <>
      {since && (
        <p class="notice bad offline" role="alert">
          <b>Disconnected.</b> This is how things stood at {since.toLocaleTimeString()}. Trying
          again…
        </p>
      )}
      {useStore(simulated) && (
        <p class="notice other">
          <b>Simulation.</b> There are simulated GPUs here, whose figures are not measurements.
        </p>
      )}
    </>
  );
}
