// Package flagenv lets the environment stand in for command-line flags:
// --token-file reads SLUICE_TOKEN_FILE, and so on.
package flagenv

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/pflag"
)

// Apply sets each flag that the command line left unset from its variable.
// Call it after parsing. An empty variable counts as unset.
func Apply(flags *pflag.FlagSet) error {
	var errs []error
	flags.VisitAll(func(flag *pflag.Flag) {
		// These two are commands, not settings, and install scripts commonly export SLUICE_VERSION.
		if flag.Changed || flag.Name == "help" || flag.Name == "version" {
			return
		}
		name := "SLUICE_" + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
		// A value that comes from a Secret or a Windows .env file often ends in a line break.
		value := strings.TrimSpace(os.Getenv(name))
		if value == "" {
			return
		}
		if err := flags.Set(flag.Name, value); err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", name, err))
		}
	})
	return errors.Join(errs...)
}
