# Alert rules for nodes that are scraped as the job "tiercache".
groups:
  - name: tiercache
    rules:
      - alert: TiercacheNodeDown
        expr: up{job="tiercache"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.instance }} cannot be scraped'
          description: The node is down, or its admin port cannot be reached.

      - alert: TiercacheReadsFailing
        expr: |
          sum without (source) (rate(tiercache_answers_total{source=~"error|fallback"}[2m]))
            / sum without (source) (rate(tiercache_answers_total[2m])) > 0.01
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: 'Over 1% of the reads of {{ or $labels.loader "plain keys" }} fail on {{ $labels.instance }}'
          description: Clients get errors or the fallback. The node's dashboard names the cause.

      - alert: TiercacheCommandsFailing
        expr: |
          sum without (code) (rate(tiercache_commands_failed_total[2m])) / rate(tiercache_commands_total[2m]) > 0.01
            and sum without (code) (rate(tiercache_commands_failed_total[2m])) > 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'Over 1% of the commands fail on {{ $labels.instance }}'
          description: Clients get errors, or lose their connections. The node's dashboard names the errors.

      - alert: TiercacheWrongValues
        expr: sum without (instance, result) (increase(tiercache_audit_keys_total{result="wrong"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: 'The audit has found wrong values of {{ $labels.loader }}'
          description: Some writes do not delete their keys. The log names the keys, and tiercache verify finds the rest.

      - alert: TiercacheRedisDown
        expr: min without (db) (tiercache_redis_up) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.instance }} cannot reach Redis at {{ $labels.addr }}'
          description: Writes fail, except those of computed keys. Reads are answered from copies and loaders.

      - alert: TiercacheLoginRefused
        expr: tiercache_redis_logins_refused > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: 'Redis or a Sentinel refuses the login of {{ $labels.instance }}'
          description: Open connections may still work, but no new one can be made. Correct the credentials, and reload.

      - alert: TiercacheReplicaUnused
        expr: max_over_time(tiercache_replica_unused[2m]) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} passes over its replica'
          description: Its misses go to the master. Its log gives the cause.

      - alert: TiercacheRedisNotWritable
        expr: min without (db) (tiercache_redis_writable == 0 and tiercache_redis_up == 1)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'Redis at {{ $labels.addr }} takes no loaded rows'
          description: It is full or read-only, so rows stay in the nodes' memory only.

      - alert: TiercacheDatabaseDown
        expr: |
          tiercache_database_up == 0
            or sum without (state) (tiercache_database_breaker_state{state="closed"}) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: 'Database {{ $labels.database }} does not answer {{ $labels.instance }}'
          description: Keys that are not cached fail, or get a stale copy.

      - alert: TiercacheDatabaseOverBudget
        expr: |
          rate(tiercache_database_refusals_total[2m]) > 0
            and sum without (state) (tiercache_database_breaker_state{state="closed"}) == 1
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: 'Loads from {{ $labels.database }} are refused on {{ $labels.instance }}'
          description: Find the loader that spends the budget, or raise max_concurrency or max_qps.

      - alert: TiercacheLoadsFailing
        expr: |
          sum without (result) (rate(tiercache_loads_total{result="failed"}[5m]))
            / sum without (result) (rate(tiercache_loads_total[5m])) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'Over 5% of the loads of {{ $labels.loader }} fail on {{ $labels.instance }}'
          description: Stale copies may hide this from clients for now. The node's log has the error.

      - alert: TiercacheAbsentKeysReachDatabase
        expr: sum without (result) (rate(tiercache_loads_total{result="absent"}[2m])) > 200
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'Loader {{ $labels.loader }} runs many queries that find no row'
          description: Give the loader a Bloom filter, or set limits.client_load_rate.

      - alert: TiercacheChangeStreamDown
        expr: tiercache_watch_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: 'The change stream of {{ $labels.database }} is down'
          description: Changed rows are served old for watch_max_lag, and longer if the budget has no room. Run tiercache check.

      - alert: TiercacheChangeStreamLagging
        expr: tiercache_watch_lag_seconds > 5 or (tiercache_watch_late_loaders > 0 and tiercache_watch_up == 1)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'The change stream of {{ $labels.database }} is over 5 seconds or watch_max_lag behind'
          description: Changed rows are served old for that long.

      - alert: TiercacheRegionCutOff
        expr: tiercache_region_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.instance }} cannot reach region {{ $labels.region }}'
          description: Deletes wait for that region, which serves old values meanwhile. The node's log has the cause.

      - alert: TiercacheRegionLagging
        expr: max by (job, region) (tiercache_region_lag_seconds) > 5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'Deletes take over 5 seconds to reach region {{ $labels.region }}'
          description: That region serves old values for so long. The nodes' logs say whether it refuses some.

      - alert: TiercacheRegionBacklogLarge
        expr: max by (job, region) (tiercache_region_backlog) > 50000 or sum by (job, region) (increase(tiercache_region_overflows_total[10m])) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: 'The backlog for region {{ $labels.region }} is near its bound, or has passed it'
          description: Past 100,000 deletes a loader is purged in that region, whose database must then reload it.

      - alert: TiercacheMemberLagging
        expr: tiercache_members_lagging > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} sees a lagging node'
          description: A node does not acknowledge writes in time. Look at its CPU and the network.

      - alert: TiercacheClusterSplit
        expr: tiercache_members < on (job) group_left count by (job) (tiercache_members)
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.instance }} sees fewer nodes than are running'
          description: Nodes that are apart load keys twice, and miss each other's deletes. This assumes one job for each cluster.

      - alert: TiercacheBloomFilterUnused
        expr: sum without (state) (tiercache_bloom_state{state=~"active|rebuilding"}) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: 'The Bloom filter of {{ $labels.loader }} is not in use on {{ $labels.instance }}'
          description: Absent keys reach the database. The node's log says why.

      - alert: TiercacheBloomFilterMissesRows
        expr: increase(tiercache_bloom_missed_rows_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: 'The Bloom filter of {{ $labels.loader }} lacked rows that exist'
          description: Something inserts rows without a DEL through a node, so they can read as absent. Add the DEL, or watch the table.

      - alert: TiercacheClientsNearLimit
        expr: tiercache_clients / tiercache_clients_limit > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} is near limits.max_clients'
          description: Connections beyond the limit are refused.
