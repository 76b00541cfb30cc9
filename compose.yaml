# Two gateways that share keys, teams, budgets and usage through one PostgreSQL.
# docs/teams.md says how to run it.

x-gateway: &gateway
  build: .
  image: crabtalk
  command: [serve, --config, /etc/crabtalk/gateway.toml, --bind, "0.0.0.0:8080"]
  configs:
    - source: gateway
      target: /etc/crabtalk/gateway.toml
  environment:
    CRABTALK_ADMIN_TOKEN: ${CRABTALK_ADMIN_TOKEN:?set it to a long random string}
    CRABTALK_KEY: ${CRABTALK_KEY:?set it to the key that your apps will send}
    POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it to random letters and digits}
    OPENAI_API_KEY: ${OPENAI_API_KEY:-}
    OTEL_EXPORTER_OTLP_ENDPOINT: ${OTEL_EXPORTER_OTLP_ENDPOINT:-}
  depends_on:
    postgres:
      condition: service_healthy
  restart: unless-stopped
  # Longer than shutdown_timeout and the last write of usage, so that both finish.
  stop_grace_period: 50s

services:
  gateway-1:
    <<: *gateway
    ports: ["127.0.0.1:8081:8080"]
  gateway-2:
    <<: *gateway
    ports: ["127.0.0.1:8082:8080"]
  postgres:
    image: postgres:17-alpine
    environment:
      POSTGRES_USER: crabtalk
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it to random letters and digits}
    healthcheck:
      # Over TCP, because the server that sets up a new volume answers on its socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, crabtalk]
      interval: 2s
      retries: 30
    restart: unless-stopped
    volumes: ["postgres:/var/lib/postgresql/data"]

volumes:
  postgres:

configs:
  gateway:
    file: deploy/gateway.toml
