import type { Handrail, Schemas, Summary } from "@handrail/client";
import { keepPreviousData, useMutation, useQuery, useQueryClient } from "@tanstack/react-query";
import { createContext, useContext, useEffect } from "react";

export const POLL_MS = 2000;

export interface Session {
  client: Handrail;
  site: Schemas["Site"];
  mayOperate: boolean;
  /** What the log is to call this person. The gateway adds their key's id. */
  by: string;
}

export const SessionContext = createContext<Session | null>(null);
export const useSession = () => useContext(SessionContext)!;

type ListQuery = { search?: string; status?: string; parent?: string; limit?: number };

export function useConversations(query: ListQuery) {
  const { client } = useSession();
  return useQuery({
    queryKey: ["conversations", query],
    refetchInterval: POLL_MS,
    placeholderData: keepPreviousData,
    queryFn: async () =>
      (await client.api.GET("/api/v1/conversations", { params: { query: query as {} } })).data!,
  });
}

export const useWaiting = () =>
  useConversations({ status: "waiting_for_confirmation", limit: 100 });

/** Something that a person does. Lists are read again when it is done. */
export function useAct<Given = void, Result = unknown>(work: (given: Given) => Promise<Result>) {
  const queries = useQueryClient();
  return useMutation({
    mutationFn: work,
    onSettled: () => void queries.invalidateQueries({ queryKey: ["conversations"] }),
  });
}

/** For a view with several buttons, which share one pending state and one error. */
export const useWork = () => useAct((work: () => Promise<unknown>) => work());

export function useTitle(title: string) {
  useEffect(() => void (document.title = `${title} · Handrail`), [title]);
}

export const titleOf = (summary: Summary) => summary.title || "No task yet";
export const at = (id: string) => ({ params: { path: { id } } });
