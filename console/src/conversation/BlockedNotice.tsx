import type { Summary } from "@handrail/client";
import { Link } from "wouter";
import { ErrorMessage } from "../components/States";
import type { TranscriptModel } from "./transcriptModel";

/** Says why a conversation has stopped, or which sub-agents it waits for. */
export function BlockedNotice({
  summary,
  transcript,
}: {
  summary: Summary;
  transcript: TranscriptModel;
}) {
  const { error, waiting_for = [], children = [] } = summary;
  const last = transcript.items.at(-1);
  const isInTranscript = last?.type === "note" && last.text === error;
  return (
    <>
      {error && !isInTranscript && <ErrorMessage error={{ message: error }} />}
      {waiting_for.length > 0 && (
        <div className="note warn" role="status">
          This conversation waits for the stopped sub-agents below. Resume it, or resume them.
          {waiting_for.map((id) => (
            <div key={id}>
              <Link href={`/c/${id}`}>{children.find((each) => each.id === id)?.title || id}</Link>
            </div>
          ))}
        </div>
      )}
    </>
  );
}
