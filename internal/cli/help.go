package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// Flags are listed under these headings, in this order, so that a command's own come first.
const (
	ownFlags        = "Flags"
	drainingFlags   = "Drain flags"
	actionFlags     = "Action flags"
	localFlags      = "Local flags"
	connectionFlags = "Connection flags"
	kubectlFlags    = "kubectl's global flags" // not listed: "kubectl options" has them

	headingAnnotation = "heading"
	helpWidth         = 80
)

// addFlags adds the flags that define makes, under a heading.
func addFlags(command *cobra.Command, heading string, define func(*pflag.FlagSet)) {
	flags := pflag.NewFlagSet(heading, pflag.ContinueOnError)
	define(flags)
	flags.VisitAll(func(flag *pflag.Flag) { flag.Annotations = map[string][]string{headingAnnotation: {heading}} })
	command.Flags().AddFlagSet(flags)
}

func headingOf(flag *pflag.Flag) string {
	if heading := flag.Annotations[headingAnnotation]; len(heading) > 0 {
		return heading[0]
	}
	return ownFlags
}

// usage stands in for cobra's, which lists all of a command's flags as one.
func usage(command *cobra.Command) error {
	var out strings.Builder
	if command.HasAvailableSubCommands() {
		fmt.Fprintf(&out, "Usage:\n  %s COMMAND\n", command.CommandPath())
	} else {
		fmt.Fprintf(&out, "Usage:\n  %s\n", command.UseLine())
	}
	if command.HasExample() {
		fmt.Fprintf(&out, "\nExamples:\n%s\n", command.Example)
	}
	for _, group := range slices.Concat(command.Groups(), []*cobra.Group{{Title: "Commands:"}}) {
		title := "\n" + group.Title + "\n"
		for _, child := range command.Commands() {
			if child.GroupID == group.ID && child.IsAvailableCommand() {
				fmt.Fprintf(&out, "%s  %-12s %s\n", title, child.Name(), child.Short)
				title = ""
			}
		}
	}
	_, err := fmt.Fprint(command.OutOrStderr(), out.String(), flagHelp(command))
	return err
}

func flagHelp(command *cobra.Command) string {
	var out strings.Builder
	for _, heading := range []string{ownFlags, drainingFlags, actionFlags, localFlags, connectionFlags} {
		section := pflag.NewFlagSet(heading, pflag.ContinueOnError)
		command.Flags().VisitAll(func(flag *pflag.Flag) {
			if headingOf(flag) == heading && flag.Name != "help" {
				section.AddFlag(flag)
			}
		})
		if section.HasAvailableFlags() {
			out.WriteString("\n" + heading + ":\n" + section.FlagUsagesWrapped(helpWidth))
		}
	}
	return out.String()
}

// examples indents a command's examples, and spells the program as the user does.
func (a *app) examples(text string) string {
	lines := strings.Split(strings.TrimSpace(text), "\n")
	for i, line := range lines {
		if rest, ok := strings.CutPrefix(line, "sluice "); ok {
			line = a.name + " " + rest
		}
		lines[i] = strings.TrimRight("  "+line, " ")
	}
	return strings.Join(lines, "\n")
}
