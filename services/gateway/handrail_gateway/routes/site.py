"""The routes that describe the installation: its defaults and its running replicas."""

from fastapi import APIRouter

from handrail_gateway.auth.callers import CurrentCaller
from handrail_gateway.auth.roles import requires_role
from handrail_gateway.bodies import InstallationAndCallerInfoResponse, ServiceReplicaLoadsResponse
from handrail_schemas import __version__


def add_site_routes(router: APIRouter) -> None:
    @router.get("/site")
    @requires_role("observe")
    async def get_site(caller: CurrentCaller) -> InstallationAndCallerInfoResponse:
        """Get the caller's identity, and the defaults for new conversations."""
        identity = {"tenant": caller.tenant_name, "role": caller.role, "key_id": caller.key_id}
        return InstallationAndCallerInfoResponse.model_validate(
            identity | {"version": __version__} | dict(caller.tenant.installation)
        )

    @router.get("/cluster")
    @requires_role("observe")
    async def get_cluster(caller: CurrentCaller) -> ServiceReplicaLoadsResponse:
        """List the replicas that have reported in the last few seconds."""
        return ServiceReplicaLoadsResponse(replicas=caller.tenant.replicas())
