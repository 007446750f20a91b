package tlsgate

// Slots counts the handshakes that have a slot, and those that need one.
func (l *Listener) Slots() (working, queued int) {
	l.room.mu.Lock()
	defer l.room.mu.Unlock()
	return l.room.root.working, l.room.root.queued
}
