// Package mailpb holds the frames of a message exchange.
package mailpb

//go:generate protoc --go_out=. --go_opt=paths=source_relative mail.proto
