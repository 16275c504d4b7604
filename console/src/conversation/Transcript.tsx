import type { Summary } from "@handrail/client";
import { ArrowDown, LoaderCircle } from "lucide-react";
import { memo, useEffect, useLayoutEffect, useRef, useState } from "react";
import { Virtuoso, type VirtuosoProps } from "react-virtuoso";
import { ImagePreview } from "../components/ImagePreview";
import { ErrorBoundary } from "../components/States";
import { CollapsibleText, Markdown } from "../components/Text";
import { ToolCallCard } from "./ToolCallCard";
import type { TranscriptItem } from "./transcriptModel";
import type { LiveConversation } from "./useLiveConversation";

const MESSAGE_CHARS = 5000;
const NEAR_END_PIXELS = 60;
/** The height assumed for rows not yet measured. It is low, so that measuring grows the list. */
const ROW_PIXELS = 32;

/**
 * Renders only the visible items, and follows the end until the user scrolls up.
 *
 * Virtuoso's `initialTopMostItemIndex` and `scrollToIndex` must not be used here. They repeat their
 * scroll for as long as new rows are measured, which undoes a scroll by the user.
 */
export function Transcript({ items, live }: { items: TranscriptItem[]; live?: LiveConversation }) {
  const [list, setList] = useState<HTMLElement | null>(null);
  const [height, setHeight] = useState(0);
  const [following, setFollowing] = useState(true);
  const lastTop = useRef(0);
  const scrollToEnd = () => {
    if (!list) return;
    // `scrollHeight` includes rows that Virtuoso has not measured yet. Beyond its own height it
    // drops rows, and the browser then moves the list up, which looks like a scroll by the user.
    list.scrollTo({ top: height - list.clientHeight });
    lastTop.current = list.scrollTop;
  };
  const follow = () => (setFollowing(true), scrollToEnd());
  const hasScrolledUp = (list: HTMLElement) => list.scrollTop < lastTop.current && !isAtEnd(list);
  useEffect(follow, [Boolean(live)]);
  useLayoutEffect(() => {
    // A scroll event arrives a frame after the scroll, so `following` can be out of date.
    if (list && following && !hasScrolledUp(list)) scrollToEnd();
  }, [list, height]);
  // A reply that is still streaming is shown above any messages sent after it began.
  const liveIndex = live?.draft ? Math.min(live.draftIndex, items.length) : items.length;

  return (
    <div className="transcript">
      <Virtuoso
        scrollerRef={setList as VirtuosoProps<unknown, unknown>["scrollerRef"]}
        role="region"
        aria-label="Transcript"
        totalCount={items.length + 1}
        defaultItemHeight={ROW_PIXELS}
        increaseViewportBy={600}
        totalListHeightChanged={setHeight}
        onScroll={({ currentTarget: list }) => {
          if (isAtEnd(list)) setFollowing(true);
          else if (hasScrolledUp(list)) setFollowing(false);
          lastTop.current = list.scrollTop;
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
        <button className="latest" onClick={follow}>
          <ArrowDown /> Latest
        </button>
      )}
    </div>
  );
}

function isAtEnd({ scrollTop, scrollHeight, clientHeight }: HTMLElement): boolean {
  return scrollHeight - scrollTop - clientHeight < NEAR_END_PIXELS;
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
