/** Values kept in local storage. Each gateway is a separate origin, so each has its own key. */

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

/**
 * Stores the key from a sign-in link, and removes it from the browser's history. `handrail up` puts
 * the key in the URL's fragment, which is never sent in a request.
 */
export function takeKeyFromLink(): boolean {
  const key = new URLSearchParams(location.hash.slice(1)).get("key");
  if (key) {
    store("key", key);
    history.replaceState(null, "", "#/");
  }
  return Boolean(key);
}
