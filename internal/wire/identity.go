package wire

//go:generate protoc --go_out=../.. --go_opt=paths=source_relative -I../.. internal/wire/identity.proto

// RenewService is the reserved stream that a gateway opens to renew an agent's
// key. On it go one RENEW frame and one RENEWED.
const RenewService = ".renew"
