<?php
// Makes a client for each request, as under PHP-FPM. As a "worker" it keeps one until that throws.
require __DIR__ . '/../../apps/harness.php';

function connect(): RedisCluster
{
    return new RedisCluster(null, explode(',', getenv('REDIS_SEEDS'))); // a new client knows only these
}

$role = $argv[1] ?? 'web';
if ($role === 'subscriber') { // it never returns, so it is a process of its own
    connect()->subscribe([$argv[2]], fn ($redis, $channel, $message) => print "$message\n");
    exit(1);
}

function answer(RedisCluster $redis, string $op, array $keys, string $id): array
{
    $each = fn ($work) => array_map($work, $keys);
    $onMasters = fn ($work) => array_map($work, $redis->_masters());
    switch ($op) {
        case 'set':
            return $each(fn ($key) => $redis->set($key, $id));
        case 'get':
            return $each($redis->get(...));
        case 'pipeline': // it has none, but splits these two by slot
            $redis->mset(array_fill_keys($keys, $id));
            // no break
        case 'mget':
            return $redis->mget($keys);
        case 'multi':
            $redis->multi();
            $each(fn ($key) => $redis->set($key, $id)->get($key));
            return array_column(array_chunk($redis->exec(), 2), 1);
        case 'script':
            [$sha] = $onMasters(fn ($master) => $redis->script($master, 'load', getenv('SCRIPT')));
            return $each(fn ($key) => $redis->evalSha($sha, [$key, $id], 1));
        case 'publish':
            return [$redis->publish($keys[0], $id)];
        case 'subscribe':
            $subscriber = proc_open([PHP_BINARY, __FILE__, 'subscriber', $keys[0]], [1 => ['pipe', 'w']], $pipes);
            $message = trim(fgets($pipes[1]));
            proc_terminate($subscriber);
            return [$message];
        case 'scan':
            return array_merge(...$onMasters(function ($master) use ($redis) {
                $found = [];
                $cursor = null;
                do {
                    array_push($found, ...$redis->scan($cursor, $master, '*', 100) ?: []);
                } while ($cursor);
                return $found;
            }));
        case 'keys':
            return $redis->keys('*');
        case 'dbsize':
            return [array_sum($onMasters($redis->dbSize(...)))];
        case 'flush':
            return $onMasters($redis->flushAll(...));
    }
}

serve(function (string $op, string $keys, string $id) use ($role): string {
    static $kept = null;
    [$redis, $kept] = [$kept ?? connect(), null];
    $values = answer($redis, $op, explode(',', $keys), $id);
    if ($error = $redis->getLastError()) { // some errors are returned as false, not thrown
        throw new RedisClusterException($error);
    }
    $kept = $role === 'worker' ? $redis : null;
    return implode(',', $values);
});
