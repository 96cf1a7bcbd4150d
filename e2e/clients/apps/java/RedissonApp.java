import org.redisson.Redisson;
import org.redisson.api.RedissonClient;
import org.redisson.config.Config;

public record RedissonApp(RedissonClient redis) implements Requests.Cache {
    // Locks are what most programs have Redisson for. No two requests share one.
    public void set(String key, String value) {
        var lock = redis.getLock("lock:" + value);
        lock.lock();
        try {
            redis.getBucket(key).set(value);
        } finally {
            lock.unlock();
        }
    }

    public String get(String key) {
        return redis.<String>getBucket(key).get();
    }

    public static void main(String[] args) {
        var config = new Config();
        config.useSingleServer().setAddress(Requests.URL);
        Requests.serve(new RedissonApp(Redisson.create(config)));
    }
}
