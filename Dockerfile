# Any base with Python 3.11 or later, its venv module and glibc. See docs/guide/install-by-hand.md.
ARG BASE=python:3.13-slim

FROM ${BASE} AS build
# For a mirror, or a folder of wheels. pip reads these from its environment.
ARG PIP_INDEX_URL
ARG PIP_FIND_LINKS
ARG PIP_NO_INDEX
COPY . /source
RUN python3 -m venv /opt/roosterd && /opt/roosterd/bin/pip install --no-cache-dir /source

FROM ${BASE}
RUN useradd --uid 9400 --home-dir /var/lib/roosterd --shell /usr/sbin/nologin roosterd \
    && install -d -o roosterd -g roosterd /var/lib/roosterd
COPY --from=build /opt/roosterd /opt/roosterd
ENV PATH=/opt/roosterd/bin:/usr/local/bin:/usr/bin:/bin
USER 9400
VOLUME /var/lib/roosterd
# If you move metrics.listen, set HEALTH_URL to match.
ENV HEALTH_URL=http://127.0.0.1:9400/healthz
HEALTHCHECK --interval=30s --timeout=10s --start-period=60s CMD ["python3", "-c", \
    "import httpx, os; httpx.get(os.environ['HEALTH_URL'], trust_env=False).raise_for_status()"]
ENTRYPOINT ["roosterd"]
CMD ["run"]
