import { X } from "lucide-react";
import {
  useEffect,
  useId,
  useRef,
  type ComponentProps,
  type KeyboardEvent as ReactKeyboardEvent,
  type ReactNode,
} from "react";

export type FormValues = Record<string, string | undefined>;

/** A form that passes its values to `onValues` by field name. An empty field is undefined. */
export function Form({
  onValues,
  ...rest
}: ComponentProps<"form"> & { onValues: (values: FormValues, form: HTMLFormElement) => void }) {
  return (
    <form
      {...rest}
      // A held Enter key must not submit a form that has appeared since it was pressed.
      onKeyDown={(event) => {
        if (event.repeat && event.key === "Enter" && event.target instanceof HTMLInputElement)
          event.preventDefault();
      }}
      onSubmit={(event) => {
        event.preventDefault();
        const fields = [...new FormData(event.currentTarget)];
        const values = fields.map(([name, value]) => [name, value || undefined]);
        onValues(Object.fromEntries(values), event.currentTarget);
      }}
    />
  );
}

/** A key handler for a text area: Enter submits the form, and Shift-Enter begins a new line. */
export function submitOnEnter(event: ReactKeyboardEvent<HTMLTextAreaElement>) {
  if (event.key !== "Enter" || event.shiftKey || event.nativeEvent.isComposing) return;
  event.preventDefault();
  if (!event.repeat) event.currentTarget.form!.requestSubmit();
}

export function Field({ label, children }: { label: string; children: ReactNode }) {
  return (
    <label className="field">
      <span>{label}</span>
      {children}
    </label>
  );
}

export function Select({
  options,
  ...rest
}: ComponentProps<"select"> & { options: Record<string, string> }) {
  return (
    <select {...rest}>
      {Object.entries(options).map(([value, name]) => (
        <option key={value} value={value}>
          {name}
        </option>
      ))}
    </select>
  );
}

export function Dialog(props: { title: string; onClose: () => void; children: ReactNode }) {
  const dialog = useRef<HTMLDialogElement>(null);
  const id = useId();
  useEffect(() => {
    dialog.current!.showModal();
    dialog.current!.querySelector<HTMLElement>("textarea, input")?.focus();
  }, []);
  return (
    <dialog ref={dialog} onClose={props.onClose} aria-labelledby={id}>
      <div className="row spread">
        <h2 id={id}>{props.title}</h2>
        <button
          type="button"
          className="quiet"
          aria-label="Close"
          onClick={() => dialog.current!.close()}
        >
          <X />
        </button>
      </div>
      {props.children}
    </dialog>
  );
}

/** Calls `onPress` when the key is pressed outside any field or dialog. */
export function useShortcut(key: string, onPress: () => void) {
  useEffect(() => {
    const onKeyDown = (event: KeyboardEvent) => {
      const typing = (event.target as Element).closest("input, textarea, select, dialog");
      if (event.key !== key || typing || event.ctrlKey || event.metaKey || event.altKey) return;
      event.preventDefault();
      onPress();
    };
    addEventListener("keydown", onKeyDown);
    return () => removeEventListener("keydown", onKeyDown);
  });
}
