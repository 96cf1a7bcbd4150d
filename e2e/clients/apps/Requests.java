import java.io.BufferedReader;
import java.io.InputStreamReader;

/** Answers the harness's requests, each on a thread of its own. See internal/harness. */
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

    interface Operations {
        Object answer(String op, String key, String id) throws Exception;
    }

    static void serve(Cache cache) {
        serve((op, key, id) -> switch (op) {
            case "get" -> cache.get(key);
            case "fetch" -> cache.fetch(key, id);
            default -> {
                cache.set(key, id);
                yield "";
            }
        });
    }

    static void serve(Operations operations) {
        new BufferedReader(new InputStreamReader(System.in)).lines()
            .forEach(line -> new Thread(() -> answer(operations, line.split(" "))).start());
        Runtime.getRuntime().halt(0);
    }

    private static void answer(Operations operations, String[] words) {
        String op = words[0], key = words[1], id = words[2];
        try {
            System.out.println("ok " + id + " " + operations.answer(op, key, id));
        } catch (Exception e) {
            System.out.println("failed " + id + " " + e + ": " + e.getCause());
        }
    }
}
