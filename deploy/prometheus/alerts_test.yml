# promtool test rules alerts_test.yml
# Each alert fires on its first case, and stays quiet on the near miss that follows.
rule_files: [alerts.yml]

tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="tiercache",instance="a"}', values: 0x30}
    alert_rule_test:
      - alertname: TiercacheNodeDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, instance: 'a', job: 'tiercache'}
            exp_annotations:
              summary: a cannot be scraped
              description: The node is down, or its admin port cannot be reached.
  - interval: 1m
    input_series:
      - {series: 'up{job="tiercache",instance="a"}', values: 1x30}
    alert_rule_test: [{alertname: TiercacheNodeDown, eval_time: 20m}]

  - interval: 1m
    input_series:
      - {series: 'tiercache_answers_total{instance="a",loader="product",source="error"}', values: 0+50x30}
      - {series: 'tiercache_answers_total{instance="a",loader="product",source="l1"}', values: 0+1000x30}
    alert_rule_test:
      - alertname: TiercacheReadsFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, instance: 'a', loader: 'product'}
            exp_annotations:
              summary: Over 1% of the reads of product fail on a
              description: Clients get errors or the fallback. The node's dashboard names the cause.
  - interval: 1m
    input_series:
      - {series: 'tiercache_answers_total{instance="a",loader="product",source="error"}', values: 0+5x30}
      - {series: 'tiercache_answers_total{instance="a",loader="product",source="l1"}', values: 0+1000x30}
    alert_rule_test: [{alertname: TiercacheReadsFailing, eval_time: 20m}]

  - interval: 1m
    input_series:
      - {series: 'tiercache_redis_up{instance="a",addr="r:6379",db="0"}', values: 0x30}
    alert_rule_test:
      - alertname: TiercacheRedisDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, instance: 'a', addr: 'r:6379'}
            exp_annotations:
              summary: a cannot reach Redis at r:6379
              description: Writes fail, except those of computed keys. Reads are answered from copies and loaders.
  - interval: 1m
    input_series:
      - {series: 'tiercache_redis_up{instance="a",addr="r:6379",db="0"}', values: 1x9 0 1x20}
    alert_rule_test: [{alertname: TiercacheRedisDown, eval_time: 10m}]

  - interval: 1m
    input_series:
      - {series: 'tiercache_redis_writable{instance="a",addr="r:6379",db="0"}', values: 0x30}
      - {series: 'tiercache_redis_up{instance="a",addr="r:6379",db="0"}', values: 1x30}
    alert_rule_test:
      - alertname: TiercacheRedisNotWritable
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: 'a', addr: 'r:6379'}
            exp_annotations:
              summary: Redis at r:6379 takes no loaded rows
              description: It is full or read-only, so rows stay in the nodes' memory only.
  - interval: 1m
    input_series:
      - {series: 'tiercache_redis_writable{instance="a",addr="r:6379",db="0"}', values: 0x30}
      - {series: 'tiercache_redis_up{instance="a",addr="r:6379",db="0"}', values: 0x30}
    alert_rule_test: [{alertname: TiercacheRedisNotWritable, eval_time: 20m}]

  - interval: 1m
    input_series:
      - {series: 'tiercache_database_up{instance="a",database="shop"}', values: 1x30}
      - {series: 'tiercache_database_breaker_state{instance="a",database="shop",state="closed"}', values: 0x30}
    alert_rule_test:
      - alertname: TiercacheDatabaseDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, instance: 'a', database: 'shop'}
            exp_annotations:
              summary: Database shop does not answer a
              description: Keys that are not cached fail, or get a stale copy.
  - interval: 1m
    input_series:
      - {series: 'tiercache_database_up{instance="a",database="shop"}', values: 1x30}
      - {series: 'tiercache_database_breaker_state{instance="a",database="shop",state="closed"}', values: 1x30}
    alert_rule_test: [{alertname: TiercacheDatabaseDown, eval_time: 20m}]

  - interval: 1m
    input_series:
      - {series: 'tiercache_database_refusals_total{instance="a",database="shop"}', values: 0+60x30}
      - {series: 'tiercache_database_breaker_state{instance="a",database="shop",state="closed"}', values: 1x30}
    alert_rule_test:
      - alertname: TiercacheDatabaseOverBudget
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: 'a', database: 'shop'}
            exp_annotations:
              summary: Loads from shop are refused on a
              description: Find the loader that spends the budget, or raise max_concurrency or max_qps.
  - interval: 1m
    input_series:
      - {series: 'tiercache_database_refusals_total{instance="a",database="shop"}', values: 7x30}
      - {series: 'tiercache_database_breaker_state{instance="a",database="shop",state="closed"}', values: 1x30}
    alert_rule_test: [{alertname: TiercacheDatabaseOverBudget, eval_time: 20m}]

  - interval: 1m
    input_series:
      - {series: 'tiercache_loads_total{instance="a",loader="product",result="failed"}', values: 0+20x30}
      - {series: 'tiercache_loads_total{instance="a",loader="product",result="found"}', values: 0+100x30}
    alert_rule_test:
      - alertname: TiercacheLoadsFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: 'a', loader: 'product'}
            exp_annotations:
              summary: Over 5% of the loads of product fail on a
              description: Stale copies may hide this from clients for now. The node's log has the error.
  - interval: 1m
    input_series:
      - {series: 'tiercache_loads_total{instance="a",loader="product",result="failed"}', values: 0+1x30}
      - {series: 'tiercache_loads_total{instance="a",loader="product",result="found"}', values: 0+100x30}
    alert_rule_test: [{alertname: TiercacheLoadsFailing, eval_time: 20m}]

  - interval: 1m
    input_series:
      - {series: 'tiercache_loads_total{instance="a",loader="product",result="absent"}', values: 0+60000x30}
    alert_rule_test:
      - alertname: TiercacheAbsentKeysReachDatabase
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: 'a', loader: 'product'}
            exp_annotations:
              summary: Loader product runs many queries that find no row
              description: Give the loader a Bloom filter, or set limits.client_load_rate.
  - interval: 1m
    input_series:
      - {series: 'tiercache_loads_total{instance="a",loader="product",result="absent"}', values: 0+6000x30}
    alert_rule_test: [{alertname: TiercacheAbsentKeysReachDatabase, eval_time: 20m}]

  - interval: 1m
    input_series:
      - {series: 'tiercache_watch_up{instance="a",database="shop"}', values: 0x30}
    alert_rule_test:
      - alertname: TiercacheChangeStreamDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, instance: 'a', database: 'shop'}
            exp_annotations:
              summary: The change stream of shop is down
              description: Changed rows are served old for watch_max_lag, and longer if the budget has no room. Run tiercache check.
  - interval: 1m
    input_series:
      - {series: 'tiercache_watch_up{instance="a",database="shop"}', values: 1x30}
    alert_rule_test: [{alertname: TiercacheChangeStreamDown, eval_time: 20m}]

  - interval: 1m
    input_series:
      - {series: 'tiercache_watch_lag_seconds{instance="a",database="shop"}', values: 9x30}
    alert_rule_test:
      - alertname: TiercacheChangeStreamLagging
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: 'a', database: 'shop'}
            exp_annotations:
              summary: The change stream of shop is over 5 seconds or watch_max_lag behind
              description: Changed rows are served old for that long.
  - interval: 1m
    input_series:
      - {series: 'tiercache_watch_lag_seconds{instance="a",database="shop"}', values: 1x30}
    alert_rule_test: [{alertname: TiercacheChangeStreamLagging, eval_time: 20m}]

  - interval: 1m
    input_series:
      - {series: 'tiercache_region_up{job="t",instance="a",region="us"}', values: 0x30}
    alert_rule_test:
      - alertname: TiercacheRegionCutOff
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, instance: 'a', job: 't', region: 'us'}
            exp_annotations:
              summary: a cannot reach region us
              description: Deletes wait for that region, which serves old values meanwhile. The node's log has the cause.
  - interval: 1m
    input_series:
      - {series: 'tiercache_region_up{job="t",instance="a",region="us"}', values: 1x30}
    alert_rule_test: [{alertname: TiercacheRegionCutOff, eval_time: 20m}]

  - interval: 1m
    input_series:
      - {series: 'tiercache_region_lag_seconds{job="t",instance="a",region="us"}', values: 9x30}
    alert_rule_test:
      - alertname: TiercacheRegionLagging
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, job: 't', region: 'us'}
            exp_annotations:
              summary: Deletes take over 5 seconds to reach region us
              description: That region serves old values for so long. The nodes' logs say whether it refuses some.
  - interval: 1m
    input_series:
      - {series: 'tiercache_region_lag_seconds{job="t",instance="a",region="us"}', values: 0.1x30}
    alert_rule_test: [{alertname: TiercacheRegionLagging, eval_time: 20m}]

  - interval: 1m
    input_series:
      - {series: 'tiercache_region_backlog{job="t",instance="a",region="us"}', values: 60000x30}
    alert_rule_test:
      - alertname: TiercacheRegionBacklogLarge
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, job: 't', region: 'us'}
            exp_annotations:
              summary: The backlog for region us is near its bound, or has passed it
              description: Past 100,000 deletes a loader is purged in that region, whose database must then reload it.
  - interval: 1m
    input_series:
      - {series: 'tiercache_region_overflows_total{job="t",instance="a",region="us"}', values: 0x15 1x15}
    alert_rule_test:
      - alertname: TiercacheRegionBacklogLarge
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, job: 't', region: 'us'}
            exp_annotations:
              summary: The backlog for region us is near its bound, or has passed it
              description: Past 100,000 deletes a loader is purged in that region, whose database must then reload it.
  - interval: 1m
    input_series:
      - {series: 'tiercache_region_backlog{job="t",instance="a",region="us"}', values: 100x30}
    alert_rule_test: [{alertname: TiercacheRegionBacklogLarge, eval_time: 20m}]
  - interval: 1m
    input_series:
      - {series: 'tiercache_region_overflows_total{job="t",instance="a",region="us"}', values: 1x30}
    alert_rule_test: [{alertname: TiercacheRegionBacklogLarge, eval_time: 20m}]

  - interval: 1m
    input_series:
      - {series: 'tiercache_members_lagging{instance="a"}', values: 1x30}
    alert_rule_test:
      - alertname: TiercacheMemberLagging
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: 'a'}
            exp_annotations:
              summary: a sees a lagging node
              description: A node does not acknowledge writes in time. Look at its CPU and the network.
  - interval: 1m
    input_series:
      - {series: 'tiercache_members_lagging{instance="a"}', values: 0x30}
    alert_rule_test: [{alertname: TiercacheMemberLagging, eval_time: 20m}]

  - interval: 1m
    input_series:
      - {series: 'tiercache_members{job="t",instance="a"}', values: 1x30}
      - {series: 'tiercache_members{job="t",instance="b"}', values: 2x30}
    alert_rule_test:
      - alertname: TiercacheClusterSplit
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, instance: 'a', job: 't'}
            exp_annotations:
              summary: a sees fewer nodes than are running
              description: Nodes that are apart load keys twice, and miss each other's deletes. This assumes one job for each cluster.
  - interval: 1m
    input_series:
      - {series: 'tiercache_members{job="t",instance="a"}', values: 2x30}
      - {series: 'tiercache_members{job="t",instance="b"}', values: 2x30}
    alert_rule_test: [{alertname: TiercacheClusterSplit, eval_time: 20m}]

  - interval: 1m
    input_series:
      - {series: 'tiercache_bloom_state{instance="a",loader="product",state="active"}', values: 0x30}
      - {series: 'tiercache_bloom_state{instance="a",loader="product",state="rebuilding"}', values: 0x30}
    alert_rule_test:
      - alertname: TiercacheBloomFilterUnused
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: 'a', loader: 'product'}
            exp_annotations:
              summary: The Bloom filter of product is not in use on a
              description: Absent keys reach the database. The node's log says why.
  - interval: 1m
    input_series:
      - {series: 'tiercache_bloom_state{instance="a",loader="product",state="active"}', values: 0x30}
      - {series: 'tiercache_bloom_state{instance="a",loader="product",state="rebuilding"}', values: 1x30}
    alert_rule_test: [{alertname: TiercacheBloomFilterUnused, eval_time: 20m}]

  - interval: 1m
    input_series:
      - {series: 'tiercache_bloom_missed_rows_total{instance="a",loader="product"}', values: 0x15 1x15}
    alert_rule_test:
      - alertname: TiercacheBloomFilterMissesRows
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: 'a', loader: 'product'}
            exp_annotations:
              summary: The Bloom filter of product lacked rows that exist
              description: Something inserts rows without a DEL through a node, so they can read as absent. Add the DEL, or watch the table.
  - interval: 1m
    input_series:
      - {series: 'tiercache_bloom_missed_rows_total{instance="a",loader="product"}', values: 3x30}
    alert_rule_test: [{alertname: TiercacheBloomFilterMissesRows, eval_time: 20m}]

  - interval: 1m
    input_series:
      - {series: 'tiercache_clients{instance="a"}', values: 95x30}
      - {series: 'tiercache_clients_limit{instance="a"}', values: 100x30}
    alert_rule_test:
      - alertname: TiercacheClientsNearLimit
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: 'a'}
            exp_annotations:
              summary: a is near limits.max_clients
              description: Connections beyond the limit are refused.
  - interval: 1m
    input_series:
      - {series: 'tiercache_clients{instance="a"}', values: 50x30}
      - {series: 'tiercache_clients_limit{instance="a"}', values: 100x30}
    alert_rule_test: [{alertname: TiercacheClientsNearLimit, eval_time: 20m}]

  - interval: 1m
    input_series:
      - {series: 'tiercache_redis_logins_refused{instance="a"}', values: 1x30}
    alert_rule_test:
      - alertname: TiercacheLoginRefused
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, instance: 'a'}
            exp_annotations:
              summary: Redis or a Sentinel refuses the login of a
              description: Open connections may still work, but no new one can be made. Correct the credentials, and reload.
  - interval: 1m
    input_series:
      - {series: 'tiercache_redis_logins_refused{instance="a"}', values: 0x19 1 0x10}
    alert_rule_test: [{alertname: TiercacheLoginRefused, eval_time: 20m}]

  - interval: 1m
    input_series:
      - {series: 'tiercache_replica_unused{instance="a"}', values: 1x30}
    alert_rule_test:
      - alertname: TiercacheReplicaUnused
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: 'a'}
            exp_annotations:
              summary: a passes over its replica
              description: Its misses go to the master. Its log gives the cause.
  - interval: 1m
    input_series:
      - {series: 'tiercache_replica_unused{instance="a"}', values: 0x18 1 0x10}
    alert_rule_test: [{alertname: TiercacheReplicaUnused, eval_time: 20m}]

  - interval: 1m
    input_series:
      - {series: 'tiercache_commands_failed_total{instance="a",code="OOM"}', values: 0+80x30}
      - {series: 'tiercache_commands_failed_total{instance="a",code="ERR"}', values: 0+80x30}
      - {series: 'tiercache_commands_total{instance="a"}', values: 0+10000x30}
    alert_rule_test:
      - alertname: TiercacheCommandsFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: 'a'}
            exp_annotations:
              summary: Over 1% of the commands fail on a
              description: Clients get errors, or lose their connections. The node's dashboard names the errors.
  - interval: 1m
    input_series:
      - {series: 'tiercache_commands_failed_total{instance="a",code="OOM"}', values: 0+80x30}
      - {series: 'tiercache_commands_total{instance="a"}', values: 0+10000x30}
      - {series: 'tiercache_commands_failed_total{instance="quiet",code="NOAUTH"}', values: 0+6x30}
      - {series: 'tiercache_commands_total{instance="quiet"}', values: 0+6x30}
    alert_rule_test: [{alertname: TiercacheCommandsFailing, eval_time: 20m}]

  - interval: 1m
    input_series:
      - {series: 'tiercache_audit_keys_total{instance="a",loader="product",result="wrong"}', values: 0x15 1x15}
    alert_rule_test:
      - alertname: TiercacheWrongValues
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, loader: 'product'}
            exp_annotations:
              summary: The audit has found wrong values of product
              description: Some writes do not delete their keys. The log names the keys, and tiercache verify finds the rest.
      - {alertname: TiercacheWrongValues, eval_time: 30m}
  - interval: 1m
    input_series:
      - {series: 'tiercache_audit_keys_total{instance="a",loader="product",result="skipped"}', values: 0+5x30}
    alert_rule_test: [{alertname: TiercacheWrongValues, eval_time: 20m}]
