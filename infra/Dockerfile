# One image for all the services. Build it from the repository's root.
# The base may be any Debian or Ubuntu image with Python 3.11 or later.
ARG PYTHON_IMAGE=python:3.11-slim
FROM ${PYTHON_IMAGE}

# A sandbox sees this image's /usr, so what is installed here is what the agent has to work with.
ARG SANDBOX_PACKAGES=""
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        bash bubblewrap git tini ${SANDBOX_PACKAGES} \
    && rm -rf /var/lib/apt/lists/*

# Handrail is installed outside /usr and /opt, so that no sandbox can see it.
COPY requirements.txt requirements-postgres.txt /app/
RUN python3 -m venv /app/venv \
    && /app/venv/bin/pip install --no-cache-dir --disable-pip-version-check --require-hashes \
        --no-deps -r /app/requirements.txt -r /app/requirements-postgres.txt

# A new volume takes its owner from the folder that it is first mounted on.
RUN groupadd --gid 10001 handrail \
    && useradd --uid 10001 --gid 10001 --create-home --shell /bin/bash handrail \
    && install -d -o handrail -g handrail -m 700 /var/lib/handrail \
        /secrets/originals /volumes/nats-1 /volumes/nats-2 /volumes/nats-3 \
    && cd /secrets && install -d -o handrail -g handrail -m 750 \
        nats postgres agent security runtime persister automation gateway operator

COPY schemas libs/common libs/bus libs/workspace libs/core services/agent services/security \
    services/runtime services/persister services/automation services/gateway client /app/source/
COPY infra/image /usr/local/bin/
RUN echo /app/source > "$(echo /app/venv/lib/python3*/site-packages)/handrail.pth" \
    && /app/venv/bin/python -m compileall -q /app/source \
    && chmod -R a+rX /app/source && chmod -R a+rx /usr/local/bin

USER 10001:10001
ENV HANDRAIL_HOME=/var/lib/handrail LANG=C.UTF-8
# tini reaps what a sandbox or its supervisor leaves behind.
ENTRYPOINT ["tini", "--", "with-secrets"]
CMD ["handrail", "--help"]
