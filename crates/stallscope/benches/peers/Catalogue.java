import java.util.regex.Pattern;
import java.util.stream.Collectors;
import java.util.stream.IntStream;

/** A service that formats, matches and groups text for ever, with a pause after each request. */
public class Catalogue {
    public static void main(String[] arguments) throws InterruptedException {
        Pattern price = Pattern.compile("(\\d+)\\.(\\d\\d)");
        for (long total = 0; ; Thread.sleep(5 + (total & 1))) {
            total += IntStream.range(0, 3000)
                .mapToObj(item -> String.format("item %d costs %.2f", item, item / 7.0))
                .collect(Collectors.groupingBy(line -> price.matcher(line).replaceAll("$2").length()))
                .size();
        }
    }
}
