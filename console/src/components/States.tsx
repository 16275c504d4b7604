import type { UseQueryResult } from "@tanstack/react-query";
import { CircleAlert, LoaderCircle, type LucideIcon } from "lucide-react";
import { Component, type ReactNode } from "react";

export function Loading() {
  return (
    <p className="empty" role="status">
      <LoaderCircle className="spin" /> Loading…
    </p>
  );
}

export function EmptyState(props: { title: string; icon?: LucideIcon; children?: ReactNode }) {
  return (
    <div className="empty">
      {props.icon && <props.icon />}
      <strong>{props.title}</strong>
      {props.children}
    </div>
  );
}

export function ErrorMessage({ error }: { error: { message: string } | null | undefined }) {
  return error ? (
    <p className="problem" role="alert">
      <CircleAlert /> {error.message}
    </p>
  ) : null;
}

/** Renders a query's data, spinner or error. Earlier data stays visible while the query fails. */
export function QueryResult<T>(props: {
  query: UseQueryResult<T>;
  children: (data: T) => ReactNode;
}) {
  const { data, error } = props.query;
  return (
    <>
      <ErrorMessage error={error} />
      {data === undefined ? !error && <Loading /> : props.children(data)}
    </>
  );
}

/** Catches a rendering error, so that one broken component does not blank the whole page. */
export class ErrorBoundary extends Component<{ children: ReactNode }, { error?: Error }> {
  state: { error?: Error } = {};
  static getDerivedStateFromError = (error: Error) => ({ error });

  render() {
    const { error } = this.state;
    if (!error) return this.props.children;
    return <ErrorMessage error={{ message: `This cannot be shown: ${error.message}` }} />;
  }
}
