"""The limits that users and models meet. Tool descriptions and the manual quote them.

Each docstring says what happens when its limit is exceeded. `scripts/generate-docs` copies the
docstrings to docs/reference/limits.md.
"""

KIB = 1024
MIB = 1024 * KIB

# Section: Events

EVENT_BYTES = 16 * MIB
"""A message, model reply or request body is refused."""
INLINE_BYTES = 512 * KIB  # NATS takes 1 MiB by default, headers included
"""An event's longest strings go to the object store."""
JSON_DEPTH = 64
"""An event is void. A tool call is refused at half of this."""
PAGE_SIZE = 1000
"""A list is split into pages. Ask for the next page."""
SEARCHED_CHARS = 32_000
"""The rest of an event is not found by `handrail search`."""

# Section: The agent

MAX_STEPS = 500
"""The conversation stops with an error. Resume it, or set `--max-steps`."""
CALLS_PER_REPLY = 128
"""Further calls are dropped from the reply."""
MODEL_ATTEMPTS = 5
"""After this many failed attempts at a model request, the conversation stops with an error."""
EMPTY_REPLIES = 3
"""After this many empty or cut-off replies in a row, the conversation stops with an error."""
FALLBACKS = 8
"""A longer list of fallback models is refused."""
MODEL_SILENCE_SECONDS = 600
"""A model request that gets no data for this long counts as a failed attempt."""
MODEL_REPLY_SECONDS = 1800
"""The reply is abandoned, even if data is still arriving. A fallback model is asked, or the
conversation stops with an error.
"""
MODEL_REPLY_BYTES = 8 * MIB
"""The reply is abandoned in the same way. Its text, reasoning and calls count together."""
MODEL_STREAM_BYTES = 256 * MIB
"""The reply is abandoned in the same way. This counts the raw stream that carries the reply."""
TITLE_SECONDS = 60
"""The conversation gets no title from that model."""
RETRY_WAIT_SECONDS = 120
"""A longer `Retry-After` stops the conversation with an error."""
CHECK_ATTEMPTS = 5
"""After this many failed checks, the conversation stops with an error. A resume allows as many
again.
"""
CHECK_SECONDS = 1800
"""The check is killed and counts as failed."""
PLAN_ITEMS = 100
"""The plan is refused."""
RECALL_CHARS = 4000
"""`recall` cuts its result, and gives an offset from which to read the rest."""
IMAGES = 20
"""A message with more images is refused."""
IMAGE_BYTES = 3840 * KIB  # 5 MiB in base64, which is the lowest limit of a large provider
"""The image is refused."""
SMALLEST_WINDOW = 1024
"""A smaller context window is refused."""
COMPACT_WINDOW = 12_000
"""A model with a smaller context window gets the compact prompt."""
ASSUMED_WINDOW = 128_000
"""The condenser shortens the history. This applies to a model whose context window is not known."""
WORKING_WINDOW = 200_000
"""The condenser shortens the history even if the model has a larger window, unless you set the
window yourself.
"""
CHILDREN = 8
"""A `delegate` call with more tasks is refused."""
DELEGATION_DEPTH = 3
"""A sub-agent at this depth has no `delegate`."""
CHILD_SECONDS = 1800
"""The sub-agent is interrupted, unless its task specifies another time-out."""
FORWARDED_CHARS = 8_000
"""If the user sends the parent a longer message, its sub-agents get only the start and the end."""
PATCH_BYTES = 8 * MIB
"""`take_changes` cannot apply the sub-agent's diff. `handrail diff` still prints it."""

# Section: History and exports

HISTORY_BYTES = 512 * MIB
"""A fork's inherited history is not read, and the fork stops with an error. An export with larger
logs is neither made nor read.
"""
HISTORY_PIECES = 1000
"""A fork whose inherited history needs more blobs is refused. Each ancestor needs at least one."""
REWIND_SECONDS = 120
"""The gateway answers 409. The rewind is still pending."""
PREVIEW_PATHS = 200
"""Each list in a rewind's preview names this many paths, and counts the rest."""
RERUN_SECONDS = 3600
"""The gateway answers 409, and reruns no further action."""
EXPORT_BYTES = 4096 * MIB
"""A larger export cannot be created or read. The limit applies to its unpacked size."""
EXPORT_INDEX_BYTES = 32 * MIB
"""An export with a larger index is refused. This is about 250,000 blobs."""
EXPORT_SNAPSHOTS = 20_000
"""An export with more checkpoints is refused."""
TRANSFERS = 4
"""A gateway answers 503 to further concurrent exports and imports, because it holds each one in its
data folder.
"""
UNNAMED_BLOB_SECONDS = 86_400
"""Pruning removes an older blob that no event refers to."""
SPARED_BLOBS = 5_000
"""Some blobs of a pruned conversation stay stored for another day. The gateway refuses to serve up
to this many of them, and serves any others until they are removed.
"""
LOST_CALLS = 50
"""A `persister.lost` event lists at most this many of the calls that had started."""
SKIPPED_SEQUENCES = 10_000
"""If the log has lost more events than this, their sequence numbers may be used again."""
RESERVE_BYTES = 8 * MIB
"""The data folder holds this much in reserve, so that listing, deleting and pruning work on a full
disk.
"""

# Section: Tools

COMMAND_CHARS = 1_000_000
"""The call is refused."""
INPUT_LINE_BYTES = 4000  # a terminal in line mode drops what is typed past 4,095 bytes
"""A line of terminal input is refused."""
OUTPUT_CHARS = 30_000
"""A result is cut, and says so."""
SAVED_OUTPUT_BYTES = 64 * MIB
"""Only the start of a command's output is kept in its file."""
SAVED_OUTPUTS = 8
"""The oldest file of saved output is deleted."""
QUIET_SECONDS = 30
"""A silent command without a time-out is reported as still running."""
WAIT_SECONDS = 300
"""A command without a time-out is reported as still running, even if it is producing output."""
TIMEOUT_SECONDS = 86_400
"""A longer time-out is refused."""
PYTHON_SECONDS = 300
"""A cell without a `timeout` is interrupted."""
KERNEL_START_SECONDS = 60
"""The cell is not run."""
FILE_BYTES = 16 * MIB
"""The editor refuses the file."""
UNDO_DEPTH = 20
"""The oldest edit can no longer be undone."""
VIEWED_FILES = 10_000
"""The editor forgets the file that was viewed longest ago, which must be viewed again before
`create` replaces it.
"""
SEARCH_RESULTS = 200
"""The list is cut, and says so."""
FILE_TOOL_SECONDS = 60
"""The search, read or write is stopped."""
BROWSER_CODE_CHARS = 100_000
"""The `browser` call is refused."""
BROWSER_ACTIONS = 50
"""A `browser` call with more actions is refused."""
BROWSER_WINDOW_PIXELS = 2000
"""A window with a longer side is refused."""
BROWSER_START_SECONDS = 60
"""The call fails because the browser has not started."""
BROWSER_ACTION_SECONDS = 5
"""An action stops waiting for its element. A script that keeps the page busy is stopped."""
BROWSER_LOAD_SECONDS = 20
"""The page stops loading, and the action times out. A download goes on. A longer `noop` is refused.
"""
BROWSER_SILENCE_SECONDS = 120
"""A browser that does not answer is ended."""
BROWSER_TABS = 12
"""A further tab is refused, and a popup is closed."""
BROWSER_EVENTS = 10
"""Further console errors, dialogs and downloads of one call are left out."""
BROWSER_PAGE_CHARS = 20_000
"""The page's tree shows only what is near the visible area. Text and HTML are returned in pieces.
"""
BROWSER_NODES = 10_000
"""For a page with more DOM nodes, the tree shows only what is near the visible area."""
BROWSER_DEPTH = 200
"""What is nested more deeply is left out of the tree, with a note."""
BROWSER_LINE_CHARS = 2000
"""A line of the tree is cut."""
BROWSER_OPTIONS = 50
"""Further options of a drop-down list are only counted. They can still be selected."""
BROWSER_TEXT_CHARS = 1_000_000
"""The rest of a page's text or HTML must be read by element."""
IMAGE_PIXELS = 8000
"""An image with a longer side is not shown to the model, which is told why."""
RESULT_IMAGE_BYTES = 16 * MIB
"""Further images of one result are left out, with a note."""

# Section: Checkpoints

CHECKPOINT_FILE_BYTES = 100 * MIB
"""The file is left out of checkpoints, unless it is in `.git`."""
CHECKPOINT_DEPTH = 64
"""Deeper paths are left out."""
CHECKPOINT_BYTES = 2048 * MIB
"""`.git` is left out. If that is not enough, there is no checkpoint, and an upload is refused."""
CHECKPOINT_PATHS = 250_000
"""The effect is the same as for `CHECKPOINT_BYTES`."""
CHECKPOINT_SECONDS = 600
"""A stage of a checkpoint or a restore that takes longer fails."""
CHECKPOINT_FREE_BYTES = 64 * MIB
"""A checkpoint fails if it would leave less free space on the data folder's disk, and the run
continues. A small checkpoint needs to leave only 8 MiB plus its own size.
"""
IGNORE_FILE_BYTES = 16 * MIB
"""With a larger `.gitignore`, `info/exclude` or global ignore file, the checkpoint fails and names
it.
"""
OUTER_IGNORE_BYTES = 128 * KIB
"""The checkpoint fails if the ignore rules from outside the workspace are larger, not counting
comments.
"""
LOCAL_COPY_FILE_BYTES = 4 * MIB
"""A larger file that is ignored or holds a secret gets no local copy, so a rewind cannot restore
it.
"""
LOCAL_COPY_BYTES = 64 * MIB
"""Further files of the workspace get no local copy."""
LOCAL_COPY_PATHS = 2_000
"""Further files of the workspace get no local copy."""
LOCAL_COPY_FOLDER_PATHS = 500
"""An ignored folder with more paths gets no local copy."""
LOCAL_COPY_STORE_BYTES = 1024 * MIB
"""The oldest local copies of a workspace are deleted."""
QUICK_ACTION_SECONDS = 2
"""During a longer command, a change is attributed to the agent only if the command names that file
as an output. A rewind asks about the other changes.
"""
ATTRIBUTION_BYTES = 128 * KIB
"""If a checkpoint's list of who changed which path would be larger, the author of the remaining
paths is `unknown`.
"""
COPY_KEEP_SECONDS = 2 * TIMEOUT_SECONDS
"""An unused copy of a workspace is deleted this long after its sandbox has ended. The next message
restores it.
"""

# Section: Instructions, hooks and plugins

GUIDES = 250
"""Further instruction files, skills and agent types are left out, with a warning."""
GUIDANCE_BYTES = 4 * MIB
"""Further instruction files, skills and agent types are left out, with a warning. So are any that
would make the event too large to store.
"""
GUIDE_FILES = 1000
"""Further files are not read, with a warning."""
SETTINGS_FILE_BYTES = 1 * MIB
"""A larger `config.toml` (including its profiles), key file or observer's position file is refused.
"""
GUIDE_BYTES = 128 * KIB
"""The file is left out, with a warning."""
GUIDE_NAME_CHARS = 200
"""A file with a longer `name` or `model` is left out, with a warning."""
GUIDE_CUES = 200
"""A skill with more `triggers` or `paths` is left out, with a warning."""
GUIDE_DESCRIPTION_CHARS = 2000
"""The description is cut, with a warning."""
GUIDE_SEARCH_PATHS = 250_000
"""The search for nested instruction files stops, with a warning."""
GUIDE_SEARCH_SECONDS = 2
"""The search for nested instruction files stops, with a warning."""
GUIDE_MOUNTS = 500
"""Further linked files of your own skills are not in the sandbox."""
GUIDE_WARNINGS = 50
"""Further warnings are only counted."""
CLONE_SECONDS = 1800
"""The clone, or the fetch of a plugin, fails."""
SETUP_SECONDS = 1800
"""The set-up script is killed, and the model is told."""
SCRIPT_BYTES = 64 * KIB
"""A larger set-up or pre-commit script stops the conversation with an error."""
HOOKS = 100
"""A configuration with more hooks stops the conversation with an error."""
HOOK_CHARS = 4000
"""A hook with a longer command stops the conversation with an error."""
MATCHER_CHARS = 400
"""A hook with a longer matcher stops the conversation with an error."""
HOOK_SECONDS = 60
"""A hook without a `timeout` is killed. If the hook is a guard, it blocks."""
HOOK_OUTPUT_BYTES = 1 * MIB
"""The hook's JSON output is not read. If the hook is a guard, it blocks."""
HOOK_REPLY_CHARS = 10_000
"""What hooks tell the model is cut."""
HOOK_PATHS = 50
"""If hooks guard files, a call that names more paths is blocked."""
ROUTINE_ATTEMPTS = 3
"""A clone or a guard fails once it has been lost with its sandbox this many times."""
PLUGINS = 20
"""A conversation with more plugins is refused."""
PLUGIN_FILES = 5000
"""The plugin is refused."""
PLUGIN_BYTES = 64 * MIB
"""The plugin is refused. It is also refused if it exceeds `EVENT_BYTES` when compressed."""

# Section: MCP servers and functions

MCP_SERVERS = 20
"""Further servers are left out, with a warning."""
MCP_SERVER_CHARS = 8000
"""A server with a longer configuration entry is left out, with a warning."""
MCP_START_SECONDS = 60
"""A server that runs as a command fails to start, unless it has its own `startup_timeout`."""
MCP_IDLE_START_SECONDS = 5
"""Such a server also fails to start once it has neither used the processor nor written to stderr
for this long.
"""
MCP_REMOTE_START_SECONDS = 15
"""A server at a URL fails to start, unless it has its own `startup_timeout`."""
MCP_CALL_SECONDS = 120
"""The call times out, unless its server has its own `timeout`."""
LISTED_TOOLS = 1000
"""No further page of a server's tool list is read. At most twenty pages are read in any case."""
REGISTERED_TOOLS = 100  # with the built-in tools, this stays under some providers' limit of 128
"""Further MCP tools are left out, with a note. More functions are refused."""
REGISTERED_BYTES = 256 * KIB
"""Further MCP tools are left out once their specs total this size. Functions are refused if their
specs total over half of it.
"""
TOOL_DESCRIPTION_CHARS = 2000
"""The description of an MCP tool, a function or one of their parameters is cut."""
TOOL_SCHEMA_DEPTH = 8
"""Deeper parts of a tool's schema are not shown to the model."""
TOOL_SCHEMA_PARTS = 1000
"""Further parts of a tool's schema are shown without a type."""
FUNCTION_SECONDS = 600
"""The outcome of a call to your function is unknown."""
FUNCTION_SILENCE_SECONDS = 10
"""The model is told that the program which provides the function is gone."""

# Section: Policy, network and secrets

POLICY_BYTES = 256 * KIB
"""The policy file is refused."""
OPINION_SECONDS = 30
"""The analyzer or reviewer counts as failed, so the user is asked for approval."""
REVIEW_CHARS = 100_000
"""The call is too long for the reviewer, so the user is asked."""
FENCED_PATHS = 1000
"""A policy that makes more paths hidden or read-only stops the conversation with an error."""
NAMED_RISKS = 100
"""A verdict lists the worst risks, and counts the rest."""
GIT_CONFIG_BYTES = 1 * MIB
"""A larger git settings file stops the conversation with an error if it is the user's, and is
disabled if the agent wrote it.
"""
GIT_QUERY_SECONDS = 20
"""If git takes longer to report where a repository's hooks and settings are, the conversation stops
with an error.
"""
GIT_ANSWER_BYTES = 256 * MIB
"""If git's list of a repository's files is larger, the conversation stops with an error."""
GIT_SEARCH_FOLDERS = 20_000
"""Deeper folders are not searched for nested repositories. Submodules are still found."""
READ_ONLY_REPOSITORIES = 200
"""The hooks and settings of further repositories are watched instead of being mounted read-only."""
ALLOWED_HOSTS = 256
"""The list is refused."""
HOSTS_PER_ACTION = 64
"""Further new hosts are refused until the next action."""
OPEN_CONNECTIONS = 256
"""The proxy answers 503."""
CONNECTION_WAIT_SECONDS = 600
"""A connection that is waiting for approval gets 504. The approval request stays open."""
SECRETS = 64
"""A further secret is refused."""
SECRET_VALUES = 1000
"""A further rotation of a secret is refused."""
SECRET_BYTES = 8 * KIB
"""The value is refused."""
SHORTEST_SECRET = 8
"""A shorter value is refused, as it could not be masked."""
LOOKUP_SECONDS = 30
"""The lookup of a secret fails, and the action is not run."""
RETIRED_SECRETS_BYTES = 512 * KIB
"""The oldest of a tenant's replaced or deleted saved secrets is no longer masked. About 1,200 short
ones fit.
"""
CREDENTIAL_FOLDERS = 50_000
"""The deepest folders are not searched for credential files, and the first action's result says so.
"""
CREDENTIAL_FILE_BYTES = 4 * MIB
"""The rest of a credential file is not searched, and the next action's result says so."""
CREDENTIAL_COMMITS = 1000
"""Older commits are not searched for credentials, nor more than 500 versions of credential files.
"""
CREDENTIAL_VALUES = 5000
"""Values that have left the workspace's files are forgotten, oldest first. If the files themselves
hold more, the rest is not masked, and the next action's result says so.
"""
CREDENTIAL_KEEP_SECONDS = 30 * 86_400
"""A runtime forgets the earlier credentials of a folder that it has not used for this long."""

# Section: Gateway and portals

REQUESTS_PER_MINUTE = 12_000
"""The key gets 429 from that gateway, with `Retry-After`."""
SOCKETS_PER_KEY = 2000
"""A further WebSocket gets 429."""
SOCKET_QUEUE_EVENTS = 10_000
"""A WebSocket that is this far behind is closed with 1013, and may resume."""
SOCKET_QUEUE_BYTES = 8 * MIB
"""A WebSocket that is this far behind is closed with 1013, and may resume. A gateway also buffers
this much of each watched conversation.
"""
KEYS_PER_TENANT = 1000
"""A further key is refused. Expired ones count until they are revoked."""
WORKSPACE_PATH_CHARS = 900
"""The gateway refuses the path."""
DOWNLOAD_BYTES = 256 * MIB
"""The file, archive or diff is refused. The limit for an upload is `EVENT_BYTES`."""
DOWNLOAD_PATHS = 100_000
"""The archive, or the list of one folder, is refused."""
DOWNLOAD_SECONDS = 60
"""A response that takes longer to prepare gets 503. A response that nobody reads for this long is
dropped.
"""
DOWNLOADS = 16
"""On one runtime, a tenant's further large download gets 503."""
UPLOAD_SECONDS = 30
"""The gateway answers 202, and the upload goes on."""
WAITING_UPLOADS = 100
"""A further upload is void."""
WAITING_PORTALS = 16
"""A further portal is void."""
PORTAL_START_SECONDS = 60
"""The editor or the desktop fails to start."""
PORTAL_LINKS = 64
"""A further connection into the sandbox gets 502."""
PORTAL_LINK_SECONDS = 60
"""A connection into the sandbox that its gateway has not used for this long is closed."""
PORTAL_TICKET_SECONDS = 60
"""The URL that opens a portal expires."""
PORTAL_VISIT_SECONDS = 12 * 3600
"""The browser's access to the portal expires. Open the portal again."""
PORTAL_MESSAGE_BYTES = 16 * MIB
"""A WebSocket on which the sandbox sends a larger message is closed."""
CLIENT_MESSAGE_BYTES = 1 * MIB
"""A WebSocket on which a client sends a larger message is closed."""
REQUEST_VALUES = 100_000
"""A JSON body with more values gets 422 before it is parsed."""
REQUEST_DEPTH = 100
"""A JSON body that is nested more deeply gets 400."""
IDEMPOTENCY_KEY_CHARS = 256
"""A request with a longer [`Idempotency-Key`](docs/reference/gateway.md) gets 422."""
STORED_RESPONSE_BYTES = 256 * KIB
"""A larger response is not stored for its `Idempotency-Key`. The request is still not done twice.
"""

# Section: Automations and external agents

RECENT_SECONDS = 30 * 86_400
"""Handrail forgets an automation's run, an `Idempotency-Key`, and which conversation an OpenAI
client's chat belongs to.
"""
AUTOMATIONS = 500
"""A further automation is refused."""
SUBSCRIPTIONS = 50
"""A further subscription is refused."""
QUEUED_RUNS = 1000
"""A further run of that automation is skipped, and is listed as skipped."""
CATCH_UP_SECONDS = 600
"""Scheduled times that were missed longer ago than this get no run. If all the missed times are
that old, the first of them gets one.
"""
WEBHOOK_BYTES = 512 * KIB
"""An incoming webhook gets 413."""
WEBHOOK_AGE_SECONDS = 300
"""An older webhook's signature is refused. Linear's signatures expire after a minute, and GitHub's
have no timestamp.
"""
KEPT_WEBHOOKS = 1000
"""While this many of a tenant's webhooks are waiting for the automation service, a further one gets
503.
"""
TEMPLATE_CHARS = 20_000
"""An automation with a longer task template is refused."""
TASK_CHARS = 100_000
"""The values that are inserted into a task are cut. So are an external agent's messages, and the
history that it is given as a reminder.
"""
REPLY_CHARS = 30_000
"""A reply to the service that sent a webhook is cut."""
REPLY_SECONDS = 86_400
"""Handrail stops trying to deliver that reply, and the run records why."""
PULL_REQUEST_FILES = 500
"""If a run changed more files, nothing is committed, and the reply says so."""
BATCH_EVENTS = 100
"""Further events go in the next outgoing webhook."""
BATCH_BYTES = 1 * MIB
"""The event that crosses this size is the last in its outgoing webhook. Further events go in the
next.
"""
DELIVERY_SECONDS = 30
"""An outgoing request of the automation service fails."""
BACK_OFF_SECONDS = 300
"""The wait between retries stops growing. A `Retry-After` of up to an hour is still honoured."""
GUEST_REQUESTS = 100
"""While this many requests of an external agent are waiting, a further one is refused."""
GUEST_BODY_BYTES = 32 * MIB
"""A larger request from an external agent to its model is refused."""
GUEST_START_SECONDS = 120
"""The external agent fails to start."""
GUEST_SILENCE_SECONDS = 3600
"""A silent external agent's turn is ended, and the conversation stops with an error."""

# Section: Evaluations

EVAL_TASKS = 50_000
"""A benchmark with more tasks is refused. So is a task that is longer than `TASK_CHARS`."""
EVAL_REPEATS = 100
"""A larger `--repeats` is refused."""
EVAL_PARALLEL = 1000
"""A larger `--parallel` is refused."""
EVAL_ID_CHARS = 200
"""A task with a longer id is refused."""
EVAL_FILE_BYTES = 1024 * MIB
"""A file of tasks or of results is refused."""
EVAL_HIDDEN_BYTES = 64 * MIB
"""A script with more hidden files is not run, and the trial is an error."""
EVAL_SCRIPT_SECONDS = 600
"""A set-up script that takes longer makes the trial an error, and a check that takes longer fails.
A task can set another time.
"""
EVAL_DETAIL_CHARS = 4000
"""Only the end of a score's detail is kept."""
EVAL_ERRORS_IN_A_ROW = 5
"""The evaluation stops."""

# Section: Sandboxes and replicas

SANDBOX_SECONDS = 2 * TIMEOUT_SECONDS
"""The sandbox is ended, and the model is told why."""
SANDBOX_MEMORY_BYTES = 8192 * MIB
"""The sandbox is ended, and the model is told why."""
SANDBOX_DISK_BYTES = 20_480 * MIB
"""The sandbox is ended, and the model is told why."""
SANDBOX_PROCESSES = 1024
"""The sandbox is ended, and the model is told why."""
SANDBOX_CPUS = 4
"""A Docker container is throttled. Docker also enforces [the memory and process
limits](docs/concepts/sandbox.md#limits) differently.
"""
ENGINE_SECONDS = 60
"""A call to Docker fails, so the sandbox does not start."""
PULL_SILENCE_SECONDS = 180
"""A pull that shows no progress stops the conversation with an error."""
SANDBOX_START_SECONDS = 120
"""The conversation stops with an error."""
SANDBOX_IDLE_SECONDS = 1800
"""The sandbox ends. The next action gets a new one, and the model is told."""
LEASE_SECONDS = 5
"""Another worker takes over from one that is silent. Set it with `HANDRAIL_LEASE_SECONDS`."""
CONVERSATIONS_PER_WORKER = 2000
"""Further conversations go to another replica, or are `queued`."""
OPEN_FILES = 65_536
"""A server and the supervisor raise their limit on open files to this, if the system allows it.
They cannot open more.
"""
CRASHES = 5
"""When this many more workers have died on one piece of work after the first, the conversation
stops with the error `crash_loop`.
"""
DRAIN_SECONDS = 20
"""A service that was told to stop leaves its unfinished work to another replica."""
