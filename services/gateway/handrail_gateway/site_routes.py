"""The routes that describe the installation: what it offers a caller, and who is at work in it."""

from fastapi import APIRouter

from handrail_gateway.bodies import Cluster, Site
from handrail_gateway.callers import Who
from handrail_gateway.roles import needs
from handrail_schemas import __version__


def add_site_routes(router: APIRouter) -> None:
    @router.get("/site")
    @needs("observe")
    async def get_site(caller: Who) -> Site:
        """Who the key is, and what a new conversation gets unless it says otherwise."""
        who = {"tenant": caller.tenant_name, "role": caller.role, "key_id": caller.key_id}
        return Site.model_validate(who | {"version": __version__} | dict(caller.tenant.offer))

    @router.get("/cluster")
    @needs("observe")
    async def get_cluster(caller: Who) -> Cluster:
        """The replicas that have been heard from in the last few seconds."""
        return Cluster(replicas=caller.tenant.replicas())
