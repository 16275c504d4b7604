import { QueryClient, QueryClientProvider } from "@tanstack/react-query";
import { createRoot } from "react-dom/client";
import { App } from "./App";
import { takeKeyFromLink } from "./localStorage";
import "./styles/base.css";
import "./styles/components.css";
import "./styles/conversation.css";

takeKeyFromLink();
addEventListener("hashchange", () => takeKeyFromLink() && location.reload());

// The gateway is often on this machine, where it can be reached without a network.
const always = { networkMode: "always", retry: false } as const;
const queryClient = new QueryClient({ defaultOptions: { queries: always, mutations: always } });

createRoot(document.getElementById("root")!).render(
  <QueryClientProvider client={queryClient}>
    <App />
  </QueryClientProvider>,
);
