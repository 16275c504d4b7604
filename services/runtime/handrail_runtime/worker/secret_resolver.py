"""One conversation's secrets, unsealed in memory. The log and the object store hold them sealed."""

import asyncio
import os
import re
import signal
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from subprocess import DEVNULL, PIPE

from handrail_bus.log.blobs import BlobStore
from handrail_bus.worker.session import WorkerConversationSession
from handrail_common import awake_clock
from handrail_common.retry import retry_while_unavailable
from handrail_core import sealing
from handrail_core.secrets.credential_registry import SecretsToMaskProvider
from handrail_schemas import limits, tools
from handrail_schemas.errors import HandrailError, InvalidInputError
from handrail_schemas.events.payloads import SecretUpdatePayload
from handrail_schemas.formats.json_values import new_id
from handrail_schemas.formats.text import decode
from handrail_schemas.policy.secrets import ANY_CONVERSATION, REPO_TOKEN, checked_value
from handrail_workspace.masking.masker import SecretMasker, SecretToMask


class SecretUnsealError(HandrailError):
    """This runtime's key cannot unseal a secret."""

    code = "secret"


class SecretLookupError(Exception):
    """A secret could not be fetched from the operator's secret store, or not be recorded."""


@dataclass(frozen=True)
class SecretResolverConfig:
    """The key that unseals secrets, and the command that looks them up."""

    key: Callable[[], bytes]
    command: Sequence[str] = ()
    """The command is given the tenant and the key to look up, and prints the value."""


class ConversationSecretResolver:
    """Unseals and looks up one conversation's secrets, to give to commands and to mask."""

    def __init__(
        self,
        session: WorkerConversationSession,
        blobs: BlobStore,
        config: SecretResolverConfig,
        registry: SecretsToMaskProvider | None = None,
    ) -> None:
        self._session, self._state = session, session.state
        self._blobs, self._config = blobs, config
        self._opened: dict[str, str | None] = {}
        self._registry = registry
        self._masker = SecretMasker()
        self._masked: tuple[SecretToMask, ...] = ()
        self._remembered: tuple[Path, list[SecretToMask], int] | None = None
        self._saved_read_at = -1

    async def masker(self, folder: Path | None = None) -> SecretMasker:
        """Return a masker for the conversation's and tenant's secrets, and those in `folder`."""
        own_values = await self._own_values()
        masked = tuple(own_values)
        if self._registry:
            if self._saved_read_at != self._state.inbox.count:
                await self._read_saved()
            masked += tuple(SecretToMask(*each) for each in self._registry.saved.values)
            folder = folder or (self._remembered[0] if self._remembered else None)
        if self._registry and folder:
            now = folder, own_values, self._state.inbox.count
            masked += await self._registry.of_folder(
                folder, own_values, reread=now != self._remembered
            )
            self._remembered = now
        if masked != self._masked:
            self._masker, self._masked = SecretMasker(masked), masked
        return self._masker

    async def _read_saved(self) -> None:
        if self._registry:
            messages = self._state.inbox.count
            await retry_while_unavailable(self._registry.saved.refresh)
            self._saved_read_at = messages

    async def _own_values(self) -> list[SecretToMask]:
        """Return every value that the secrets have had: an old one may be valid, or in a file."""
        while new := [blob for blob in self._state.secrets.sealed if blob not in self._opened]:
            self._opened[new[0]] = await retry_while_unavailable(
                self._open, new[0], self._state.secrets.sealed[new[0]]
            )
        for name, secret in self._state.secrets.by_name.items():
            if secret.sealed and self._opened[secret.sealed] is None:
                raise SecretUnsealError(
                    f"The secret {name} cannot be opened. Give every runtime the same "
                    "HANDRAIL_SECRETS_KEY, or set the secret again."
                )
        sealed = self._state.secrets.sealed.items()
        return sorted(
            {SecretToMask(name, value) for blob, name in sealed if (value := self._opened[blob])}
        )

    async def look_up(self, tool: tools.Tool) -> None:
        """Look up afresh the secrets that the call names.

        A new value is sealed onto the log, so that any worker can bind and mask it.
        """
        await self._read_saved()  # a secret may have been saved since the last action
        for name in self._named_by(tool):
            if (secret := self._state.secrets.by_name.get(name)) and secret.lookup:
                value = await self._ask_store(name, secret.lookup)
                await self.masker()
                if value != self._latest(name):
                    public = sealing.public_key_of(self._config.key())
                    blob = await self._blobs.put(sealing.seal(public, value, *self._where(name)))
                    self._opened[blob], found = value, SecretUpdatePayload(name=name, sealed=blob)
                    if not await self._session.append(found, f"secret:{new_id()}", blobs=[blob]):
                        raise SecretLookupError(f"the value of {name} could not be recorded")

    def secrets_for(self, tool: tools.Tool) -> dict[str, str]:
        """Return the secret values that the call gets. Call `masker` first."""
        return {name: value for name in self._named_by(tool) if (value := self._latest(name))}

    def _named_by(self, tool: tools.Tool) -> list[str]:
        if isinstance(tool, tools.CloneRepositorySystemAction):
            return [REPO_TOKEN] if REPO_TOKEN in self._state.secrets.by_name else []
        kept_back = REPO_TOKEN if self._session.settings.repo else None
        return [name for name in self._asked_for_by(tool) if name != kept_back]

    def _asked_for_by(self, tool: tools.Tool) -> list[str]:
        match tool:
            case tools.TerminalTool(is_input=False, command=text) | tools.PythonTool(code=text):
                words = re.findall(r"\w+", text) if self._state.secrets.by_name else ()
                return sorted(self._state.secrets.by_name.keys() & set(words))
            case tools.McpTool() | tools.ListMcpToolsSystemAction() | tools.RunHooksSystemAction():
                return sorted(self._state.secrets.by_name.keys() & tool.secrets)
        return []

    def _latest(self, name: str) -> str | None:
        blobs = (
            blob
            for blob, secret_name in reversed(self._state.secrets.sealed.items())
            if secret_name == name
        )
        return self._opened.get(next(blobs, ""))

    def _where(self, name: str) -> tuple[str, ...]:
        return self._session.tenant, self._state.id, name

    async def _open(self, blob: str, name: str) -> str | None:
        sealed = await self._blobs.get(blob)
        lineage, value = self._session.settings.lineage, None
        for owner in (self._state.id, *(lineage.ancestors if lineage else ()), ANY_CONVERSATION):
            where = self._session.tenant, owner, name
            value = value or (sealed and sealing.unseal(self._config.key(), sealed, *where))
        with suppress(InvalidInputError):  # anybody can seal anything
            return checked_value(name, value or "")
        return None

    async def _ask_store(self, name: str, key: str) -> str:
        """Run the lookup command. Its stderr goes to the operator, and never to the model."""
        if not self._config.command:
            raise SecretLookupError(
                f"{name} is to be looked up, and HANDRAIL_SECRET_COMMAND is not set"
            )
        try:
            process = await asyncio.create_subprocess_exec(
                *(*self._config.command, self._session.tenant, key),
                stdin=DEVNULL,
                stdout=PIPE,
                cwd="/",
                start_new_session=True,
            )
        except OSError as error:
            raise SecretLookupError(
                f"HANDRAIL_SECRET_COMMAND did not start: {error.strerror}"
            ) from None
        try:
            assert process.stdout
            async with awake_clock.timeout(limits.LOOKUP_SECONDS):
                output = b""
                while piece := await process.stdout.read(limits.SECRET_BYTES):
                    if len(output := output + piece) > 4 * limits.SECRET_BYTES:
                        raise SecretLookupError(f"the lookup of {name} gave far too much")
                if status := await process.wait():
                    raise SecretLookupError(f"the lookup of {name} failed, with exit code {status}")
            return checked_value(name, decode(output))
        except TimeoutError:
            raise SecretLookupError(f"the lookup of {name} took too long") from None
        except InvalidInputError as error:
            raise SecretLookupError(str(error).rstrip(".")) from None
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                await process.wait()
