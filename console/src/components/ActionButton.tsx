import { useLayoutEffect, useRef, type ComponentProps } from "react";
import { ClickGuard } from "./clickGuard";

/**
 * The button for every control that changes something. It ignores any click that could have been
 * meant for something else (see `ClickGuard`). Without `onClick`, it submits its form.
 */
export function ActionButton({ onClick, ...rest }: Omit<ComponentProps<"button">, "ref" | "type">) {
  const button = useRef<HTMLButtonElement>(null);
  const guard = useRef<ClickGuard>(null);
  useLayoutEffect(() => {
    const created = (guard.current = new ClickGuard(button.current!));
    return () => created.close();
  }, []);
  return (
    <button
      {...rest}
      ref={button}
      type={onClick ? "button" : "submit"}
      onClick={(event) => {
        // The browser reports Enter in a field as a click on the form's button, with no pointer.
        const byEnter =
          !onClick && !event.detail && document.activeElement instanceof HTMLInputElement;
        const accepted = byEnter
          ? guard.current!.acceptEnterInField()
          : guard.current!.acceptClick();
        // Ignore the second click of a double click, however long the system's interval is.
        if (accepted && event.detail < 2) onClick?.(event);
        else event.preventDefault();
      }}
    />
  );
}
