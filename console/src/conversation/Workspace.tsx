/** The Changes and Files panes. `version` increases with each checkpoint, so that they reload. */

import type { Schemas } from "@handrail/client";
import { keepPreviousData, useInfiniteQuery, useQuery } from "@tanstack/react-query";
import { CornerLeftUp, File, FileCheck, Folder, Link2, TriangleAlert } from "lucide-react";
import { useState } from "react";
import { formatBytes, downloadBlob, escapeInvisible } from "../format";
import { EmptyState, QueryResult, ErrorMessage } from "../components/States";
import { CollapsibleText } from "../components/Text";
import { useExclusiveMutation, useSession } from "../session";

const PREVIEW_BYTES = 1_000_000;
const ICONS = { file: File, folder: Folder, link: Link2, other: File };

interface Props {
  id: string;
  version: number;
}

export function Changes({ id, version, step }: Props & { step: number | null }) {
  const { client } = useSession();
  const query = useQuery({
    queryKey: ["diff", id, version, step],
    placeholderData: keepPreviousData,
    async queryFn({ signal }) {
      const params = { path: { id }, query: step === null ? {} : { to: `step:${step}` } };
      const [{ data: diff = "" }, { data: list }] = await Promise.all([
        client.api.GET("/api/v1/conversations/{id}/diff", { params, signal, parseAs: "text" }),
        client.api.GET("/api/v1/conversations/{id}/changes", { params, signal }),
      ]);
      const patches = diff.split(/^(?=diff --git )/m).filter(Boolean);
      return { patches, withheld: list!.withheld ?? [] };
    },
  });
  return (
    <QueryResult query={query}>
      {({ patches, withheld }) => (
        <>
          {withheld.map((change) => (
            <WithheldNotice key={change.path} change={change} />
          ))}
          {patches.map((patch) => (
            <Patch key={patch.split("\n", 1)[0]} patch={patch} open={patches.length < 10} />
          ))}
          {!patches.length && !withheld.length && (
            <EmptyState icon={FileCheck} title="No file has changed" />
          )}
        </>
      )}
    </QueryResult>
  );
}

function WithheldNotice({ change }: { change: Schemas["ChangedFileWithHiddenContent"] }) {
  return (
    <div className="deed withheld">
      <p className="why">
        <TriangleAlert aria-label="Warning" />
        <span>
          <code>{escapeInvisible(change.path)}</code> was {change.status}.
        </span>
      </p>
      <p className="remark">
        The change is not shown, and is in no patch: {escapeInvisible(change.reason)}.
      </p>
    </div>
  );
}

function Patch(props: { patch: string; open: boolean }) {
  const [open, setOpen] = useState(props.open);
  const start = props.patch.search(/^@@/m);
  const [head, hunks] =
    start < 0 ? [props.patch, ""] : [props.patch.slice(0, start), props.patch.slice(start)];
  const name = /^diff --git "?a\/(.*)"? "?b\/\1"?$/m.exec(head) ?? /^rename to (.*)$/m.exec(head);
  const lines = (sign: RegExp) => hunks.match(sign)?.length ?? 0;
  return (
    <div className="deed">
      <button className="head" aria-expanded={open} onClick={() => setOpen(!open)}>
        <code>{escapeInvisible(name?.[1] ?? head.split("\n", 1)[0]!)}</code>
        <small>
          +{lines(/^\+/gm)} −{lines(/^-/gm)}
        </small>
      </button>
      {open && <CollapsibleText text={hunks || head} maxLines={200} diff />}
    </div>
  );
}

export function Files({ id, version }: Props) {
  const { client } = useSession();
  const [folder, setFolder] = useState<string[]>([]);
  const [file, setFile] = useState<Schemas["FileEntry"]>();
  const query = useInfiniteQuery({
    queryKey: ["files", id, version, folder],
    initialPageParam: "",
    async queryFn({ pageParam: after }) {
      const params = { path: { id }, query: { path: folder.join("/"), after } };
      return (await client.api.GET("/api/v1/conversations/{id}/files", { params })).data!;
    },
    getNextPageParam: ({ more, entries }) => (more ? entries.at(-1)!.name : null),
  });
  const path = [...folder, ...(file ? [file.name] : [])].join("/");

  return (
    <div className="files">
      {path && (
        <button
          className="quiet"
          onClick={() => (file ? setFile(undefined) : setFolder(folder.slice(0, -1)))}
        >
          <CornerLeftUp aria-label="Up from" /> <code>{escapeInvisible(path)}</code>
        </button>
      )}
      {file ? (
        <FilePreview id={id} version={version} path={path} entry={file} />
      ) : (
        <QueryResult query={query}>
          {({ pages }) => (
            <>
              {pages
                .flatMap((page) => page.entries)
                .map((entry) => {
                  const { name, kind, size, target, withheld } = entry;
                  const Icon = ICONS[kind];
                  return (
                    <button
                      key={name}
                      className="quiet"
                      disabled={Boolean(withheld) || !["file", "folder"].includes(kind)}
                      onClick={() =>
                        kind === "file" ? setFile(entry) : setFolder([...folder, name])
                      }
                    >
                      <Icon /> <span>{escapeInvisible(target ? `${name} → ${target}` : name)}</span>
                      <small>{withheld ? "withheld" : size != null && formatBytes(size)}</small>
                    </button>
                  );
                })}
              {!pages[0]!.entries.length && (
                <EmptyState icon={Folder} title="This folder is empty" />
              )}
              {query.hasNextPage && (
                <button onClick={() => query.fetchNextPage()}>Show more</button>
              )}
            </>
          )}
        </QueryResult>
      )}
    </div>
  );
}

function FilePreview({
  id,
  version,
  path,
  entry,
}: Props & { path: string; entry: Schemas["FileEntry"] }) {
  const { client } = useSession();
  const fetchFile = async () => {
    const options = { params: { path: { id }, query: { path } }, parseAs: "blob" } as const;
    return (await client.api.GET("/api/v1/conversations/{id}/file", options)).data ?? new Blob();
  };
  const download = useExclusiveMutation(async () => downloadBlob(await fetchFile(), entry.name));
  const query = useQuery({
    queryKey: ["file", id, version, path],
    queryFn: async () => ((entry.size ?? 0) > PREVIEW_BYTES ? null : (await fetchFile()).text()),
  });
  return (
    <div className="stack">
      <QueryResult query={query}>
        {(text) =>
          text === null || text.includes("\0") ? (
            <EmptyState title={text === null ? "It is too large to show" : "It is not text"} />
          ) : (
            <div className="deed">
              <CollapsibleText text={text} maxLines={500} />
            </div>
          )
        }
      </QueryResult>
      <button onClick={() => download.mutate()}>Download</button>
      <ErrorMessage error={download.error} />
    </div>
  );
}
