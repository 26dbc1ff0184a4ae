import java.io.File;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Future;
import org.apache.avro.Schema;
import org.apache.avro.generic.GenericData;
import org.apache.avro.generic.GenericRecord;
import org.apache.avro.generic.GenericRecordBuilder;
import org.apache.avro.message.BinaryMessageEncoder;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.serialization.ByteBufferSerializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Tells Restock of changes that have been committed. */
public class Announce {
    public static void main(String[] args) throws Exception {
        if (args.length < 6) {
            System.err.println("Usage: Announce SCHEMA_FILE BOOTSTRAP_SERVERS PREFIX TYPE OP ID...");
            System.exit(2);
        }
        Schema schema = new Schema.Parser().parse(new File(args[0]));
        Map<String, Object> properties = Map.of("bootstrap.servers", args[1]);
        String topic = args[2] + ".cache-messages";
        String type = args[3];
        String op = args[4];
        List<String> ids = List.of(args).subList(5, args.length);

        Schema ops = schema.getField("op").schema();
        if (!ops.hasEnumSymbol(op) || op.equals("resync")) {
            System.err.println("OP must be create, update, delete or refresh.");
            System.exit(2);
        }

        // This encoder writes Avro's single-object encoding: a marker, the schema's fingerprint and the body.
        var encoder = new BinaryMessageEncoder<GenericRecord>(GenericData.get(), schema);
        List<Future<RecordMetadata>> confirmations = new ArrayList<>();
        try (var producer = new KafkaProducer<>(properties, new StringSerializer(), new ByteBufferSerializer())) {
            for (String id : ids) {
                ByteBuffer value = encoder.encode(new GenericRecordBuilder(schema)
                        .set("type", type)
                        .set("op", new GenericData.EnumSymbol(ops, op))
                        .set("ids", List.of(id))
                        .set("committed", true)
                        .build());
                // With this key, Kafka's default partitioner keeps one object's changes in order.
                confirmations.add(producer.send(new ProducerRecord<>(topic, type + ":" + id, value)));
            }
            for (Future<RecordMetadata> confirmation : confirmations) {
                confirmation.get();
            }
        }
        System.out.println("Announced " + ids.size() + " change(s) on " + topic);
    }
}
