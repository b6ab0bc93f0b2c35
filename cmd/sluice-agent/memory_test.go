package main

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

// The executable is most of an idle agent's memory, and one import, even an indirect one, would bring these back.
func TestTheAgentLinksNoUnusedKubernetesAPIs(t *testing.T) {
	linked, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".").CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s", err, linked)
	}
	for _, large := range []string{"k8s.io/client-go/kubernetes/scheme", "k8s.io/client-go/testing"} {
		if slices.Contains(strings.Fields(string(linked)), large) {
			t.Errorf("the agent links %s; use internal/kubeclient in place of client-go's typed clients", large)
		}
	}
}
