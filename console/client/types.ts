import type { components } from "./schema";

export type Schemas = components["schemas"];
export type Summary = Schemas["Summary"];
export type Frame = Schemas["LiveProgressFrame"];
export type Payloads = Schemas["Payloads"];

/** An event whose `name`, which is `actor.kind`, says what its payload is. */
export type Known = {
  [Name in keyof Payloads]: Omit<Event, "payload"> & { name: Name; payload: Payloads[Name] };
}[keyof Payloads];
export type Event = Schemas["Event"];

/** The payloads that a user may post, by event kind. The gateway fills in `by`. */
export type Orders = {
  [Kind in Schemas["NewEvent"]["kind"]]: Payloads[`user.${Kind}`];
};

/**
 * Narrows an event's type by its name. Returns null for a void event, whose payload may be
 * anything. Later releases may add names.
 */
export function known(event: Event): Known | null {
  const name = `${event.actor}.${event.kind}`;
  return event.void ? null : ({ ...event, name, payload: event.payload ?? {} } as Known);
}
