package cli

import (
	"fmt"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"
	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/internal/pause"
)

// maxPauseReason is in characters. The reason is repeated in events and on the page.
const maxPauseReason = 500

func pauseCommand(p *program) *cobra.Command {
	command := &cobra.Command{
		Use:   "pause [scale-up | scale-down | group/NAME]",
		Short: "Stop the running autoscaler from scaling",
		Long: `Stop the running autoscaler from scaling: one way, one group, or with no subject at all.

Drains that have not finished are called off. The pause outlasts restarts, until "davit resume" or --for ends it.`,
		Example: `  davit pause --reason="etcd upgrade"
  davit pause scale-down --for=2h
  davit pause group/spot`,
	}
	length := command.Flags().Duration("for", 0, "End the pause after this `duration`, such as 30m. Without it, only davit resume does.")
	why := command.Flags().String("reason", "", "A `text` that is shown wherever the pause is.")
	o := addOrder(p, command)
	command.RunE = func(cmd *cobra.Command, _ []string) error {
		if cmd.Flags().Changed("for") && *length <= 0 {
			return badInput(fmt.Errorf("--for=%v: want a duration above zero; leave it out to pause until davit resume", *length))
		}
		if n := utf8.RuneCountInString(*why); n > maxPauseReason {
			return badInput(fmt.Errorf("--reason has %d characters; the most is %d", n, maxPauseReason))
		}
		if err := o.connect(cmd); err != nil {
			return err
		}
		added := pause.Pause{Subject: o.subject, Since: time.Now().UTC(), Reason: *why}
		// Before Kubernetes 1.28, the API server does not say who asks.
		if self, err := o.client.AuthenticationV1().SelfSubjectReviews().Create(cmd.Context(), &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{}); err == nil {
			added.By = self.Status.UserInfo.Username
		}
		if *length > 0 {
			added.Until = added.Since.Add(*length)
		}
		return o.give(cmd, func(r pause.Record) pause.Record { return r.Pause(added) })
	}
	return command
}

func resumeCommand(p *program) *cobra.Command {
	command := &cobra.Command{
		Use:   "resume [scale-up | scale-down | group/NAME]",
		Short: "End a pause, or a group's backoff",
		Long: `End the subject's pause, or with no subject every pause.

Naming a group also ends its backoff, and the hold-offs after its failed predictions.`,
		Example: `  davit resume
  davit resume group/spot`,
	}
	o := addOrder(p, command)
	command.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := o.connect(cmd); err != nil {
			return err
		}
		o.resumes = true
		return o.give(cmd, func(r pause.Record) pause.Record { return r.Resume(o.subject, time.Now()) })
	}
	return command
}
