# All that the test adds to docker-compose.yml. A sandbox sees /opt read-only, and can still write
# to a pipe there.
services:
  runtime:
    volumes: ["${LEDGER}:/opt/ledger:ro"]
