<?php
// Keeps one client for its whole life, as a queue worker does. A web request would get a new map each time.
require __DIR__ . '/../../apps/harness.php';

$redis = new RedisCluster(null, [substr(getenv('REDIS_URL'), strlen('redis://'))]);

if ($argc > 1) { // a subscriber never returns, so it is a process of its own
    $redis->subscribe([$argv[1]], fn ($redis, $channel, $message) => print "$message\n");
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
            $subscriber = proc_open([PHP_BINARY, __FILE__, $keys[0]], [1 => ['pipe', 'w']], $pipes);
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

serve(function (string $op, string $keys, string $id) use ($redis): string {
    $redis->clearLastError();
    $values = answer($redis, $op, explode(',', $keys), $id);
    if ($error = $redis->getLastError()) { // some errors are returned as false, not thrown
        throw new RedisClusterException($error);
    }
    return implode(',', $values);
});
