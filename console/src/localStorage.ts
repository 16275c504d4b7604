/** What this browser remembers. Each gateway is an origin of its own, with its own key. */

import { useSyncExternalStore } from "react";

type Name = "key" | "theme" | "name" | "gateways";

function store(name: Name, value: string) {
  localStorage.setItem(`handrail.${name}`, value);
  dispatchEvent(new Event("storage"));
}

function subscribe(changed: () => void) {
  addEventListener("storage", changed);
  return () => removeEventListener("storage", changed);
}

export function useLocalStorage(name: Name): [string, (value: string) => void] {
  const value = useSyncExternalStore(subscribe, () => localStorage.getItem(`handrail.${name}`));
  return [value ?? "", (next) => store(name, next)];
}

/** `handrail up` puts it after the #, which no request carries. It must not stay in the history. */
export function takeKeyFromLink(): boolean {
  const key = new URLSearchParams(location.hash.slice(1)).get("key");
  if (key) {
    store("key", key);
    history.replaceState(null, "", "#/");
  }
  return Boolean(key);
}
