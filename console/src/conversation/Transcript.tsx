import type { Summary } from "@handrail/client";
import { ArrowDown, LoaderCircle } from "lucide-react";
import { memo, useEffect, useRef, useState } from "react";
import { Virtuoso, type VirtuosoHandle } from "react-virtuoso";
import { Picture } from "../parts/Picture";
import { Boundary } from "../parts/States";
import { Lines, Markdown } from "../parts/Text";
import { DeedCard } from "./DeedCard";
import type { Item } from "./story";
import type { Live } from "./useLive";

const MESSAGE_CHARS = 5000;
const NEAR_PIXELS = 60;

/** Draws only what is in sight, and keeps to the end until the reader leaves it. */
export function Transcript({ items, live }: { items: Item[]; live?: Live }) {
  const list = useRef<VirtuosoHandle>(null);
  const top = useRef(0);
  const [following, setFollowing] = useState(true);
  const toEnd = () => list.current?.scrollTo({ top: Number.MAX_SAFE_INTEGER });
  useEffect(() => (setFollowing(true), toEnd()), [Boolean(live)]);
  // A reply that is being written stands above the messages that came after it began.
  const now = live?.draft ? Math.min(live.draftAt, items.length) : items.length;

  return (
    <div className="transcript">
      <Virtuoso
        ref={list}
        role="region"
        aria-label="Transcript"
        totalCount={items.length + 1}
        initialTopMostItemIndex={{ index: "LAST", align: "end" }}
        increaseViewportBy={600}
        totalListHeightChanged={() => following && requestAnimationFrame(toEnd)}
        onScroll={({ currentTarget: { scrollTop, scrollHeight, clientHeight } }) => {
          const atEnd = scrollHeight - scrollTop - clientHeight < NEAR_PIXELS;
          if (atEnd || scrollTop < top.current) setFollowing(atEnd);
          top.current = scrollTop;
        }}
        itemContent={(index) => {
          const item = index === now ? undefined : items[index > now ? index - 1 : index];
          const running = item?.type === "deed" && item.call.action_id === live?.output.action;
          return (
            <div className="item">
              <Boundary>
                {item ? (
                  <Entry
                    item={item}
                    output={running ? live!.output.text : ""}
                    closed={isClosed(item, live?.summary)}
                  />
                ) : (
                  <Now live={live} />
                )}
              </Boundary>
            </div>
          );
        }}
      />
      {!following && (
        <button className="latest" onClick={() => (setFollowing(true), toEnd())}>
          <ArrowDown /> Latest
        </button>
      )}
    </div>
  );
}

/** The summary says which calls are open, but only of those that came before it. */
function isClosed(item: Item, summary?: Summary): boolean {
  if (item.type !== "deed" || !summary?.open_actions || summary.seq < item.seq) return false;
  return !summary.open_actions.includes(item.call.action_id);
}

const Entry = memo(({ item, output, closed }: { item: Item; output: string; closed: boolean }) => {
  switch (item.type) {
    case "deed":
      return <DeedCard deed={item} output={output} closed={closed} />;
    case "reply":
      return <Markdown text={item.text} />;
    case "note":
      return <p className={`note ${item.tone}`}>{item.text}</p>;
    case "message":
      return (
        <div className="message">
          {item.text.length > MESSAGE_CHARS ? <Lines text={item.text} /> : <p>{item.text}</p>}
          {item.images.map((image, n) => (
            <Picture key={n} image={image} alt="Attached image" />
          ))}
        </div>
      );
  }
});

function Now({ live }: { live?: Live }) {
  if (live?.draft) return <Markdown text={live.draft} />;
  if (live?.summary?.status !== "running") return null;
  return (
    <p className="working">
      <LoaderCircle className="spin" /> {live.notice || "Working…"}
    </p>
  );
}
