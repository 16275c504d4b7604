import type { Summary } from "@handrail/client";
import { useMemo, useState } from "react";
import { Link } from "wouter";
import { ApprovalCard } from "../components/ApprovalCard";
import { StatusBadge } from "../components/Badge";
import { EmptyState, Loading } from "../components/States";
import { titleOf, useSession, useTitle } from "../session";
import { Composer } from "./Composer";
import { Controls, userHasControl } from "./Controls";
import { BlockedNotice } from "./BlockedNotice";
import { Overview } from "./Overview";
import { Terminal } from "./Terminal";
import { Timeline } from "./Timeline";
import { Transcript } from "./Transcript";
import { useLiveConversation, type LiveConversation } from "./useLiveConversation";
import { Changes, Files } from "./Workspace";

/** A wide screen always shows the chat, with one of the other panes beside it. */
const PANES = ["Chat", "Overview", "Changes", "Files"] as const;

/** The page for one conversation. */
export function Conversation({ id }: { id: string }) {
  const live = useLiveConversation(id);
  useTitle(live.summary ? titleOf(live.summary) : "Conversation");
  if (live.error)
    return (
      <EmptyState title={live.error.message}>
        <Link href="/">All conversations</Link>
      </EmptyState>
    );
  return live.summary ? <ConversationView live={live} summary={live.summary} /> : <Loading />;
}

function ConversationView({ live, summary }: { live: LiveConversation; summary: Summary }) {
  const session = useSession();
  const [pane, setPane] = useState<(typeof PANES)[number]>("Chat");
  const [step, setStep] = useState<number | null>(null);
  const { id, parent, forked_from, holder } = summary;
  const { transcript } = live;
  const past = useMemo(() => (step === null ? null : transcript.atStep(step)), [transcript, step]);

  return (
    <div className="conversation" data-pane={pane}>
      <header>
        <div className="what">
          <h1>{titleOf(summary)}</h1>
          <p className="row dim">
            <StatusBadge status={summary.status} />
            <code>{id}</code>
            {parent && <Link href={`/c/${parent}`}>Its parent</Link>}
            {forked_from && (
              <Link href={`/c/${forked_from}`}>Forked after step {transcript.firstStep}</Link>
            )}
            {holder && (
              <span>{userHasControl(session, summary) ? "You have" : `${holder} has`} control</span>
            )}
            {!live.connected && <span role="status">Reconnecting…</span>}
          </p>
        </div>
        {session.mayOperate && <Controls summary={summary} lostEvents={transcript.lostEvents} />}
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
        <Transcript items={(past ?? transcript).items} live={past ? undefined : live} />
        <div className="dock">
          {!past && <BlockedNotice summary={summary} transcript={transcript} />}
          {summary.pending.length > 0 && !past && (
            // Changing the key remounts the list, so each new request is scrolled to its top.
            <div className="asks stack" key={summary.pending[0]!.action_id}>
              {summary.pending.map((action) => (
                <ApprovalCard key={action.action_id} id={id} action={action} />
              ))}
            </div>
          )}
          <Timeline summary={summary} first={transcript.firstStep} step={step} onStep={setStep} />
          <div hidden={Boolean(past)}>
            <Terminal
              summary={summary}
              transcript={transcript}
              hasControl={userHasControl(session, summary)}
            />
            {session.mayOperate && !userHasControl(session, summary) && (
              <Composer summary={summary} />
            )}
          </div>
          {past && <button onClick={() => setStep(null)}>Back to the present</button>}
        </div>
      </div>
      <aside aria-label="Details" tabIndex={0}>
        {pane === "Changes" ? (
          <Changes id={id} version={transcript.checkpoints} step={step} />
        ) : pane === "Files" ? (
          <Files id={id} version={transcript.checkpoints} />
        ) : (
          <Overview summary={summary} transcript={transcript} />
        )}
      </aside>
    </div>
  );
}
