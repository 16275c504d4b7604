import type { Summary } from "@handrail/client";
import { useMemo, useState } from "react";
import { Link } from "wouter";
import { Approval } from "../parts/Approval";
import { Status } from "../parts/Badge";
import { Empty, Loading } from "../parts/States";
import { titleOf, useSession, useTitle } from "../session";
import { Composer } from "./Composer";
import { Controls, holds } from "./Controls";
import { Holdups } from "./Holdups";
import { Overview } from "./Overview";
import { Terminal } from "./Terminal";
import { Timeline } from "./Timeline";
import { Transcript } from "./Transcript";
import { useLive, type Live } from "./useLive";
import { Changes, Files } from "./Workspace";

/** On a wide screen the chat is always there, and the others take turns beside it. */
const PANES = ["Chat", "Overview", "Changes", "Files"] as const;

export function Conversation({ id }: { id: string }) {
  const live = useLive(id);
  useTitle(live.summary ? titleOf(live.summary) : "Conversation");
  if (live.error)
    return (
      <Empty title={live.error.message}>
        <Link href="/">All conversations</Link>
      </Empty>
    );
  return live.summary ? <Opened live={live} summary={live.summary} /> : <Loading />;
}

function Opened({ live, summary }: { live: Live; summary: Summary }) {
  const session = useSession();
  const [pane, setPane] = useState<(typeof PANES)[number]>("Chat");
  const [step, setStep] = useState<number | null>(null);
  const { id, parent, forked_from, holder } = summary;
  const { story } = live;
  const past = useMemo(() => (step === null ? null : story.upTo(step)), [story, step]);

  return (
    <div className="conversation" data-pane={pane}>
      <header>
        <div className="what">
          <h1>{titleOf(summary)}</h1>
          <p className="row dim">
            <Status status={summary.status} />
            <code>{id}</code>
            {parent && <Link href={`/c/${parent}`}>Its parent</Link>}
            {forked_from && (
              <Link href={`/c/${forked_from}`}>Forked after step {story.firstStep}</Link>
            )}
            {holder && (
              <span>{holds(session, summary) ? "You have" : `${holder} has`} control</span>
            )}
            {!live.connected && <span role="status">Reconnecting…</span>}
          </p>
        </div>
        {session.mayOperate && <Controls summary={summary} lostEvents={story.lostEvents} />}
      </header>
      <div className="tabs" role="group" aria-label="View">
        {PANES.map((name) => (
          <button
            key={name}
            data-name={name}
            aria-pressed={pane === name}
            onClick={() => setPane(name)}
          >
            {name}
          </button>
        ))}
      </div>
      <div className="chat">
        <Transcript items={(past ?? story).items} live={past ? undefined : live} />
        <div className="dock">
          {!past && <Holdups summary={summary} story={story} />}
          {summary.pending.length > 0 && !past && (
            // The key scrolls back to the top for each new question.
            <div className="asks stack" key={summary.pending[0]!.action_id}>
              {summary.pending.map((action) => (
                <Approval key={action.action_id} id={id} action={action} />
              ))}
            </div>
          )}
          <Timeline summary={summary} first={story.firstStep} step={step} onStep={setStep} />
          <div hidden={Boolean(past)}>
            <Terminal summary={summary} story={story} hasControl={holds(session, summary)} />
            {session.mayOperate && !holds(session, summary) && <Composer summary={summary} />}
          </div>
          {past && <button onClick={() => setStep(null)}>Back to the present</button>}
        </div>
      </div>
      <aside aria-label="Details" tabIndex={0}>
        {pane === "Changes" ? (
          <Changes id={id} version={story.checkpoints} step={step} />
        ) : pane === "Files" ? (
          <Files id={id} version={story.checkpoints} />
        ) : (
          <Overview summary={summary} story={story} />
        )}
      </aside>
    </div>
  );
}
