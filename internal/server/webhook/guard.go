package webhook

import (
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

var (
	// special has the ranges that are not on the public Internet, beyond those that netip has a method for.
	special = []netip.Prefix{
		netip.MustParsePrefix("0.0.0.0/8"),        // This network.
		netip.MustParsePrefix("100.64.0.0/10"),    // Carrier-grade NAT.
		netip.MustParsePrefix("168.63.129.16/32"), // Azure's host agent.
		netip.MustParsePrefix("192.0.0.0/24"),     // Protocol assignments.
		netip.MustParsePrefix("192.0.2.0/24"),     // Documentation.
		netip.MustParsePrefix("192.88.99.0/24"),   // 6to4 relays.
		netip.MustParsePrefix("198.18.0.0/15"),    // Benchmarks.
		netip.MustParsePrefix("198.51.100.0/24"),  // Documentation.
		netip.MustParsePrefix("203.0.113.0/24"),   // Documentation.
		netip.MustParsePrefix("240.0.0.0/4"),      // Reserved.
		netip.MustParsePrefix("2001::/23"),        // Protocol assignments, such as Teredo.
		netip.MustParsePrefix("2001:db8::/32"),    // Documentation.
		netip.MustParsePrefix("2002::/16"),        // 6to4.
		netip.MustParsePrefix("3fff::/20"),        // Documentation.
	}
	publicIPv6 = netip.MustParsePrefix("2000::/3")
	nat64      = netip.MustParsePrefix("64:ff9b::/96")
)

// A Guard keeps a webhook from reaching into the server's own network.
type Guard struct {
	// Allowed has the networks that may be reached although they are not public.
	Allowed []netip.Prefix
}

// Check refuses an address that is neither public nor allowed. An IPv6 address that stands for an IPv4 one counts as that.
func (g Guard) Check(address netip.Addr) error {
	address = address.WithZone("").Unmap()
	if nat64.Contains(address) {
		address = netip.AddrFrom4([4]byte(address.AsSlice()[12:]))
	}
	contains := func(network netip.Prefix) bool { return network.Contains(address) }
	public := address.IsGlobalUnicast() && !address.IsPrivate() && (address.Is4() || contains(publicIPv6)) && !slices.ContainsFunc(special, contains)
	if public || slices.ContainsFunc(g.Allowed, contains) {
		return nil
	}
	return fmt.Errorf("%s is not a public address, and the server's --webhook-allow-networks does not include it", address)
}

// control is a net.Dialer's Control. It sees the address that is about to be dialed, whatever a name resolved to earlier.
func (g Guard) control(_, address string, _ syscall.RawConn) error {
	peer, err := netip.ParseAddrPort(address)
	if err != nil {
		return err
	}
	return g.Check(peer.Addr())
}

// CheckURL refuses a URL that no delivery could reach. It resolves no name, and its errors do not quote the URL, which may hold a secret.
func (g Guard) CheckURL(text string) error {
	parsed, err := url.Parse(text)
	if err != nil || parsed.Scheme != "http" && parsed.Scheme != "https" || parsed.Hostname() == "" || strings.Contains(text, " ") {
		return errors.New("must be an http or https URL, such as https://example.com/sluice")
	}
	if port, err := strconv.ParseUint(parsed.Port(), 10, 16); parsed.Port() != "" && (err != nil || port == 0) {
		return errors.New("its port must be between 1 and 65535")
	}
	if address, err := netip.ParseAddr(parsed.Hostname()); err == nil {
		return g.Check(address)
	}
	if strings.EqualFold(strings.TrimSuffix(parsed.Hostname(), "."), "localhost") && g.Check(netip.IPv6Loopback()) != nil {
		return g.Check(netip.AddrFrom4([4]byte{127, 0, 0, 1}))
	}
	return nil
}
