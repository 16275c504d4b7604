# Each stage has what docker-compose.yml relies on in the official image of that name.

FROM stand-in/root AS base
ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin

FROM base AS alpine
RUN ln -s /usr/bin/busybox /usr/local/bin/wget && ln -sf busybox /usr/bin/sh

FROM alpine AS nats
COPY nats-server /usr/local/bin/

FROM alpine AS haproxy
USER haproxy
STOPSIGNAL SIGUSR1
CMD ["haproxy", "-W", "-db", "-f", "/usr/local/etc/haproxy/haproxy.cfg"]

FROM base AS postgres
ENV PATH=$PATH:/usr/lib/postgresql/15/bin PGDATA=/var/lib/postgresql/data
RUN install -d -o postgres -g postgres -m 700 "$PGDATA" \
    && install -d -o postgres -g postgres -m 3777 /run/postgresql
COPY postgres.sh /
STOPSIGNAL SIGINT
CMD ["sh", "/postgres.sh"]

FROM base AS python
COPY debs /debs
COPY wheels /wheels
RUN echo 'deb [trusted=yes] file:/debs ./' > /etc/apt/sources.list
ENV PIP_NO_INDEX=1 PIP_FIND_LINKS=/wheels
