# A node before a local Redis, loading products from Postgres.
#
#   export SHOP_URL=postgres://app:secret@127.0.0.1/shop
#   tiercache check --config tiercache.example.yaml product:1
#   tiercache serve --config tiercache.example.yaml
#
# docs/configuration.md lists every field. Remove "# " from a field to use it.

listen: 127.0.0.1:6380
admin: 127.0.0.1:9180               # metrics, health checks and the dashboard

## Listening beyond loopback needs a password. A list allows a rotation.
# password: ${TIERCACHE_PASSWORD}
# tls: {cert: cert.pem, key: key.pem}

## A login for each team, with Redis's ACL rules.
# users:
#   reports: {password: "${REPORTS_PASSWORD}", rules: "~product:* +@read +@connection -@dangerous"}

## A second port, for Redis Cluster clients.
# cluster_mode:
#   listen: 127.0.0.1:7380

upstream:
  url: redis://127.0.0.1:6379       # or sentinel: {master, addrs}, or cluster: {addrs}
  timeout: 500ms                    # then a read uses a copy or a loader
  # replica: redis://10.0.0.7:6379  # reads go here, and writes to the master

l1:
  memory: 256MB
  stale_if_error: 5m                # how long plain keys outlive Redis
  exclude: ["lock:*"]               # always read from Redis

## Several nodes load each missing key once between them.
# cluster:
#   name: prod                      # only nodes of the same name join
#   listen: 0.0.0.0:7946            # and 7947
#   advertise: ${POD_IP}:7946
#   join: [cache.internal:7946]
#   secret: ${TIERCACHE_SECRET}

## Other clusters, each with a Redis of its own, are sent this one's deletes. Each loader must then state its settle.
# regions:
#   us: {addrs: [cache.us.internal:6380], password: "${TIERCACHE_PASSWORD}"}

databases:
  shop:
    url: ${SHOP_URL}                # postgres://, mysql:// or sqlite:
    max_concurrency: 20             # statements at once, over the whole cluster
    # max_qps: 5000

loaders:
  product:
    key: product:<id:int>
    params: {id: {min: 1}}          # product:0 never reaches SQL
    query: SELECT id, name, price FROM products WHERE id = :id
    ttl: 5m
    negative_ttl: 30s               # how long "no such row" is remembered
    stale_if_error: 1h              # 0 for stock and money
    # settle: 2s                    # deletes are repeated this much later, for a SQL replica that lags
    # audit_rate: 10                # cached keys a second that are compared with SQL, and deleted if they differ
    ## Many misses in one statement.
    # batch: {query: "SELECT id, name, price FROM products WHERE id IN (:id)", by: id}
    ## Keeps ids that have no row away from the database.
    # bloom: {keys: SELECT id FROM products}
    ## Loads keys before they are asked for.
    # warm: {keys: SELECT id FROM products ORDER BY sales DESC LIMIT 80000}
    ## Deletes a key when its row changes.
    # watch: [{table: products, params: {id: id}}]

## Values that the application computes after a miss: a few readers are told nil, and the rest wait for their SET.
# computed:
#   pages:
#     key: "views/<rest:text>"
#     wait: 800ms                   # keep it under the clients' timeout
#     settle: 2s

## Keeps plain keys that are written together from expiring together.
# spread_ttl: [{keys: "page:*", jitter: 20%}]

log:
  format: text                      # or json
