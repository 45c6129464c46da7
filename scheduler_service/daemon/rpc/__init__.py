"""The AMQP server, and the methods that callers reach through it."""
