import { useEffect, useRef, useState, type ComponentProps } from "react";

/** A masked field that keeps line breaks, which a password field turns into spaces. */
export function SecretInput({ name, ...rest }: ComponentProps<"textarea">) {
  const box = useRef<HTMLTextAreaElement>(null);
  const [text, setText] = useState("");
  const [pasted, setPasted] = useState("");
  useEffect(() => {
    const form = box.current!.form!;
    const clear = () => (setText(""), setPasted(""));
    form.addEventListener("reset", clear);
    return () => form.removeEventListener("reset", clear);
  }, []);
  // A text area turns CRLF into LF, so a value that was pasted whole is taken as it was pasted.
  const exact = pasted.replace(/\r\n?/g, "\n") === text ? pasted : text;
  const trimmed = exact.replace(/[\r\n]+$/, "");
  const lines = trimmed.split("\n").length;
  return (
    <>
      <textarea
        {...rest}
        ref={box}
        className="secret"
        rows={1}
        autoCapitalize="off"
        autoComplete="off"
        autoCorrect="off"
        spellCheck={false}
        value={text}
        onChange={(event) => setText(event.target.value)}
        onPaste={(event) => setPasted(event.clipboardData.getData("text/plain"))}
      />
      {/* As in the API, a value of one line loses the line break that was copied with it. */}
      <input type="hidden" name={name} value={lines > 1 ? exact : trimmed} />
      {lines > 1 && <small>{lines} lines</small>}
    </>
  );
}
