import type { Schemas } from "@handrail/client";

type Call = Pick<Schemas["Call"], "tool" | "arguments">;

/** For each tool, a label and the argument that best summarises a call. */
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

/** Splits a call for display into a label, a headline and the remaining arguments (`rest`). */
export function describeCall({ tool, arguments: args }: Call) {
  if (typeof args === "string") return { label: tool, headline: args, rest: [] };
  let [label, main] = Object.hasOwn(HEADLINES, tool) ? HEADLINES[tool]! : [tool, ""];
  const shown = typeof args[main] === "string" ? [main] : [];
  if (tool === "file_editor" && typeof args.command === "string") {
    label = Object.hasOwn(EDITS, args.command) ? EDITS[args.command]! : args.command;
    shown.push("command");
  }
  if (tool === "terminal" && args.is_input) label = "type";
  const rest = Object.entries(args)
    .filter(([name, value]) => !shown.includes(name) && value != null)
    .map(([name, v]) => [name, typeof v === "string" ? v : JSON.stringify(v, null, 1)] as const);
  return { label, headline: shown.includes(main) ? (args[main] as string) : "", rest };
}
