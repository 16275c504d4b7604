"""A sandbox's only way out: an HTTP proxy that listens inside it and runs outside it.

The `proxy`, in the supervisor, decides on no host by itself. It names each new host to the
worker, whose `warden` puts it on the log and waits for a signed verdict, as for any action. Only
an outside agent's `model_route`, which the operator named, needs none.
"""
