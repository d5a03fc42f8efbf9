import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;

/** A task waits for another that needs the pool's only thread. */
public class Nested {
    public static void main(String[] arguments) throws Exception {
        ExecutorService pool = Executors.newSingleThreadExecutor();
        System.out.println(pool.submit(() -> pool.submit(() -> 1).get()).get());
    }
}
