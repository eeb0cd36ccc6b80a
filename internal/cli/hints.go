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
		Short: "Take away what --placement-hints and --deletion-hints have left",
		Long: `Release the nodes that --placement-hints left on hold, clear the hints to them, and take from
pods the deletion costs that --deletion-hints gave them. Costs that others have set stay.

Run it once davit has stopped for good, or runs without those flags. davit itself releases held
nodes when it starts and when it stops, but leaves the costs for its next run.`,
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
		fmt.Fprintf(cmd.OutOrStdout(), "Nodes released: %d\n", released)
		cleared, err := controller.SweepDeletionHints(cmd.Context(), client)
		if cleared > 0 {
			fmt.Fprintf(cmd.OutOrStdout(), "Pods cleared of deletion hints: %d\n", cleared)
		}
		return err
	}
	hints := &cobra.Command{Use: "hints", Short: "Clean up after placement and deletion hints", Args: noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() }}
	hints.AddCommand(sweep)
	return hints
}
