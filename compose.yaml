# Open WebUI on http://localhost:3000, wired through the relay. docs/deployment.md lists the settings.
name: reasoning-relay

services:
  relay:
    build: .
    # Without a password mitmweb makes a token, and logs it.
    command:
      - sh
      - -ec
      - |
        reasoning-relay env --bundle-only --bundle /bundle/ca-bundle.pem
        exec reasoning-relay run --web --web-host 0.0.0.0 --no-web-open-browser \
          --set web_password="$$MITMWEB_PASSWORD" --set reasoning_allow="$$RELAY_SUBNET,192.0.2.3" "$$@"
      - relay
      # Further options go here, one word a line.
    environment:
      MITMWEB_PASSWORD: ${MITMWEB_PASSWORD:-}
      REASONING_STORE: ${REASONING_STORE:-}
      RELAY_SUBNET: &subnet ${RELAY_SUBNET:-10.213.87.0/24}
    ports:
      - 127.0.0.1:8081:8081 # mitmweb. The proxy's port is not published.
    volumes:
      - relay-data:/data # holds the CA's key: mount it nowhere else
      - ca-bundle:/bundle
    networks:
      default:
      proxy:
        ipv4_address: 192.0.2.2
    extra_hosts:
      - host.docker.internal:host-gateway
    stop_grace_period: 70s # running replies get 60 s (reasoning_drain), and the store a few more
    cap_drop: [ALL]
    security_opt: [no-new-privileges:true]
    restart: unless-stopped

  open-webui:
    image: openwebui/open-webui:${OPEN_WEBUI_VERSION:-0.12.4}
    depends_on:
      relay:
        condition: service_healthy # by then the bundle is written
    environment:
      HTTP_PROXY: &proxy http://relay:8080
      HTTPS_PROXY: *proxy
      http_proxy: *proxy
      https_proxy: *proxy
      NO_PROXY: &direct localhost,127.0.0.1${OPEN_WEBUI_NO_PROXY:+,$OPEN_WEBUI_NO_PROXY}
      no_proxy: *direct
      SSL_CERT_FILE: &bundle /etc/reasoning-relay/ca-bundle.pem
      REQUESTS_CA_BUNDLE: *bundle
      ENABLE_FORWARD_USER_INFO_HEADERS: ${ENABLE_FORWARD_USER_INFO_HEADERS:-false}
      # Open WebUI's guard against private addresses would refuse the proxy too, so this list takes its place. It is
      # what `reasoning-relay env` prints for the relay's address. Versions before 0.11.2 cannot read it, so with
      # another version the value below is not "true", and the guard stays.
      ENABLE_LOCAL_WEB_FETCH: &by-proxy ${WEB_FETCH_BY_PROXY:-true${OPEN_WEBUI_VERSION:+-only-for-the-default-version}}
      WEB_SEARCH_TRUST_ENV: *by-proxy
      WEB_FETCH_FILTER_LIST: >-
        !0.0.0.0/8, !10.0.0.0/8, !100.64.0.0/10, !127.0.0.0/8, !169.254.0.0/16, !172.16.0.0/12, !192.0.0.0/24,
        !192.0.2.0/31, !192.0.2.3/32, !192.0.2.4/30, !192.0.2.8/29, !192.0.2.16/28, !192.0.2.32/27, !192.0.2.64/26,
        !192.0.2.128/25, !192.168.0.0/16, !198.18.0.0/15, !198.51.100.0/24, !203.0.113.0/24, !240.0.0.0/4, !::/127,
        !::ffff:0:0/96, !64:ff9b:1::/48, !100::/64, !2001::/23, !2001:db8::/32, !2002::/16, !3fff::/20, !fc00::/7,
        !fe80::/10, !localhost, !localdomain, !local, !internal, !lan, !home.arpa, !host.docker.internal,
        !host.containers.internal, !relay, ${WEB_FETCH_FILTER_LIST:-}
    ports:
      - 127.0.0.1:3000:8080
    volumes:
      - open-webui-data:/app/backend/data
      - ca-bundle:/etc/reasoning-relay:ro
    networks:
      default:
      proxy:
        ipv4_address: 192.0.2.3
    extra_hosts:
      - host.docker.internal:host-gateway
      - relay:192.0.2.2
    restart: unless-stopped

networks:
  default:
    ipam:
      config:
        - subnet: *subnet # fixed, so that the relay can admit it and nothing else
  proxy: # gives the relay the one address that the list above leaves out. No real network uses this range.
    internal: true
    ipam:
      config:
        - subnet: 192.0.2.0/29

volumes:
  relay-data:
  ca-bundle:
  open-webui-data:
