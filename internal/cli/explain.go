package cli

import (
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/davit/davit/internal/explain"
	"github.com/davit/davit/internal/report"
)

func explainCommand(p *program) *cobra.Command {
	command := &cobra.Command{
		Use:   "explain pod/NAMESPACE/NAME | node/NAME | group/NAME",
		Short: "Say why a pod waits, a node stays or a group does not grow",
		Long:  "Say what the autoscaler makes of one pod, node or group, and what you could change. Give the autoscaler's own flags for its exact answer.",
		Example: `  davit explain pod/shop/web-0
  davit explain node/ip-10-0-1-17 --scale-down-utilization-threshold=0.6
  davit explain group/general -f examples/cluster.yaml -o json`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) == 0 || len(args) > 2 || len(args) == 2 && strings.Contains(args[0], "/") {
				return errors.New("name one object: pod/NAMESPACE/NAME, node/NAME or group/NAME")
			}
			return nil
		},
	}
	src, output := addSource(command.Flags()), addFormat(command.Flags())
	command.RunE = func(cmd *cobra.Command, args []string) error {
		// "node NAME" is kubectl's other spelling.
		subject, err := explain.ParseSubject(strings.Join(args, "/"))
		if err != nil {
			return badInput(err)
		}
		view, settings, err := p.preview(cmd, src)
		if err != nil {
			return err
		}
		result, err := view.Explain(subject, settings)
		if err != nil {
			return badInput(errors.New(report.Printable(err.Error())))
		}
		if *output == jsonFormat {
			return report.JSON(cmd.OutOrStdout(), result)
		}
		return report.Explanation(cmd.OutOrStdout(), result)
	}
	return command
}
