import createClient from "openapi-fetch";
import { hex, IDEMPOTENCY_KEY, IdempotencyKeys } from "./idempotency";
import type { paths } from "./schema";
import type { Event, Frame, Orders, Schemas, Summary } from "./types";

export { newId } from "./idempotency";
export * from "./types";

const FIRST_RETRY_MS = 200;
const LONGEST_RETRY_MS = 5000;
const POST_ATTEMPTS = 5;
const REPLAYED = "Idempotent-Replayed";

/** A failed request. `status` is 0 if the gateway could not be reached. */
export class HandrailError extends Error {
  constructor(
    readonly status: number,
    message: string,
    /** Names the cause, where `status` alone does not tell a program what to do. */
    readonly reason?: Schemas["Problem"]["reason"],
  ) {
    super(message);
  }

  /** True if the failure is transient, so that the same request may succeed later. */
  get passing(): boolean {
    return this.status === 0 || this.status === 429 || this.status >= 500;
  }
}

/** The callbacks for `Handrail.watch`. */
export interface Watcher {
  /** Receives each event exactly once and in order, even across reconnections. */
  event(event: Event): void;
  frame?(frame: Frame): void;
  summary?(summary: Summary): void;
  connected?(connected: boolean): void;
  /**
   * Called when watching stops for good, because the key is refused or the conversation is gone.
   */
  ended?(error: HandrailError): void;
}

/** A client for one gateway. */
export class Handrail {
  /** Typed access to every route. A call that fails throws a HandrailError. */
  readonly api;
  private readonly keys = new IdempotencyKeys();

  constructor(
    readonly url: string,
    private readonly key: string,
  ) {
    this.url = url.replace(/\/+$/, "");
    const headers = { Authorization: `Bearer ${key}` };
    this.api = createClient<paths>({
      baseUrl: this.url,
      headers,
      fetch: (request) => this.send(request),
    });
  }

  /** Gives every POST and PUT an `Idempotency-Key`, unless the caller has chosen one. */
  private async send(request: Request): Promise<Response> {
    const { method, url, headers } = request;
    const onlyReads = ["GET", "HEAD"].includes(method) || url.endsWith("/rewind-previews");
    if (onlyReads || headers.has(IDEMPOTENCY_KEY)) return orThrow(await fetchFromGateway(request));
    // Only a POST reuses its key. A PUT is safe to repeat, and its stored response may be stale.
    const mayRetry = method === "POST" && headers.get("Content-Type") === "application/json";
    const fingerprint = mayRetry ? `${url} ${await request.clone().text()}` : undefined;
    const key = this.keys.take(fingerprint);
    if (method !== "DELETE") headers.set(IDEMPOTENCY_KEY, key);
    let response: Response | undefined;
    try {
      return await orThrow((response = await fetchFromGateway(request)));
    } catch (error) {
      const answered = response && (response.status < 500 || response.headers.has(REPLAYED));
      if (fingerprint && !answered) this.keys.keepForRetry(fingerprint, key);
      throw error;
    }
  }

  async summary(id: string): Promise<Summary> {
    return (await this.api.GET("/api/v1/conversations/{id}", { params: { path: { id } } })).data!;
  }

  async blob(digest: string): Promise<Blob> {
    const params = { path: { digest } };
    return (await this.api.GET("/api/v1/blobs/{digest}", { params, parseAs: "blob" })).data!;
  }

  /** Publishes an event as the user. Retries are idempotent, so it takes effect only once. */
  async post<Kind extends keyof Orders>(id: string, kind: Kind, payload: Orders[Kind]) {
    const fingerprint = JSON.stringify([id, kind, payload]);
    const key = this.keys.take(fingerprint);
    const params = { path: { id }, header: { [IDEMPOTENCY_KEY]: key } };
    const body = { kind, payload, idempotency_key: key };
    for (let attempt = 1; ; attempt++) {
      try {
        return (await this.api.POST("/api/v1/conversations/{id}/events", { params, body })).data!;
      } catch (error) {
        if (!(error as HandrailError).passing) throw error;
        if (attempt === POST_ATTEMPTS) {
          this.keys.keepForRetry(fingerprint, key);
          throw error;
        }
        await backOff(attempt);
      }
    }
  }

  /** Streams the events after sequence number `after`. Returns a function that stops watching. */
  watch(id: string, watcher: Watcher, after = 0): () => void {
    let socket: WebSocket | undefined;
    let stopped = false;
    let failures = 0;

    const connect = () => {
      const path = `/api/v1/conversations/${encodeURIComponent(id)}/stream`;
      const query = `after=${after}&summaries=${Boolean(watcher.summary)}`;
      const protocols = ["handrail", `bearer.${hex(new TextEncoder().encode(this.key))}`];
      socket = new WebSocket(`${this.url.replace(/^http/, "ws")}${path}?${query}`, protocols);
      socket.onopen = () => watcher.connected?.(true);
      socket.onclose = reconnect;
      socket.onmessage = ({ data }) => {
        const item = JSON.parse(data);
        failures = 0;
        if ("seq" in item) {
          after = item.seq;
          watcher.event(item);
        } else if (item.type === "summary") watcher.summary?.(item.summary);
        else watcher.frame?.(item);
      };
    };

    // A WebSocket does not report why it was refused, so an HTTP request finds the reason.
    const reconnect = async () => {
      if (stopped) return;
      watcher.connected?.(false);
      await backOff(failures++);
      const error = await this.summary(id).then(
        () => null,
        (error: HandrailError) => error,
      );
      if (stopped) return;
      if (error && !error.passing) watcher.ended?.(error);
      else connect();
    };

    connect();
    return () => {
      stopped = true;
      socket?.close();
    };
  }
}

function fetchFromGateway(request: Request): Promise<Response> {
  return fetch(request).catch((error: Error) => {
    const timedOut = error.name === "TimeoutError";
    throw new HandrailError(
      0,
      timedOut ? "No answer came in time." : "The gateway cannot be reached.",
    );
  });
}

async function orThrow(response: Response): Promise<Response> {
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({}));
  const message = problem.detail ?? `HTTP ${response.status}`;
  throw new HandrailError(response.status, message, problem.reason);
}

/** Waits with exponential backoff and jitter, so that clients do not all reconnect at once. */
function backOff(failures: number): Promise<void> {
  const longest = Math.min(LONGEST_RETRY_MS, FIRST_RETRY_MS * 2 ** failures);
  return new Promise((done) => setTimeout(done, longest * (0.5 + Math.random() / 2)));
}
