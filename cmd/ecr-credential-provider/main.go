// Command ecr-credential-provider gives the kubelet credentials for Amazon ECR.
package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/davit/davit/internal/ecr"
)

const usage = `Usage: ecr-credential-provider [get-credentials] < request.json

Reads a kubelet CredentialProviderRequest and writes a CredentialProviderResponse.
`

// The kubelet kills its plugin after a minute, and the cause would be lost.
const patience = 55 * time.Second

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "ecr-credential-provider:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	if slices.Contains(args, "--help") || slices.Contains(args, "-h") {
		fmt.Print(usage)
		return nil
	}
	// Kubernetes' own example configuration passes get-credentials.
	if len(args) > 0 && !slices.Equal(args, []string{"get-credentials"}) {
		return fmt.Errorf("unknown arguments %q; the request goes on standard input", args)
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	return ecr.Serve(ctx, os.Stdin, os.Stdout)
}
