import type { Summary } from "@handrail/client";
import { GitBranch, Undo2 } from "lucide-react";
import { useState } from "react";
import { useLocation } from "wouter";
import { ActionButton } from "../components/ActionButton";
import { Dialog, Field, Form, type FormValues } from "../components/Forms";
import { ModelField } from "../components/ModelField";
import { ErrorMessage } from "../components/States";
import { conversationParams, useExclusiveMutation, useSession } from "../session";
import { RewindDialog } from "./RewindDialog";

interface Props {
  summary: Summary;
  first: number;
  /** The step being viewed, or null for the latest state. */
  step: number | null;
  onStep: (step: number | null) => void;
}

/** A slider over the conversation's steps, with buttons to fork or rewind at the chosen step. */
export function Timeline({ summary, first, step, onStep }: Props) {
  const { client, mayOperate } = useSession();
  const [, navigate] = useLocation();
  const [dialog, setDialog] = useState<"fork" | "rewind">();
  const point = step === null ? undefined : `step:${step}`;
  const fork = useExclusiveMutation(async ({ message, model }: FormValues) => {
    const body = { at: point, message, settings: { model } };
    const path = "/api/v1/conversations/{id}/forks";
    navigate(
      `/c/${(await client.api.POST(path, { ...conversationParams(summary.id), body })).data!.id}`,
    );
  });
  const close = () => (setDialog(undefined), fork.reset());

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
        <button className="quiet" onClick={() => setDialog("fork")}>
          <GitBranch /> Fork
        </button>
      )}
      {mayOperate && step !== null && !summary.parent && !summary.holder && (
        <button className="quiet" onClick={() => setDialog("rewind")}>
          <Undo2 /> Rewind
        </button>
      )}
      {dialog === "fork" && (
        <Dialog title={`Fork after step ${step ?? summary.steps}`} onClose={close}>
          <Form className="stack" onValues={(values) => fork.mutate(values)}>
            <p>A new conversation gets the history and a copy of the files of that moment.</p>
            <Field label="Message. Without one, the fork waits.">
              <textarea name="message" rows={3} />
            </Field>
            <ModelField defaultModel={summary.model} />
            <ErrorMessage error={fork.error} />
            <ActionButton className="primary" disabled={fork.isPending}>
              Make the fork
            </ActionButton>
          </Form>
        </Dialog>
      )}
      {dialog === "rewind" && step !== null && (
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
