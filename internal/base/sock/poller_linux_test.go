package sock_test

import (
	"net"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/base/sock"
)

func TestAHelperServesSocketsWhileThePollerIsHeldUp(t *testing.T) {
	var p sock.Poller
	p.Help() // with nothing to watch

	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer ln.Close()
	watchAndSend := func(ready func()) {
		client, err := net.Dial("tcp", ln.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { client.Close() })
		server, err := ln.Accept()
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { server.Close() })
		t.Cleanup(p.Watch(server, ready).Stop)
		if _, err := client.Write([]byte{1}); err != nil {
			t.Fatal(err)
		}
	}

	heldUp := make(chan struct{})
	watchAndSend(func() {
		close(heldUp)
		<-t.Context().Done()
	})
	<-heldUp

	served := false // only this goroutine can set it
	watchAndSend(func() { served = true })
	for deadline := time.Now().Add(10 * time.Second); !served; p.Help() {
		if time.Now().After(deadline) {
			t.Fatal("the second socket was not served")
		}
	}
}
