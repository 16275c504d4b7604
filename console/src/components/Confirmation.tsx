/** A dialog that asks for confirmation before something is destroyed or overwritten. */

import { createContext, useContext, useState, type ReactNode } from "react";
import { ActionButton } from "./ActionButton";
import { Dialog } from "./Forms";

interface Question<Answer extends string> {
  title: string;
  /** Explains what will happen if the user confirms. */
  detail: ReactNode;
  /** The text of the button for each answer. */
  answers: Record<Answer, string>;
}

/** Resolves to the chosen answer, or to undefined if the user cancels. */
type Confirm = <Answer extends string>(question: Question<Answer>) => Promise<Answer | undefined>;
type PendingQuestion = Question<string> & { resolve: (answer?: string) => void };

const ConfirmContext = createContext<Confirm | null>(null);
export const useConfirm = () => useContext(ConfirmContext)!;

export function ConfirmProvider({ children }: { children: ReactNode }) {
  const [questions, setQuestions] = useState<PendingQuestion[]>([]);
  const confirm = ((question) =>
    new Promise<string | undefined>((resolve) =>
      setQuestions((earlier) => [...earlier, { ...question, resolve }]),
    )) as Confirm;
  const [open] = questions;
  const answer = (chosen?: string) => {
    setQuestions((all) => all.filter((each) => each !== open));
    open?.resolve(chosen);
  };
  return (
    <ConfirmContext value={confirm}>
      {children}
      {open && (
        <Dialog key={open.title} title={open.title} onClose={() => answer()}>
          <div className="stack">
            <div className="stack">{open.detail}</div>
            <div className="row">
              {Object.entries(open.answers).map(([value, text]) => (
                <ActionButton key={value} className="danger" onClick={() => answer(value)}>
                  {text}
                </ActionButton>
              ))}
              <ActionButton onClick={() => answer()}>Cancel</ActionButton>
            </div>
          </div>
        </Dialog>
      )}
    </ConfirmContext>
  );
}
