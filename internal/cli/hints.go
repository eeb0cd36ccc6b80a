package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/davit/davit/internal/controller"
	"github.com/davit/davit/internal/flags"
)

func hintsCommand(p *program) *cobra.Command {
	sweep := &cobra.Command{
		Use:   "sweep",
		Short: "Release the nodes that --placement-hints left on hold",
		Long: `Release the nodes that --placement-hints left on hold, and clear the hints to them.

davit does this when it starts and when it stops. Run it by hand if davit was killed and will not
run again, such as on the way back to Cluster Autoscaler.`,
		Args: noArguments,
	}
	set := flags.AddOnly(sweep.Flags(), flags.Connection)
	sweep.RunE = func(cmd *cobra.Command, _ []string) error {
		s, err := p.settings(cmd, set)
		if err != nil {
			return err
		}
		client, err := p.kubeClient(s)
		if err != nil {
			return err
		}
		released, err := controller.SweepHints(cmd.Context(), client)
		if err != nil {
			return err
		}
		_, err = fmt.Fprintf(cmd.OutOrStdout(), "Nodes released: %d\n", released)
		return err
	}
	hints := &cobra.Command{Use: "hints", Short: "Clean up after placement hints", Args: noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() }}
	hints.AddCommand(sweep)
	return hints
}
