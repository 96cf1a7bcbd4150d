import io.lettuce.core.ScanArgs;
import io.lettuce.core.ScanIterator;
import io.lettuce.core.ScriptOutputType;
import io.lettuce.core.cluster.RedisClusterClient;
import io.lettuce.core.cluster.SlotHash;
import io.lettuce.core.cluster.api.StatefulRedisClusterConnection;
import io.lettuce.core.pubsub.RedisPubSubAdapter;
import java.util.concurrent.CompletableFuture;

public class LettuceClusterApp extends ClusterApp {
    private final RedisClusterClient client = RedisClusterClient.create(Requests.URL);
    private final StatefulRedisClusterConnection<String, String> connection = client.connect();

    Object answer(String op, String[] keys, String id) {
        var redis = connection.sync();
        return switch (op) {
            case "set" -> each(keys, key -> redis.set(key, id));
            case "get" -> each(keys, redis::get);
            case "mget" -> redis.mget(keys).stream().map(pair -> pair.getValueOrElse(null)).toList();
            case "pipeline" -> each(keys, key -> {
                connection.async().set(key, id);
                return connection.async().get(key).toCompletableFuture();
            }).stream().map(CompletableFuture::join).toList();
            case "multi" -> { // only a node's own connection has it
                var master = connection.getPartitions().getMasterBySlot(SlotHash.getSlot(keys[0]));
                var node = connection.getConnection(master.getNodeId()).sync();
                node.multi();
                each(keys, key -> node.set(key, id));
                each(keys, node::get);
                yield node.exec().stream().skip(keys.length).toList();
            }
            case "script" -> {
                String sha = redis.scriptLoad(SCRIPT);
                yield each(keys, key -> redis.<String>evalsha(sha, ScriptOutputType.VALUE, new String[] {key}, id));
            }
            case "publish" -> redis.publish(keys[0], id);
            case "subscribe", "ssubscribe" -> firstMessage(op.equals("ssubscribe"), keys[0]);
            case "scan" -> ScanIterator.scan(redis, ScanArgs.Builder.limit(100)).stream().toList();
            case "keys" -> redis.keys("*");
            case "dbsize" -> redis.dbsize();
            case "flush" -> redis.flushall();
            default -> throw new UnsupportedOperationException(op);
        };
    }

    private String firstMessage(boolean sharded, String channel) {
        var heard = new CompletableFuture<String>();
        try (var subscriber = client.connectPubSub()) {
            subscriber.addListener(new RedisPubSubAdapter<>() {
                public void message(String channel, String message) {
                    heard.complete(message);
                }

                public void smessage(String channel, String message) {
                    heard.complete(message);
                }
            });
            if (sharded) subscriber.sync().ssubscribe(channel);
            else subscriber.sync().subscribe(channel);
            return heard.join();
        }
    }

    public static void main(String[] args) {
        new LettuceClusterApp().serve();
    }
}
