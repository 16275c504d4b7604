// A program for release 0.1.0 of the TypeScript client. It is only type-checked, and never run.
import { Handrail, HandrailError, known, newId } from "@handrail/client";
import type { Event, Frame, Known, Orders, Payloads } from "@handrail/client";
import type { Schemas, Summary, Watcher } from "@handrail/client";

export async function useEveryExport(): Promise<unknown[]> {
  const client = new Handrail("url", "key");
  const url: string = client.url;
  const id: string = newId();

  const body: Schemas["NewConversation"] = { task: "task", secrets: { NAME: "value" } };
  const made: Summary | undefined = (await client.api.POST("/api/v1/conversations", { body })).data;
  const summary: Summary = await client.summary(id);
  const blob: Blob = await client.blob("digest");
  const message: Orders["message"] = { text: "text" };
  const posted: Event = await client.post(id, "message", message);
  await client.post(id, "approval", { action_id: "action", approved: true });
  await client.post(id, "pause", {});

  const event: Known | null = known(posted);
  const said: Payloads["user.message"] | null =
    event?.name === "user.message" ? event.payload : null;

  const error: Error & HandrailError = new HandrailError(503, "message");
  const status: number = error.status;
  const passing: boolean = error.passing;

  const watcher: Watcher = {
    event: (_: Event) => {},
    frame: (_: Frame) => {},
    summary: (_: Summary) => {},
    connected: (_: boolean) => {},
    ended: (_: HandrailError) => {},
  };
  const stop: () => void = client.watch(id, watcher, 1);
  client.watch(id, { event() {} });

  return [url, made, summary, blob, said, status, passing, stop];
}
