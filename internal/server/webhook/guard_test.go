package webhook

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
)

// These tests give addresses to the check alone. None is dialed.

func TestOnlyPublicAddressesPass(t *testing.T) {
	t.Parallel()
	for want, addresses := range map[bool]string{
		true: `1.1.1.1 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 172.15.255.255 172.32.0.0 223.255.255.255
			2606:4700::1111 2001:200::1 ::ffff:1.1.1.1 64:ff9b::101:101`,
		false: `0.0.0.0 0.1.2.3 10.0.0.1 100.64.0.0 100.127.255.255 127.0.0.1 127.9.9.9 168.63.129.16 169.254.169.254 172.16.0.0 172.31.255.255
			192.0.0.192 192.0.2.1 192.88.99.1 192.168.1.1 198.19.0.1 198.51.100.1 203.0.113.1 224.0.0.1 240.0.0.1 255.255.255.255
			:: ::1 ::1%lo fe80::1 fe80::1%eth0 fec0::1 fc00::1 fd00:ec2::254 ff02::1 ff0e::1 100::1 2001:db8::1 2001:db8::1%eth0 3fff::1
			::ffff:127.0.0.1 ::ffff:10.0.0.1 ::ffff:100.64.0.1 ::10.0.0.1 ::ffff:0:10.0.0.1
			64:ff9b::10.0.0.1 64:ff9b::169.254.169.254 64:ff9b::127.0.0.1%eth0 64:ff9b:1::1 2002:a00:1:: 2001::1`,
	} {
		for text := range strings.FieldsSeq(addresses) {
			if err := (Guard{}).Check(netip.MustParseAddr(text)); (err == nil) != want {
				t.Errorf("%s: got %v", text, err)
			}
		}
	}
}

func TestAnAllowedNetworkOpensNoOther(t *testing.T) {
	t.Parallel()
	guard := Guard{Allowed: []netip.Prefix{netip.MustParsePrefix("10.96.0.0/12"), netip.MustParsePrefix("fd12::/16")}}
	for text, want := range map[string]bool{
		"10.96.0.1": true, "::ffff:10.96.0.1": true, "64:ff9b::10.96.0.1": true, "fd12::1": true, "1.1.1.1": true,
		"10.112.0.0": false, "127.0.0.1": false, "169.254.169.254": false, "fd00::1": false,
	} {
		if err := guard.Check(netip.MustParseAddr(text)); (err == nil) != want {
			t.Errorf("%s: got %v", text, err)
		}
	}
}

func TestABadURLIsRefusedWithoutBeingQuoted(t *testing.T) {
	t.Parallel()
	const fine, malformed, private = "<nil>", "http or https", "--webhook-allow-networks"
	for text, want := range map[string]string{
		"https://user:secret@example.com:8443/secret?secret": fine,
		"HTTP://1.1.1.1":                   fine,
		"":                                 malformed,
		"example.com/secret":               malformed,
		"ftp://example.com/secret":         malformed,
		"http:///secret":                   malformed,
		"http://:80/secret":                malformed,
		"http://example.com/%zzsecret":     malformed,
		"http://example.com/?a secret":     malformed,
		"http://example.com:65536/secret":  "port",
		"http://example.com:0/secret":      "port",
		"http://10.0.0.1/secret":           private,
		"http://example.com@127.0.0.1/":    private,
		"http://[::ffff:10.0.0.1]:80/":     private,
		"http://[fe80::1%25eth0]/secret":   private,
		"http://LocalHost.:8080/?a=secret": private,
	} {
		if got := fmt.Sprint(Guard{}.CheckURL(text)); !strings.Contains(got, want) || strings.Contains(got, "secret") {
			t.Errorf("%q: got %s, want %s", text, got, want)
		}
	}
}
