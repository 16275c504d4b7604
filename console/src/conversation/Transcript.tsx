import type { Summary } from "@handrail/client";
import { ArrowDown, LoaderCircle } from "lucide-react";
import { memo, useEffect, useRef, useState } from "react";
import { Virtuoso, type VirtuosoHandle } from "react-virtuoso";
import { ImagePreview } from "../components/ImagePreview";
import { ErrorBoundary } from "../components/States";
import { CollapsibleText, Markdown } from "../components/Text";
import { ToolCallCard } from "./ToolCallCard";
import type { TranscriptItem } from "./transcriptModel";
import type { LiveConversation } from "./useLiveConversation";

const MESSAGE_CHARS = 5000;
const NEAR_END_PIXELS = 60;

/** Renders only the visible items, and follows the end until the user scrolls up. */
export function Transcript({ items, live }: { items: TranscriptItem[]; live?: LiveConversation }) {
  const list = useRef<VirtuosoHandle>(null);
  const top = useRef(0);
  const [following, setFollowingState] = useState(true);
  // A scroll to the end waits for the next frame, by which time the user may have scrolled up.
  const followingNow = useRef(true);
  const setFollowing = (value: boolean) => {
    followingNow.current = value;
    setFollowingState(value);
  };
  const scrollToEnd = () => list.current?.scrollTo({ top: Number.MAX_SAFE_INTEGER });
  useEffect(() => (setFollowing(true), scrollToEnd()), [Boolean(live)]);
  // A reply that is still streaming is shown above any messages sent after it began.
  const liveIndex = live?.draft ? Math.min(live.draftIndex, items.length) : items.length;

  return (
    <div className="transcript">
      <Virtuoso
        ref={list}
        role="region"
        aria-label="Transcript"
        totalCount={items.length + 1}
        initialTopMostItemIndex={{ index: "LAST", align: "end" }}
        increaseViewportBy={600}
        totalListHeightChanged={() =>
          requestAnimationFrame(() => followingNow.current && scrollToEnd())
        }
        onScroll={({ currentTarget: { scrollTop, scrollHeight, clientHeight } }) => {
          const atEnd = scrollHeight - scrollTop - clientHeight < NEAR_END_PIXELS;
          if (atEnd || scrollTop < top.current) setFollowing(atEnd);
          top.current = scrollTop;
        }}
        itemContent={(index) => {
          const item =
            index === liveIndex ? undefined : items[index > liveIndex ? index - 1 : index];
          const running = item?.type === "toolCall" && item.call.action_id === live?.output.action;
          return (
            <div className="item">
              <ErrorBoundary>
                {item ? (
                  <TranscriptRow
                    item={item}
                    output={running ? live!.output.text : ""}
                    closed={isClosed(item, live?.summary)}
                  />
                ) : (
                  <LiveRow live={live} />
                )}
              </ErrorBoundary>
            </div>
          );
        }}
      />
      {!following && (
        <button className="latest" onClick={() => (setFollowing(true), scrollToEnd())}>
          <ArrowDown /> Latest
        </button>
      )}
    </div>
  );
}

/** The summary lists the open calls, but knows nothing of calls that are newer than itself. */
function isClosed(item: TranscriptItem, summary?: Summary): boolean {
  if (item.type !== "toolCall" || !summary?.open_actions || summary.seq < item.seq) return false;
  return !summary.open_actions.includes(item.call.action_id);
}

const TranscriptRow = memo(
  ({ item, output, closed }: { item: TranscriptItem; output: string; closed: boolean }) => {
    switch (item.type) {
      case "toolCall":
        return <ToolCallCard toolCall={item} output={output} closed={closed} />;
      case "reply":
        return <Markdown text={item.text} />;
      case "note":
        return <p className={`note ${item.tone}`}>{item.text}</p>;
      case "message":
        return (
          <div className="message">
            {item.text.length > MESSAGE_CHARS ? (
              <CollapsibleText text={item.text} />
            ) : (
              <p>{item.text}</p>
            )}
            {item.images.map((image, n) => (
              <ImagePreview key={n} image={image} alt="Attached image" />
            ))}
          </div>
        );
    }
  },
);

/** Shows the reply that is streaming, or a spinner while the conversation is running. */
function LiveRow({ live }: { live?: LiveConversation }) {
  if (live?.draft) return <Markdown text={live.draft} />;
  if (live?.summary?.status !== "running") return null;
  return (
    <p className="working">
      <LoaderCircle className="spin" /> {live.notice || "Working…"}
    </p>
  );
}
