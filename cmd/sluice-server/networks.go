package main

import (
	"fmt"
	"net/netip"
	"strings"
)

// networks is a flag that takes CIDRs with commas in between, and may be repeated.
type networks []netip.Prefix

func (n *networks) Set(list string) error {
	for text := range strings.FieldsSeq(strings.ReplaceAll(list, ",", " ")) {
		network, err := netip.ParsePrefix(text)
		if err != nil || network.Addr().Is4In6() {
			return fmt.Errorf("%q is not a network such as 10.96.0.0/12, 127.0.0.1/32 or fd00::/8", text)
		}
		*n = append(*n, network)
	}
	return nil
}

func (n *networks) String() string {
	texts := make([]string, len(*n))
	for i, network := range *n {
		texts[i] = network.String()
	}
	return strings.Join(texts, ",")
}

func (*networks) Type() string { return "CIDRs" }
