import type { Schemas } from "@handrail/client";
import { useQuery } from "@tanstack/react-query";
import { useState, type ReactNode } from "react";
import { pluralize, escapeInvisible } from "../format";
import { ActionButton } from "../components/ActionButton";
import { Dialog } from "../components/Forms";
import { QueryResult, ErrorMessage } from "../components/States";
import { conversationParams, useExclusiveMutation, useSession } from "../session";

type Choices = Omit<Schemas["NewRewind"], "at" | "reviewed">;

const UNATTRIBUTED = { keep: "Keep these changes", revert: "Undo these changes too" } as const;
const STALE_PREVIEW_MESSAGE =
  "The files changed after this preview was made, so nothing was rewound. Check the new preview.";

interface Props {
  id: string;
  step: number;
  onDone: () => void;
  onClose: () => void;
}

/** Previews what a rewind would do to the files, and rewinds only if the preview still holds. */
export function RewindDialog({ id, step, onDone, onClose }: Props) {
  const { client } = useSession();
  const [choices, setChoices] = useState<Choices>({ files: true, keep: [] });
  const body = { at: `step:${step}`, ...choices };
  const query = useQuery({
    queryKey: ["rewind-preview", id, body],
    enabled: choices.files,
    gcTime: 0,
    refetchOnWindowFocus: false,
    refetchOnReconnect: false,
    async queryFn({ signal }) {
      const options = { ...conversationParams(id), body, signal };
      return (await client.api.POST("/api/v1/conversations/{id}/rewind-previews", options)).data!;
    },
  });
  const preview = query.data;
  const rewind = useExclusiveMutation(async () => {
    if (choices.files) {
      const { data: fresh } = await query.refetch({ throwOnError: true });
      if (JSON.stringify(fresh) !== JSON.stringify(preview)) throw new Error(STALE_PREVIEW_MESSAGE);
    }
    const options = { ...conversationParams(id), body: { ...body, reviewed: preview?.digest } };
    await client.api.POST("/api/v1/conversations/{id}/rewinds", options);
    onDone();
  });
  const choose = (change: Choices) => (rewind.reset(), setChoices({ ...choices, ...change }));
  const undecided =
    preview?.clashes?.count || (preview?.unattributed?.count && !choices.unattributed);

  return (
    <Dialog title={`Rewind to step ${step}`} onClose={onClose}>
      <fieldset className="stack" disabled={rewind.isPending}>
        <p>The agent forgets what came after. The log keeps all of it.</p>
        <label className="row">
          <input
            type="checkbox"
            checked={choices.files}
            onChange={(event) => choose({ files: event.target.checked })}
          />
          Undo its changes to the files too. The present files are saved first.
        </label>
        {choices.files && (
          <QueryResult query={query}>
            {({ restored, kept, clashes, unattributed, unprotected }) => (
              <>
                <PathSection title="Will be undone" list={restored}>
                  <p>These files are put back, or removed if they were not there.</p>
                </PathSection>
                {!restored?.count && <p>No file will be changed.</p>}
                <PathSection title="Will be kept" list={kept}>
                  <p>Somebody else made these changes, or you chose to keep them.</p>
                </PathSection>
                <PathSection title="Clashes" list={clashes}>
                  <p>Undoing the agent's changes to these files would lose later work.</p>
                  <ActionButton
                    onClick={() => choose({ keep: [...choices.keep!, ...clashes!.paths!] })}
                  >
                    Leave these files as they are
                  </ActionButton>
                </PathSection>
                <PathSection title="Author unknown" list={unattributed}>
                  <p>It is not known whether the agent made these changes.</p>
                  {(["keep", "revert"] as const).map((choice) => (
                    <label className="row" key={choice}>
                      <input
                        type="radio"
                        name="unattributed"
                        checked={choices.unattributed === choice}
                        onChange={() => choose({ unattributed: choice })}
                      />
                      {UNATTRIBUTED[choice]}
                    </label>
                  ))}
                </PathSection>
                <PathSection title="Not protected" list={unprotected}>
                  <p>Checkpoints leave these out, so any changes to them cannot be undone.</p>
                </PathSection>
              </>
            )}
          </QueryResult>
        )}
        <ErrorMessage error={rewind.error === query.error ? null : rewind.error} />
        <ActionButton
          className="primary"
          disabled={choices.files && Boolean(!preview || undecided)}
          onClick={() => rewind.mutate()}
        >
          Rewind now
        </ActionButton>
      </fieldset>
    </Dialog>
  );
}

function PathSection(props: {
  title: string;
  list?: Schemas["TruncatedPathList"];
  children: ReactNode;
}) {
  const { paths = [], count: total = 0 } = props.list ?? {};
  if (!total) return null;
  return (
    <section className="paths" aria-label={props.title}>
      <h3>
        {props.title} <small>{pluralize(total, "path")}</small>
      </h3>
      <ul tabIndex={0}>
        {paths.map((path) => (
          <li key={path}>
            <code>{escapeInvisible(path)}</code>
          </li>
        ))}
        {total > paths.length && <li>and {(total - paths.length).toLocaleString("en")} more</li>}
      </ul>
      {props.children}
    </section>
  );
}
