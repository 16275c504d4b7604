import { QueryClient, QueryClientProvider } from "@tanstack/react-query";
import { createRoot } from "react-dom/client";
import { App } from "./App";
import { takeKeyFromLink } from "./stored";
import "./styles/base.css";
import "./styles/parts.css";
import "./styles/conversation.css";

takeKeyFromLink();
addEventListener("hashchange", () => takeKeyFromLink() && location.reload());

// The gateway is often on this machine, where it can be reached without a network.
const always = { networkMode: "always", retry: false } as const;
const queries = new QueryClient({ defaultOptions: { queries: always, mutations: always } });

createRoot(document.getElementById("root")!).render(
  <QueryClientProvider client={queries}>
    <App />
  </QueryClientProvider>,
);
