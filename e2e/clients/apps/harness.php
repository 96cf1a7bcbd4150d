<?php
// Answers the harness's requests one at a time, as a PHP process does. See internal/harness.

function serve(callable $answer): void
{
    while ($line = fgets(STDIN)) {
        [$op, $key, $id] = explode(' ', trim($line));
        try {
            echo "ok $id " . $answer($op, $key, $id) . "\n";
        } catch (RedisException | RedisClusterException $e) {
            echo "failed $id {$e->getMessage()}\n";
        }
    }
}
