FROM python:3.12-slim

COPY pyproject.toml README.md rules.yaml /src/
COPY addons /src/addons
RUN pip install --no-cache-dir "/src[redis]" \
    && rm -r /src \
    && useradd --uid 10001 --home-dir /data relay \
    && install -d -o relay -m 700 /data \
    && install -d -o relay -m 755 /bundle

# The CA goes to /data/.mitmproxy, and the store to /data/reasoning-relay.
ENV HOME=/data XDG_DATA_HOME=/data
USER 10001
WORKDIR /data
VOLUME /data
EXPOSE 8080 8081

# http.client, since other clients would obey any HTTP_PROXY that Docker passes in.
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8080); c.request('GET', '/reasoning-relay/health'); raise SystemExit(c.getresponse().status != 200)"]

CMD ["reasoning-relay", "run"]
