import java.net.URI;
import java.util.ArrayList;
import java.util.List;
import redis.clients.jedis.HostAndPort;
import redis.clients.jedis.JedisPubSub;
import redis.clients.jedis.JedisShardedPubSub;
import redis.clients.jedis.PipeliningBase;
import redis.clients.jedis.RedisClusterClient;
import redis.clients.jedis.Response;
import redis.clients.jedis.Transaction;
import redis.clients.jedis.util.JedisClusterCRC16;

public class JedisClusterApp extends ClusterApp {
    private final RedisClusterClient redis = RedisClusterClient.create(HostAndPort.from(URI.create(Requests.URL).getAuthority()));

    Object answer(String op, String[] keys, String id) {
        return switch (op) {
            case "set" -> each(keys, key -> redis.set(key, id));
            case "get" -> each(keys, redis::get);
            case "mget" -> redis.mget(keys);
            case "pipeline" -> {
                try (var pipeline = redis.pipelined()) {
                    yield batch(pipeline, pipeline::sync, keys, id);
                }
            }
            case "multi" -> { // only a node's own connection has it
                try (var connection = redis.getConnectionFromSlot(JedisClusterCRC16.getSlot(keys[0]))) {
                    var transaction = new Transaction(connection);
                    yield batch(transaction, transaction::exec, keys, id);
                }
            }
            case "script" -> {
                String sha = redis.scriptLoad(SCRIPT);
                yield each(keys, key -> redis.evalsha(sha, 1, key, id));
            }
            case "publish" -> redis.publish(keys[0], id);
            case "subscribe" -> {
                var heard = new ArrayList<String>();
                redis.subscribe(new JedisPubSub() {
                    public void onMessage(String channel, String message) {
                        if (heard.add(message) && heard.size() == 1) unsubscribe();
                    }
                }, keys);
                yield heard.get(0);
            }
            case "ssubscribe" -> {
                var heard = new ArrayList<String>();
                redis.ssubscribe(new JedisShardedPubSub() {
                    public void onSMessage(String channel, String message) {
                        if (heard.add(message) && heard.size() == 1) sunsubscribe();
                    }
                }, keys);
                yield heard.get(0);
            }
            case "scan" -> redis.scanIteration(100, "*").collect(new ArrayList<>());
            case "keys" -> redis.keys("*");
            case "dbsize" -> redis.dbSize();
            case "flush" -> redis.flushAll();
            default -> throw new UnsupportedOperationException(op);
        };
    }

    private static List<String> batch(PipeliningBase batch, Runnable send, String[] keys, String id) {
        var reads = each(keys, key -> {
            batch.set(key, id);
            return batch.get(key);
        });
        send.run();
        return reads.stream().map(Response::get).toList();
    }

    public static void main(String[] args) {
        new JedisClusterApp().serve();
    }
}
