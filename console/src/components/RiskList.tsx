import type { Schemas } from "@handrail/client";
import { escapeInvisible } from "../format";
import { VerdictReason } from "./Text";

const QUOTED_CHARS = 300;

type Call = Pick<Schemas["Call"], "arguments">;

/** The lines in which a verdict counts its risks. */
function linesOf({ arguments: args }: Call): string[] {
  if (typeof args === "string") return [];
  const text = Array.isArray(args.commands)
    ? args.commands.join("\n")
    : (args.code ?? args.command);
  return typeof text === "string" ? text.split("\n") : [];
}

/** Every risk of a call. Each quotes its line, which may be far down in a long command. */
export function RiskList({ call, risks = [] }: { call: Call; risks?: Schemas["NamedRisk"][] }) {
  const lines = linesOf(call);
  // The verdict's reason already says all about the only risk of a single line.
  if (risks.length < (lines.length > 1 ? 1 : 2)) return null;
  return (
    <ul className="risks" aria-label="Risks">
      {risks.map(({ risk, reason, line }, n) => {
        const quoted = line && lines.length > 1 ? lines[line - 1]?.trim() : undefined;
        return (
          <li key={n}>
            <strong>{line ? `Line ${line}, ${risk}` : risk}:</strong>{" "}
            <VerdictReason text={reason} />
            {quoted && (
              <pre>
                {escapeInvisible(quoted.slice(0, QUOTED_CHARS))}
                {quoted.length > QUOTED_CHARS && "…"}
              </pre>
            )}
          </li>
        );
      })}
    </ul>
  );
}
