"""Tests of the hash chain over a conversation's events."""

from itertools import pairwise

from hypothesis import given, strategies as st

from handrail_core.attestation import HashChainSigner, verify_chain
from handrail_schemas.events import artifacts, hash_chain
from handrail_schemas.events.json_schema import event_schema
from handrail_schemas.formats.json_values import digest
from tests.support.log_builder import LogBuilder

SIGNER = HashChainSigner(bytes(32))
ENTRIES = [(seq, digest(b"%d" % seq)) for seq in range(2, 42, 2)]


def signed(cuts, signer=SIGNER):
    heads, edges = [], [0, *sorted(cuts), len(ENTRIES)]
    for start, end in pairwise(edges):
        heads.append(signer.head("t", "c", heads[-1] if heads else None, ENTRIES[start:end]))
    return heads


def tampered(at, what):
    entries, (seq, _) = dict(ENTRIES), ENTRIES[at]
    seq += what == "added"
    entries[seq] = digest(b"other")
    return seq, [each for each in sorted(entries.items()) if (each[0], what) != (seq, "dropped")]


CUTS = st.sets(st.integers(1, 19))
AT, WHAT = st.integers(0, 19), st.sampled_from(["changed", "dropped", "added"])


@given(CUTS, AT, WHAT)
def test_the_event_that_was_tampered_with_is_identified(cuts, at, what):
    seq, entries = tampered(at, what)
    assert hash_chain.compare("c", "stream", ENTRIES, signed(cuts), 99) is None
    fault = hash_chain.compare("c", "stream", entries, signed(cuts), 99)
    assert (fault.seq, fault.what, fault.since) == (seq, what, None)


@given(CUTS, st.integers(0, 18), WHAT, st.randoms())
def test_the_last_head_also_covers_missed_heads(cuts, at, what, random):
    *earlier, last = signed(cuts)
    heads = [last, *(head for head in earlier if random.random() < 0.5)]
    seq, entries = tampered(at, what)
    assert hash_chain.compare("c", "stream", ENTRIES, heads) is None
    fault = hash_chain.compare("c", "stream", entries, heads)
    assert fault.seq == seq if fault.since is None else fault.since < seq <= fault.seq


def test_a_head_counts_only_if_a_trusted_key_signed_it():
    def fault(heads):
        found = verify_chain("c", {"export": (ENTRIES, 99)}, heads, (), [SIGNER.public]).fault
        return found and (found.seq, found.what)

    first, second = signed([5])
    assert fault([first, second]) is None
    assert fault(signed([5], HashChainSigner(b"x" * 32))) == (2, "unsigned")
    assert fault([first, second.model_copy(update={"tenant": "u"})]) == (12, "unsigned")
    assert fault([first, SIGNER.head("t", "other", first, ENTRIES[5:])]) == (12, "unsigned")


def test_every_field_that_references_a_blob_is_listed():
    named = {
        name
        for kind, schema in event_schema()["$defs"].items()
        for name, field in schema.get("properties", {}).items()
        if "^sha256:" in str(field) and kind != "PublishedEventBody"
    }
    assert named == artifacts.FIELDS.keys()


def test_a_digest_in_a_models_arguments_is_not_a_blob_reference():
    payload = b'{"calls": [{"arguments": {"blob": "%s"}}]}' % digest(b"").encode()
    body = b'{"schema_version": 1, "idempotency_key": "k", "payload": %s}' % payload
    assert artifacts.blobs_of_event(LogBuilder().raw("agent.action", body)) == {}
