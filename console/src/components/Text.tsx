/** Renders Markdown, output and reasons. Text from a model or a tool is never treated as HTML. */

import { memo, useState } from "react";
import ReactMarkdown, { type Components } from "react-markdown";
import remarkGfm from "remark-gfm";
import { pluralize, escapeInvisible } from "../format";

const MARKDOWN_CHARS = 50_000;
const LINE_CHARS = 2000;
const LINES_PER_EXPANSION = 5000;

const SAFE_COMPONENTS: Components = {
  a: ({ href, children }) =>
    /^https?:/.test(href ?? "") ? (
      <a href={href} target="_blank" rel="noreferrer">
        {children}
      </a>
    ) : (
      <>{children}</>
    ),
  // Images are not loaded, since the request would leak whatever the model put in the URL.
  img: ({ alt, src }) => <code>{`![${alt}](${src})`}</code>,
  input: ({ checked }) => <>{checked ? "☑" : "☐"}</>,
  h1: "h3",
  h2: "h3",
};

export const Markdown = memo(({ text }: { text: string }) =>
  text.length > MARKDOWN_CHARS ? (
    <CollapsibleText text={text} />
  ) : (
    <div className="markdown">
      <ReactMarkdown remarkPlugins={[remarkGfm]} components={SAFE_COMPONENTS}>
        {text}
      </ReactMarkdown>
    </div>
  ),
);

const DIFF_TONES: Record<string, string> = { "+": "added", "-": "removed", "@": "hunk" };

/** Shows output or a diff, collapsed to its first `maxLines` lines, or its last with `tail`. */
export function CollapsibleText(props: {
  text: string;
  diff?: boolean;
  maxLines?: number;
  tail?: boolean;
}) {
  const { text, diff, maxLines = 14, tail } = props;
  const [lineLimit, setLineLimit] = useState(maxLines);
  const all = text.replace(/\r?\n$/, "").split(/\r?\n/);
  const shown =
    all.length <= lineLimit + 2 ? all : tail ? all.slice(-lineLimit) : all.slice(0, lineLimit);
  const clipped = lineLimit === maxLines && shown.some((line) => line.length > LINE_CHARS);
  const hidden = all.length - shown.length;
  return (
    <div className="lines">
      <pre>
        {shown.map((line, number) => (
          <span key={number} className={diff ? DIFF_TONES[line.charAt(0)] : undefined}>
            {escapeInvisible(lineLimit === maxLines ? line.slice(0, LINE_CHARS) : line)}
            {"\n"}
          </span>
        ))}
      </pre>
      {(hidden > 0 || clipped) && (
        <button className="more" onClick={() => setLineLimit(lineLimit + LINES_PER_EXPANSION)}>
          {hidden
            ? `Show ${pluralize(Math.min(hidden, LINES_PER_EXPANSION), "more line")}`
            : "Show long lines"}
        </button>
      )}
    </div>
  );
}

/** Shows a verdict's reason, with the commands that it quotes in backticks set as code. */
export function VerdictReason({ text }: { text: string }) {
  const parts = escapeInvisible(text).split(/`([^`]+)`/);
  return parts.map((part, n) => (n % 2 ? <code key={n}>{part}</code> : part));
}
