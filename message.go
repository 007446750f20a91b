package holdfast

import "time"

// MaxBody is the largest body that a [Message] may have.
const MaxBody = 16 << 20

// Message is a durable record sent between an agent and its gateway.
type Message struct {
	// Agent is the recipient when a gateway sends, and the sender when a
	// gateway receives. An agent leaves it empty.
	Agent string
	// Topic selects the handler. Order holds for each agent and topic.
	Topic   string
	Body    []byte
	Headers map[string]string

	// Key makes Send idempotent: sending again with the same agent, topic and
	// key returns the first message's ID and queues nothing.
	Key string
	// TTL, if not zero, expires the message when no handler has begun on it
	// within that time.
	TTL time.Duration

	// ID and Attempt are set for a handler, and ignored by Send. The ID is
	// opaque and the same on every attempt; attempts count from 1.
	ID      string
	Attempt int
}
