# RabbitMQ, Redis, workers and the dashboard. docs/operations.md shows how to make the secret and start them.
name: leveret

x-leveret: &leveret
  build: .
  restart: unless-stopped
  init: true
  environment: &urls
    AMQP_URL: amqp://leveret:${LEVERET_SECRET:?write LEVERET_SECRET=$$(openssl rand -hex 16) to .env}@rabbitmq:5672/%2f
    REDIS_URL: redis://:${LEVERET_SECRET}@redis:6379
  depends_on:
    rabbitmq: { condition: service_healthy }
    redis: { condition: service_healthy }
  volumes:
    - results:/crawl/results
    - ./deploy/leveret.toml:/crawl/leveret.toml:ro

services:
  rabbitmq:
    image: rabbitmq:4.3
    # RabbitMQ keeps its data under the host name, so a new container must have the old one's.
    hostname: rabbitmq
    restart: unless-stopped
    environment:
      RABBITMQ_DEFAULT_USER: leveret
      RABBITMQ_DEFAULT_PASS: ${LEVERET_SECRET}
    ports: ["127.0.0.1:5672:5672"]
    volumes:
      - rabbitmq:/var/lib/rabbitmq
      - ./deploy/advanced.config:/etc/rabbitmq/advanced.config:ro
    healthcheck:
      # Run as root before the server has started, it would leave a cookie that the server cannot read.
      test: ["CMD", "gosu", "rabbitmq", "rabbitmq-diagnostics", "-q", "check_port_connectivity"]
      interval: 15s
      timeout: 15s
      retries: 10
      start_period: 30s

  redis:
    image: redis:8
    restart: unless-stopped
    command:
      - redis-server
      - --requirepass
      - ${LEVERET_SECRET}
      - --appendonly
      - "yes"
      - --maxmemory-policy
      - noeviction
    environment:
      REDISCLI_AUTH: ${LEVERET_SECRET}
    ports: ["127.0.0.1:6379:6379"]
    volumes: ["redis:/data"]
    healthcheck:
      test: ["CMD-SHELL", "redis-cli ping | grep -q PONG"]
      interval: 5s
      timeout: 3s
      retries: 20

  worker:
    <<: *leveret
    command: ["worker"]
    # Long enough for a request and its parser to finish.
    stop_grace_period: 95s

  # With `--profile browser`. It takes the pages that the other workers cannot render, and any others too.
  browser:
    <<: *leveret
    build: { context: ., target: browser }
    profiles: [browser]
    command: ["worker"]
    stop_grace_period: 95s
    shm_size: 1gb
    # Chromium's sandbox makes namespaces, which Docker's default filter forbids.
    security_opt: ["seccomp=unconfined"]

  dashboard:
    <<: *leveret
    command: ["dashboard", "--listen", "0.0.0.0:8377", "--allow-host", "dashboard"]
    environment:
      <<: *urls
      LEVERET_TOKEN: ${LEVERET_SECRET}
    ports: ["127.0.0.1:8377:8377"]
    healthcheck:
      test: ["CMD", "curl", "-fsS", "http://127.0.0.1:8377/healthz"]
      interval: 15s
      timeout: 5s

volumes:
  rabbitmq:
  redis:
  results:
