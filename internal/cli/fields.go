package cli

import (
	"cmp"
	"errors"
	"regexp"
	"strings"

	"github.com/spf13/pflag"

	"github.com/sluice/sluice/internal/base/spec"
)

// kubectlNames holds the flags that are named as in kubectl. Every other flag is named after its field.
var kubectlNames = map[string]string{
	"eviction_timeout": "timeout",
	"max_grace_period": "grace-period",
	"node_selector":    "selector",
	"skip_eviction":    "disable-eviction",
}

var apiName = regexp.MustCompile(`(fallback )?FALLBACK_[A-Z_]+|[a-z]+(_[a-z]+)+`)

// flagError turns a validation error about a field of the API into one about the flag that set it.
func flagError(err error, flags *pflag.FlagSet) error {
	bad, ok := errors.AsType[*spec.FieldError](err)
	if !ok {
		return usageError{err}
	}
	asFlag := func(name string) string {
		if _, value, ok := strings.Cut(name, "FALLBACK_"); ok {
			return "--fallback=" + strings.ToLower(strings.ReplaceAll(value, "_", "-"))
		}
		if flag := flags.Lookup(cmp.Or(kubectlNames[name], strings.ReplaceAll(name, "_", "-"))); flag != nil {
			return "--" + flag.Name
		}
		return name
	}
	field, _, _ := strings.Cut(bad.Field[strings.LastIndex(bad.Field, ".")+1:], "[")
	switch {
	case field == "node_name":
		return usagef("%s", bad.Problem)
	case strings.Contains(bad.Problem, `"`): // It quotes the user's own text, which must stay as it is.
		return usagef("%s: %s", asFlag(field), bad.Problem)
	}
	return usagef("%s: %s", asFlag(field), apiName.ReplaceAllStringFunc(bad.Problem, asFlag))
}
