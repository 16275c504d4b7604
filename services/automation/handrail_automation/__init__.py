"""Schedule or webhook → conversation → reply; and events → webhook. Private to Handrail.

Nothing starts twice, because nothing is named by chance. A run is named for its tick or delivery,
its conversation for its thread, and its message for the run. Whoever repeats a step, after a crash
or as a second replica, repeats those names, and the bus counts the first.

Any replica answers `desk`. The one with the lease does the rest: `clock`, `runner` and `outbox`.
"""
