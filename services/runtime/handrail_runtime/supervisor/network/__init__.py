"""A sandbox's only way out: an HTTP proxy that listens inside it and runs outside it.

The `proxy` decides on no host by itself. It names each new host to the worker, whose
EgressAuthorizer puts the host on the log and waits for a signed verdict, as for any action. Only an
external agent's `model_route` needs no verdict, because the operator configured it.
"""
