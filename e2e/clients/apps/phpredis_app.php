<?php
require __DIR__ . '/harness.php';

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

serve(answer(...));
