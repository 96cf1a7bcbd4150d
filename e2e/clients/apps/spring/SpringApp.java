import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.cache.annotation.Cacheable;
import org.springframework.cache.annotation.EnableCaching;
import org.springframework.data.redis.core.StringRedisTemplate;

@EnableAutoConfiguration
@EnableCaching
public class SpringApp implements Requests.Cache {
    private final StringRedisTemplate redis;

    public SpringApp(StringRedisTemplate redis) {
        this.redis = redis;
    }

    public void set(String key, String value) {
        redis.opsForValue().set(key, value);
    }

    public String get(String key) {
        return redis.opsForValue().get(key);
    }

    @Cacheable(cacheNames = "pages", key = "#key")
    public String fetch(String key, String value) {
        return value;
    }

    public static void main(String[] args) {
        var context = SpringApplication.run(SpringApp.class, "--spring.data.redis.url=" + Requests.URL);
        Requests.serve(context.getBean(Requests.Cache.class));
    }
}
