import type { Schemas } from "@handrail/client";

type Call = Pick<Schemas["Call"], "tool" | "arguments">;

/** The argument that says most of what a call does, and the word to put before it. */
const HEADLINES: Record<string, [label: string, argument: string]> = {
  terminal: ["$", "command"],
  python: ["python", "code"],
  browser: ["browser", "code"],
  file_editor: ["file", "path"],
  grep: ["grep", "pattern"],
  glob: ["glob", "pattern"],
  think: ["think", "thought"],
  skill: ["skill", "skill"],
  task_tracker: ["plan", ""],
  "handrail.guest": ["agent", "prompt"],
  guest: ["agent", "title"],
  network: ["connect", "host"],
};
const EDITS: Record<string, string> = { str_replace: "edit", insert: "edit", undo_edit: "undo" };

/** `rest` has all the arguments that the label and the headline do not show. */
export function describe({ tool, arguments: given }: Call) {
  if (typeof given === "string") return { label: tool, headline: given, rest: [] };
  let [label, main] = Object.hasOwn(HEADLINES, tool) ? HEADLINES[tool]! : [tool, ""];
  const shown = typeof given[main] === "string" ? [main] : [];
  if (tool === "file_editor" && typeof given.command === "string") {
    label = Object.hasOwn(EDITS, given.command) ? EDITS[given.command]! : given.command;
    shown.push("command");
  }
  if (tool === "terminal" && given.is_input) label = "type";
  const rest = Object.entries(given)
    .filter(([name, value]) => !shown.includes(name) && value != null)
    .map(([name, v]) => [name, typeof v === "string" ? v : JSON.stringify(v, null, 1)] as const);
  return { label, headline: shown.includes(main) ? (given[main] as string) : "", rest };
}
