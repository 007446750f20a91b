// Package holdfast holds what both ends of a Holdfast deployment share: who is
// at the other end of a connection ([Peer]), durable records ([Message]) and
// why something failed ([Reason]).
//
// The work is done by four packages:
//
//   - agent runs on a customer's host and dials out.
//   - gateway runs in the control plane and accepts agents.
//   - edgedial and tlsgate give an existing gRPC or HTTP stack the edges alone.
//
// Everything that these five packages export stays compatible from one release
// to the next.
package holdfast
