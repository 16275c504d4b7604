"""Writes every event, void ones too, as a line of JSON: python audit_log.py >> audit.jsonl"""

from handrail import Observer

for event in Observer("audit-log", void=True):
    print(event.model_dump_json(), flush=True)
