# Three nodes, Redis, and Postgres with a sample table. In this directory:
#
#   export TIERCACHE_PASSWORD=$(openssl rand -hex 16) TIERCACHE_SECRET=$(openssl rand -hex 32) POSTGRES_PASSWORD=$(openssl rand -hex 16)
#   docker compose up --build --detach
#   REDISCLI_AUTH=$TIERCACHE_PASSWORD redis-cli -p 6381 GET product:1
#   docker compose down --volumes
name: tiercache

x-node: &node
  build: ../..
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp] # for the keys of a very large warm-up
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  mem_limit: 512m
  ulimits: {nofile: 65536}
  stop_grace_period: 30s
  volumes: ["./tiercache.yaml:/etc/tiercache/tiercache.yaml:ro"]
  depends_on:
    redis: {condition: service_started}
    postgres: {condition: service_healthy}

x-secrets: &secrets
  TIERCACHE_PASSWORD: ${TIERCACHE_PASSWORD:?the password for clients}
  TIERCACHE_SECRET: ${TIERCACHE_SECRET:?the secret between nodes}
  POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?the password for Postgres}

services:
  node1:
    <<: *node
    environment: {<<: *secrets, NODE: node1}
    ports: ["127.0.0.1:6381:6380", "127.0.0.1:9181:9180"]
  node2:
    <<: *node
    environment: {<<: *secrets, NODE: node2}
    ports: ["127.0.0.1:6382:6380", "127.0.0.1:9182:9180"]
  node3:
    <<: *node
    environment: {<<: *secrets, NODE: node3}
    ports: ["127.0.0.1:6383:6380", "127.0.0.1:9183:9180"]

  redis:
    image: docker.io/library/redis:8
    command: [redis-server, --save, "", --maxmemory, 256mb, --maxmemory-policy, allkeys-lru]

  postgres:
    image: docker.io/library/postgres:15
    command: [postgres, -c, wal_level=logical]
    environment:
      POSTGRES_USER: shop
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?the password for Postgres}
    volumes: ["./shop.sql:/docker-entrypoint-initdb.d/shop.sql:ro"]
    healthcheck:
      # Over TCP, which stays closed until shop.sql has run.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, shop]
      interval: 2s
      retries: 30
