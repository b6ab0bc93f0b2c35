package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/sluice/sluice/internal/base/transport"
	"github.com/sluice/sluice/internal/base/yamlfile"
)

// A config is the file that saves typing the same flags each time.
type config struct {
	transport.ClientOptions

	cluster string
}

// configLimits are far above what nine keys and their comments need.
var configLimits = yamlfile.Limits{Nodes: 100_000, TextMiB: 1}

// loadConfig reads the file at path or, given none, the user's own if there is one.
func loadConfig(path string) (config, error) {
	optional := path == ""
	if optional {
		path = defaultConfigPath()
		if path == "" {
			return config{}, nil
		}
	}
	data, err := yamlfile.ReadFile(path)
	if optional && errors.Is(err, fs.ErrNotExist) {
		return config{}, nil
	} else if err != nil {
		return config{}, fmt.Errorf("config: %w", err)
	}
	c, err := parseConfig(data, filepath.Dir(path))
	if err != nil {
		return config{}, fmt.Errorf("config %s: %w", path, err)
	}
	return c, nil
}

// defaultConfigPath is the same on every system, as command-line tools have it.
func defaultConfigPath() string {
	if dir := os.Getenv("XDG_CONFIG_HOME"); dir != "" {
		return filepath.Join(dir, "sluice", "config.yaml")
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return ""
	}
	return filepath.Join(home, ".config", "sluice", "config.yaml")
}

func parseConfig(data []byte, dir string) (config, error) {
	var c config
	document, found, err := yamlfile.Single(data, configLimits)
	if err != nil || !found {
		return c, err
	}
	fields, err := document.Fields([]string{"server", "cluster", "token", "tokenFile", "plaintext", "caFile", "certFile", "keyFile", "serverName"})
	if err != nil {
		return c, err
	}
	texts := map[string]*string{"server": &c.Server, "cluster": &c.cluster, "token": &c.Token, "serverName": &c.ServerName}
	paths := map[string]*string{"tokenFile": &c.TokenFile, "caFile": &c.CAFile, "certFile": &c.CertFile, "keyFile": &c.KeyFile}
	for _, field := range fields {
		switch {
		case texts[field.Key] != nil:
			*texts[field.Key], err = field.Text()
		case paths[field.Key] != nil:
			*paths[field.Key], err = readPath(field.Value, dir)
		default:
			c.Plaintext, err = field.Bool()
		}
		if err == nil && c.Token != "" && c.TokenFile != "" {
			err = field.Errorf("set token or tokenFile, not both")
		}
		if err != nil {
			return config{}, err
		}
	}
	return c, nil
}

// readPath reads a path that may start with ~/, or be relative to the file that names it.
func readPath(value yamlfile.Value, dir string) (string, error) {
	path, err := value.Text()
	if err != nil || path == "" || filepath.IsAbs(path) {
		return path, err
	}
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		dir, err = os.UserHomeDir()
		if err != nil {
			return "", value.Errorf("%w", err)
		}
		path = rest
	}
	return filepath.Join(dir, path), nil
}
