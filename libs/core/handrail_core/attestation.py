"""Signs the heads of each conversation's hash chain, and verifies logs against the heads."""

from base64 import b64decode, b64encode
from collections.abc import Collection, Sequence
from functools import reduce

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from handrail_schemas.events import hash_chain
from handrail_schemas.events.hash_chain import (
    Entry,
    EventLogHashChainMismatch,
    HashChainVerificationResult,
    SignedHashChainHead,
    Where,
)


class HashChainSigner:
    """Makes and signs chain heads with an Ed25519 key."""

    def __init__(self, private_key: bytes) -> None:
        self._key = Ed25519PrivateKey.from_private_bytes(private_key)
        self.public = b64encode(self._key.public_key().public_bytes_raw()).decode()

    def head(
        self,
        tenant: str,
        conversation: str,
        last: SignedHashChainHead | None,
        new_entries: list[Entry],
    ) -> SignedHashChainHead:
        before = last.link if last else ""
        head = SignedHashChainHead(
            tenant=tenant,
            conversation=conversation,
            after=last.seq if last else 0,
            before=before,
            events=new_entries,
            link=reduce(hash_chain.link, new_entries, before),
            key=self.public,
        )
        return self.sign(head)

    def sign(self, head: SignedHashChainHead) -> SignedHashChainHead:
        """Return a copy of the head that is signed with this signer's key."""
        head = head.model_copy(update={"key": self.public})
        signature = b64encode(self._key.sign(head.signed)).decode()
        return head.model_copy(update={"signature": signature})


def verify_chain(
    conversation: str,
    logs: dict[Where, tuple[Sequence[Entry], int]],
    own_heads: Sequence[SignedHashChainHead],
    kept: Sequence[SignedHashChainHead],
    trusted: Collection[str],
) -> HashChainVerificationResult:
    """Verify logs against heads. Each log has the `seq` up to which `own_heads` must cover it.

    An observer vouches for the heads that it `kept`, whichever key signed them. If no keys are
    `trusted`, every later head must be signed by a key that the observer has seen.
    """
    seen = {head.key for head in kept}
    kept = [head for head in kept if head.conversation == conversation]
    last_signed_seq, home = max((head.seq for head in kept), default=0), list(logs)[-1]
    faults: list[EventLogHashChainMismatch | None] = []
    for heads in (own_heads, kept):
        sound = []
        for head in heads:
            keys = () if heads is kept else trusted or (seen if head.seq > last_signed_seq else ())
            if head.conversation == conversation and is_signed(head, keys):
                sound.append(head)
            else:
                seq = head.events[0][0]
                faults.append(
                    EventLogHashChainMismatch(
                        conversation=conversation, where=home, seq=seq, what="unsigned"
                    )
                )
        for where, (entries, upto) in logs.items():
            upto = upto if heads is own_heads else 0
            faults.append(hash_chain.compare(conversation, where, entries, sound, upto))
    return HashChainVerificationResult(
        conversation=conversation,
        events=sum(len(head.events) for head in own_heads),
        kept=len(kept),
        keys=sorted({head.key for head in (*own_heads, *kept)}),
        fault=hash_chain.earliest(faults),
    )


def is_signed(head: SignedHashChainHead, keys: Collection[str]) -> bool:
    try:
        key = Ed25519PublicKey.from_public_bytes(b64decode(head.key))
        key.verify(b64decode(head.signature), head.signed)
    except (InvalidSignature, ValueError):
        return False
    return not keys or head.key in keys
