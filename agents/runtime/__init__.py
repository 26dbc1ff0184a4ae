"""What runs the agents: queues, flow limits, periodic tasks and health."""
