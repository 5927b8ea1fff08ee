import { useEffect } from "preact/hooks";
import { refresh, useQuery } from "../api/live";
import type { Embed, Embedded } from "../api/types";
import { Lines } from "../charts/Chart";
import { CurvePlot } from "../charts/CurvePlot";
import { moment } from "../format";
import { Card, Empty, Loaded, Table } from "../parts/basics";
import { ActionButton } from "../parts/toasts";
import { useTitle } from "../router";

const REFRESH_MS = 5000;

export function Embeds() {
  useTitle("Embeds");
  return (
    <>
      <header class="heading">
        <h1>Embeds</h1>
      </header>
      <Card title="Charts that other pages can show">
        <Loaded query={useQuery<Embed[]>("/embeds", "commits")}>
          {(embeds) =>
            embeds.length ? (
              <Table heads={["Chart", "~Period", "By", "~Made", ">Access"]}>
                {embeds.map((embed) => (
                  <tr key={embed.id}>
                    <td>{embed.title}</td>
                    <td class="wide">{embed.period === "all" ? "the job’s own" : embed.period}</td>
                    <td>{embed.user}</td>
                    <td class="wide">{moment(embed.created_at)}</td>
                    <td class="right">
                      <ActionButton
                        done={`Revoked “${embed.title}”.`}
                        send={["DELETE", `/embeds/${embed.id}`]}
                      >
                        Revoke
                      </ActionButton>
                    </td>
                  </tr>
                ))}
              </Table>
            ) : (
              <Empty>None yet. Choose Embed on any chart to get a code for a report or wiki.</Empty>
            )
          }
        </Loaded>
      </Card>
    </>
  );
}

/** The whole of the page inside someone else's frame. Its token opens no event stream. */
export function EmbeddedChart({ token }: { token: string }) {
  const query = useQuery<Embedded>(`/embed/${encodeURIComponent(token)}/data`);
  useEffect(() => {
    const timer = setInterval(refresh, REFRESH_MS);
    return () => clearInterval(timer);
  }, []);
  return (
    <main class="embedded">
      <Loaded query={query}>
        {(chart) => (
          <>
            <h1>{chart.title}</h1>
            {chart.curves ? (
              <CurvePlot title={chart.title} curves={chart.curves} />
            ) : (
              <Lines {...chart} />
            )}
          </>
        )}
      </Loaded>
    </main>
  );
}
