// Package faultlink is a TCP relay on loopback that fails as networks do: it
// cuts, stalls, and silently swallows.
package faultlink

import (
	"net"
	"sync"
	"testing"
)

// A Link relays connections to one address.
type Link struct {
	// Addr is where to connect.
	Addr string

	mu       sync.Mutex
	resumed  *sync.Cond
	wires    map[*wire]struct{}
	accepted int
	stalled  bool
	swallows bool // new connections are forgotten from the start
	closed   bool
}

type direction int

const (
	toServer direction = iota
	toClient
)

// A wire is one relayed connection.
type wire struct {
	ends [2]net.Conn // by the direction that leads to them
	mute [2]bool     // what goes that way is dropped, even the news that the other end has closed
}

func (w *wire) close() {
	for _, end := range w.ends {
		_ = end.Close()
	}
}

// Start relays to target until the test ends.
func Start(t testing.TB, target string) *Link {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	l := &Link{Addr: listener.Addr().String(), wires: map[*wire]struct{}{}}
	l.resumed = sync.NewCond(&l.mu)
	var relays sync.WaitGroup
	relays.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			server, err := new(net.Dialer).DialContext(t.Context(), "tcp", target)
			if err != nil {
				_ = client.Close()
				continue
			}
			relays.Go(func() { l.relay(&wire{ends: [2]net.Conn{toServer: server, toClient: client}}) })
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		l.change(func() { l.closed = true }, (*wire).close)
		l.Heal()
		relays.Wait()
	})
	return l
}

// Cut closes every open connection. Both ends notice at once.
func (l *Link) Cut() { l.change(func() {}, (*wire).close) }

// Forget drops all that open connections carry from now on, and tells neither
// end. New connections work.
func (l *Link) Forget() { l.change(func() {}, forget) }

// DropAnswers is Forget for what the server sends alone.
func (l *Link) DropAnswers() { l.change(func() {}, func(w *wire) { w.mute[toClient] = true }) }

// BlackHole is Forget for new connections too, until Heal.
func (l *Link) BlackHole() { l.change(func() { l.swallows = true }, forget) }

// Stall holds all traffic back, and Heal lets it arrive late.
func (l *Link) Stall() { l.change(func() { l.stalled = true }, func(*wire) {}) }

// Heal ends Stall and BlackHole. Forgotten connections stay so.
func (l *Link) Heal() { l.change(func() { l.stalled, l.swallows = false, false }, func(*wire) {}) }

// Connections counts those relayed so far.
func (l *Link) Connections() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.accepted
}

func forget(w *wire) { w.mute = [2]bool{true, true} }

func (l *Link) change(link func(), each func(*wire)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	link()
	for w := range l.wires {
		each(w)
	}
	l.resumed.Broadcast()
}

func (l *Link) relay(w *wire) {
	l.mu.Lock()
	l.accepted++
	l.wires[w] = struct{}{}
	if l.swallows {
		forget(w)
	}
	if l.closed {
		w.close()
	}
	l.mu.Unlock()

	var pumps sync.WaitGroup
	pumps.Go(func() { l.pump(w, w.ends[toClient], toServer) })
	pumps.Go(func() { l.pump(w, w.ends[toServer], toClient) })
	pumps.Wait()
	w.close()

	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.wires, w)
}

func (l *Link) pump(w *wire, from net.Conn, to direction) {
	buffer := make([]byte, 32<<10)
	for {
		n, err := from.Read(buffer)
		if l.passes(w, to) {
			if _, writeErr := w.ends[to].Write(buffer[:n]); err != nil || writeErr != nil {
				w.close()
			}
		}
		if err != nil {
			return
		}
	}
}

// passes waits out a stall, and reports whether traffic then gets through.
func (l *Link) passes(w *wire, to direction) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.stalled {
		l.resumed.Wait()
	}
	return !w.mute[to]
}
