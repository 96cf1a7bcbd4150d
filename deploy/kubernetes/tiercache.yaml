listen: 0.0.0.0:6380
admin: 0.0.0.0:9180
password: ${TIERCACHE_PASSWORD}
log: {format: json}

upstream:
  url: ${REDIS_URL}

l1:
  memory: 512MB # the container's limit is twice this

cluster:
  listen: ${POD_IP}:7946 # with IPv6: "[${POD_IP}]:7946"
  join: [tiercache-peers:7946]
  secret: ${TIERCACHE_SECRET}

databases:
  shop:
    url: ${SHOP_URL}

loaders:
  product:
    key: product:<id:int>
    query: SELECT id, name, price FROM products WHERE id = :id
