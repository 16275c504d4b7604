import type { Schemas } from "@handrail/client";
import { Code, Monitor } from "lucide-react";
import { ActionButton } from "../parts/ActionButton";
import { Field, Form } from "../parts/Forms";
import { Problem } from "../parts/States";
import { at, useAct, useSession } from "../session";

/** What is in a sandbox opens in a tab of its own, on another origin, with no way back here. */
export function Portals({ id }: { id: string }) {
  const { client, by } = useSession();
  const enter = useAct(async (where: Pick<Schemas["NewPortal"], "to" | "port">) => {
    // Now, while the click still counts. Later it would be blocked as a pop-up.
    const tab = open();
    if (!tab) throw new Error("The browser blocked the new tab. Allow pop-ups for this site.");
    tab.opener = null;
    tab.document.body.textContent = "Opening…";
    try {
      const how = { ...at(id), body: { ...where, by } };
      const { data } = await client.api.POST("/api/v1/conversations/{id}/portals", how);
      tab.location.replace(data!.url);
    } catch (error) {
      tab.close();
      throw error;
    }
  });
  return (
    <fieldset className="stack" disabled={enter.isPending}>
      <div className="row">
        <ActionButton onClick={() => enter.mutate({ to: "editor" })}>
          <Code /> Editor
        </ActionButton>
        <ActionButton onClick={() => enter.mutate({ to: "desktop" })}>
          <Monitor /> Desktop
        </ActionButton>
      </div>
      <Form
        className="fields"
        onValues={({ port }) => enter.mutate({ to: "port", port: Number(port) })}
      >
        <Field label="A port that the agent serves">
          <input name="port" type="number" min={1} max={65_535} placeholder="3000" required />
        </Field>
        <ActionButton>Preview</ActionButton>
      </Form>
      <Problem error={enter.error} />
    </fieldset>
  );
}
