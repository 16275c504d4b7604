import type { Summary } from "@handrail/client";
import { GitBranch, Undo2 } from "lucide-react";
import { useState } from "react";
import { useLocation } from "wouter";
import { ActionButton } from "../parts/ActionButton";
import { Dialog, Field, Form, type Values } from "../parts/Forms";
import { ModelField } from "../parts/ModelField";
import { Problem } from "../parts/States";
import { at, useAct, useSession } from "../session";
import { RewindDialog } from "./RewindDialog";

interface Props {
  summary: Summary;
  first: number;
  /** Null for the present. */
  step: number | null;
  onStep: (step: number | null) => void;
}

export function Timeline({ summary, first, step, onStep }: Props) {
  const { client, mayOperate } = useSession();
  const [, go] = useLocation();
  const [asking, setAsking] = useState<"fork" | "rewind">();
  const point = step === null ? undefined : `step:${step}`;
  const fork = useAct(async ({ message, model }: Values) => {
    const body = { at: point, message, settings: { model } };
    const path = "/api/v1/conversations/{id}/forks";
    go(`/c/${(await client.api.POST(path, { ...at(summary.id), body })).data!.id}`);
  });
  const close = () => (setAsking(undefined), fork.reset());

  return (
    <div className="timeline">
      <input
        type="range"
        aria-label="Step"
        min={first}
        max={summary.steps}
        value={step ?? summary.steps}
        disabled={summary.steps === first}
        onChange={({ target }) =>
          onStep(target.valueAsNumber === summary.steps ? null : target.valueAsNumber)
        }
      />
      <output>
        {step === null ? `Step ${summary.steps}` : `Step ${step} of ${summary.steps}`}
      </output>
      {mayOperate && (
        <button className="quiet" onClick={() => setAsking("fork")}>
          <GitBranch /> Fork
        </button>
      )}
      {mayOperate && step !== null && !summary.parent && !summary.holder && (
        <button className="quiet" onClick={() => setAsking("rewind")}>
          <Undo2 /> Rewind
        </button>
      )}
      {asking === "fork" && (
        <Dialog title={`Fork after step ${step ?? summary.steps}`} onClose={close}>
          <Form className="stack" onValues={(values) => fork.mutate(values)}>
            <p>A new conversation gets the history and a copy of the files of that moment.</p>
            <Field label="Message. Without one, the fork waits.">
              <textarea name="message" rows={3} />
            </Field>
            <ModelField otherwise={summary.model} />
            <Problem error={fork.error} />
            <ActionButton className="primary" disabled={fork.isPending}>
              Make the fork
            </ActionButton>
          </Form>
        </Dialog>
      )}
      {asking === "rewind" && step !== null && (
        <RewindDialog
          id={summary.id}
          step={step}
          onDone={() => (close(), onStep(null))}
          onClose={close}
        />
      )}
    </div>
  );
}
