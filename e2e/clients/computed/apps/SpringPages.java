import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.time.Duration;
import java.util.Arrays;
import java.util.Iterator;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Supplier;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.cache.Cache;
import org.springframework.cache.CacheManager;
import org.springframework.cache.annotation.CacheEvict;
import org.springframework.cache.annotation.Cacheable;
import org.springframework.cache.annotation.EnableCaching;
import org.springframework.context.annotation.Bean;
import org.springframework.data.redis.cache.RedisCacheConfiguration;
import org.springframework.data.redis.core.StringRedisTemplate;

/** A thread for each worker, all on Spring's shared connections. See worker_test.go. */
@EnableAutoConfiguration
@EnableCaching
public class SpringPages {
    static final Executor THREADS = Executors.newCachedThreadPool();

    @Bean
    static RedisCacheConfiguration timeToLive() {
        return RedisCacheConfiguration.defaultCacheConfig()
            .entryTtl((key, value) -> Duration.ofSeconds(key.toString().contains("brief") ? 1 : 300));
    }

    @Cacheable(cacheNames = "pages", key = "#key")
    public String fetch(String key, Supplier<String> compute) {
        return compute.get();
    }

    @Cacheable(cacheNames = "pages", key = "#key", sync = true)
    public String sync(String key, Supplier<String> compute) {
        return compute.get();
    }

    @CacheEvict("pages")
    public void delete(String key) {}

    @CacheEvict(cacheNames = "pages", allEntries = true)
    public void clear() {}

    record Worker(SpringPages pages, Cache cache, StringRedisTemplate redis, Iterator<String> in, PrintStream out) {
        String serve() {
            while (in.hasNext()) {
                String[] words = in.next().split(" ");
                if (words[0].equals("return")) return words[1];
                out.println("began");
                try {
                    out.println("ok " + (words[0].equals("burst") ? burst(words) : answer(words[0], words[1])));
                } catch (RuntimeException e) {
                    out.println("failed " + e + ": " + e.getCause());
                }
            }
            throw new IllegalStateException("the test has hung up");
        }

        int burst(String[] words) {
            var computations = new AtomicInteger();
            Supplier<String> compute = () -> {
                computations.incrementAndGet();
                return new CompletableFuture<String>().completeOnTimeout("page", Long.parseLong(words[3]), TimeUnit.MILLISECONDS).join();
            };
            var calls = new CompletableFuture<?>[Integer.parseInt(words[2])];
            Arrays.setAll(calls, i -> CompletableFuture.runAsync(() -> pages.fetch(words[1], compute), THREADS));
            CompletableFuture.allOf(calls).join();
            return computations.get();
        }

        Object answer(String op, String key) {
            Supplier<String> compute = () -> {
                out.println("compute " + key);
                return serve();
            };
            switch (op) {
                case "fetch": return pages.fetch(key, compute);
                case "sync": return pages.sync(key, compute);
                case "get": return cache.get(key, String.class);
                case "lock": return cache.putIfAbsent(key, "held") == null;
                case "delete": pages.delete(key); return "";
                case "clear": pages.clear(); return "";
                case "plain": redis.opsForValue().set(key, key); return redis.opsForValue().get(key);
                default: throw new IllegalArgumentException(op);
            }
        }
    }

    public static void main(String[] args) throws IOException {
        var context = SpringApplication.run(SpringPages.class, "--spring.data.redis.url=" + System.getenv("REDIS_URL"));
        var listener = new ServerSocket(Integer.parseInt(System.getenv("PORT")), 1024, InetAddress.getLoopbackAddress());
        while (true) {
            Socket socket = listener.accept();
            socket.setTcpNoDelay(true);
            var worker = new Worker(
                context.getBean(SpringPages.class),
                context.getBean(CacheManager.class).getCache("pages"),
                context.getBean(StringRedisTemplate.class),
                new BufferedReader(new InputStreamReader(socket.getInputStream())).lines().iterator(),
                new PrintStream(socket.getOutputStream()));
            new Thread(() -> {
                try (socket) {
                    worker.serve();
                } catch (IOException | RuntimeException hungUp) {
                    // The worker's life is over.
                }
            }).start();
        }
    }
}
