<?php
// Answers the harness's requests one at a time, as a PHP-FPM worker does. See app_test.go.

function answer(string $op, string $key, string $value): string
{
    $url = parse_url(getenv('REDIS_URL'));
    $redis = new Redis();
    $redis->pconnect($url['host'], $url['port']);
    $result = $op === 'set' ? $redis->set($key, $value) : $redis->get($key);
    if ($op === 'fetch' && $result === false && $redis->set($key, $value)) {
        $result = $value;
    }
    if ($error = $redis->getLastError()) { // some errors are returned as false, not thrown
        throw new RedisException($error);
    }
    return $result;
}

while ($line = fgets(STDIN)) {
    [$op, $key, $id] = explode(' ', trim($line));
    try {
        echo "ok $id " . answer($op, $key, $id) . "\n";
    } catch (RedisException $e) {
        echo "failed $id {$e->getMessage()}\n";
    }
}
