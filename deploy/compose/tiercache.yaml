listen: 0.0.0.0:6380
admin: 0.0.0.0:9180
password: ${TIERCACHE_PASSWORD}

upstream:
  url: redis://redis:6379

cluster:
  listen: ${NODE}:7946
  join: [node1:7946, node2:7946, node3:7946]
  secret: ${TIERCACHE_SECRET}

databases:
  shop:
    url: postgres://shop:${POSTGRES_PASSWORD}@postgres/shop

loaders:
  product:
    key: product:<id:int>
    query: SELECT id, name, price FROM products WHERE id = :id
    bloom: {keys: SELECT id FROM products}
    watch: [{table: products, params: {id: id}}]
