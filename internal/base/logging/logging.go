// Package logging builds the programs' logger from their --log-level and
// --log-format flags.
package logging

import (
	"cmp"
	"fmt"
	"io"
	"strings"

	"github.com/sirupsen/logrus"
	"github.com/spf13/pflag"
)

const (
	defaultLevel  = "info"
	defaultFormat = "text"
	// Milliseconds, because a whole drain can take less than a second.
	timeLayout = "2006-01-02T15:04:05.000Z07:00"
)

// Options chooses what is logged and how. The zero value logs text at info level.
type Options struct {
	Level  string
	Format string
}

// AddFlags binds the options to flags. Values that are already set become the defaults.
func (o *Options) AddFlags(flags *pflag.FlagSet) {
	flags.StringVar(&o.Level, "log-level", cmp.Or(o.Level, defaultLevel), "least severe level to log: debug, info, warn or error")
	flags.StringVar(&o.Format, "log-format", cmp.Or(o.Format, defaultFormat), "log format: text or json")
}

// New returns a logger that writes to w.
func (o *Options) New(w io.Writer) (*logrus.Logger, error) {
	level, err := logrus.ParseLevel(cmp.Or(o.Level, defaultLevel))
	if err != nil {
		return nil, fmt.Errorf("--log-level: %q is not debug, info, warn or error", o.Level)
	}
	log := logrus.New()
	log.SetOutput(w)
	log.SetLevel(level)
	switch strings.ToLower(cmp.Or(o.Format, defaultFormat)) {
	case "text":
		// The coloured form prints messages unquoted, which would let remote text drive a terminal.
		log.SetFormatter(&logrus.TextFormatter{DisableColors: true, FullTimestamp: true, TimestampFormat: timeLayout})
	case "json":
		log.SetFormatter(&logrus.JSONFormatter{TimestampFormat: timeLayout})
	default:
		return nil, fmt.Errorf("--log-format: %q is not text or json", o.Format)
	}
	return log, nil
}
