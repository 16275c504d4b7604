"""Allowed action → sandbox → observation. Private to Handrail.

The worker (`service`) checks verdicts and claims actions. The sandboxes belong to another process,
the `supervisor`, so that they outlive any worker. A sandbox begins with only shells (`inside`);
the `tools` drive those from the supervisor, and touch no file of the workspace themselves.

The worker also has `custody` of each conversation's files, which it keeps safe as `checkpoints`.
"""
