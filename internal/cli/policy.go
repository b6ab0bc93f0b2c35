package cli

import (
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
			return a.write(parsed.String())
		},
	}
	return parent("policy", "Work with an agent's policy file", check)
}
