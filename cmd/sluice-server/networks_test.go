package main

import "testing"

func TestNetworksAddUpAndMustBeCIDRs(t *testing.T) {
	t.Parallel()
	s, err := parse(t, "--dev --webhook-allow-networks 10.96.0.0/12,fd00::/8 --webhook-allow-networks 127.0.0.1/32")
	if got := (*networks)(&s.server.WebhookNetworks).String(); err != nil || got != "10.96.0.0/12,fd00::/8,127.0.0.1/32" {
		t.Errorf("got %s, %v", got, err)
	}
	for _, text := range []string{"true", "10.0.0.1", "10.0.0.0/33", "::ffff:10.0.0.0/104"} {
		if new(networks).Set(text) == nil {
			t.Errorf("%q was taken for a network", text)
		}
	}
}
