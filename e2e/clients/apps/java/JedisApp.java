import redis.clients.jedis.RedisClient;

public class JedisApp implements Requests.Cache {
    private final RedisClient redis = RedisClient.create(Requests.URL);

    public void set(String key, String value) {
        redis.set(key, value);
    }

    public String get(String key) {
        return redis.get(key);
    }

    public static void main(String[] args) {
        Requests.serve(new JedisApp());
    }
}
