import java.io.BufferedReader;
import java.io.InputStreamReader;

/** Answers the harness's requests, each on a thread of its own. See app_test.go. */
class Requests {
    static final String URL = System.getenv("REDIS_URL");

    interface Cache {
        void set(String key, String value);

        String get(String key);

        default String fetch(String key, String value) {
            String cached = get(key);
            if (cached != null) return cached;
            set(key, value);
            return value;
        }
    }

    static void serve(Cache cache) {
        new BufferedReader(new InputStreamReader(System.in)).lines()
            .forEach(line -> new Thread(() -> answer(cache, line.split(" "))).start());
        Runtime.getRuntime().halt(0);
    }

    private static void answer(Cache cache, String[] words) {
        String op = words[0], key = words[1], id = words[2];
        try {
            String value = switch (op) {
                case "get" -> cache.get(key);
                case "fetch" -> cache.fetch(key, id);
                default -> {
                    cache.set(key, id);
                    yield "";
                }
            };
            System.out.println("ok " + id + " " + value);
        } catch (RuntimeException e) {
            System.out.println("failed " + id + " " + e + ": " + e.getCause());
        }
    }
}
