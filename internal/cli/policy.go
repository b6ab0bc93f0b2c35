package cli

import (
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/handlers/policy"
)

func (a *app) policyCommand() *cobra.Command {
	check := &cobra.Command{
		Use:   "check FILE",
		Short: "Validate a policy file, and print it with its defaults",
		Example: a.examples(`
sluice policy check policy.yaml`),
		Args: needs("a policy file, or - for stdin", 1, 1),
		RunE: func(command *cobra.Command, args []string) error {
			parsed, err := parseFile(command.Context(), a.In, args[0], policy.Parse)
			if err != nil {
				return err
			}
			a.sayf("The policy is valid. With its defaults, it reads:")
			return a.write(parsed.String() + openings(parsed.Calendar(), time.Now()))
		},
	}
	return parent("policy", "Work with an agent's policy file", check)
}

// openings lists the next three times in which disruptive actions may start. They are comments, so that the
// output is still a policy file.
func openings(c policy.Calendar, now time.Time) string {
	if len(c.Windows)+len(c.Freezes) == 0 {
		return ""
	}
	lines := []string{"# Disruptive actions may next start:"}
	for t := now; len(lines) <= 3 && !t.IsZero(); {
		opening := c.NextOpening(t)
		if opening.IsZero() {
			lines = append(lines, "#   never")
			break
		}
		from, until := c.Format(opening), "on"
		if opening.Equal(now) {
			from = "now"
		}
		t = c.NextClosing(opening)
		if !t.IsZero() {
			until = "until " + c.Format(t)
		}
		lines = append(lines, "#   from "+from+" "+until)
	}
	return strings.Join(lines, "\n") + "\n"
}
