"""Starts conversations from schedules and webhooks, and sends events out. Private to Handrail.

Nothing starts twice, because every id is derived and none is random. A run's id comes from its tick
or delivery, its conversation's from its thread, and its message's from the run. A step that is
repeated, after a crash or by a second replica, uses the same ids, and only the first counts.

Every replica answers requests (`request_handler`). The replica with the lease does the rest:
`schedules`, `runner` and `subscription_sender`.
"""
