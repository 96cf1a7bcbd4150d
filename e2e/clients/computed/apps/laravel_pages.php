<?php
// A process for each worker, and a new connection for each request, as under PHP-FPM. See worker_test.go.
require 'Illuminate/Cache/autoload.php';

use Illuminate\Cache\{RateLimiter, RedisStore, Repository};
use Illuminate\Redis\RedisManager;
use Illuminate\Support\Facades\Cache;

// The settings are those of a new application's config/database.php and config/cache.php.
function boot(): void
{
    $url = parse_url(getenv('REDIS_URL'));
    $redis = new RedisManager(null, 'phpredis', [
        'options' => ['prefix' => 'laravel_database_'],
        'cache' => ['host' => $url['host'], 'port' => $url['port'], 'database' => 1],
    ]);
    Cache::swap(new Repository(new RedisStore($redis, 'laravel_cache', 'cache')));
    gc_collect_cycles();
}

function answer($socket, string $op, array $keys)
{
    $key = $keys[0];
    $ttl = str_contains($key, 'brief') ? 1 : 300;
    $compute = function (string $key) use ($socket) {
        fwrite($socket, "compute $key\n");
        return serve($socket, nested: true);
    };
    return match ($op) {
        'fetch' => Cache::remember($key, $ttl, fn () => $compute($key)),
        'many' => many($keys, $ttl, $compute),
        'get' => Cache::get($key),
        'lock' => json_encode(Cache::add($key, 'held', $ttl)),
        'throttle' => json_encode((new RateLimiter(Cache::getFacadeRoot()))->attempt($key, $keys[1], fn () => true, $ttl)),
        'delete' => Cache::forget($key),
        'clear' => Cache::flush(),
    };
}

function many(array $keys, int $ttl, Closure $compute): string
{
    $found = Cache::many($keys);
    $missing = array_keys($found, null, true);
    $made = array_combine($missing, array_map($compute, $missing));
    if ($made) {
        Cache::putMany($made, $ttl);
    }
    return implode(' ', array_replace($found, $made));
}

function serve($socket, bool $nested): string
{
    while ($line = fgets($socket)) {
        $keys = explode(' ', trim($line));
        $op = array_shift($keys);
        if ($op === 'return') {
            return $keys[0];
        }
        fwrite($socket, "began\n");
        try {
            $reply = 'ok ' . answer($socket, $op, $keys);
            if ($error = Cache::connection()->getLastError()) { // some errors are returned as false, not thrown
                throw new RedisException($error);
            }
        } catch (RedisException $e) {
            $reply = "failed {$e->getMessage()}";
        }
        fwrite($socket, "$reply\n");
        if (!$nested) {
            boot(); // which drops the connection
        }
    }
    posix_kill(getmypid(), SIGKILL); // an orderly exit costs a thousand workers seconds
}

// Classes are loaded before the forks, as by an opcode cache.
boot();
Cache::get('warm');
boot();

pcntl_signal(SIGCHLD, SIG_IGN);
$options = stream_context_create(['socket' => ['backlog' => 1024, 'tcp_nodelay' => true]]);
$listener = stream_socket_server('tcp://127.0.0.1:' . getenv('PORT'), context: $options);
while ($socket = stream_socket_accept($listener, -1)) {
    if (pcntl_fork() === 0) {
        stream_set_timeout($socket, 3600);
        serve($socket, nested: false);
    }
    fclose($socket);
}
