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

export function Empty(props: { title: string; icon?: LucideIcon; children?: ReactNode }) {
  return (
    <div className="empty">
      {props.icon && <props.icon />}
      <strong>{props.title}</strong>
      {props.children}
    </div>
  );
}

export function Problem({ error }: { error: { message: string } | null | undefined }) {
  return error ? (
    <p className="problem" role="alert">
      <CircleAlert /> {error.message}
    </p>
  ) : null;
}

/** What was loaded before stays in sight while the query fails. */
export function Loaded<T>(props: { query: UseQueryResult<T>; children: (data: T) => ReactNode }) {
  const { data, error } = props.query;
  return (
    <>
      <Problem error={error} />
      {data === undefined ? !error && <Loading /> : props.children(data)}
    </>
  );
}

/** One thing that cannot be drawn must not take the page with it. */
export class Boundary extends Component<{ children: ReactNode }, { error?: Error }> {
  state: { error?: Error } = {};
  static getDerivedStateFromError = (error: Error) => ({ error });

  render() {
    const { error } = this.state;
    if (!error) return this.props.children;
    return <Problem error={{ message: `This cannot be shown: ${error.message}` }} />;
  }
}
