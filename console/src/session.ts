import type { Handrail, Schemas, Summary } from "@handrail/client";
import { keepPreviousData, useMutation, useQuery, useQueryClient } from "@tanstack/react-query";
import { createContext, useContext, useEffect, useRef } from "react";

export const POLL_MS = 2000;
/** A request for the Inbox fails after this time, so that stale data is not shown as current. */
const INBOX_TIMEOUT_MS = 8000;

export interface Session {
  client: Handrail;
  site: Schemas["Site"];
  mayOperate: boolean;
  /** The user's name in the events that they publish. The gateway appends their key's id. */
  by: string;
}

export const SessionContext = createContext<Session | null>(null);
export const useSession = () => useContext(SessionContext)!;

interface ListQuery {
  search?: string;
  status?: string;
  parent?: string;
  sub_agents?: boolean;
  needs_approval?: boolean;
  limit?: number;
}

export function useConversations(query: ListQuery, timeoutMs?: number) {
  const { client } = useSession();
  return useQuery({
    queryKey: ["conversations", query],
    refetchInterval: POLL_MS,
    placeholderData: keepPreviousData,
    async queryFn() {
      const signal = timeoutMs ? AbortSignal.timeout(timeoutMs) : undefined;
      const options = { params: { query: query as {} }, signal };
      return (await client.api.GET("/api/v1/conversations", options)).data!;
    },
  });
}

export const useAwaitingApproval = () =>
  useConversations({ needs_approval: true, sub_agents: true, limit: 100 }, INBOX_TIMEOUT_MS);

/**
 * A mutation that cannot be started again while it is in flight. The lists of conversations are
 * refetched when it ends.
 */
export function useExclusiveMutation<Input = void, Result = unknown>(
  work: (input: Input) => Promise<Result>,
) {
  const queryClient = useQueryClient();
  // `isPending` changes only at the next render, and a second event can arrive before that.
  const inFlight = useRef(false);
  const mutation = useMutation({
    mutationFn: work,
    onSettled() {
      inFlight.current = false;
      void queryClient.invalidateQueries({ queryKey: ["conversations"] });
    },
  });
  const mutate: typeof mutation.mutate = (...input) => {
    if (inFlight.current) return;
    inFlight.current = true;
    mutation.mutate(...input);
  };
  return { ...mutation, mutate };
}

/** One mutation for several buttons, which then share a pending state and an error. */
export const useSharedMutation = () =>
  useExclusiveMutation((work: () => Promise<unknown>) => work());

export function useTitle(title: string) {
  useEffect(() => void (document.title = `${title} · Handrail`), [title]);
}

export const titleOf = (summary: Summary) => summary.title || "No task yet";
export const conversationParams = (id: string) => ({ params: { path: { id } } });
