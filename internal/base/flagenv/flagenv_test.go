package flagenv_test

import (
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/sluice/sluice/internal/base/flagenv"
)

func TestTheCommandLineBeatsTheEnvironmentWhichBeatsTheDefault(t *testing.T) {
	flags := pflag.NewFlagSet("test", pflag.ContinueOnError)
	server := flags.String("server", "", "")
	tokenFile := flags.String("token-file", "", "")
	cluster := flags.String("cluster", "default", "")
	version := flags.Bool("version", false, "")
	t.Setenv("SLUICE_SERVER", "from-env")
	t.Setenv("SLUICE_TOKEN_FILE", "/run/token\r\n")
	t.Setenv("SLUICE_CLUSTER", "")
	t.Setenv("SLUICE_VERSION", "v1.2.3")

	if err := flags.Parse([]string{"--server=from-flag"}); err != nil {
		t.Fatal(err)
	}
	if err := flagenv.Apply(flags); err != nil {
		t.Fatal(err)
	}
	if *server != "from-flag" || *tokenFile != "/run/token" || *cluster != "default" || *version {
		t.Errorf("server=%q token-file=%q cluster=%q version=%t", *server, *tokenFile, *cluster, *version)
	}
}

func TestEveryBadVariableIsNamed(t *testing.T) {
	flags := pflag.NewFlagSet("test", pflag.ContinueOnError)
	flags.Bool("plaintext", false, "")
	flags.Duration("lease-duration", 0, "")
	t.Setenv("SLUICE_PLAINTEXT", "perhaps")
	t.Setenv("SLUICE_LEASE_DURATION", "30")

	err := flagenv.Apply(flags)
	for _, name := range []string{"SLUICE_PLAINTEXT", "SLUICE_LEASE_DURATION"} {
		if err == nil || !strings.Contains(err.Error(), name) {
			t.Errorf("error %v does not name %s", err, name)
		}
	}
}
