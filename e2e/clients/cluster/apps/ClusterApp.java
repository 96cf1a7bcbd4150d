import java.util.Collection;
import java.util.List;
import java.util.Objects;
import java.util.function.Function;
import java.util.stream.Collectors;

/** What the two Java apps share. */
abstract class ClusterApp {
    static final String SCRIPT = System.getenv("SCRIPT");

    /** Returns one value or a collection. */
    abstract Object answer(String op, String[] keys, String id) throws Exception;

    static <T> List<T> each(String[] keys, Function<String, T> work) {
        return List.of(keys).stream().map(work).toList();
    }

    void serve() {
        Requests.serve((op, keys, id) -> {
            Object result = answer(op, keys.split(","), id);
            if (!(result instanceof Collection<?> values)) return result;
            return values.stream().map(value -> Objects.toString(value, "")).collect(Collectors.joining(","));
        });
    }
}
