package holdfast

// A DialOption changes how a stream is opened.
type DialOption func(*DialPolicy)

// DialPolicy is what the options of a Dial add up to.
type DialPolicy struct {
	Key string
}

// SingleFlight names the intent behind a stream. From the start of the Dial
// until its stream is closed, another Dial with the same key starts nothing and
// fails with [InFlight]. A gateway keeps each agent's keys apart.
func SingleFlight(key string) DialOption {
	return func(p *DialPolicy) { p.Key = key }
}
