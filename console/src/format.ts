import type { Schemas } from "@handrail/client";

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const relative = new Intl.RelativeTimeFormat("en", { style: "narrow" });

export const compactNumber = (number: number) => compact.format(number);
export const pluralize = (number: number, noun: string) =>
  `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

export function formatCost(cost: Schemas["Cost"], unpricedTokens = 0): string {
  if (cost.usd == null) return cost.input_tokens || cost.output_tokens ? "unpriced" : "–";
  return `$${cost.usd.toFixed(cost.usd < 1 ? 3 : 2)}${unpricedTokens ? " + unpriced" : ""}`;
}

export function timeAgo(when: string): string {
  const seconds = (Date.now() - Date.parse(when)) / 1000;
  const units = { day: 86_400, hour: 3600, minute: 60 } as const;
  for (const [unit, size] of Object.entries(units))
    if (seconds >= size) return relative.format(-Math.floor(seconds / size), unit as "day");
  return "just now";
}

export function formatDuration(seconds: number): string {
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  return seconds < 120 ? `${seconds.toFixed(1)} s` : `${Math.round(seconds / 60)} min`;
}

export function formatBytes(size: number): string {
  if (size < 1000) return `${size} B`;
  return size < 999_500 ? `${compactNumber(size / 1e3)} kB` : `${compactNumber(size / 1e6)} MB`;
}

/** Escapes the characters that could hide or reorder part of the text that a user approves. */
export function escapeInvisible(text: string): string {
  return text.replace(
    /(?![\n\t])[\p{Cc}\p{Cf}\u2028\u2029]/gu,
    (hidden) => `\\u{${hidden.codePointAt(0)!.toString(16)}}`,
  );
}

export function downloadBlob(blob: Blob, name: string) {
  const href = URL.createObjectURL(new Blob([blob], { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
