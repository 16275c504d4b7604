import type { Schemas } from "@handrail/client";
import { Code, Monitor } from "lucide-react";
import { ActionButton } from "../components/ActionButton";
import { Field, Form } from "../components/Forms";
import { ErrorMessage } from "../components/States";
import { conversationParams, useExclusiveMutation, useSession } from "../session";

/**
 * Opens a sandbox's editor, desktop or port. Each opens in a new tab on another origin, with no
 * reference back to the console's window.
 */
export function Portals({ id }: { id: string }) {
  const { client, by } = useSession();
  const openPortal = useExclusiveMutation(
    async (target: Pick<Schemas["NewPortal"], "to" | "port">) => {
      // Open the tab during the click. After the request, the browser would block it as a pop-up.
      const tab = open();
      if (!tab) throw new Error("The browser blocked the new tab. Allow pop-ups for this site.");
      tab.opener = null;
      tab.document.body.textContent = "Opening…";
      try {
        const options = { ...conversationParams(id), body: { ...target, by } };
        const { data } = await client.api.POST("/api/v1/conversations/{id}/portals", options);
        tab.location.replace(data!.url);
      } catch (error) {
        tab.close();
        throw error;
      }
    },
  );
  return (
    <fieldset className="stack" disabled={openPortal.isPending}>
      <div className="row">
        <ActionButton onClick={() => openPortal.mutate({ to: "editor" })}>
          <Code /> Editor
        </ActionButton>
        <ActionButton onClick={() => openPortal.mutate({ to: "desktop" })}>
          <Monitor /> Desktop
        </ActionButton>
      </div>
      <Form
        className="fields"
        onValues={({ port }) => openPortal.mutate({ to: "port", port: Number(port) })}
      >
        <Field label="A port that the agent serves">
          <input name="port" type="number" min={1} max={65_535} placeholder="3000" required />
        </Field>
        <ActionButton>Preview</ActionButton>
      </Form>
      <ErrorMessage error={openPortal.error} />
    </fieldset>
  );
}
