"""Pins the formats and interfaces of a release, which later releases must keep. Never change `1/`.

| In `1/` | Made by this module, under the release's Python |
|---|---|
| `data.tar.xz`, `export.zip` | `tests.formats` |
| `scenarios*`, `wedged*` | `tests.formats.make_scenarios` |
| `summaries.jsonl` | `tests.formats.folded_logs` |
| `surface.json` | `tests.formats.surface` |
| `wire.json` | `tests.formats.wire` |

`client.ts` is a program that uses every export of that release's TypeScript client.
The private keys in the data folders were made for these fixtures, and guard nothing else.
"""

from pathlib import Path

EXPORT = Path(__file__).parent / "1" / "export.zip"
DATA = Path(__file__).parent / "1" / "data.tar.xz"
