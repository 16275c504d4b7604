import { useId } from "react";
import { useSession } from "../session";
import { Field } from "./Forms";

export function ModelField({ defaultModel }: { defaultModel: string | null | undefined }) {
  const { site } = useSession();
  const list = useId();
  return (
    <Field label="Model or profile">
      <input name="model" list={list} placeholder={defaultModel ?? "The agent service's own"} />
      <datalist id={list}>
        {site.profiles.map(({ name }) => (
          <option key={name} value={name} />
        ))}
      </datalist>
    </Field>
  );
}
