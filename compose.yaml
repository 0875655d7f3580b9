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
        reasoning-relay env --bundle /bundle/ca-bundle.pem > /dev/null
        exec reasoning-relay run --web --web-host 0.0.0.0 --no-web-open-browser \
          --set web_password="$$MITMWEB_PASSWORD" --set reasoning_allow="$$RELAY_SUBNET" "$$@"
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
    extra_hosts: &host
      - host.docker.internal:host-gateway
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
      NO_PROXY: &direct localhost,127.0.0.1
      no_proxy: *direct
      SSL_CERT_FILE: &bundle /etc/reasoning-relay/ca-bundle.pem
      REQUESTS_CA_BUNDLE: *bundle
      ENABLE_FORWARD_USER_INFO_HEADERS: ${ENABLE_FORWARD_USER_INFO_HEADERS:-false}
    ports:
      - 127.0.0.1:3000:8080
    volumes:
      - open-webui-data:/app/backend/data
      - ca-bundle:/etc/reasoning-relay:ro
    extra_hosts: *host
    restart: unless-stopped

networks:
  default:
    ipam:
      config:
        - subnet: *subnet # fixed, so that the relay can admit it and nothing else

volumes:
  relay-data:
  ca-bundle:
  open-webui-data:
