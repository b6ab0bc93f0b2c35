package cli

import (
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	"github.com/sluice/sluice/internal/cli/view"
)

// addOutput gives a command the --output flag.
func addOutput(command *cobra.Command) *view.Format {
	format := new(view.Format)
	command.Flags().VarP(format, "output", "o", "print json, yaml or wide")
	completeWith(command, "output", string(view.JSON), string(view.YAML), string(view.Wide))
	return format
}

// width returns the columns that stdout has to fit. It is zero, for no limit, in a pipe and with -o wide.
func (a *app) width(format view.Format) (columns int) {
	if a.OutTerminal != nil && format != view.Wide {
		columns, _ = a.OutTerminal.Size()
	}
	return columns
}

// printOne prints a message in the format asked for or, for people, the text.
func (a *app) printOne(format view.Format, message proto.Message, text string) (err error) {
	if format.Structured() {
		text, err = view.Encode(format, message)
		if err != nil {
			return err
		}
	}
	return a.write(text)
}

// printList prints messages under a plural key or, for people, as a table.
func printList[M proto.Message](a *app, format view.Format, key string, messages []M, table func([]M, time.Time, bool) string) error {
	switch {
	case format.Structured():
		text, err := view.EncodeList(format, key, messages)
		if err != nil {
			return err
		}
		return a.write(text)
	case len(messages) == 0:
		a.sayf("No %s found.", key)
		return nil
	default:
		return a.write(table(messages, time.Now(), format == view.Wide))
	}
}
