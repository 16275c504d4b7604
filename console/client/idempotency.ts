/** Chooses each request's `Idempotency-Key`, so that trying again never does the work twice. */

export const IDEMPOTENCY_KEY = "Idempotency-Key";
const REMEMBERED_MS = 10 * 60_000;

export function newId(): string {
  return hex(crypto.getRandomValues(new Uint8Array(8)));
}

export function hex(bytes: Uint8Array): string {
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

/**
 * A request whose answer was lost may have taken effect. If the very next change is the same
 * request, it is a retry, and gets the same key. Any other request gets a new key.
 */
export class IdempotencyKeys {
  private unanswered?: { request: string; key: string; at: number };

  /** `request` describes the request in full. Without it, the key is always new. */
  take(request?: string): string {
    const last = this.unanswered;
    this.unanswered = undefined;
    const isRetry = last && last.request === request && Date.now() - last.at < REMEMBERED_MS;
    return isRetry ? last.key : newId();
  }

  keepForRetry(request: string, key: string) {
    this.unanswered = { request, key, at: Date.now() };
  }
}
