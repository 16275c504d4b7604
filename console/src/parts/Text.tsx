/** Markdown, output and reasons. No words of a model or a tool become markup. */

import { memo, useState } from "react";
import ReactMarkdown, { type Components } from "react-markdown";
import remarkGfm from "remark-gfm";
import { count, visible } from "../format";

const MARKDOWN_CHARS = 50_000;
const LINE_CHARS = 2000;
const MOST_LINES = 5000;

const SAFE: Components = {
  a: ({ href, children }) =>
    /^https?:/.test(href ?? "") ? (
      <a href={href} target="_blank" rel="noreferrer">
        {children}
      </a>
    ) : (
      <>{children}</>
    ),
  // Fetching one would tell its host what the model put in the address.
  img: ({ alt, src }) => <code>{`![${alt}](${src})`}</code>,
  input: ({ checked }) => <>{checked ? "☑" : "☐"}</>,
  h1: "h3",
  h2: "h3",
};

export const Markdown = memo(({ text }: { text: string }) =>
  text.length > MARKDOWN_CHARS ? (
    <Lines text={text} />
  ) : (
    <div className="markdown">
      <ReactMarkdown remarkPlugins={[remarkGfm]} components={SAFE}>
        {text}
      </ReactMarkdown>
    </div>
  ),
);

const DIFF_TONES: Record<string, string> = { "+": "added", "-": "removed", "@": "hunk" };

/** Output or a diff, folded past `most` lines. With `tail`, it is the end that shows. */
export function Lines(props: { text: string; diff?: boolean; most?: number; tail?: boolean }) {
  const { text, diff, most = 14, tail } = props;
  const [room, setRoom] = useState(most);
  const all = text.replace(/\r?\n$/, "").split(/\r?\n/);
  const shown = all.length <= room + 2 ? all : tail ? all.slice(-room) : all.slice(0, room);
  const clipped = room === most && shown.some((line) => line.length > LINE_CHARS);
  const hidden = all.length - shown.length;
  return (
    <div className="lines">
      <pre>
        {shown.map((line, number) => (
          <span key={number} className={diff ? DIFF_TONES[line.charAt(0)] : undefined}>
            {visible(room === most ? line.slice(0, LINE_CHARS) : line)}
            {"\n"}
          </span>
        ))}
      </pre>
      {(hidden > 0 || clipped) && (
        <button className="more" onClick={() => setRoom(room + MOST_LINES)}>
          {hidden ? `Show ${count(Math.min(hidden, MOST_LINES), "more line")}` : "Show long lines"}
        </button>
      )}
    </div>
  );
}

/** A verdict's reason, which quotes commands in backticks. */
export function Reason({ text }: { text: string }) {
  const parts = visible(text).split(/`([^`]+)`/);
  return parts.map((part, n) => (n % 2 ? <code key={n}>{part}</code> : part));
}
