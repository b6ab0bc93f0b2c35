package process

import (
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"sync"
)

// The ports lie below those that the kernel gives to outgoing connections, so
// none is taken between its choice and its use, or while a server restarts.
const firstPort, portCount = 20000, 12000

// FreeAddr returns a loopback address that nothing listens on, and that no other
// caller, in any process, is given while this process lives.
func FreeAddr() (string, error) {
	for range 1000 {
		ip, port := net.IPv4(127, 0, 0, 1), firstPort+rand.IntN(portCount)
		// The UDP port of the same number serves as the reservation.
		reservation, err := net.ListenUDP("udp", &net.UDPAddr{IP: ip, Port: port})
		if err != nil {
			continue
		}
		holdForEver(reservation)
		if probe, err := net.ListenTCP("tcp", &net.TCPAddr{IP: ip, Port: port}); err == nil {
			return probe.Addr().String(), probe.Close()
		}
	}
	return "", errors.New("found no free port on 127.0.0.1")
}

var held struct {
	sync.Mutex
	files []io.Closer
}

// holdForEver keeps the garbage collector from closing the file.
func holdForEver(file io.Closer) {
	held.Lock()
	defer held.Unlock()
	held.files = append(held.files, file)
}
