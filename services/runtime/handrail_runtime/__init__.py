"""The runtime runs allowed actions in sandboxes and reports the results. Private to Handrail.

The code is laid out by process. The `worker` checks verdicts, claims actions and records each
conversation's files as checkpoints. The `supervisor` is a separate process that owns the sandboxes,
so that they outlive any worker. The two talk through `protocol`, and neither imports the other.
The code that both need is in `shared`.

The `backends` describe how to start a sandbox. A new sandbox runs only shells (`in_sandbox`). The
tools' executors drive those shells from the supervisor, and do not write to the workspace directly.
"""
