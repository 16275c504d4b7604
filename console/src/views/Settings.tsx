import type { ReactNode } from "react";
import { compactNumber } from "../format";
import { ActionButton } from "../components/ActionButton";
import { Select, Field, Form } from "../components/Forms";
import { SavedSecrets } from "../components/Secrets";
import { useSession, useTitle } from "../session";
import { useLocalStorage } from "../localStorage";
import { Keys } from "./Keys";

const THEMES = { "": "System", light: "Light", dark: "Dark" };

export function Settings() {
  const { site, mayOperate } = useSession();
  const [theme, setTheme] = useLocalStorage("theme");
  const [name, setName] = useLocalStorage("name");
  const [, setKey] = useLocalStorage("key");
  useTitle("Settings");
  return (
    <div className="page narrow">
      <h1>Settings</h1>
      <Section title="This browser">
        <div className="fields">
          <Field label="Your name on the log">
            <input
              value={name}
              placeholder="console"
              maxLength={100}
              onChange={(event) => setName(event.target.value)}
            />
          </Field>
          <Field label="Theme">
            <Select options={THEMES} value={theme} onChange={(e) => setTheme(e.target.value)} />
          </Field>
          <ActionButton onClick={() => setKey("")}>Sign out</ActionButton>
        </div>
      </Section>
      <Section title="Models">
        <Profiles />
      </Section>
      {mayOperate && (
        <Section title="Secrets">
          <p>A new task gets those that you tick for it.</p>
          <SavedSecrets />
        </Section>
      )}
      <Section title="Keys">
        {site.role === "admin" ? <Keys /> : <p className="dim">Only an admin sees the keys.</p>}
      </Section>
      <Section title="Gateways">
        <Gateways />
      </Section>
    </div>
  );
}

function Section({ title, children }: { title: string; children: ReactNode }) {
  return (
    <section className="card stack">
      <h2>{title}</h2>
      {children}
    </section>
  );
}

function Profiles() {
  const { site } = useSession();
  return (
    <>
      <p>
        The default is <code>{site.defaults.model ?? "the agent service's own"}</code>.
      </p>
      {site.profiles.map((each) => (
        <span className="what" key={each.name}>
          <strong>{each.name}</strong>
          <small>
            {each.model}
            {each.context_window && ` · ${compactNumber(each.context_window)} tokens`}
            {each.input_price != null && ` · $${each.input_price} for a million in`}
            {each.fallbacks?.length ? ` · then ${each.fallbacks.join(", ")}` : ""}
          </small>
        </span>
      ))}
      <p className="dim">
        Profiles hold models' keys, so they are set in the services' <code>config.toml</code>.
      </p>
    </>
  );
}

/**
 * Links to other gateways. Each gateway serves its own console, so no page ever holds another
 * gateway's key.
 */
function Gateways() {
  const { site } = useSession();
  const [stored, setStored] = useLocalStorage("gateways");
  const others = stored.split(" ").filter(Boolean);
  const keep = (urls: string[]) => setStored([...new Set(urls)].join(" "));
  return (
    <>
      <p>
        This is <code>{location.host}</code>, version {site.version}, tenant {site.tenant}.
      </p>
      {others.map((url) => (
        <div className="row spread" key={url}>
          <a href={url}>{url}</a>
          <ActionButton onClick={() => keep(others.filter((each) => each !== url))}>
            Forget
          </ActionButton>
        </div>
      ))}
      <Form
        className="fields"
        onValues={({ url }, form) => (keep([...others, new URL(url!).href]), form.reset())}
      >
        <Field label="Another gateway">
          <input name="url" type="url" pattern="https?://.+" placeholder="https://…" required />
        </Field>
        <ActionButton>Add</ActionButton>
      </Form>
    </>
  );
}
