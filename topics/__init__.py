"""The topic catalogue and everything that touches Kafka."""
