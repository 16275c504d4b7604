import type { Schemas } from "@handrail/client";
import { escapeInvisible } from "../format";
import { VerdictReason } from "./Text";

const QUOTED_CHARS = 300;

type Call = Pick<Schemas["Call"], "arguments">;

/** Splits a call into the lines that a verdict's line numbers refer to. */
function linesOf({ arguments: args }: Call): string[] {
  if (typeof args === "string") return [];
  const text = Array.isArray(args.commands)
    ? args.commands.join("\n")
    : (args.code ?? args.command);
  return typeof text === "string" ? text.split("\n") : [];
}

/** Lists a call's risks. Each quotes its line, which may be far down in a long command. */
export function RiskList({ call, risks = [] }: { call: Call; risks?: Schemas["RiskWarning"][] }) {
  const lines = linesOf(call);
  // If a one-line call has only one risk, the verdict's reason already describes it.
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
