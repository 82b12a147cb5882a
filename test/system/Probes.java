import java.math.BigDecimal;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.PreparedStatement;
import java.sql.ResultSet;

/** usage: Probes URL QUERY...  Prints each query's rows, for each form of a probe that JDBC sends. */
public class Probes {
    /** The driver prepares a statement at its fifth run, and the server then tries five plans. */
    static final int RUNS = 12;

    public static void main(String[] arguments) throws Exception {
        try (Connection db = DriverManager.getConnection(arguments[0])) {
            BigDecimal[] decimals = {new BigDecimal(3), new BigDecimal(-1), new BigDecimal(2)};
            Object[] probes = {
                new float[] {3, -1, 2}, new double[] {3, -1, 2}, new short[] {3, -1, 2},
                new int[] {3, -1, 2}, new long[] {3, -1, 2}, db.createArrayOf("numeric", decimals),
                java.util.Arrays.toString(new float[] {3, -1, 2}),
            };
            for (int i = 1; i < arguments.length; i++)
                for (Object probe : probes)
                    System.out.println(rows(db, arguments[i], probe));
        }
    }

    static String rows(Connection db, String query, Object probe) throws Exception {
        StringBuilder text = new StringBuilder();
        try (PreparedStatement statement = db.prepareStatement(query)) {
            statement.setObject(1, probe);
            for (int run = 0; run < RUNS; run++) {
                text.setLength(0);
                try (ResultSet rows = statement.executeQuery()) {
                    while (rows.next())
                        text.append(rows.getString(1)).append(' ');
                }
            }
        }
        return text.toString();
    }
}
